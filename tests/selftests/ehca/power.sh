#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib_ehca on big-endian POWER. tests/power/run boots the nodes that this expects:
# an InfiniHost, an eHCA on x86, an eHCA on POWER, and POWER with no stand-in.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/power.sh
. "$SELFTESTS/lib/power.sh"

X86=node2 POWER=node3 PLAIN=node4
use_adapter ehca0 ib0

set_up() {
	require_lab
	[[ ${CARD[$PLAIN]-} == ehca-power ]] || skip "this needs the guests of tests/power/run"
	sm_start
}

# QEMU itself has logged the registers: H_QUERY_HCA, the handle, a page, and zeros.
first_call() {
	local handle call

	expect_failure logged $PLAIN ehca_standin
	[[ $(lab on $PLAIN cat /proc/cmdline) =~ lab_handle=(0x[0-9a-f]+) ]]
	printf -v handle %016x "${BASH_REMATCH[1]}"
	call=$(grep -m 1 "hypercall.* r4=$handle" /lab/output/$PLAIN.trace)
	expect_match "first call" "$call" \
		"r3=0{13}180 r4=$handle r5=0{8}[01][0-9a-f]{4}000( r([6-9]|1[012])=0{16}){7} "
}

refusal_is_one_line() {
	expect_eq "the driver's messages" "$(lab on $PLAIN dmesg | sed -n 's/.*\] ehca lhca@1: //p')" \
		'H_QUERY_HCA for the adapter failed: H_FUNCTION (-2)'
	expect_eq "InfiniBand devices" "$(lab on $PLAIN ls /sys/class/infiniband)" ''
	lab on $PLAIN unload
	expect_failure lab on $PLAIN ls /sys/module/ib_ehca
}

node_without_handle() {
	lab on $PLAIN unload || :
	lab on $PLAIN add-adapter lhca@2 0
	lab on $PLAIN load
	logged $PLAIN '/lhca@2 has no ibm,hca-handle'
}

lid_of() {
	echo $(($(lab on "$1" cat "$PORT/lid")))
}

goes_active() {
	expect_match "bound devices" "$(lab on $POWER ls /sys/bus/ibmebus/drivers/ehca)" lhca@1
	wait_for is_active $POWER
}

follows_redirect() {
	local lid before first

	lid=$(lid_of $POWER)
	before=$(lab stat $POWER pma-requests)
	first=$(field PortRcvPkts perfquery -t 20000 "$lid" 1)
	(($(field PortRcvPkts perfquery -t 20000 "$lid" 1) > first))
	(($(lab stat $POWER pma-requests) > before))
	(($(lab on $POWER cat "$PORT/hw_counters/pma_redirects") >= 2))
}

# reply_of NODE [MAD_SEND_OPTION...]: its redirect, once its own GID and LID are checked and cleared.
reply_of() {
	local node=$1 lid gid reply

	shift
	lid=$(lid_of "$node")
	gid=$(lab on "$node" cat "$PORT/gids/0")
	reply=$(mad_send "${@/GID/$gid}" "$lid" "$(performance_mad 01 01 0012)")
	expect_eq "$node's status" "$(bytes "$reply" 4 2)" 0002
	expect_eq "$node's GID" "$(bytes "$reply" 72 16)" "${gid//:/}"
	expect_eq "$node's LID" "$(bytes "$reply" 92 2)" "$(printf %04x "$lid")"
	# ib_mad chooses the upper half of the transaction ID.
	patch_bytes reply 8 "$(zeros 4)" 72 "$(zeros 16)" 92 0000
	echo "$reply"
}

same_bytes() {
	local big little

	wait_for is_active $X86
	big=$(reply_of $POWER "$@")
	little=$(reply_of $X86 "$@")
	expect_eq "POWER's redirect" "$big" "$little"
}

same_bytes_on_a_path() {
	same_bytes -k "$(pkey_index 0x8123)" -s 3 -g GID -c 0xa5 -f 0xbcdef
}

counters_agree() {
	local lid before shown

	lid=$(lid_of $POWER)
	before=$(field PortRcvPkts perfquery -t 20000 "$lid" 1)
	# The driver keeps firmware's answer for a second.
	sleep 2
	shown=$(lab on $POWER cat "$PORT/counters/port_rcv_packets")
	((0 < before && before <= shown && shown <= $(field PortRcvPkts perfquery -t 20000 "$lid" 1)))
}

# The timer would hide a broken interrupt, so each must be seen to arrive.
interrupts_arrive() {
	local table

	table=$(lab on $POWER cat /proc/interrupts)
	expect_match interrupts "$table" ' [1-9][0-9]* +XICS[^:]*ehca_eq'
	expect_match interrupts "$table" ' [1-9][0-9]* +XICS[^:]*ehca_neq'
}

reloads() {
	lab on $POWER unload
	expect_eq "resources left in firmware" "$(lab stat $POWER resources)" 0
	lab on $POWER load
	sm_sweep
	wait_for is_active $POWER
}

# The guest is too small for a real one, so the block begins with its last 16 MiB.
leaves_out_huge_pages() {
	local start=$((496 << 20))

	# The kernel goes on using that memory, so no packet may come.
	sm_stop
	lab on $POWER unload
	lab on $POWER add-huge-page $start
	lab inject $POWER huge-block $start $((16 << 30))
	lab on $POWER load
	expect_eq "InfiniBand devices" "$(lab on $POWER ls /sys/class/infiniband)" ehca0
	lab on $POWER unload
}

check "the guest with no stand-in is big-endian POWER" is_big_endian_power $PLAIN
check "no stand-in: the first call is H_QUERY_HCA with the node's handle" first_call
check "no stand-in: the refusal is one line, and the module unloads" refusal_is_one_line
check "a node without ibm,hca-handle is refused by name" node_without_handle
check "the guest with the model is big-endian POWER" is_big_endian_power $POWER
check "the port goes Active under OpenSM on x86" goes_active
check "perfquery follows the redirect" follows_redirect
check "the redirect has the bytes of the x86 build's" same_bytes
check "so it has with a GRH, on another partition" same_bytes_on_a_path
check "a counter in sysfs lies between two readings of perfquery" counters_agree
check -n kernel_verbs.data "RC, UC, UD and an SRQ move exact data" kernel_verbs rc uc ud srq unsignaled multicast
check -n kernel_verbs.errors "QPs fail, drain and migrate" kernel_verbs errors send-error-{ud,uc} drain-{rc,ud} late events migration
check -n kernel_verbs.refusals "full queues and unsupported flags are refused" kernel_verbs full refusals-{rc,uc,ud}
check "IPoIB carries data both ways in datagram mode" ipoib_carries_data datagram 2000
check "IPoIB carries data both ways in connected mode" ipoib_carries_data connected 8000
check "an SRP initiator on POWER reads and writes a disk on x86" srp_initiator
check "an SRP target on POWER gives back what x86 wrote" srp_target_on_power
check "both event queues interrupt through XICS" interrupts_arrive
check "unloading frees everything, and the port comes back" reloads
check "the region of all memory leaves out 16 GiB pages" leaves_out_huge_pages
run_checks set_up
