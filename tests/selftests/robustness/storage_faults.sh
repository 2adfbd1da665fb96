#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unbind, a fatal error and a dead server, while IB_TEST_NODE does I/O over all of
# IB_TEST_PROTOCOLS at once. Both nodes have fast_registration=1.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/storage.sh
. "$SELFTESTS/lib/storage.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

read -ra PROTOCOLS <<<"${IB_TEST_PROTOCOLS:-nvme nfs iser srp}"
declare -A LOAD

# patiently COMMAND [ARG...]: on the debug kernel, under this load, a removal takes minutes.
patiently() {
	PATIENCE=240 "$@"
}

# Each protocol has I/O in flight once this returns.
under_load() {
	local protocol

	ipoib_up
	for protocol in "${PROTOCOLS[@]}"; do
		connect "$protocol"
	done
	for protocol in "${PROTOCOLS[@]}"; do
		LOAD[$protocol]=$(on "$NODE" start_load "$(on "$NODE" location "$protocol")")
		defer on "$NODE" kill -KILL "${LOAD[$protocol]}"
	done
	for protocol in "${PROTOCOLS[@]}"; do
		on "$NODE" patiently wait_for is_busy "${LOAD[$protocol]}"
	done
}

# is_busy PID: whether one of fio's jobs is waiting for I/O. Its first thread also waits while the
# program is loaded, and a fio that finds its disk gone by then makes a file of that name in /dev.
is_busy() {
	local task

	for task in "/proc/$1/task/"*; do
		[[ ${task##*/} != "$1" && $(<"$task/stat") == *') D '* ]] && return
	done
	return 1
}

# load_ended PID: whether all of its threads have. One that waits for I/O outlives the first, and
# keeps the disk open.
load_ended() {
	local tasks=("/proc/$1/task/"*)

	((${#tasks[@]} <= 1)) && process_ended "$1"
}

# After the fault every load can be ended and every client disconnected, and the card works.
all_can_end() {
	local protocol

	ipoib_up
	for protocol in "${PROTOCOLS[@]}"; do
		# These go on by themselves once the address is back, and so does NVMe if it has kept its disk.
		if [[ $protocol == @(nfs|iser) ]] || { [[ $protocol == nvme ]] && on "$NODE" location nvme; }; then
			on "$NODE" timeout 240 dd if="$(on "$NODE" location "$protocol")" of=/dev/null count=8 bs=4k iflag=direct
		fi
		on "$NODE" kill -KILL "${LOAD[$protocol]}" || :
		[[ $protocol != nvme ]] || disconnect nvme
		patiently wait_for on "$NODE" load_ended "${LOAD[$protocol]}"
	done
}

unbound() {
	under_load
	patiently release unbind
	expect_failure on "$NODE" location nvme
	expect_failure on "$NODE" location srp
	rebind
	all_can_end
}

# reset_storage verifies the data.
fatal_error() {
	local protocol

	under_load
	SLACK=16 recovers
	for protocol in "${PROTOCOLS[@]}"; do
		on "$NODE" location "$protocol"
	done
	all_can_end
}

# The server's card stops without a word to its peers, and its kernel loses every connection.
dead_server() {
	under_load
	NODE=$OTHER hold_away
	NODE=$OTHER patiently release unbind
	on "$OTHER" set_parameter catas_reset_disable 0
	NODE=$OTHER rebind
	all_can_end
}

nothing_is_lost() {
	local address

	require_checkers "$NODE"
	address=$(on "$NODE" bus_address)
	release unbind
	on "$NODE" expect_nothing_lost "$address"
	rebind
}

check "unbind under I/O" unbound
check "a fatal error under I/O" fatal_error
check "a server that dies under I/O" dead_server
check "the client has lost nothing" nothing_is_lost
run_checks storage_up
