#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# perftest and the tools of librdmacm. They must finish; no speed is judged.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

set_up() {
	ipoib_up
	require_module rdma_ucm
}

perftest() {
	local options=(--CPU-freq --iters 40)

	require_commands "$1"
	# For microseconds perftest measures the clock, and prints "inf" if the CPU stalls meanwhile.
	[[ $1 != *_lat ]] || options+=(--report-cycles)
	tcp_pair 18515 "$1" "${options[@]}"
	expect_match "$1's result" "$(<"$WORK/client")" $'\n *[0-9]+ +40 +[0-9]'
}

# cm_pair PROGRAM 'SERVER OPTIONS' 'CLIENT OPTIONS' REPORT
cm_pair() {
	local server client

	require_commands "$1" rdma
	read -ra server <<<"$2"
	read -ra client <<<"$3"
	serve "$1" "${server[@]}"
	wait_for cm_listening "$1"
	visit "$1" "${client[@]}" "$(address node1)"
	expect_match report "$(<"$WORK/client")" "$4"
}

# The receiver ends only once every datagram has come through the switch.
mckey_pair() {
	require_commands mckey
	require_peer
	serve stdbuf -oL mckey -m 239.1.2.3 -C 10 -b "$(address node1)"
	wait_for grep "joined dgid" "$WORK/server"
	visit mckey -m 239.1.2.3 -C 10 -s -b "$(address "$PEER")"
	expect_match report "$(<"$WORK/server")" 'data transfers complete.*return status 0'
}

for program in ib_{send,write,read,atomic}_{bw,lat}; do
	check "$program" perftest "$program"
done
check rping cm_pair rping "-s -V -C 10 -S 3000 -a 0.0.0.0" "-c -V -v -C 10 -S 3000 -a" rdma-ping-9
check ucmatose cm_pair ucmatose "-c 4" "-c 4 -s" 'return status 0'
check udaddy cm_pair udaddy "-c 2" "-c 2 -s" 'return status 0'
check mckey mckey_pair
run_checks set_up
