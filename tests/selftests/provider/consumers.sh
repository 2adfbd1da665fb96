#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the rdma crate lets through to a consumer, from a provider whose adapter is faulty.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

LOADS_DRIVER=1

set_up() {
	require_lab
	modprobe -a rdma_faulty ib_consumer
}

# A case that hangs must not take the test with it.
consume() {
	echo "$1" >/sys/module/ib_consumer/parameters/run 3>&- &
	wait_for process_ended $!
	wait $! || fail "$(dmesg | tail -n 5)"
}

check "a length beyond the segments is no success" consume lengths
check "a write may be longer than its receive, into a writable domain" consume long-write
check "a datagram has room for a GRH, and fields of the right width" consume datagrams
check "the success of another operation is a failure, with every field written" consume opcodes
check "an unsignaled send does not succeed" consume unsignaled
check "it does on a QP that signals all" consume signal-all
check "the request that drains a datagram QP has no destination" consume drain
check "a CQ's handler never runs twice at once, and misses no event" consume one-handler
check "iWARP: no private data is NULL, and a connected QP can be destroyed" consume connection
check "a domain that has a QP is not freed" consume busy-pd
check "after a fatal error, a send's success is a flush" consume fatal
check "unloading" rmmod ib_consumer rdma_faulty
run_checks set_up
