#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The SRP initiator against ib_srpt, each on either node.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

set_up() {
	require_lab
	require_peer
	fabric_up
}

# round_trip INITIATOR TARGET
round_trip() {
	srp_connect "$@"
	srp_carries_data "$@"
}

check "node1 reads back what it wrote to $PEER" round_trip node1 "$PEER"
check "$PEER reads back what it wrote to node1" round_trip "$PEER" node1
run_checks set_up
