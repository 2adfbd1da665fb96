#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Breaks probe at several steps, and finds each cause in the output of ib-rust-report alone.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

WORD='[0-9a-f]{8}'

set_up() {
	require_lab
	require_rust node1 "the C driver keeps no record"
	sm_stop
}

# reported REGEX...: each matches a line of the report.
reported() {
	local pattern

	for pattern; do
		grep -Eq -- "$pattern" "$WORK/report" || fail "no '$pattern' in: $(grep mthca "$WORK/report" | tail -n 30)"
	done
}

# broken_probe FAULT...: each FAULT is one word. The report is made once the faults are gone.
broken_probe() {
	local fault

	! is_bound || unbind_card
	dmesg -C
	for fault; do
		# shellcheck disable=SC2086 # A fault and its arguments.
		inject $fault
	done
	expect_failure bind_card
	inject clear
	/lab/node/report >"$WORK/report"
	reported "PCI header 0x00: \[[0-9a-f]{4}15b3, " "QUERY_FW 0x00: \[$WORD, " " QUERY_FW +0 0x0+ ok.*, [0-9]+ us"
}

nonsense_limits() {
	broken_probe "nonsense-reply QUERY_DEV_LIM 2"
	reported 'reports an impossible' "QUERY_DEV_LIM 0x00: \[$WORD, " "QUERY_DEV_LIM +0 0x0+ ok"
}

refused_tables() {
	broken_probe "late-command QUERY_DEV_LIM 300" "fail-command INIT_HCA 3"
	reported ' INIT_HCA +0 0x0+ bad parameter \(status 0x03\)' " QUERY_DEV_LIM +0 0x0+ ok.*, ([3-9][0-9]{5}|[0-9]{7,}) us" \
		"QUERY_DEV_LIM 0x40: \[$WORD, 003703[4c]7, " 'capability flags 0x003703[4c]7, memory management extensions 0x'
}

no_interrupts() {
	broken_probe "lose-interrupts all"
	reported 'no interrupt arrives' ' NOP +0 0x0+1f no answer, [0-9]{7,} us' ' SW2HW_EQ +0 0x[0-9a-f]+ ok' \
		"QUERY_ADAPTER 0x00: " "error buffer 0x00: \[0{8}(, 0{8})*\]"
}

crash_at_the_first_region() {
	local before

	before=$(card_stat commands.SW2HW_MPT)
	# The firmware dies while it holds that command.
	(wait_for prints $((before + 1)) card_stat commands.SW2HW_MPT && inject catastrophic) 3>&- &
	broken_probe "stuck-command SW2HW_MPT"
	reported 'catastrophic error' ' SW2HW_MPT +0 0x[0-9a-f]+ no answer, [0-9]+ us' "error buffer 0x00: \[[0, ]*[1-9a-f]"
}

working_card() {
	is_bound || bind_card
	works
	/lab/node/report >"$WORK/report"
	reported "^QUERY_DEV_LIM 0x40: \[$WORD, 003703[4c]7, " '^eq [0-9]+ async' '^ +[0-9]+ MAD_IFC '
}

check "the limits make no sense" nonsense_limits
check "the firmware refuses INIT_HCA" refused_tables
check "no interrupt arrives" no_interrupts
check "the firmware crashes" crash_at_the_first_region
check "a working card's replies are in the report too" working_card
run_checks set_up
