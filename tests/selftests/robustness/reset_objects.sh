#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A kernel client's objects across a reset of the card of IB_TEST_NODE, through the module
# ib_survivor. One reset serves all cases. IB_TEST_SEED decides how far their rings have wrapped.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

CASES=()

# case_check CASE NAME
case_check() {
	CASES+=("$1")
	check "$2" verdict "$1"
}

# each_case STEP CASE...: one that fails leaves its complaint for its own check, and drops out.
each_case() {
	local home=/run/ib-selftests/complaints name

	[[ $1 != before ]] || rm -rf $home
	mkdir -p $home
	for name in "${@:2}"; do
		[[ -s $home/$name ]] || (survivor "$1" "$name") 2>"$home/$name" || :
	done
}

# last_step CASE
last_step() {
	[[ ! -s /run/ib-selftests/complaints/$1 ]] || fail "$(<"/run/ib-selftests/complaints/$1")"
	survivor after "$1"
}

set_up() {
	require_lab
	require_rust "$NODE" "the C driver keeps no object across a reset"
	forget_failures
	on "$NODE" modprobe ib_survivor
	on "$NODE" sh -c "echo ${IB_TEST_SEED:-1} >/sys/module/ib_survivor/parameters/seed"
	on "$NODE" each_case before "${CASES[@]}"
	hold_away
	within 5 "every verb while the card is away" on "$NODE" each_case away "${CASES[@]}"
	let_return
	wait_active
}

verdict() {
	[[ $1 != keys ]] || on "$NODE" has_fast_registration || skip "needs fast_registration=1"
	on "$NODE" last_step "$1"
}

# The first reset has rotated the rings, and the next ones start from there.
three_resets() {
	local cases=(ud-wrapped ud-full ud-unpolled srq-wrapped srq-full srq-unpolled multicast port rc-sends rc-srq)

	on "$NODE" survivor before "${cases[@]}"
	recovers sysfs
	recovers catastrophic
	recovers sysfs
	sm_look_again
	wait_active
	on "$NODE" survivor after "${cases[@]}"
}

no_stray_completions() {
	expect_eq "stray completions" "$(on "$NODE" port_attribute hw_counters/stray_completions)" 0
}

case_check ud-wrapped "a UD ring that has wrapped keeps its receives, and its sends are flushed"
case_check ud-full "a full UD ring keeps its receives"
case_check ud-unpolled "UD requests whose completions nobody had polled complete once"
case_check srq-wrapped "an SRQ that has wrapped keeps its receives"
case_check srq-full "a full SRQ keeps its receives"
case_check srq-unpolled "an SRQ's requests whose completions nobody had polled complete once"
case_check created "objects that are created while the card is away work afterwards"
case_check destroyed "objects are destroyed while the card is away"
case_check multicast "groups that were joined before or meanwhile deliver, and one that was left does not"
case_check port "a port answers queries meanwhile, and keeps its capability bits"
case_check rc-receives "a connection's first receive fails, the rest are flushed, and it can connect again"
case_check rc-sends "a connection's first send fails, the rest are flushed, and it can connect again"
case_check rc-srq "a connection on an SRQ reports its last WQE, and the SRQ keeps its receives"
case_check keys "stale keys reach nothing, and their regions can be used again"
check "the same rings outlast three resets in a row" three_resets
check "no completion has been a stray one" no_stray_completions
run_checks set_up
