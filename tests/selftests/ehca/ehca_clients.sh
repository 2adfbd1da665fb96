#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A faulty eHCA under real clients: IPoIB in both modes and SRP, all at work at once.
#
# The lab fails on any kernel report.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca_faults.sh
. "$SELFTESTS/lib/ehca_faults.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

SEED=${IB_TEST_SEED:-1}
NOISE=${IB_TEST_NOISE:-3000}
GARBLED=${IB_TEST_GARBLED:-200}
# The eHCA's address in each mode.
declare -A ADDRESS=([datagram]=192.0.2.2 [connected]=198.51.100.2)
# Only connected mode carries the larger packet whole.
declare -A SIZE=([datagram]=2000 [connected]=8000)

set_up() {
	require_ehca
	! on node2 has_checkers ||
		skip "ib_ipoib unmaps more fragments than an eHCA's SRQ has, which the debug kernel reports"
	fabric_up
}

# add_connected_child NUMBER: an interface in connected mode, beside the one in datagram mode.
add_connected_child() {
	local parent

	parent=$(ipoib_interface)
	[[ -e /sys/class/net/$parent.8123 ]] || echo 0x8123 >"/sys/class/net/$parent/create_child"
	echo connected >"/sys/class/net/$parent.8123/mode"
	ip address replace "198.51.100.$1/24" dev "$parent.8123"
	ip link set "$parent.8123" up
}

# pings datagram|connected
pings() {
	ping -c 1 -W 2 -M "do" -s "${SIZE[$1]}" "${ADDRESS[$1]}"
}

# node1 keeps its interfaces: ib_ipoib leaks and warns if one goes while its peer is silent.
ipoib_in_both_modes() {
	ip neighbour flush all
	ipoib_up
	on node2 add_connected_child 2
	add_connected_child 1
	wait_for pings connected
}

overlong_receive() {
	local forged

	calm_afterwards
	ipoib_in_both_modes
	forged=$(lab stat node2 false-lengths)
	# Nothing is sent in connected mode until the second fault.
	lab inject node2 receive-length 60000
	wait_for pings datagram
	lab inject node2 receive-length 60000 connected
	wait_for pings connected
	expect_eq "false lengths" $(($(lab stat node2 false-lengths) - forged)) 2
	expect_eq "refused completions" \
		"$(on node2 logged 'completion of 60000 bytes does not fit' | wc -l)" 2
}

# IPoIB has one CQ for its sends and another for its receives.
misplaced_completions() {
	local strays mode

	calm_afterwards
	ipoib_in_both_modes
	strays=$(counted stray_completions)
	lab inject node2 misplace-completions 1000
	for mode in "${!ADDRESS[@]}"; do
		expect_match "$mode mode" "$(ping -q -c 10 -i 0.05 -W 10 "${ADDRESS[$mode]}")" ' 10 received'
	done
	on node2 ip link set "$(on node2 ipoib_interface)" down
	loses_no_request
	# The QP that receives in connected mode has only one CQ.
	(($(counted stray_completions) - strays >= 30))
}

# IPoIB says so when it stops. It then frees the wrong packet, perhaps for the second time.
loses_no_request() {
	expect_failure on node2 logged 'receives not completed'
}

ipoib_connections() {
	rdma resource show qp | grep -c 'type RC .*ib_ipoib' || :
}

# At removal ib_ipoib may destroy its CQs before it has reaped its connections, and then warns.
unbinds_with_nothing_lost() {
	expect_warnings_from ib_ipoib node2
	unbinds_cleanly
	loses_no_request
}

# under_load COMMAND [ARG...]: the clients are at work from before it until the check ends.
under_load() {
	local disk mode reads

	restart_afterwards
	ipoib_in_both_modes
	srp_connect node2 node1
	disk=$(on node2 srp_disk)
	for mode in "${!ADDRESS[@]}"; do
		spawn node1 ping -q -i 0.05 -s "${SIZE[$mode]}" "${ADDRESS[$mode]}"
	done
	reads=$(on node2 disk_reads)
	# It only reads, so that the disk can still be checked.
	spawn node2 sh -c "while sleep 0.2; do dd if=$disk of=/dev/null bs=16K count=8 iflag=direct; done"
	wait_for exceeds $((reads + 8)) on node2 disk_reads
	exceeds 0 on node2 ipoib_connections
	"$@"
}

clients_carry_data() {
	wait_for pings datagram
	wait_for pings connected
	srp_carries_data node2 node1
}

lost_interrupts() {
	local lost reads

	lost=$(counted lost_interrupts)
	lab inject node2 lose-interrupts all
	reads=$(on node2 disk_reads)
	wait_for exceeds $((reads + 3)) on node2 disk_reads
	wait_for exceeds "$lost" counted lost_interrupts
	lab inject node2 calm
	clients_carry_data
	unbinds_with_nothing_lost
}

random_events() {
	local errors

	errors=$(counted qp_error_events)
	flood events "$SEED" "$NOISE"
	wait_for exceeds "$errors" counted qp_error_events
	unbinds_with_nothing_lost
}

# Goes on until a receive of each client has been garbled.
garble_each_client() {
	local name
	local -A goal=([garbled-ud]=0 [garbled-srq]=0 [garbled-rc]=0 [garbled-completions]=$GARBLED)

	for name in "${!goal[@]}"; do
		goal[$name]=$((goal[$name] + $(lab stat node2 "$name")))
	done
	lab inject node2 garble-completions "$SEED" 1000000 3
	# These sends go on when IPoIB has no receive or connection left.
	spawn node2 ping -q -b -i 0.05 -W 0.05 192.0.2.255
	for name in "${!goal[@]}"; do
		PATIENCE=$((60 + GARBLED / 2)) wait_for exceeds "${goal[$name]}" lab stat node2 "$name"
	done
}

random_completions() {
	local strays

	strays=$(counted stray_completions)
	flood completions "$SEED" "$NOISE"
	# None names a request that is outstanding, so the clients notice nothing.
	clients_carry_data
	(($(counted stray_completions) - strays >= NOISE / 2))
	garble_each_client
	unbinds_with_nothing_lost
}

failing_cqs() {
	lab inject node2 cq-error all
	on node2 wait_for logged 'CQ.*has failed'
	unbinds_with_nothing_lost
}

dying_adapter() {
	on node2 events_clear
	lab inject node2 catastrophic
	on node2 wait_for prints 1 event_count DEVICE_FATAL
	expect_warnings_from ib_ipoib node2
	on node2 ehca_driver unbind
}

check "a receive of 60,000 bytes never reaches IPoIB, in either mode" overlong_receive
check "a CQE on the wrong CQ of its QP costs IPoIB no request" misplaced_completions
check "$NOISE random completions, then $GARBLED garbled ones" under_load random_completions
check "$NOISE random events on each queue" under_load random_events
check "every CQ fails" under_load failing_cqs
check "the adapter dies" under_load dying_adapter
check "interrupts are lost, and the clients still carry data" under_load lost_interrupts
run_checks set_up
