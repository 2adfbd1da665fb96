#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What `make run` shows. node1 has an InfiniHost and node2 an eHCA. Every figure
# is read from the running nodes, and the script fails if one is not as it should be.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
strict

heading() {
	printf '\n%s\n' "$*"
}

port_state() {
	port_attribute state | cut -d' ' -f2
}

describe_driver() {
	local device module language=C

	device=$(adapter)
	module=$(basename "$(realpath "/sys/class/infiniband/$device/device/driver/module")")
	! grep -q " _R.*\[$module\]$" /proc/kallsyms || language=Rust
	printf '  %s  %-6s  %-8s in %s, port 1 %s\n' "$HOSTNAME" "$device" "$module" "$language" "$(port_state)"
}

describe_port() {
	printf '  %s  %-6s  port 1 %s, LID %d, %s\n' "$HOSTNAME" "$(adapter)" "$(port_state)" "$(lid 1)" \
		"$(port_attribute rate)"
}

# counter NAME LID: one of perfquery's counters.
counter() {
	perfquery -t 5000 "$2" 1 | sed -n "s/^$1:\.*//p"
}

heading "Linux $(uname -r) on two guests, with modelled adapters"
for node in "${NODES[@]}"; do
	on "$node" describe_driver
done

heading "OpenSM starts on node1"
fabric_up
for node in "${NODES[@]}"; do
	on "$node" describe_port
done

heading "OpenSM restarts, and asks every client to reregister"
on_all events_clear
declare -A before
for node in "${NODES[@]}"; do
	before[$node]=$(lab stat "$node" reregister-sets)
done
sm_start
for node in "${NODES[@]}"; do
	requests=$(($(lab stat "$node" reregister-sets) - before[$node]))
	wait_for prints "$requests" on "$node" event_count CLIENT_REREGISTER
	printf '  %s  requests that reached the adapter: %d; events at an ib_core client: %d\n' \
		"$node" "$requests" "$(on "$node" event_count CLIENT_REREGISTER)"
	((requests > 0))
done

heading "perfquery on node1 asks the eHCA for its counters"
ehca=$(on node2 lid)
perfquery -d -t 5000 "$ehca" 1 2>&1 | grep -o 'redirected to lid.*' | sed 's/^/  /'
answered=$(lab stat node2 pma-requests)
first=$(counter PortRcvPkts "$ehca")
second=$(counter PortRcvPkts "$ehca")
echo "  PortRcvPkts: $first, then $second"
echo "  queries answered meanwhile by the firmware's agent: $(($(lab stat node2 pma-requests) - answered))"
((second > first))
