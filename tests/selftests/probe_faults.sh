#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Fails each firmware command of probe in turn, and each allocation.
#
# IB_TEST_SAMPLE=N tries only N of each, evenly spread from a seeded start.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

set_up() {
	require_lab
	unbind_card
}

# positions COUNT
positions() {
	local step=$((($1 + ${IB_TEST_SAMPLE:-$1} - 1) / ${IB_TEST_SAMPLE:-$1}))

	seq $((1 + SEED % step)) "$step" "$1"
}

# each_position COUNT FUNCTION: FUNCTION N binds with the Nth step failing.
each_position() {
	local position tried=0 refused=0

	for position in $(positions "$1"); do
		echo "seed $SEED, position $position of $1"
		if "$2" "$position"; then
			inject clear
			unbind_card
		else
			refused=$((refused + 1))
			faults_spent
		fi
		tried=$((tried + 1))
		expect_released
	done
	note "$tried of $1 positions tried; probe failed at $refused and succeeded at the others"
	((refused)) || fail "no fault made probe fail"
	expect_nothing_lost
	bind_card
	defer unbind_card
	works
}

bind_with_failing_command() {
	inject fail-command "$1" || exit
	bind_card
}

commands() {
	local before

	before=$(card_stat commands)
	bind_card
	set -- $(($(card_stat commands) - before))
	unbind_card
	each_position "$1" bind_with_failing_command
}

# Writes to sysfs with the Nth allocation of this task failing, and sets UNUSED to how many
# of those N it did not make.
# shellcheck disable=SC2094
bind_with_failing_allocation() {
	local address status=0

	address=$(pci_address)
	exec 4>$PCI_DRIVER/bind 5>/proc/self/fail-nth 6</proc/self/fail-nth
	echo "$1" >&5
	echo "$address" >&4 || status=1
	read -r UNUSED <&6
	echo 0 >&5
	exec 4>&- 5>&- 6<&-
	return $status
}

allocations() {
	local plenty=1000000 kind

	[[ -e /proc/self/fail-nth ]] || skip "needs a kernel with fault injection"
	mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
	for kind in /sys/kernel/debug/{failslab,fail_page_alloc}; do
		echo N >"$kind/ignore-gfp-wait"
		echo 0 >"$kind/verbose"
	done
	echo 0 >/sys/kernel/debug/fail_page_alloc/min-order
	bind_with_failing_allocation $plenty
	unbind_card
	each_position $((plenty - UNUSED)) bind_with_failing_allocation
}

check "each command of probe fails in turn" commands
check "each allocation of probe fails in turn" allocations
check "the card is bound again" eval 'bind_card; works'
run_checks set_up
