#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A user sends an RDS atomic with a bad key, keeps the socket open, and pings from another.
#
# Options: --driver rust --param ib_mthca.fast_registration=1 --node mt25204 --node mt25208 --share tests/selftests
# Symptom: no reply within

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"

goes_on() {
	require_module rds_rdma
	rds_transfer open-atomic "$(address node1)" "$(address node2)" add
}

check "RDS answers after an atomic has failed" goes_on
run_checks ipoib_up
