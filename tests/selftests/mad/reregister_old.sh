#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Client reregister on old firmware.
#
# node1's card must have the board option no-reregister, and node2's
# refuse-reregister-mask.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

CLIENT_REREGISTRATION_SUPPORTED=$((1 << 25))

set_up() {
	require_lab
	require_peer
	expect_eq "node1's capability bit" $(($(port_attribute cap_mask) & CLIENT_REREGISTRATION_SUPPORTED)) 0
	sm_stop
	on_all events_clear
	lab stat node2 reregister-sets >"$WORK/sets"
	fabric_up
	sm_stop
}

without_capability() {
	expect_eq "events from OpenSM" "$(event_count CLIENT_REREGISTER)" 0
	request_reregister 1
	settle_events node1
	expect_eq "events after a request" "$(event_count CLIENT_REREGISTER)" 1
}

mask_refused() {
	local sets

	on node2 request_reregister 1
	# This also shows that the driver asked again for the other events.
	settle_events node2
	sets=$(($(lab stat node2 reregister-sets) - $(<"$WORK/sets")))
	((sets > 0))
	expect_eq events "$(on node2 event_count CLIENT_REREGISTER)" "$sets"
}

check "firmware without the capability bit works" without_capability
check "firmware that refuses event 0x16 works" mask_refused
run_checks set_up
