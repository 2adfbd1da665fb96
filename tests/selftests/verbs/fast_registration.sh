#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib_mthca's fast registration on the node IB_TEST_NODE, which has fast_registration=1.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

set_up() {
	require_rust "$NODE" "the C driver has no fast registration"
	[[ $(on "$NODE" cat /sys/module/ib_mthca/parameters/fast_registration) != 0 ]] || skip "needs fast_registration=1"
	fabric_up
}

run_case() {
	on "$NODE" kverbs "$1" "${IB_TEST_SEED:-1}"
}

# Only the second SYNC_TPT is slow: the first is that of the new regions.
slow_case() {
	require_lab
	lab inject "$NODE" late-command SYNC_TPT 1
	lab inject "$NODE" late-command SYNC_TPT 2500
	run_case "slow-$1"
	expect_eq "faults left" "$(lab stat "$NODE" faults-pending)" 0
}

refusals() {
	run_case fast-refusals
	expect_match "the kernel's log" "$(on "$NODE" dmesg)" 'smbdirect is refused: it needs remote invalidation'
}

no_idle_writes() {
	local before

	require_lab
	! on "$NODE" is_mem_free || skip "only a card in Tavor mode sees the host's writes"
	before=$(lab stat "$NODE" idle-mpt-writes)
	run_case bounds
	expect_eq "writes that changed nothing" $(($(lab stat "$NODE" idle-mpt-writes) - before)) 0
}

invalidating_peer() {
	require_lab
	on "$NODE" dmesg -C
	defer lab inject "$NODE" send-with-invalidate off
	lab inject "$NODE" send-with-invalidate 1
	run_case invalidating-peer
	expect_eq "lines that name the cause" "$(on "$NODE" dmesg | grep -c 'send with invalidate')" 1
}

connect() {
	require_lab
	require_peer
	srp_connect "$NODE" "$OTHER"
}

srp_has_no_global_key() {
	local before

	connect
	before=$(lab stat "$NODE" direct-keys)
	srp_carries_data "$NODE" "$OTHER"
	exceeds $((before + 64)) lab stat "$NODE" direct-keys
	expect_eq "SRP's global key" "$(on "$NODE" srp_global_key)" ''
}

# shellcheck disable=SC2016 # The inner shell expands it.
keep_reading() {
	detach sh -c 'while dd if="$0" of=/dev/null bs=64K iflag=direct; do :; done' "$(srp_disk)"
}

# stop_reading PROCESS: a read that waits for SRP to connect again keeps the disk open until then.
stop_reading() {
	kill -KILL -- "-$1"
	wait_for expect_failure pgrep -g "$1" -r D,R,S
}

# under_reads FAULT [ARG...]: SRP has invalidated a region, and that fault has met its SYNC_TPT.
under_reads() {
	connect
	READER=$(on "$NODE" keep_reading)
	lab inject "$NODE" "$1" SYNC_TPT "${@:2}"
	wait_for prints 0 lab stat "$NODE" faults-pending
}

unbind_during_sync() {
	under_reads late-command 4000
	release unbind
	on "$NODE" wait_for process_ended "$READER"
	rebind
}

failed_sync_is_fatal() {
	local before

	before=$(on "$NODE" registration)
	on "$NODE" dmesg -C
	under_reads fail-command
	defer on "$NODE" stop_reading "$READER"
	comes_back "$before"
	expect_match "the kernel's log" "$(on "$NODE" dmesg)" 'fatal error: the firmware refused SYNC_TPT'
	wait_active
	on "$NODE" wait_for exceeds "$(on "$NODE" disk_reads)" disk_reads
	run_case promise
}

# No driver has changed a region's rights or page size on a card, so that is tried first.
check "a key has its rights, its page size and its bounds, to the byte" run_case bounds
check "the promise: an invalidated key reaches no memory, by write or by read" run_case promise
check "an old key never reaches a region's next pages, in 300 uses" run_case reuse
check "rights and page size are written only when they change" no_idle_writes
check "a region may have 512 pages" run_case largest
check "other keys, a fence, too few pages, SMB Direct and RTRS are refused" refusals
check "a send with invalidate arrives as a plain send" run_case send-with-invalidate
check "a peer's send with invalidate breaks the connection, and one line says so" invalidating_peer
check "a masked atomic is a plain one, or completes in error" run_case masked-atomics
check "a QP without a receive queue registers and invalidates" run_case reuse-srq
check "slow SYNC_TPT: it does not cover a later invalidation" slow_case overlap
check "slow SYNC_TPT: nothing behind the invalidation arrives or completes" slow_case order
check "slow SYNC_TPT: a drain waits for it" slow_case drain
check "slow SYNC_TPT: a reset forgets a waiting registration" slow_case reset
check "slow SYNC_TPT: the QP and its regions are destroyed" slow_case destroy
check "SRP carries data without a global key" srp_has_no_global_key
check "disturbed: unbind waits for a slow SYNC_TPT" unbind_during_sync
check "disturbed: a refused SYNC_TPT is fatal, and the card comes back" failed_sync_is_fatal
run_checks set_up
