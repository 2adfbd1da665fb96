#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Measures drivers in turn, in one boot: guest.sh 'PART...' c|rust...
#
# It prints "driver NAME", then a line for each measurement: "value ROW NUMBER",
# or "series ROW UNITS" for the plugin's next series, in which a sample is UNITS
# units of work. Each driver's symbols go to /lab/output.
set -euo pipefail
shopt -s inherit_errexit

MIB=$((1 << 20))
HELD_QPS=2000
read -ra PARTS <<<"$1"
shift

wants() {
	[[ " ${PARTS[*]} " == *" $1 "* ]]
}

# await COMMAND...
await() {
	local tries=600

	until "$@" &>/dev/null; do
		((--tries)) || { echo "gave up waiting for: $*" >&2 && exit 1; }
		sleep 0.1
	done
}

# Prints the count of firmware commands, once it has stopped growing.
commands() {
	local before=-1 now

	while now=$(lab stat node1 commands) && ((now != before)); do
		before=$now
		sleep 0.5
	done
	echo "$now"
}

# Prints the bytes that are free once caches are dropped, per-CPU lists included.
free_memory() {
	echo 3 >/proc/sys/vm/drop_caches
	echo 1 >/proc/sys/vm/stat_refresh
	awk '/^ *pages free/ { n += $3 } /^ *count:/ { n += $2 } END { printf "%.0f\n", n * 4096 }' /proc/zoneinfo
}

insert() {
	if [[ $1 == rust ]]; then
		insmod /lab/modules/ib_mthca.ko
	else
		modprobe ib_mthca
	fi
	await test -e /sys/class/infiniband/mthca0
}

load() {
	local memory before

	memory=$(free_memory)
	before=$(commands)
	insert "$1"
	echo "value load.commands $(($(commands) - before))"
	echo "value load.memory $((memory - $(free_memory)))"
}

ports_active() {
	[[ $(cat /sys/class/infiniband/mthca0/ports/[12]/state) == *ACTIVE*ACTIVE ]]
}

has_carrier() {
	[[ $(ip "$@") == *LOWER_UP* ]]
}

# Joins the card's two ports by IPoIB, through the switch.
start_ipoib() {
	modprobe ib_ipoib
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

kernel_series() {
	echo "$1" >/proc/ib_bench
	echo "series ${1// /.} $2"
}

measure_verbs() {
	local service batch

	for service in rc ud; do
		for batch in 1 32; do
			kernel_series "post_send $service $batch" $batch
			kernel_series "post_recv $service $batch" $batch
			kernel_series "poll_cq $service $batch" $((2 * batch))
		done
	done
	kernel_series interrupt 1
}

# user_series ROW UNITS ARG...
user_series() {
	workload "${@:3}"
	echo "series $1 $2"
}

measure_objects() {
	kernel_series connect 1
	user_series reg_mr.4k 1 small-pages 4096
	user_series reg_mr.16m 1 small-pages $((16 * MIB))
	user_series reg_mr.huge 1 huge-pages $((64 * MIB))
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
	local sm pages

	echo "driver $1"
	load "$1"
	opensm -f /tmp/opensm.log --timeout 5000 --sweep 0 >/dev/null &
	sm=$!
	await ports_active
	! wants ipoib || start_ipoib
	# A stopped subnet manager takes no instructions and sends no trap.
	kill -STOP $sm
	insmod /lab/modules/ib_bench.ko
	cat /proc/kallsyms >"/lab/output/$1.symbols"

	workload instrument
	user_series calibration 1 calibrate
	! wants ipoib || user_series ipoib 1 datagrams /run/netns/far 192.0.2.2
	! wants verbs || measure_verbs
	! wants objects || measure_objects
	workload run-free
	if wants objects; then
		pages=$(lab stat node1 newest-region-pages)
		echo "value reg_mr.entries $pages"
	fi

	kill -CONT $sm
	if wants ipoib; then
		rmmod ib_ipoib
		ip netns delete far
	fi
	kill -KILL $sm
	wait $sm 2>/dev/null || :
	! wants totals || measure_totals
	! wants scaling || measure_scaling
	rmmod ib_bench ib_mthca
}

install /lab/output/workload /usr/local/bin
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
# What a first load leaves behind in the kernel is charged to neither driver.
if wants totals; then
	insert c
	rmmod ib_mthca
fi
for driver; do
	measure "$driver"
done
