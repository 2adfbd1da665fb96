#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Measures the kernel verbs of ib_ehca. No subnet manager can run on an eHCA, so the guest has an
# InfiniHost as its second card, which is idle during the samples.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/bench/common.sh
. "${0%/*}/common.sh"

VERBS=(
	query_port query_pkey modify_port {alloc,dealloc}_pd {create,query,destroy}_ah
	{create,req_notify,destroy}_cq {create,modify,query,destroy}_srq
	create_qp modify_qp.{init,rtr,rts,error,reset} {query,destroy}_qp {attach,detach}_mcast
)

# The report checks that the plugin counts as many hypervisor calls as the model.
count_both_ways() {
	local before

	before=$(commands)
	echo "control all" >/proc/ib_bench
	echo "single check.plugin 1"
	echo "value check.model $(($(commands) - before))"
}

measure() {
	local verb

	user_series calibration 1 calibrate
	measure_data_path
	for verb in "${VERBS[@]}"; do
		kernel_series "control $verb" 1
	done
	count_both_ways
}

echo "driver ehca"
# ib_bench binds to the first adapter. The timer of poll_all_eqs would add work that is no verb's.
insmod /lab/modules/ib_ehca.ko poll_all_eqs=0
await test -e /sys/class/infiniband/ehca0
insmod /lab/modules/ib_bench.ko
insert c
guid=$(cut -d: -f5- /sys/class/infiniband/mthca0/ports/1/gids/0)
start_sm --guid "0x${guid//:/}"
await ports_active ehca0
# ib_core queries the manager a second after a port comes up, and its interrupts cost calls.
commands 3 >/dev/null
save_symbols ehca
counted measure
