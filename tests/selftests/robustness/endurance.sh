#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Many rounds of loading, of OpenSM and of recovery, under IPoIB traffic from a peer.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

ROUNDS=${IB_TEST_ROUNDS:-2}

set_up() {
	require_lab
	require_peer
	ipoib_up
}

# IPoIB's interface is new after each loading, and has lost its address.
traffic_resumes() {
	wait_for ipoib_interface
	wait_for port_is ACTIVE
	ipoib_configure "$(address node1)"
	wait_for ping -c 3 -i 0.2 -s 1900 -W 2 "$(address "$PEER")"
}

keep_pinging() {
	spawn "$PEER" ping -q -i 0.1 "$(address node1)"
}

restarts_of_opensm() {
	local round

	keep_pinging
	for ((round = 0; round < ROUNDS; round++)); do
		sm_start
		traffic_resumes
	done
}

# From here on, the peer runs the SM. It sweeps often, since it ignores a switch's traps after ten in a row.
move_sm() {
	sm_stop
	on "$PEER" sm_running || on "$PEER" sm_start 'sweep_interval 1'
}

# The first unloading follows sweeps from this node and from the other.
rounds_of_loading() {
	local round

	move_sm
	keep_pinging
	for ((round = 0; round < ROUNDS; round++)); do
		rmmod ib_mthca
		expect_released
		modprobe ib_mthca
		traffic_resumes
	done
}

ipoib_after_recovery() {
	require_rust node1 "the C driver waits for the process, as the test recovery shows"
	move_sm
	keep_pinging
	start_victim
	dmesg -C
	inject catastrophic
	PATIENCE=$((15 * SLACK)) wait_for logged 'has recovered'
	wait_for ping -c 3 -i 0.2 -s 1900 -W 2 "$(address "$PEER")"
	victim_is_cut_off
	expect_match "rdma statistic" "$(rdma statistic show link "$(adapter)/1")" 'resets 1'
	mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
	grep -q MAD_IFC "/sys/kernel/debug/ib_mthca-$(pci_address)/commands"
	grep -q async "/sys/kernel/debug/ib_mthca-$(pci_address)/eqs"
}

check "$ROUNDS restarts of OpenSM under traffic" restarts_of_opensm
check "$ROUNDS rounds of load, traffic and unload" rounds_of_loading
check "IPoIB carries traffic again after a catastrophic error" ipoib_after_recovery
check -n sm_given_back "the peer gives the SM back" on "$PEER" sm_stop
run_checks set_up
