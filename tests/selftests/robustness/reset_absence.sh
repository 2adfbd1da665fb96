#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The card of IB_TEST_NODE stays away for a while, or returns with other firmware.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

# Long enough for a driver that gives up after a few attempts to have done so.
ABSENCE_SECONDS=15

set_up() {
	require_lab
	require_peer
	fabric_up
}

# scenario NAME COMMAND [ARG...]: it starts with a fresh binding, and leaves IPoIB working.
scenario() {
	check "$1" run_scenario "${@:2}"
}

run_scenario() {
	defer lab inject "$NODE" clear
	! on "$NODE" is_driven || release unbind
	rebind
	use_ipoib datagram
	"$@"
	pings
}

is_driven() {
	[[ -e /sys/bus/pci/devices/$(bus_address)/driver ]]
}

ports_are_down() {
	local port state

	for ((port = 1; port <= $(port_count); port++)); do
		state=$(cat "/sys/class/infiniband/$(adapter)/ports/$port/state") || fail "the state of port $port cannot be read"
		[[ $state == *DOWN ]] || fail "port $port is $state"
	done
	expect_eq "IPoIB's carrier" "$(<"/sys/class/net/$(ipoib_interface)/carrier")" 0
}

leave_the_bus() {
	on "$NODE" events_clear
	on "$NODE" dmesg -C
	lab inject "$NODE" all-ones on
	within 5 "noticing it" on "$NODE" wait_for prints 1 event_count DEVICE_FATAL
}

# The card returns as it was, with bus mastering on, and the peer's packets make it write to the
# buffers that it knows. With --iommu the lab fails if the driver has unmapped those.
returns() {
	local before

	before=$(on "$NODE" registration)
	spawn "$OTHER" ping -q -i 0.2 "$(address "$NODE")"
	leave_the_bus
	sleep $ABSENCE_SECONDS
	on "$NODE" adapter || fail "the device has been removed"
	on "$NODE" ports_are_down
	lab inject "$NODE" all-ones off
	comes_back "$before"
	expect_eq DEVICE_FATAL "$(on "$NODE" event_count DEVICE_FATAL)" 1
	expect_eq PORT_ERR "$(on "$NODE" event_count PORT_ERR 1)" 1
}

# What an administrator or a monitor may do at any time. A file may be unreadable, but not wait.
look_around() {
	local device

	device=/sys/class/infiniband/$(adapter)
	cat "$device"/{node_guid,node_desc,fw_ver,hca_type,ports/1/{state,lid,gids/0,pkeys/0,hw_counters/resets}}
	cat "$device"/ports/1/{rate,counters/port_xmit_data} || :
	rdma link show
	rdma resource show qp
	ip link set "$(ipoib_interface)" down
	ip link set "$(ipoib_interface)" up
}

verbs_do_not_wait() {
	hold_away
	on "$NODE" wait_for ports_are_down
	within 5 "looking around" on "$NODE" look_around
	within 5 "a process" on "$NODE" verbs_survivor refused
	let_return
}

# Each of these makes its objects when it is loaded, and would never try again.
load_clients() {
	modprobe -a ib_umad ib_ipoib ib_srpt
	ip address add "$1/24" dev "$(ipoib_interface)"
	ip link set "$(ipoib_interface)" up
}

clients_load() {
	[[ $NODE != node1 ]] || skip "OpenSM holds ib_umad on this node"
	hold_away
	within 5 unloading on "$NODE" modprobe -r ib_ipoib ib_umad
	defer on "$NODE" rmmod ib_srpt
	within 5 loading on "$NODE" load_clients "$(address "$NODE")"
	let_return
	on "$NODE" wait_for port_is ACTIVE
	on "$NODE" smpquery nodeinfo "$(lid)"
	ip neighbour flush all
	expect_match "the capability of the SRP target" "$(smpquery portinfo "$(on "$NODE" lid)")" IsDeviceManagementSupported
}

unbound_while_held() {
	hold_away
	unbind_within 5
	on "$NODE" set_parameter catas_reset_disable 0
	rebind
	use_ipoib datagram
}

# The model keeps its objects, since nothing reaches it.
unbound_while_absent() {
	leave_the_bus
	within 5 unbind on "$NODE" let_go unbind "$MODULE"
	on "$NODE" expect_failure adapter
	# An absent card cannot be stopped. Only one that has lost its state may come back now.
	lab inject "$NODE" catastrophic
	lab inject "$NODE" all-ones off
	rebind
	use_ipoib datagram
}

unbound_during_a_hung_start() {
	lab inject "$NODE" crash-at-command QUERY_FW
	on "$NODE" reset_function
	wait_for prints 0 lab stat "$NODE" faults-pending
	within 5 unbind on "$NODE" let_go unbind "$MODULE"
	on "$NODE" bus_is_free
	rebind
	use_ipoib datagram
}

# The error buffer means nothing before INIT_HCA, so only the start's own timeout of 60 s helps.
hung_start_is_repeated() {
	local before limit

	before=$(on "$NODE" registration)
	on "$NODE" dmesg -C
	lab inject "$NODE" crash-at-command QUERY_FW
	on "$NODE" reset_function
	limit=$((62 + 15 * SLACK))
	SLACK=1 within $limit "the second attempt" on "$NODE" wait_a_while is_back "$before"
	expect_eq "faults left" "$(lab stat "$NODE" faults-pending)" 0
}

has_srqs() {
	verbs_burst 1
}

other_limits() {
	local before

	before=$(on "$NODE" registration)
	on "$NODE" has_srqs
	defer lab inject "$NODE" firmware-srqs on
	lab inject "$NODE" firmware-srqs off
	lab inject "$NODE" catastrophic
	within 20 "the new registration" on "$NODE" wait_a_while is_newer_than "$before"
	on "$NODE" wait_for ipoib_interface
	rebind
	on "$NODE" expect_failure has_srqs
	use_ipoib datagram
	recovers sysfs
}

scenario "The card is off the bus for $ABSENCE_SECONDS s, and a peer goes on sending" returns
scenario "Queries and processes while the card is away" verbs_do_not_wait
scenario "Clients are unloaded and loaded while the card is away" clients_load
scenario "Unbind while the card is held stopped" unbound_while_held
scenario "Unbind while the card is off the bus" unbound_while_absent
scenario "Unbind while recovery waits for firmware that has crashed" unbound_during_a_hung_start
scenario "Firmware that crashes early in recovery is given up after a minute" hung_start_is_repeated
scenario "The card returns with other limits" other_limits
run_checks set_up
