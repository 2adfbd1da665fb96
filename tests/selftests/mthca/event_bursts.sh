#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Asynchronous events that come together are all reported. The C driver has room for 256.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

BURST=4096

set_up() {
	if ! in_lab; then
		require_rust node1 "the C driver's asynchronous EQ overruns"
	elif [[ $(mthca_language) == c ]]; then
		inject allow-eq-overruns on
	fi
	require_active
}

srq_limits() {
	require_disturb
	verbs_burst 600
}

# No card has that many SRQs, so the model repeats the event of one, faster than any driver reads.
flood() {
	local overruns

	require_lab
	overruns=$(card_stat eq-overruns)
	verbs_burst $BURST sh -c "lab inject node1 event-flood $BURST 0x14 0 \$(lab stat node1 newest-srq)"
	expect_eq overruns "$(card_stat eq-overruns)" "$overruns"
	(($(card_stat async-eq-entries) > BURST)) || fail "they have fitted only because the driver kept up"
}

check "600 SRQs reach their limit together, and each reports it once" srq_limits
check "$BURST SRQ limit events at once fit in the EQ, and all reach the process" flood
run_checks set_up
