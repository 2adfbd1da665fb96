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
	expect_eq "DMA mappings without a driver" "$(grep -c "$1" $debug/dma-api/dump || :)" 0
	# An object is reported once it is 5 s old and two scans agree.
	sleep 5
	echo scan >$debug/kmemleak
	echo scan >$debug/kmemleak
	expect_eq "kmemleak's report" "$(count_by_stack <$debug/kmemleak)" ""
}

# Shortens kmemleak's report to a line for each place that has lost memory.
count_by_stack() {
	awk '/^unreferenced/ { printf "%s%d bytes:", (NR > 1 ? "\n" : ""), $5; depth = 0 }
		/\+0x/ && depth++ > 0 && depth <= 8 { sub(/\+0x.*/, ""); printf " %s", $1 }' | sort | uniq -c
}

# require_failing_allocations NODE
require_failing_allocations() {
	require_checkers "$1"
	# Enabling a PCI device would run ACPI's interpreter, which has a use after free when it finds no memory.
	on "$1" grep -qw acpi=noirq /proc/cmdline || skip "needs --append acpi=noirq"
}

# set_fault_option NAME VALUE
set_fault_option() {
	echo "$2" | tee /sys/kernel/debug/{failslab,fail_page_alloc}/"$1" >/dev/null
}

# filter_stacks require|reject MODULE [FUNCTION]: by a frame in that code. MODULE may be vmlinux.
filter_stacks() {
	local range

	range=$(awk -v module="[$2]" '$2 ~ /^[tT]$/ && ($4 ? $4 : "[vmlinux]") == module { print $1, $3 }' /proc/kallsyms |
		sort | grep -A 1 " ${3:-.*}$" | sed -n '1p; $p' | cut -c-16)
	[[ $range ]] || fail "$2 has no function ${3-}"
	set_fault_option "$1-start" "0x${range%$'\n'*}"
	set_fault_option "$1-end" "0x${range#*$'\n'}"
}

# choose_allocations MODULE SET: which allocations count, and can fail.
#
#   own        all that the driver causes, but for those under a call to ib_core
#   callbacks  those close to the driver's code, which takes in its verbs when ib_core calls them
#   all        also ib_core's own, which are thousands: sysfs files and receive buffers
choose_allocations() {
	local cache

	# Without the first two caches, kmemleak and DMA debugging would turn themselves off. The
	# IRQ core ignores a failure to make its files in /proc, and warns when it removes them.
	for cache in /sys/kernel/slab/*; do
		[[ ${cache##*/} == @(kmemleak_*|radix_tree_node|proc_dir_entry) ]] || echo 1 >"$cache/failslab"
	done
	echo Y >/sys/kernel/debug/failslab/cache-filter
	echo 0 >/sys/kernel/debug/fail_page_alloc/min-order
	set_fault_option ignore-gfp-wait N
	set_fault_option verbose 0
	set_fault_option require-start 0
	set_fault_option require-end 0xffffffffffffffff
	set_fault_option reject-start 0
	set_fault_option reject-end 0
	set_fault_option stacktrace-depth 32
	case $2 in
	own) filter_stacks reject ib_core ;;
	callbacks)
		filter_stacks require "$1"
		filter_stacks reject ib_core ib_mad_post_receive_mads
		set_fault_option stacktrace-depth 8
		;;
	esac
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

# write_with_workers_short_of_memory N TEXT FILE: the same for whichever unbound worker does the work.
#
# It needs `filter_stacks require`, or the allocations of unrelated work would fail too.
# shellcheck disable=SC2034
write_with_workers_short_of_memory() {
	local task name counters=() counter left status=0

	for task in /proc/[0-9]*; do
		if read -r name 2>/dev/null <"$task/comm" && [[ $name == kworker/u* ]]; then
			echo "$1" 2>/dev/null >"$task/fail-nth" && counters+=("$task/fail-nth")
		fi
	done
	echo "$2" >"$3" || status=1
	ALLOCATIONS=0
	for counter in "${counters[@]}"; do
		# An idle worker may end at any time.
		{ read -r left <"$counter" && echo 0 >"$counter"; } 2>/dev/null || continue
		ALLOCATIONS=$(($1 - left > ALLOCATIONS ? $1 - left : ALLOCATIONS))
	done
	return $status
}

# positions COUNT: the steps that a sweep tries. Those are the first $FIRST, and all the others or
# IB_TEST_SAMPLE of them, evenly spread from a seeded start.
positions() {
	local step=$((($1 + ${IB_TEST_SAMPLE:-$1} - 1) / ${IB_TEST_SAMPLE:-$1}))

	{
		seq "${FIRST:-0}" | head -n "$1"
		seq $((1 + ${IB_TEST_SEED:-1} % step)) "$step" "$1"
	} | sort -nu
}

# shuffled COUNT SEED: the numbers up to COUNT. A probe survives most failed allocations, so a small
# sample goes on with these until one has made it fail.
shuffled() {
	shuf -i "1-$1" --random-source=<(yes "$2")
}

tell_lab() {
	echo "lab: $*" >/dev/kmsg
}

# expect_warnings_from MODULE NODE: that module's own WARNs there are no failure until the check ends.
expect_warnings_from() {
	defer on "$2" tell_lab expect warnings from nothing
	on "$2" tell_lab expect warnings from "$1"
}
