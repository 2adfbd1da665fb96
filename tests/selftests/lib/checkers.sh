# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The debug kernel's checkers and its failing allocations.

has_checkers() {
	[[ -e /sys/kernel/debug/kmemleak && -e /proc/self/fail-nth ]]
}

require_checkers() {
	on "$1" has_checkers || skip "needs --kernel debug"
}

# expect_nothing_lost PCI_ADDRESS: of a device that no driver has.
#
# A checker that runs out of room turns itself off, and would then find nothing.
expect_nothing_lost() {
	local debug=/sys/kernel/debug

	expect_match "lockdep's state" "$(</proc/lockdep_stats)" 'debug_locks: +1'
	expect_eq "DMA debugging is off" "$(<$debug/dma-api/disabled)" N
	expect_eq "DMA mappings without a driver" "$(grep -c "$1" $debug/dma-api/dump)" 0
	# An object is reported once it is 5 s old and two scans agree.
	sleep 5
	echo scan >$debug/kmemleak
	echo scan >$debug/kmemleak
	expect_eq "kmemleak's report" "$(head -n 40 $debug/kmemleak)" ""
}

allow_failing_allocations() {
	local kind

	for kind in /sys/kernel/debug/{failslab,fail_page_alloc}; do
		echo N >"$kind/ignore-gfp-wait"
		echo 0 >"$kind/verbose"
	done
	echo 0 >/sys/kernel/debug/fail_page_alloc/min-order
}

# write_short_of_memory N TEXT FILE: writes, with this task's Nth allocation failing.
#
# Sets ALLOCATIONS to how many it made, up to N.
# shellcheck disable=SC2034,SC2094
write_short_of_memory() {
	local target control counter left status=0

	exec {target}>"$3" {control}>/proc/self/fail-nth {counter}</proc/self/fail-nth
	echo "$1" >&$control
	echo "$2" >&$target || status=1
	read -r left <&$counter
	echo 0 >&$control
	exec {target}>&- {control}>&- {counter}<&-
	ALLOCATIONS=$(($1 - left))
	return $status
}
