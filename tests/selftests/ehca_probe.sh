#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each step of the eHCA's probe and removal fails in turn; IB_TEST_STRIDE samples them.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

STRIDE=${IB_TEST_STRIDE:-1}
SEED=${IB_TEST_SEED:-1}

set_up() {
	require_ehca
	# With no subnet manager and no IPoIB, every probe makes the same calls.
	sm_stop
	on node2 modprobe -r ib_ipoib
}

unbind_if_bound() {
	if ehca_bound; then
		ehca_driver unbind
	fi
}

# calls_of COMMAND...: prints how many hypervisor calls it makes.
calls_of() {
	local before

	before=$(lab stat node2 commands)
	"$@"
	echo $(($(lab stat node2 commands) - before))
}

# steps COUNT STRIDE SEED: every STRIDEth step, from a start that the seed picks.
steps() {
	seq $((1 + $3 % $2)) "$2" "$1"
}

# spoil_probe STRIDE SEED FAULT [ARG]
spoil_probe() {
	local calls step tried=0 refused=0

	unbind_if_bound
	calls=$(calls_of ehca_driver bind)
	ehca_driver unbind
	for step in $(steps "$calls" "$1" "$2"); do
		lab inject node2 "$3" "$step" "${4:-$(($2 * 1000 + step))}"
		ehca_driver bind 2>/dev/null || refused=$((refused + 1))
		unbind_if_bound
		expect_no_resources "after $3 $step, seed $2"
		tried=$((tried + 1))
	done
	lab inject node2 calm
	ehca_driver bind
	echo "$tried of $calls calls; probe failed for $refused"
}

# What firmware will not take back stays with it, so each round needs a reset.
spoil_removal() {
	local calls step

	calls=$(calls_of ehca_driver unbind)
	for step in $(seq "$calls"); do
		((step % $1 == $2 % $1)) || continue
		ehca_restart
		lab inject node2 fail-call "$step"
		ehca_driver unbind
	done
	ehca_restart
	echo "every ${1}th of $calls calls"
}

# Makes the Nth allocation of a bind fail, and prints how many it was short of N.
bind_with_failure() {
	local drivers=(/sys/module/ib_ehca/drivers/*) control bind left

	exec {control}>/proc/$BASHPID/fail-nth {bind}>"${drivers[0]}/bind"
	echo "$1" >&$control
	echo "$EHCA_FUNCTION" >&$bind || :
	read -r left <"/proc/$BASHPID/fail-nth" || left=0
	echo 0 >&$control
	echo "$left"
}

spoil_allocations() {
	local many=1000000 count step faults=/sys/kernel/debug

	echo N | tee $faults/{failslab,fail_page_alloc}/ignore-gfp-wait >/dev/null
	echo 0 | tee $faults/{failslab,fail_page_alloc}/verbose $faults/fail_page_alloc/min-order >/dev/null
	unbind_if_bound
	count=$((many - $(bind_with_failure $many)))
	ehca_driver unbind
	for step in $(steps "$count" "$1" "$2"); do
		(bind_with_failure "$step") >/dev/null 2>&1 || :
		unbind_if_bound
		expect_no_resources "after allocation $step"
	done
	ehca_driver bind
	echo "every ${1}th of $count allocations"
}

spoil() {
	local summary

	defer on node2 ehca_restart
	summary=$(on node2 "$1" "$STRIDE" "$SEED" "${@:2}")
	note "$summary"
}

failing_calls() {
	local before

	before=$(lab stat node2 failed-calls)
	spoil "$@"
	(($(lab stat node2 failed-calls) > before))
}

failing_allocations() {
	on node2 test -e /proc/self/fail-nth || skip "needs fault injection: --kernel debug"
	spoil spoil_allocations
}

# An object counts as leaked once it is five seconds old and two scans have missed it.
leaked_objects() {
	local control=/sys/kernel/debug/kmemleak

	sleep 5
	echo scan >$control
	echo scan >$control
	cat $control
}

no_leaks() {
	on node2 test -e /sys/kernel/debug/kmemleak || skip "needs kmemleak: --kernel debug"
	expect_eq "leaked objects" "$(on node2 leaked_objects)" ""
}

works() {
	fabric_up
	ehca_answers
}

check "a call of probe fails: nothing stays in firmware" failing_calls spoil_probe fail-call -1
check "a call of probe gives nonsense: nothing stays in firmware" spoil spoil_probe nonsense
check "an allocation of probe fails: nothing stays in firmware" failing_allocations
check "none of that leaks memory" no_leaks
check "a call of removal fails: removal ends, and the next bind works" failing_calls spoil_removal
check "the adapter works after all that" works
run_checks set_up
