#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs 2,000 performance queries, each of which the eHCA redirects.
#
# Options: --node mt25204 --node ehca:ports=1
# Symptom: send failed; Invalid argument
set -eu

opensm -B >/dev/null
for node in node1 node2; do
	until lab on $node sh -c 'grep -q ACTIVE /sys/class/infiniband/*/ports/1/state'; do sleep 0.5; done
done
lid=$(lab on node2 cat /sys/class/infiniband/ehca0/ports/1/lid)

# Each perfquery asks for ClassPortInfo and then for the counters.
perfquery -dd -t 5000 "$lid" 1 2>&1 | grep -a 'redirected to lid\|send failed' >&2
for run in {1..2000}; do
	perfquery -t 5000 "$lid" 1 >/dev/null || { echo "run $run has failed" && exit 1; }
done
echo "$run runs of perfquery have succeeded"
