# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Checks of an adapter in a POWER guest, which has no shell. node1 is its peer.

# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

PATIENCE=180
BYTES=$((2 << 20))

# use_adapter DEVICE INTERFACE: chooses the adapter of the node $POWER that the functions below work on.
use_adapter() {
	DEVICE=$1 NETDEV=$2 PORT=/sys/class/infiniband/$1/ports/1
}

logged() {
	[[ $(lab on "$1" dmesg) =~ $2 ]]
}

times_logged() {
	lab on "$POWER" dmesg | grep -c "$1" || :
}

is_big_endian_power() {
	expect_match "$1's CPU" "$(lab on "$1" cat /proc/cpuinfo)" 'POWER[57].*platform.*pSeries'
	expect_eq "byte order" "$(lab on "$1" cat /sys/kernel/cpu_byteorder)" big
}

is_active() {
	[[ $(lab on "$1" cat "$PORT/state") == *ACTIVE ]]
}

all_ports_are_active() {
	local ports port

	ports=$(lab on "$POWER" ls "${PORT%/1}") || return
	for port in $ports; do
		PORT=${PORT%/*}/$port is_active "$POWER" || return
	done
}

kernel_verbs() {
	local name

	wait_for all_ports_are_active
	lab on "$POWER" insmod ib_kverbs
	defer lab on "$POWER" rmmod ib_kverbs
	for name; do
		[[ $name != late || $DEVICE != ehca* ]] || lab inject "$POWER" hold-completions 2
		lab on "$POWER" write /sys/module/ib_kverbs/parameters/run "$DEVICE $name 1" ||
			fail "$name: $(lab on "$POWER" dmesg | tail -n 8)"
	done
}

# answers_ping MODE SIZE
answers_ping() {
	ipoib_configure "$(address node1)"
	echo "$1" >"/sys/class/net/$(ipoib_interface)/mode"
	lab on "$POWER" write "/sys/class/net/$NETDEV/mode" "$1"
	lab on "$POWER" ifup "$NETDEV" "$(address "$POWER")"
	defer lab on "$POWER" ifdown "$NETDEV"
	ip neighbour flush all
	wait_for ping -c 3 -W 5 -M "do" -s "$2" "$(address "$POWER")"
}

# ipoib_carries_data MODE PING_SIZE
ipoib_carries_data() {
	local sum

	answers_ping "$@"
	head -c $BYTES /dev/urandom >"$WORK/payload"
	timeout $PATIENCE nc -N -l 18700 <"$WORK/payload" &
	wait_for tcp_listening 18700
	sum=$(lab on "$POWER" receive "$(address node1)" 18700)
	wait $!
	expect_eq "checksum of what POWER received" "$sum" "$(cksum <"$WORK/payload")"

	timeout $PATIENCE nc -d -l 18701 >"$WORK/payload" &
	wait_for tcp_listening 18701
	sum=$(lab on "$POWER" send "$(address node1)" 18701 $BYTES)
	wait $!
	expect_eq "checksum of what POWER sent" "$(cksum <"$WORK/payload")" "$sum"
	expect_eq "bytes sent" "${sum#* }" $BYTES
}

power_gid() {
	lab on "$POWER" cat "$PORT/gids/0" | tr -d :
}

srp_log_out() {
	local class=/sys/class/srp_remote_ports

	lab on "$POWER" write "$class/$(lab on "$POWER" ls $class)/delete" 1
	wait_for prints '' lab on "$POWER" ls $class
}

srp_initiator() {
	local disk=/run/ib-selftests/disk gid target before written

	gid=$(power_gid)
	defer withdraw_disk
	export_disk "0x${gid:16}"
	head -c 4M /dev/urandom | dd of=$disk conv=notrunc status=none
	target=$(srp_target "$(hex_gid)")
	before=$(times_logged 'Attached SCSI disk')
	lab on "$POWER" write "/sys/class/infiniband_srp/srp-$DEVICE-1/add_target" "$target"
	defer srp_log_out
	wait_for exceeds "$before" times_logged 'Attached SCSI disk'
	expect_eq "checksum of what POWER read" "$(lab on "$POWER" cksum /dev/sda)" "$(cksum <$disk)"
	written=$(lab on "$POWER" fill /dev/sda $((4 << 20)))
	expect_eq "checksum of the target's file" "$(cksum <$disk)" "$written"
}

# make_on_power mkdir FOLDER | link TARGET NAME: until the check ends.
make_on_power() {
	lab on "$POWER" "$@"
	defer lab on "$POWER" rm "${!#}"
}

# With the target on POWER, it is its adapter that reads and writes its peer's memory.
srp_target_on_power() {
	local root=/sys/kernel/config/target name disk portal acl guid target

	for name in crc-t10dif target_core_mod ib_srpt; do
		lab on "$POWER" insmod $name
		defer lab on "$POWER" rmmod "${name//-/_}"
	done
	guid=$(port_guid)
	disk=$root/core/rd_mcp_0/selftest
	portal=$root/srpt/0x$(power_gid)/tpgt_1
	acl=$portal/acls/0x0000000000000000${guid#0x}
	for name in "${disk%/*}" $disk $root/srpt "${portal%/*}" "$portal" "$portal/lun/lun_0" "$acl" "$acl/lun_0"; do
		make_on_power mkdir "$name"
	done
	# 4 MiB, in pages of 64 KiB.
	lab on "$POWER" write $disk/control rd_pages=64
	lab on "$POWER" write $disk/enable 1
	make_on_power link $disk "$portal/lun/lun_0/disk"
	make_on_power link "$portal/lun/lun_0" "$acl/lun_0/disk"
	lab on "$POWER" write "$portal/enable" 1
	defer lab on "$POWER" write "$portal/enable" 0

	defer rmmod ib_srp
	target=$(srp_target "$(power_gid)")
	log_in "$target"
	write_and_read
}
