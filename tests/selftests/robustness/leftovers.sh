#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Objects that a client keeps when its device goes, or is slow to give up. IB_TEST_NODE has the
# adapter under test.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

set_up() {
	require_lab
	sm_stop
}

leaker() {
	[[ -d /sys/module/ib_leaker ]] || modprobe ib_leaker
	echo "$1" >/sys/module/ib_leaker/parameters/run || fail "$1: $(dmesg -t | tail -n 1)"
}

is_refused() {
	(($(</sys/module/ib_leaker/parameters/refusals) > 0))
}

# expect_destroyed COUNT: ib_leaker has a PD with its region, two CQs, an SRQ, two QPs and an AH.
expect_destroyed() {
	[[ $MODULE == ib_mthca && ${DRIVER[$NODE]} == c ]] ||
		expect_match "the log" "$(on "$NODE" dmesg -t)" "destroyed $1 objects that clients had leaked"
}

leak() {
	on "$NODE" take_back "$MODULE"
	# An eHCA takes a QP only to a port that is active.
	[[ $MODULE == ib_mthca ]] || fabric_up
	on "$NODE" dmesg -C
	defer on "$NODE" take_back "$MODULE"
	defer on "$NODE" leaker destroy
	on "$NODE" leaker create
}

# leaks_then_calls unbind|rmmod
leaks_then_calls() {
	leak
	release "$1"
	expect_destroyed 8
	on "$NODE" leaker call
	on "$NODE" take_back "$MODULE"
	on "$NODE" leaker call
	on "$NODE" leaker destroy
}

calls_throughout() {
	leak
	on "$NODE" leaker hammer
	release rmmod
	on "$NODE" wait_for is_refused
	on "$NODE" leaker destroy
}

leaks_in_recovery() {
	[[ $MODULE == ib_mthca ]] || skip "an eHCA is not reset"
	leak
	on "$NODE" leaker hammer
	recovers
	expect_failure on "$NODE" is_refused
	release unbind
	expect_destroyed '[89]'
	on "$NODE" wait_for is_refused
	on "$NODE" leaker call
	on "$NODE" leaker destroy
}

# IPoIB comes to destroy its CQs and SRQ while a connection still waits for its sends. Under any
# driver it then warns that it cannot, and leaks them. The Rust drivers keep their domain too.
silent_peer() {
	require_peer
	rebind
	# With this packet lifetime the sends stay outstanding for half a minute.
	sm_start 'subnet_timeout 22'
	use_ipoib connected
	defer on "$NODE" take_back "$MODULE"
	defer lab link "$OTHER/1" up
	expect_warnings_from ib_ipoib "$NODE"
	on "$NODE" dmesg -C
	lab link "$OTHER/1" down
	release "$1" expect_failure ping -c 3 -i .01 -W 0.01 "$(address "$OTHER")"
	expect_match "IPoIB's log" "$(on "$NODE" dmesg -t)" 'sends not completed'
	expect_destroyed 4
	lab link "$OTHER/1" up
	# The next OpenSM has the usual lifetime again.
	[[ $NODE == node1 ]] || sm_stop
	rebind
	use_ipoib connected
}

laggard() {
	echo "$1" >/sys/module/ib_laggard/parameters/run || fail "$1: $(dmesg -t | grep ib_laggard)"
}

load_laggard() {
	on "$NODE" take_back "$MODULE"
	on "$NODE" dmesg -C
	on "$NODE" modprobe ib_laggard
	defer on "$NODE" take_back "$MODULE"
	defer on "$NODE" rmmod ib_laggard
}

slow_clients() {
	[[ $MODULE == ib_mthca ]] || skip "only ib_mthca has this timer"
	load_laggard
	on "$NODE" laggard dawdle
	release unbind
	on "$NODE" laggard verdict
}

stuck_clients() {
	[[ $MODULE == ib_mthca ]] || skip "only ib_mthca has this timer"
	load_laggard
	defer lab inject "$NODE" lose-doorbells off
	lab inject "$NODE" lose-doorbells on
	on "$NODE" laggard wait
	lab inject "$NODE" lose-doorbells off
	release unbind
	on "$NODE" laggard verdict
}

# The driver must wait for each CQ's client, and destroy only the eight SRQs and their PDs.
slow_destruction() {
	on "$NODE" grep -qw rdma_restrack_begin_del /proc/kallsyms || skip "this ib_core does not mark a destruction"
	load_laggard
	on "$NODE" laggard leave
	release unbind
	expect_destroyed 16
	on "$NODE" laggard verdict
}

nothing_is_lost() {
	require_checkers "$NODE"
	release unbind
	defer on "$NODE" take_back "$MODULE"
	on "$NODE" expect_nothing_lost "$(on "$NODE" bus_address)"
}

check "A client leaks each kind of object at unbind, and uses them later" leaks_then_calls unbind
check "A client leaks each kind of object at rmmod, and uses them later" leaks_then_calls rmmod
check "A client never stops calling during rmmod" calls_throughout
check "A client never stops calling during a recovery and an unbind" leaks_in_recovery
check "Removal leaves the QPs of slow clients working" slow_clients
check "Removal flushes 200 stuck QPs of one CQ together" stuck_clients
check "Removal waits for clients that are slow to destroy, or are refused" slow_destruction
check "none of that has leaked" nothing_is_lost
check "Unbind while IPoIB waits for a silent peer" silent_peer unbind
check "rmmod while IPoIB waits for a silent peer" silent_peer rmmod
run_checks set_up
