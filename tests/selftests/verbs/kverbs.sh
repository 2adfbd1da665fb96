#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The kernel verbs, between two QPs of one adapter. IB_TEST_NODE says whose.
# IB_TEST_SRQ=none says that it has no shared receive queues.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

NODE=${IB_TEST_NODE:-node1}

set_up() {
	require_lab
	fabric_up
}

run_case() {
	on "$NODE" kverbs "$1" "${IB_TEST_SEED:-1}"
}

no_shared_queue() {
	local eopnotsupp=95

	(run_case srq) && fail "the adapter has made one"
	expect_match "the kernel's log" "$(on "$NODE" dmesg)" "ib_kverbs: rig_init:.* is -$eopnotsupp,"
}

addresses() {
	on "$NODE" is_mem_free || require_rust "$NODE" "in Tavor mode the C driver oopses in this query"
	run_case addresses
}

lossy() {
	local dropped

	[[ $(on "$NODE" port_count) == 2 ]] || skip "with one port, packets meet no cable"
	dropped=$(lab stat "$NODE" packets-dropped)
	defer lab inject "$NODE" drop-packets 0
	defer lab inject "$NODE" duplicate-packets 0
	lab inject "$NODE" drop-packets 30 20
	lab inject "$NODE" duplicate-packets 30 20 1
	run_case rc
	expect_eq "packets dropped" $(($(lab stat "$NODE" packets-dropped) - dropped)) 30
}

is_ehca() {
	[[ ${CARD[$NODE]-} == ehca* ]]
}

late() {
	local before

	if is_ehca; then
		before=$(lab stat "$NODE" late-completions)
		lab inject "$NODE" hold-completions 2
		run_case late
		expect_eq "late completions" $(($(lab stat "$NODE" late-completions) - before)) 3
	else
		run_case late
	fi
}

refusals() {
	run_case refusals-rc
	run_case refusals-uc
	run_case refusals-ud
}

# odd_segments empty|huge
odd_segments() {
	require_rust "$NODE" "the C driver passes such lengths on"
	run_case "$1-rc"
	run_case "$1-ud"
	[[ ${IB_TEST_SRQ-} == none ]] || run_case "$1-srq"
}

lists() {
	run_case lists-rc
	run_case lists-ud
	[[ ${IB_TEST_SRQ-} == none ]] || run_case lists-srq
}

bursts() {
	local pages

	require_rust "$NODE" "the C driver keeps some of the empty pages"
	run_case small-burst
	pages=$(lab stat "$NODE" icm-pages)
	run_case large-burst
	expect_eq "pages of ICM after a larger burst" "$(lab stat "$NODE" icm-pages)" "$pages"
}

rtrs() {
	require_rust "$NODE" "the C driver refuses no client"
	run_case rtrs
}

check "RC sends, writes and reads move exact data" run_case rc
check "so they do when packets are lost and repeated" lossy
check "UC sends and writes move exact data" run_case uc
check "UD sends move exact data" run_case ud
if [[ ${IB_TEST_SRQ-} == none ]]; then
	check "an SRQ is refused as unsupported" no_shared_queue
else
	check "an SRQ carries data, and reports its limit and last request" run_case srq
fi
check "unsignaled requests free their entries" run_case unsignaled
check "draining an RC QP flushes each request once, in order" run_case drain-rc
check "so does draining a UD QP" run_case drain-ud
check "full queues and too many segments are refused" run_case full
check "long lists of mixed requests move exact data, up to one that is refused" lists
check "each RC error has its status, and flushes the rest" run_case errors
check "a UD QP recovers from a send error" run_case send-error-ud
check "so does a UC QP" run_case send-error-uc
check "what ended before its QP stopped is not flushed" late
if is_ehca; then
	check "solicited sends, fences but on UC, and the ARMED state are refused" refusals
fi
check "establishment and a drained send queue are reported" run_case events
check "a path migrates" run_case migration
check "a group delivers only while it is joined" run_case multicast
if [[ ${CARD[$NODE]} != ehca* ]]; then
	check "an address handle keeps its LID and static rate" addresses
	check "atomics change their target, and return what it held" run_case atomics
	check "a burst of QPs leaves no more pages mapped than a smaller one" bursts
	check "RTRS is refused" rtrs
	check "a segment of 2 GiB or more is refused" odd_segments huge
	check "empty segments are left out" odd_segments empty
fi
run_checks set_up
