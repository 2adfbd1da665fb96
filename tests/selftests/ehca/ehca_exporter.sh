#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Prometheus's node exporter on a host with an eHCA and an InfiniHost, which is node2.
#
# Its InfiniBand collector gives up on all adapters at the first file that it cannot read.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

set_up() {
	require_ehca
	[[ ${CARD[node2]} == *+mt* ]] || skip "node2 has no InfiniHost beside its eHCA"
	require_commands prometheus-node-exporter
	fabric_up
}

scrape() {
	local server

	exec {server}<>/dev/tcp/127.0.0.1/9100
	printf 'GET /metrics HTTP/1.0\r\n\r\n' >&$server
	timeout 60 cat <&$server
}

collects() {
	local metrics received='node_infiniband_port_packets_received_total'

	defer lab link node2/2 up
	lab link node2/2 down
	on node2 wait_for port_is DOWN 2
	spawn node2 prometheus-node-exporter --web.listen-address=127.0.0.1:9100 \
		--collector.disable-defaults --collector.infiniband --web.disable-exporter-metrics
	on node2 wait_for scrape
	metrics=$(on node2 scrape | grep '^node_')
	on node2 cat /run/ib-selftests/prometheus-node-exporter.out
	expect_match success "$metrics" 'node_scrape_collector_success\{collector="infiniband"\} 1'
	expect_match "the InfiniHost" "$metrics" "$received"'\{device="mthca0",port="1"\} [1-9]'
	expect_match "the active port" "$metrics" "$received"'\{device="ehca0",port="1"\} [1-9]'
	expect_match "the port that is down" "$metrics" "$received"'\{device="ehca0",port="2"\} [0-9]'
	expect_match "its state" "$metrics" 'node_infiniband_state_id\{device="ehca0",port="2"\} 1'
}

check "the InfiniBand collector reports both adapters, with a port down" collects
run_checks set_up
