#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# User verbs on node1 alone: events, completion codes, errnos and malformed commands.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

with_fault() {
	require_lab
	verbs_events "$1" lab inject node1 "${@:2}"
}

srq_error() {
	require_rust node1 "the C driver never raises SRQ_ERR"
	with_fault srq-error srq-error newest
}

failover() {
	require_lab
	defer wait_active
	defer lab link node1/2 up
	verbs_events migrated-on-failure lab link node1/2 down
}

# Makes sure that a program's refused requests leave nothing behind.
tidy() {
	local pins usage

	in_lab || exec "$@"
	pins=$(pinned_pages)
	usage=$(lab stat node1 objects)
	"$@"
	wait_for prints "$usage" lab stat node1 objects
	# The C driver leaks pins whenever a doorbell page is used again.
	[[ ${DRIVER[node1]} == c ]] || wait_for prints "$pins" pinned_pages
}

impossible_port() {
	require_lab
	require_rust node1 "the C driver passes such a port on"
	defer lab inject node1 clear
	verbs_victim attach-under-unicast-lid lab inject node1 random-replies 1 200
}

queues_case() {
	[[ $1 != joined_twice ]] || require_rust node1 "under the C driver that QP can never be destroyed"
	verbs_queues "$1"
}

errno_case() {
	case $1 in
	wide_attributes) require_rust node1 "the C driver shifts such values in unmasked" ;;
	srq_limits) is_mem_free || require_rust node1 "in Tavor mode the C driver accepts one more" ;;
	srqs_run_out) require_disturb ;;
	esac
	tidy verbs_errno "$1"
}

# unchecked_in_c CASE WHAT
unchecked_in_c() {
	require_rust node1 "the C driver does not check $2"
	tidy mthca_commands "$1"
}

# A CQ overrun leaves a line in the kernel's log, and the card's error counters move.
overrun() {
	require_disturb
	verbs_events cq-overrun
}

has_rc_qp() {
	[[ $(rdma resource show qp) == *'type RC'* ]]
}

# A listing queries each QP that it finds, and would wait for this one until its data is gone.
hidden_while_destroyed() {
	local process resets start

	require_lab
	ibv_rc_pingpong >/dev/null 3>&- &
	process=$!
	defer end_process $process
	wait_for has_rc_qp
	resets=$(lab stat node1 commands.ERR2RST_QPEE)
	defer lab inject node1 clear
	lab inject node1 slow-command ERR2RST_QPEE 8000
	kill $process
	wait_for exceeds "$resets" lab stat node1 commands.ERR2RST_QPEE
	start=$SECONDS
	expect_failure has_rc_qp
	((SECONDS - start < 5)) || fail "the listing has waited for the QP"
	wait_for process_ended $process
}

check "COMM_EST" verbs_events established
check "SQ_DRAINED, and sends wait until RTS" verbs_events drained
check "PATH_MIG on request" verbs_events migrated-on-request
if [[ $(port_count 2>/dev/null) == 2 ]]; then
	check "PATH_MIG when a cable is pulled" failover
fi
check "PATH_MIG_ERR" verbs_events migration-refused
check "SRQ_LIMIT_REACHED" verbs_events srq-limit
check "QP_LAST_WQE_REACHED" verbs_events last-wqe
check "QP_ACCESS_ERR" verbs_events access-error
check "QP_REQ_ERR" verbs_events request-error
check "CQ_ERR" overrun
check "QP_FATAL" with_fault qp-fatal qp-error newest
check "SRQ_ERR" srq_error
check "a QP on an impossible port cannot join under a unicast LID" impossible_port
check "a listing does not find a QP that is being destroyed" hidden_while_destroyed

while IFS=': ' read -r name title; do
	check "$title" queues_case "$name"
done < <(verbs_queues || echo "list: verbs_queues lists its cases")
while IFS=': ' read -r name title; do
	check "errno: $title" errno_case "$name"
done < <(verbs_errno || echo "list: verbs_errno lists its cases")

check "a truncated command" tidy mthca_commands truncated
check "a response that cannot be written" tidy mthca_commands unwritable-response
check "a mapping of two pages" tidy mthca_commands large-mapping
check "a CQ in another's domain" unchecked_in_c foreign-domain "the PD number"
check "a CQ keeps the number of its domain" unchecked_in_c outlived-domain "the PD number"
if is_mem_free 2>/dev/null; then
	check "bad doorbell records" tidy mthca_commands doorbell-records
	check "the first doorbell past the table" unchecked_in_c first-index-past-the-table "that index"
fi
run_checks fabric_up
