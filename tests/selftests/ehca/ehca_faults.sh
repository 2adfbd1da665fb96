#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The eHCA's driver against firmware that is slow, short of resources or dead, or returns false data.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca_faults.sh
. "$SELFTESTS/lib/ehca_faults.sh"

SEED=${IB_TEST_SEED:-1}
NOISE=${IB_TEST_NOISE:-3000}

set_up() {
	require_ehca
	fabric_up
	on node2 modprobe ib_kverbs
}

lost_interrupts() {
	local before

	before=$(lab stat node2 lost-interrupts)
	calm_afterwards
	lab inject node2 lose-interrupts all
	on node2 kverbs events
	ehca_answers
	(($(lab stat node2 lost-interrupts) > before))
}

stray_events() {
	local word strays others

	strays=$(counted stray_events)
	others=$(counted other_events)
	lab inject node2 spurious-interrupt
	# A completion, a QP error and a CQ error for a token that nothing has; an unknown identifier.
	for word in 0x40000001ffffffff 0x05000001ffffffff 0x07000001ffffffff 0x3f00000000000000; do
		lab inject node2 event $word
	done
	wait_for prints $((others + 1)) counted other_events
	expect_eq "stray events" $(($(counted stray_events) - strays)) 3
	ehca_answers
}

# Makes the driver query the port.
read_port() {
	echo "$(<"/sys/class/infiniband/ehca0/ports/1/sm_lid")"
}

busy() {
	local before expected

	expected=$(read_port)
	before=$(lab stat node2 failed-calls)
	lab inject node2 fail-opcode 0x184 9901 4
	expect_eq "SM LID" "$(read_port)" "$expected"
	expect_eq "busy answers" $(($(lab stat node2 failed-calls) - before)) 4
	lab inject node2 fail-opcode 0x184 9900 1000
	expect_failure cat /sys/class/infiniband/ehca0/ports/1/sm_lid
	lab inject node2 calm
	lab inject node2 fail-opcode 0x168 9900 4
	kverbs events
}

busy_calls() {
	calm_afterwards
	on node2 busy
}

cq_quota() {
	calm_afterwards
	lab inject node2 quota cq 30
	on node2 kverbs cq-quota
	on node2 logged 'CQ.*(limit|quota)|(limit|quota).*CQ'
}

huge_limits() {
	restart_afterwards
	on node2 ehca_driver unbind
	lab inject node2 huge-limits on
	on node2 ehca_driver bind
	ehca_answers
	on node2 kverbs limits
}

small_regions() {
	restart_afterwards
	on node2 ehca_driver unbind
	lab inject node2 region-limit $((64 << 20))
	expect_failure on node2 ehca_driver bind
	on node2 logged 'firmware limits a region to 0x4000000 bytes'
	expect_no_resources "after the refusal"
	lab inject node2 region-limit $((64 << 20)) reported
	on node2 ehca_driver bind
	ehca_answers
	on node2 kverbs events
}

# Firmware is busy with the first call that ib_core causes, which comes before QP1 is defined.
early_notice() {
	local failed

	restart_afterwards
	on node2 ehca_driver unbind
	failed=$(lab stat node2 failed-calls)
	lab inject node2 fail-opcode 0x174 9903 3
	on node2 ehca_driver bind 3>&- &
	wait_for exceeds "$failed" lab stat node2 failed-calls
	lab inject node2 notify 1 0x30 0x80
	wait $!
	expect_failure on node2 logged H_PORT_PARM
	ehca_answers
}

# A P_Key index past the table stops QP1's send queue. Firmware is then busy for 3 s with the call
# that finds the failed send, and the model fails the run if a doorbell rings in that time.
posts_during_recovery() {
	local failed target mad

	calm_afterwards
	target=$(lid) mad=$(performance_mad 01 01 0001)
	# It has the port open by then, and goes on sending though nobody answers.
	spawn node2 ibping -f -t 50 "$target"
	failed=$(lab stat node2 failed-calls)
	lab inject node2 fail-opcode 0x1b0 9903 3
	spawn node2 mad_send -k 999 "$target" "$mad"
	wait_for exceeds "$failed" lab stat node2 failed-calls
	on node2 mad_send "$target" "$mad"
}

failing_qp() {
	local line

	mark_log
	kverbs qp-failure &
	wait_for logged 'waiting for QP'
	line=$(logged 'waiting for QP')
	line=${line##*QP }
	lab inject node2 qp-error "${line%% *}"
	wait $!
}

failing_cqs() {
	restart_afterwards
	lab inject node2 cq-error all
	on node2 wait_for logged 'CQ'
	on node2 ehca_driver unbind
	expect_no_resources "after unbinding"
}

dying_adapter() {
	events_clear
	kverbs device-failure &
	wait_for logged 'waiting for the adapter'
	lab inject node2 catastrophic
	wait $!
	logged malfunction
	wait_for prints 1 event_count DEVICE_FATAL
	ehca_driver unbind
	expect_eq "DEVICE_FATAL events" "$(event_count DEVICE_FATAL)" 1
}

malfunction() {
	leaks_on_purpose
	restart_afterwards
	on node2 dying_adapter
}

# noise events|completions
noise() {
	local strays

	restart_afterwards
	strays=$(counted "stray_$1")
	flood "$1" "$SEED" "$NOISE"
	wait_for exceeds "$strays" counted "stray_$1"
	unbinds_cleanly
}

random_mads() {
	local summary

	restart_afterwards
	echo "seed $SEED"
	summary=$(on node2 mad_random "$SEED" "$NOISE")
	note "$summary"
	unbinds_cleanly
}

check "completions arrive though every interrupt is lost" lost_interrupts
check "spurious interrupts and events for nobody are counted, and do no harm" stray_events
check "a busy call is repeated, but not for ever" busy_calls
check "a CQ past the quota gives ENOMEM, and the log names the limit" cq_quota
check "a QP that fails is reported and flushed" on node2 failing_qp
check "limits past INT_MAX are clamped" huge_limits
check "a limit on regions stops probe, by name, only if firmware enforces it" small_regions
check "a port is not taken for available before it has its QP1" early_notice
check "MADs posted while QP1 recovers from a send error ring no doorbell" posts_during_recovery
check "CQs in error are logged, and freed by force" failing_cqs
check "a dead adapter is reported once, flushes its requests, and can be unbound" malfunction
check "$NOISE random events on each queue" noise events
check "$NOISE random completions" noise completions
check "$NOISE random MADs" random_mads
check "the adapter works after all that" ehca_answers
check "none of that leaks memory" ehca_loses_nothing
run_checks set_up
