#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Cables, traps, and loading and unloading the driver.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

set_up() {
	require_disturb
	fabric_up
}

port_events() {
	events | grep -o '[0-9] PORT_.*' | tr '\n' ,
}

# cable NODE
cable() {
	local node=$1 port

	require_lab
	port=$(on "$node" port_count)
	on "$node" events_clear
	lab link "$node/$port" down
	on "$node" wait_for prints "$port PORT_ERR," port_events
	on "$node" port_is DOWN "$port"
	expect_match "physical state" "$(on "$node" port_attribute phys_state "$port")" Polling

	lab link "$node/$port" up
	on "$node" wait_for port_is ACTIVE "$port"
	on "$node" wait_for prints "$port PORT_ERR,$port PORT_ACTIVE," port_events
}

# trap_reaches_sm NODE
trap_reaches_sm() {
	local source before

	require_lab
	source=$(on "$1" lid)
	before=$(traps_from "$source")
	lab inject "$1" trap 1
	wait_for exceeds "$before" traps_from "$source"
}

reaches_peer() {
	expect_eq "the peer's GUID" "$(field PortGuid smpquery -t 5000 nodeinfo "$(on "$PEER" lid)")" \
		"$(on "$PEER" port_guid)"
}

unload() {
	rmmod ib_mthca
	expect_eq "adapters after unloading" "$(adapters)" ""
	expect_failure grep ib_mthca /proc/interrupts /proc/iomem
}

# The peer's driver leaves under a running subnet manager.
reload_peer() {
	require_peer
	on "$PEER" unload
	on "$PEER" modprobe ib_mthca
	prove_driver "$PEER"
	wait_active
	reaches_peer
}

insmod_alone() {
	local file

	file=$(modinfo -n ib_mthca)
	needs_only_the_core "$file"
	unload
	insmod "$file"
}

plain_insmod() {
	require_lab
	sm_stop
	on_all insmod_alone
	prove_drivers
	wait_for port_is INIT
	fabric_up
	reaches_peer
}

for node in node1 "$PEER"; do
	check "a cable of $node gives PORT_ERR, then PORT_ACTIVE" cable "$node"
	check "$node forwards its firmware's trap to the SM" trap_reaches_sm "$node"
done
check "the peer unloads, reloads and becomes active" reload_peer
check "every node loads with plain insmod" plain_insmod
run_checks set_up
