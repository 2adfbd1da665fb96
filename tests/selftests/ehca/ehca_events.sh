#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the eHCA's driver counts of its interrupts and events, and how soon it releases a dead adapter.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

BURST=4096

set_up() {
	require_ehca
	forget_neighbours
	ipoib_up
}

# statistic NAME: one of the driver's counters.
statistic() {
	on node2 cat "/sys/class/infiniband/ehca0/ports/1/hw_counters/$1"
}

no_false_losses() {
	local lost events

	lost=$(statistic lost_interrupts)
	events=$(statistic completion_events)
	ping -q -f -l 16 -w "${IB_TEST_SECONDS:-5}" "$(address node2)"
	(($(statistic completion_events) > events + 100)) || fail "there was no load"
	expect_eq lost_interrupts "$(statistic lost_interrupts)" "$lost"
}

real_loss() {
	local lost

	lost=$(statistic lost_interrupts)
	defer lab inject node2 calm
	lab inject node2 lose-interrupts all
	ping -c 1 -W 10 "$(address node2)"
	(($(statistic lost_interrupts) > lost))
}

# A new IPoIB interface has a new QP, and so a new address.
forget_neighbours() {
	ip neigh flush all
}

# IPoIB has made the first SRQ since the driver was bound, whose token is 1 << 24.
burst() {
	local reported strays

	on node2 ehca_restart
	sm_start
	forget_neighbours
	ipoib_up
	reported=$(statistic srq_limit_events)
	strays=$(statistic stray_events)
	lab inject node2 event 0x1500000001000000 $BURST
	wait_for prints $((reported + BURST)) statistic srq_limit_events
	expect_eq "events that found no SRQ" "$(statistic stray_events)" "$strays"
	ping -c 1 -W 10 "$(address node2)"
}

ipoib_mode() {
	echo "$1" >"/sys/class/net/$(ipoib_interface)/mode"
}

# Prints how many milliseconds the driver takes to unload from an adapter that has just died.
unload_dead() {
	local start

	lab inject node2 catastrophic
	start=${EPOCHREALTIME/./}
	rmmod ib_ehca
	echo $(((${EPOCHREALTIME/./} - start) / 1000))
}

# dead_adapter datagram|connected
dead_adapter() {
	local took

	leaks_on_purpose
	ipoib_up
	defer ipoib_mode datagram
	on_all ipoib_mode "$1"
	wait_for ping -c 3 -i 0.2 -W 2 "$(address node2)"
	spawn node2 ping -i 0.05 "$(address node1)"
	defer forget_neighbours
	defer wait_active
	defer on node2 modprobe ib_ehca
	defer lab inject node2 reset
	took=$(on node2 unload_dead)
	note "$1: unloaded in $took ms"
	((took <= 5000))
}

check "lost_interrupts stays as it is under load" no_false_losses
check "and counts a real loss" real_loss
check "a burst of $BURST events reaches its SRQ" burst
check "a dead adapter with IPoIB unloads within 5 s" dead_adapter datagram
check "so does one in connected mode" dead_adapter connected
run_checks set_up
