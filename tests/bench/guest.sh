#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Measures drivers in turn, in one boot: guest.sh 'PART...' c|rust...
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/bench/common.sh
. "${0%/*}/common.sh"
# shellcheck source=tests/bench/storage.sh
. "${0%/*}/storage.sh"

MIB=$((1 << 20))
HELD_QPS=2000
read -ra PARTS <<<"$1"
shift

wants() {
	[[ " ${PARTS[*]} " == *" $1 "* ]]
}

# Prints the bytes that are free once caches are dropped, per-CPU lists included.
free_memory() {
	echo 3 >/proc/sys/vm/drop_caches
	echo 1 >/proc/sys/vm/stat_refresh
	awk '/^ *pages free/ { n += $3 } /^ *count:/ { n += $2 } END { printf "%.0f\n", n * 4096 }' /proc/zoneinfo
}

load() {
	local memory before

	memory=$(free_memory)
	before=$(commands)
	insert "$1"
	echo "value load.commands $(($(commands) - before))"
	echo "value load.memory $((memory - $(free_memory)))"
}

has_carrier() {
	[[ $(ip "$@") == *LOWER_UP* ]]
}

# start_ipoib datagram|connected: joins the card's two ports, through the switch.
start_ipoib() {
	echo "$1" | tee /sys/class/net/ib[01]/mode >/dev/null
	ip netns add far
	ip link set ib1 netns far
	ip -n far address add 192.0.2.2/24 dev ib1
	ip -n far link set ib1 up
	ip address add 192.0.2.1/24 dev ib0
	ip link set ib0 up
	await has_carrier link show ib0
	await has_carrier -n far link show ib1
	await ping -c 1 -W 1 192.0.2.2
}

stop_ipoib() {
	ip -n far link set ib1 netns 1
	ip netns delete far
	ip link set ib0 down
	ip address flush dev ib0
}

measure_ipoib() {
	start_ipoib datagram
	counted user_series ipoib 1 datagrams /run/netns/far 192.0.2.2
	counted user_series tcp.datagram 1 stream /run/netns/far 192.0.2.2
	stop_ipoib
	start_ipoib connected
	counted user_series tcp.connected 1 stream /run/netns/far 192.0.2.2
	stop_ipoib
}

measure_queries() {
	local class

	for class in performance subnet; do
		user_series query.$class 1 query $class "$(</sys/class/infiniband/mthca0/ports/2/lid)"
	done
}

measure_objects() {
	kernel_series connect 1
	user_series reg_mr.4k 1 small-pages 4096
	user_series reg_mr.16m 1 small-pages $((16 * MIB))
	user_series reg_mr.huge 1 huge-pages $((64 * MIB))
}

measure_calls() {
	local case

	for case in device regions cqs srqs qps multicast scrape; do
		calls $case
	done
}

measure_connection() {
	start_ipoib datagram
	ADDRESS=192.0.2.1 SM=$SM counted calls connection
	stop_ipoib
}

measure_totals() {
	local before

	coproc workload reregister
	read -r -u "${COPROC[0]}"
	before=$(commands)
	echo >&"${COPROC[1]}"
	wait $!
	echo "value reregister.commands $(($(commands) - before))"

	before=$(free_memory)
	echo "hold $HELD_QPS" >/proc/ib_bench
	echo "value qp.memory $(((before - $(free_memory)) / HELD_QPS))"
	echo "hold 0" >/proc/ib_bench
}

measure_scaling() {
	local kind levels=(1000 15000 60000)

	for kind in qp cq mr; do
		workload populate $kind "${levels[@]}"
		printf "series populate.$kind.%d 1\n" "${levels[@]}"
	done
}

measure() {
	local pages before

	echo "driver $1"
	load "$1"
	begin_turn "$1"
	! wants verbs || counted measure_verbs
	! wants queries || counted measure_queries
	! wants calls || counted measure_calls
	if wants objects; then
		counted measure_objects
		pages=$(lab stat node1 newest-region-pages)
		echo "value reg_mr.entries $pages"
	fi
	stop_sm
	! wants totals || measure_totals
	! wants scaling || measure_scaling
	rmmod ib_bench
	before=$(commands)
	rmmod ib_mthca
	echo "value unload.commands $(($(commands) - before))"
}

# Each row has a load of its own, so that no earlier work leaves it more to free.
measure_teardown() {
	echo "driver $1-unload"
	insert "$1"
	save_symbols "$1-unload"
	commands >/dev/null
	teardown unload

	echo "driver $1-exit"
	insert "$1"
	save_symbols "$1-exit"
	teardown exit
	rmmod ib_mthca
}

# These rows come last, since a loaded client adds its own work to a driver's load and reregister.
measure_clients() {
	echo "driver $1-clients"
	insert "$1"
	begin_turn "$1-clients"
	! wants ipoib || measure_ipoib
	! wants calls || measure_connection
	if wants storage; then
		measure_srp srp 1
		[[ $1 != c ]] || measure_srp srp.deep 32
	fi
	stop_sm
	rmmod ib_bench ib_mthca
}

measure_stack() {
	echo "driver $1-stack"
	echo 1 >/proc/sys/kernel/stack_tracer_enabled
	echo 0 >/sys/kernel/tracing/stack_max_size
	insert "$1"
	echo 0 >/proc/sys/kernel/stack_tracer_enabled
	echo "value stack $(</sys/kernel/tracing/stack_max_size)"
	save_symbols "$1-stack"
	rmmod ib_mthca
}

measure_fast_registration() {
	echo "driver rust-fast"
	insert rust fast_registration=1
	begin_turn rust-fast
	measure_srp srp.deep 32
	measure_srp srp.lone 1
	start_ipoib datagram
	measure_nvme
	measure_nfs
	stop_ipoib
	stop_sm
	rmmod ib_bench ib_mthca
}

echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
# What a first load leaves behind in the kernel is charged to neither driver.
if wants totals; then
	insert c
	rmmod ib_mthca
fi
for driver; do
	measure "$driver"
done
if wants teardown; then
	for driver; do
		measure_teardown "$driver"
	done
fi
modprobe ib_ipoib
if wants stack; then
	mount -t tracefs none /sys/kernel/tracing
	for driver; do
		measure_stack "$driver"
	done
fi
! wants storage || prepare_storage
! wants calls || modprobe rdma_ucm
if wants ipoib || wants calls || wants storage; then
	for driver; do
		measure_clients "$driver"
		[[ $driver != rust ]] || ! wants storage || measure_fast_registration
	done
fi
