#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The eHCA's region of all memory, in a guest whose map is awkward.
#
# With --memory 6160, RAM has a hole from 2 to 4 GiB and ends with the 513th page
# of 16 MiB, which is one more than a list holds.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

set_up() {
	local map

	require_ehca
	map=$(on node2 grep 'System RAM' /proc/iomem)
	[[ $map == *-7f??????' : System RAM'?'100000000-200ffffff : System RAM' ]] || skip "needs --memory 6160"
	fabric_up
}

# The kernel takes its buffers from above the hole, and SRP gives their addresses to its peer.
peer_reaches_memory() {
	srp_connect node2 node1
	srp_carries_data node2 node1
}

check "sends, writes and reads move exact data" on node2 kverbs rc
check "a peer finds memory at its DMA address" peer_reaches_memory
run_checks set_up
