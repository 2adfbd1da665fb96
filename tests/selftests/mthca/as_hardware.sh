#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the selftests as on a real machine: they cannot see the lab, and the subnet manager is on
# another node. It needs scripts/lab --suspend.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

set_up() {
	require_lab
	require_peer
	sm_stop
	on "$PEER" sm_start 'sweep_interval 2'
	wait_active
}

# hidden WORD...: calls run.sh with these words and the lab hidden, and fails if a check fails.
hidden() {
	wait_for port_is ACTIVE
	# shellcheck disable=SC2016
	IB_TEST_DISTURB=1 IB_TEST_SUSPEND=1 IB_TEST_DRIVER=rust IB_TEST_ONLY=. unshare --mount \
		sh -c 'mount -t tmpfs none /run && exec bash "$@"' - "$SELFTESTS/run.sh" "$@" >"$WORK/report" ||
		fail "$(grep -B5 '^not ok' "$WORK/report")"
	grep -q '^# node1: hardware' "$WORK/report" || fail "the test has seen the lab"
}

passes() {
	grep '^ok' "$WORK/report" | grep -vc '# SKIP'
}

# without_the_lab TEST PASSES: that many checks pass, the set-up included.
without_the_lab() {
	hidden "$1"
	cat "$WORK/report"
	expect_eq "checks that have passed" "$(passes)" "$2"
}

# Runs the rest of the collection. Several tests reload the driver before those of traffic run.
other_tests() {
	local tests

	mapfile -t tests < <(grep -l '^run_checks' "$SELFTESTS"/*/*.sh |
		grep -vE '/lib/|/(extensions|tables|event_bursts|interruptions)\.sh')
	wait_for ipoib_configure "$(address node1)"
	hidden IB_TEST_MIB=4 "${tests[@]##*/}"
	note "$(passes) checks have passed"
	expect_failure grep 'SKIP.* no IPv4 address' "$WORK/report"
	expect_eq "IPoIB's address" "$(ipoib_address)" "$(address node1)"
}

check "large pages, completion vectors, counters and event 0x16" without_the_lab extensions 7
check "GID_CHANGE" without_the_lab tables 2
check "a burst of events" without_the_lab event_bursts 2
check "unbind, reset, namespaces and suspend" without_the_lab interruptions 5
check "every other test passes or skips, and leaves IPoIB its address" other_tests
check -n sm_given_back "the peer gives the SM back" on "$PEER" sm_stop
run_checks set_up
