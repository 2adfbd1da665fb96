#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Processes that ignore asynchronous events, while node1's card is reset under them. No subnet
# manager runs, so that every firmware command is the test's own.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"
IB_TEST_NODE=node1
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

set_up() {
	require_lab
	fabric_down
	# The driver then remembers no earlier failures.
	unbind_card
	bind_card
}

# reaches STAGE
reaches() {
	until grep -qx "$1" "$WORK/survivor"; do
		! process_ended "$SURVIVOR" || fail "$(tail -n 1 "$WORK/survivor")"
		sleep 0.1
	done
}

# start_survivor CASE: sets SURVIVOR.
start_survivor() {
	activate
	: >"$WORK/survivor"
	verbs_survivor "$1" >"$WORK/survivor" 2>&1 3>&- &
	SURVIVOR=$!
	defer kill -KILL $SURVIVOR
	within 10 "the process's start" reaches waiting 3>/dev/null
}

# ib_core reads the ports' attributes whenever it likes.
commands_but_mads() {
	echo $(($(card_stat commands) - $(card_stat commands.MAD_IFC)))
}

# survives CASE WAY
survives() {
	local before pins objects commands

	before=$(registration) pins=$(pinned_pages) objects=$(card_stat objects)
	start_survivor "$1"
	dmesg -C
	disturb "$2"
	within 5 "the wait for an error" reaches failed
	comes_back "$before"
	activate
	within 10 "the second start" reaches reopened 3>/dev/null
	commands=$(commands_but_mads)
	kill -USR1 "$SURVIVOR"
	within 5 destruction reaches destroyed 3>/dev/null
	expect_eq "commands for the old objects" $(($(commands_but_mads) - commands)) 0
	kill -USR1 "$SURVIVOR"
	wait "$SURVIVOR" || fail "$(tail -n 1 "$WORK/survivor")"
	wait_for prints "$objects" card_stat objects
	wait_for prints "$pins" pinned_pages
	expect_eq recoveries "$(recoveries)" 1
}

# The card must not get the process's regions back, since their keys name pages that it will free.
exits() {
	local pins objects commands

	pins=$(pinned_pages) objects=$(card_stat objects)
	start_victim
	recovers sysfs
	expect_eq "the card's objects" "$(card_stat objects)" "$objects"
	commands=$(commands_but_mads)
	victim_is_cut_off
	wait_for prints "$pins" pinned_pages
	expect_eq "commands for its exit" $(($(commands_but_mads) - commands)) 0
	works
}

exits_while_away() {
	local pins

	pins=$(pinned_pages)
	start_victim
	hold_away
	kill -KILL "$VICTIM"
	within 5 "the process's exit" wait_for process_ended "$VICTIM"
	let_return
	wait_for prints "$pins" pinned_pages
	works
}

check "A process blocks on a completion channel during a catastrophic error" survives blocks catastrophic
check "A process spins on a CQ during a catastrophic error" survives spins catastrophic
check "A process spins on a resized CQ during a PCI reset" survives resized sysfs
check "A process has a full CQ during a PCI reset" survives full sysfs
check "A process blocks on a completion channel during suspend" survives blocks suspend-devices
check "A process is killed after a reset" exits
check "A process is killed while the card is away" exits_while_away
run_checks set_up
