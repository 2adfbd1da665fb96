#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Has ib_core call the operations that traffic does not reach, for a kernel with CONFIG_CFI. Unlike
# port_kinds, this needs no tracing.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

SAMPLE=/sys/class/infiniband/sample0

set_up() {
	require_lab
	modprobe -a rdma_ucm dummy
}

# load KIND
load() {
	ip link add sample-net type dummy
	defer ip link delete sample-net
	ip link set sample-net up
	modprobe rdma_sample netdev=sample-net "ports=$1"
	defer rmmod rdma_sample
}

# Prints how many of the sample's GIDs are that of 192.0.2.9. An unused entry cannot be read.
count_gids() {
	{ cat $SAMPLE/ports/1/gids/* 2>/dev/null || :; } | grep -c ffff:c000:0209 || :
}

roce_gids() {
	load roce-v2
	expect_eq link_layer "$(<$SAMPLE/ports/1/link_layer)" Ethernet
	ip address add 192.0.2.9/32 dev sample-net
	wait_for prints 1 count_gids
	ip address delete 192.0.2.9/32 dev sample-net
	wait_for prints 0 count_gids
}

iwarp_listen() {
	load iwarp
	rdma_kernel listen 7471
	wait_for prints 1 cat $SAMPLE/ports/1/hw_counters/listens
}

device_files() {
	local folder

	folder=/sys/class/infiniband/$(adapter)
	expect_match fw_ver "$(<"$folder/fw_ver")" '^[0-9]+\.[0-9]+\.[0-9]+$'
	expect_match hca_type "$(<"$folder/hca_type")" '^MT2'
	defer sh -c "printf %s '$(<"$folder/node_desc")' >$folder/node_desc"
	printf described >"$folder/node_desc"
	expect_eq node_desc "$(<"$folder/node_desc")" described
}

check "a RoCE port's GIDs follow its addresses" roce_gids
check "an iWARP port takes a listen, and counts it" iwarp_listen
check "an InfiniHost's files are read, and its description is written" device_files
run_checks set_up
