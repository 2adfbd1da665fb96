#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Exactly one CLIENT_REREGISTER event for each request, whatever the firmware does.
#
# ib_listener counts the events, and the model counts the requests.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

NO_EVENT="the C driver does not subscribe to event 0x16"

# A request leaves a credit that could hide a later event, so the drivers start
# afresh, and the mode that leaves credits unused comes last.
set_up() {
	require_lab
	fabric_down
	on_all reload_driver
	on_all events_clear
	on_all wait_for port_is INIT
}

reregisters() {
	events | grep -o '[0-9]* CLIENT_REREGISTER' | cut -d' ' -f1 | tr '\n' ' ' || :
}

# unsolicited 'PORT...' 'PORTS OF THE EVENTS '
unsolicited() {
	local port

	require_rust node1 "$NO_EVENT"
	events_clear
	for port in $1; do
		lab inject node1 reregister-eqe "$port"
	done
	settle_events node1
	expect_eq "ports of the events" "$(reregisters)" "$2"
}

each_port() {
	if (($(port_count) == 2)); then
		unsolicited "2 1 2" "2 1 2 "
	else
		unsolicited "2 1" "1 "
	fi
}

# The Rust driver merges port events, so it gets events of a QP, which it counts. The C driver
# counts nothing, and gets port events.
asynchronous_queue_wraps() {
	local count wraps before

	count=$((10 * $(lab stat node1 async-eq-entries) + 7))
	wraps=$(lab stat node1 eq-wraps)
	if [[ $(mthca_language) == rust ]]; then
		before=$(port_attribute hw_counters/event_established)
		lab inject node1 event-burst "$count" 0x02 0 1
		PATIENCE=300 wait_for prints $((before + count)) port_attribute hw_counters/event_established
	else
		events_clear
		lab inject node1 event-burst "$count" 0x09 1 0 0 $((1 << 28))
		PATIENCE=300 wait_for prints "$count" event_count PORT_ERR 1
	fi
	(($(lab stat node1 eq-wraps) >= wraps + 10))
	expect_eq "events still in the card" "$(lab stat node1 faults-pending)" 0
}

set_mode() {
	local node

	for node in "${NODES[@]}"; do
		lab inject "$node" reregister-mode "$1"
	done
}

# events_equal_sets MODE
events_equal_sets() {
	local node sets
	local -A before

	defer set_mode never
	set_mode "$1"
	for node in "${NODES[@]}"; do
		before[$node]=$(lab stat "$node" reregister-sets)
	done
	on_all events_clear
	sm_start
	wait_active
	sm_stop
	on_all request_reregister 1
	for node in "${NODES[@]}"; do
		settle_events "$node"
		sets=$(($(lab stat "$node" reregister-sets) - before[$node]))
		((sets >= 2)) || fail "$node saw $sets requests; OpenSM and this test each sent one"
		expect_eq "events on $node" "$(on "$node" event_count CLIENT_REREGISTER)" "$sets"
	done
}

asyncwatch_reregisters() {
	sed -n 's/.*IBV_EVENT_CLIENT_REREGISTER.* port //p' /run/ib-selftests/ibv_asyncwatch.out | tr '\n' ' '
}

asyncwatch() {
	local last

	last=$(port_count)
	defer set_mode never
	set_mode after
	spawn node1 ibv_asyncwatch -d "$(adapter)"
	wait_for grep "async event FD" /run/ib-selftests/ibv_asyncwatch.out
	request_reregister "$last"
	request_reregister 1
	request_reregister "$last"
	settle_events node1
	wait_for grep IBV_EVENT_PORT_ERR /run/ib-selftests/ibv_asyncwatch.out
	expect_eq "ports of the events" "$(asyncwatch_reregisters)" "$last 1 $last "
}

with_new_lid() {
	defer set_mode never
	set_mode before
	events_clear
	request_reregister 1 16 0321
	expect_eq LID "$(lid)" $((0x321))
	settle_events node1
	expect_eq LID_CHANGE "$(event_count LID_CHANGE 1)" 1
	expect_eq CLIENT_REREGISTER "$(event_count CLIENT_REREGISTER 1)" 1
}

sighup() {
	local node

	fabric_up
	on_all events_clear
	sm_sweep
	sm_stop
	for node in "${NODES[@]}"; do
		settle_events "$node"
		expect_eq "events on $node" "$(on "$node" event_count CLIENT_REREGISTER)" 0
	done
}

credit_lapses() {
	require_rust node1 "$NO_EVENT"
	request_reregister 1
	# The rule's own time limit is what is under test.
	sleep 5.5
	unsolicited 1 "1 "
}

check "an unsolicited 0x16 gives one event on its port" each_port
check "0x16 for port 0 or 3 gives none" unsolicited "0 3" ""
check "the asynchronous EQ wraps ten times and loses nothing" asynchronous_queue_wraps
check "events equal requests, 0x16 before the completion" events_equal_sets before
check "events equal requests, 0x16 after the completion" events_equal_sets after
check "ibv_asyncwatch sees one event a request, on its port" asyncwatch
check "a request that also changes the LID gives both events once" with_new_lid
check "events equal requests, no 0x16" events_equal_sets never
check "SIGHUP to OpenSM gives none" sighup
check "a request hides no 0x16 that comes 5 s later" credit_lapses
run_checks set_up
