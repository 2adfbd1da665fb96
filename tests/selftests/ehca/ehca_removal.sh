#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Removal and shutdown of an eHCA. Removal waits for a slow peer, but not for an adapter that has
# failed. Shutdown waits for nobody.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca_faults.sh
. "$SELFTESTS/lib/ehca_faults.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

H_MODIFY_QP=0x168
H_PARAMETER=-4

set_up() {
	require_ehca
	fabric_up
}

# Has node1 read the eHCA's counters until the check ends, as a monitoring system does.
monitor_port() {
	spawn node1 sh -c "while sleep 1; do perfquery $(on node2 lid) 1; done"
}

# unbind_ends SECONDS
unbind_ends() {
	local start=$SECONDS

	on node2 ehca_driver unbind 3>&- &
	PATIENCE=$1 wait_for process_ended $!
	wait $!
	note "unbound in $((SECONDS - start)) s"
}

# The disk of scsi_debug, whose speed can be changed while it is in use.
debug_disk() {
	local paths=(/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*)

	[[ -b /dev/${paths[0]##*/} ]] && echo "/dev/${paths[0]##*/}"
}

# delay_disk SECONDS: each command takes so long. Debian's kernel has 250 jiffies a second.
delay_disk() {
	echo $((250 * $1)) >/sys/bus/pseudo/drivers/scsi_debug/delay
}

# Adds that disk to the SRP target as LUN 1, until the check ends.
export_debug_disk() {
	local disk=/sys/kernel/config/target/core/iblock_9/slow portal acl

	portal=/sys/kernel/config/target/srpt/0x$(hex_gid)/tpgt_1
	acl=("$portal"/acls/*)
	modprobe -a sd_mod target_core_iblock
	# It gets no write cache, whose flush would take many times the delay.
	modprobe scsi_debug opts=0x1000
	defer rmmod scsi_debug
	wait_for debug_disk
	mkdir -p $disk {"$portal/lun","${acl[0]}"}/lun_1
	defer rmdir {"${acl[0]}","$portal/lun"}/lun_1 $disk ${disk%/*}
	echo "udev_path=$(debug_disk)" >$disk/control
	echo 1 >$disk/enable
	ln -s $disk "$portal/lun/lun_1/disk"
	ln -s "$portal/lun/lun_1" "${acl[0]}/lun_1/disk"
	defer rm {"${acl[0]}","$portal/lun"}/lun_1/disk
}

second_lun() {
	local host=(/sys/class/srp_remote_ports/port-*/device/..) paths

	echo '- - 1' | tee "${host[0]}"/scsi_host/*/scan >/dev/null
	paths=("${host[0]}"/target*/*:1/block/*)
	[[ -b /dev/${paths[0]##*/} ]] && echo "/dev/${paths[0]##*/}"
}

commands_in_flight() {
	local disk

	disk=$(debug_disk)
	cat "/sys/block/${disk##*/}/device/device_busy"
}

# start_slow_write SECONDS: node2 writes 64 KiB of "y" over SRP. $WRITER is the job.
start_slow_write() {
	local disk

	srp_connect node2 node1
	export_debug_disk
	on node2 wait_for second_lun
	disk=$(on node2 second_lun)
	restart_afterwards
	delay_disk "$1"
	defer wait_for delay_disk 0
	on node2 sh -c "yes | dd of=$disk bs=64K count=1 iflag=fullblock oflag=direct" 3>&- &
	WRITER=$!
	wait_for exceeds 0 commands_in_flight
}

slow_disk() {
	local start

	monitor_port
	start_slow_write 8
	start=$SECONDS
	unbind_ends 60
	wait "$WRITER" || fail "the write has failed"
	((SECONDS - start >= 5)) || fail "the write was not slow"
	expect_no_resources "after unbinding"
	wait_for delay_disk 0
	dd if="$(debug_disk)" bs=64K count=1 iflag=direct status=none | cmp - <(yes | head -c 64K)
}

# SCSI's own timeout of 30 s must not be what finds the fault.
silent_death() {
	leaks_on_purpose
	monitor_port
	start_slow_write 8
	lab inject node2 catastrophic silent
	on node2 ehca_driver unbind 3>&- &
	PATIENCE=10 wait_for on node2 logged 'no longer operational'
	wait_for process_ended $!
	expect_failure wait "$WRITER"
}

ipoib_qp_state() {
	rdma resource show qp | sed -n 's,^link ehca0/1 .* type UD state \([A-Z]*\) .*ib_ipoib.*,\1,p'
}

failed_cqs() {
	local interface

	ipoib_up
	monitor_port
	srp_connect node2 node1
	restart_afterwards
	lab inject node2 cq-error all
	on node2 wait_for prints ERR ipoib_qp_state
	# IPoIB sets the same QP up again, where nothing could ever complete.
	interface=$(on node2 ipoib_interface)
	on node2 ip link set "$interface" down
	on node2 ip link set "$interface" up || :
	on node2 wait_for qp_is_stopped
	unbind_ends 60
	expect_no_resources "after unbinding"
}

qp_is_stopped() {
	[[ $(ipoib_qp_state) == @(ERR|RESET) ]]
}

# The MAD layer waits without a limit for the completion of each reply that it has sent.
lost_mad() {
	restart_afterwards
	# The lost send may be a query of ib_sa's, whose answer would lead to the bug sa-answered-send.
	sm_pause
	lab inject node2 lose-mad-completions 1
	ehca_answers
	monitor_port
	unbind_ends 30
	on node2 logged 'has lost a send of QP1'
	expect_no_resources "after unbinding"
}

# ib_srpt tries once, and then waits without a limit for the flush.
refused_stop() {
	srp_connect node1 node2
	restart_afterwards
	lab inject node2 fail-opcode $H_MODIFY_QP $H_PARAMETER
	unbind_ends 60
	on node2 logged 'H_MODIFY_QP .* failed'
	expect_no_resources "after unbinding"
}

# The next kernel finds the adapter as this one has left it: nothing resets it in between.
shut_down() {
	local calls reads

	ip neighbour flush all
	ipoib_up
	srp_connect node2 node1
	restart_afterwards
	spawn node1 ping -q -i 0.05 "$(address node2)"
	spawn node2 ping -q -i 0.05 "$(address node1)"
	reads=$(on node2 disk_reads)
	spawn node2 sh -c "while dd if=$(on node2 srp_disk) of=/dev/null bs=16K count=8 iflag=direct; do :; done"
	wait_for exceeds $((reads + 8)) on node2 disk_reads

	defer on node2 rmmod pci_shutdown
	on node2 modprobe pci_shutdown "device=$(on node2 ehca_function)"
	expect_no_resources "after the shutdown"
	# The model fails the run if the clients still reach a register page.
	calls=$(lab stat node2 commands)
	unbind_ends 60
	expect_eq "hypervisor calls after the shutdown" "$(lab stat node2 commands)" "$calls"
	expect_failure on node2 logged 'ehca.*(failed|no longer)'
	on node2 ehca_driver bind
	ehca_answers
}

check "unbinding lets a write to a slow disk finish" slow_disk
check "a shutdown under IPoIB and SRP leaves nothing in firmware" shut_down
check "unbinding ends when QP1 has lost a send" lost_mad
check "unbinding ends when the CQs have failed" failed_cqs
check "unbinding ends when firmware once refuses to stop a QP" refused_stop
check "unbinding ends when the adapter has died without a word" silent_death
run_checks set_up
