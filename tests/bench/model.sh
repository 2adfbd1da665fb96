#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Measures the lab itself, from the first of two guests. tests/bench/run times
# the lines "booted", "idle" and "busy" as they arrive.
set -euo pipefail

# write_rate MTU: prints the MiB/s of large RDMA writes, which cost the guests next to nothing.
write_rate() {
	local options=(--mtu "$1" --size $((4 << 20)) --iters 16 --tx-depth 2 --CPU-freq --output bandwidth)

	ib_write_bw "${options[@]}" --ib-port 1 >/dev/null &
	until [[ $(ss -Hltn sport 18515) ]]; do
		sleep 0.1
	done
	ib_write_bw "${options[@]}" --ib-port 2 127.0.0.1 | awk 'END { print $1 }'
	wait $!
}

echo booted
opensm --once -f /tmp/opensm.log --timeout 5000 >/dev/null
echo idle
sleep 10
echo busy
for mtu in 2048 256; do
	rate=$(write_rate $mtu)
	echo "rate.$mtu $rate"
done
