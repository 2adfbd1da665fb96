#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an administrator has set up by hand is the same after each kind of reset. The guests have no
# udev, and no helper runs. OpenSM is on node1, so IB_TEST_NODE=node1 resets the card under it.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

GROUP=239.1.2.3
# The debug kernel cannot join a group by hand, so there the group of all hosts stands in.
ALL_HOSTS=224.0.0.1
[[ ${IB_TEST_LIST-} ]] || on "$NODE" test -e /proc/sys/net/ipv4/igmp_qrv || GROUP=$ALL_HOSTS
# Each of these interfaces has a network of its own. The first port's own has 192.0.2.
declare -A NETWORK=([second]=198.51.100 [idle]=198.18.0 [bond]=203.0.113 [stream]=198.18.1)

# add_child NAME PKEY MODE
add_child() {
	ip link add link "$(ipoib_interface)" name "$1" type ipoib pkey "$2" mode "$3"
}

# add_interfaces NUMBER [NAME NETWORK]...
add_interfaces() {
	local number=$1

	sysctl -q net.ipv4.conf.all.arp_ignore=1 net.ipv4.icmp_echo_ignore_broadcasts=0
	add_child second 0x8123 datagram
	add_child idle 0x8123 datagram
	add_child stream 0xffff connected
	# The debug kernel has no bonding, so there this is one more plain interface.
	if modprobe -q bonding max_bonds=0; then
		add_child leg 0xffff datagram
		ip link add bond type bond mode active-backup miimon 100
		ip link set leg master bond
	else
		add_child bond 0xffff datagram
	fi
	shift
	while (($#)); do
		ip address add "$2.$number/24" dev "$1"
		ip link set "$1" up
		shift 2
	done
}

remove_interfaces() {
	local name

	for name in bond leg stream idle second; do
		[[ ! -e /sys/class/net/$name ]] || ip link delete $name
	done
}

# A kernel listener of rdma_cm, beside the SRP target's of ib_cm.
listen_for_nvme() {
	local port=/sys/kernel/config/nvmet/ports/9 subsystem=/sys/kernel/config/nvmet/subsystems/listener

	modprobe nvmet-rdma
	mkdir $port $subsystem
	echo rdma >$port/addr_trtype
	echo ipv4 >$port/addr_adrfam
	echo "$1" >$port/addr_traddr
	echo 4429 >$port/addr_trsvcid
	ln -s $subsystem $port/subsystems/
}

stop_listening() {
	rm /sys/kernel/config/nvmet/ports/9/subsystems/listener
	rmdir /sys/kernel/config/nvmet/{ports/9,subsystems/listener}
	rmmod nvmet_rdma
}

# Prints the name and the number of each of the card's interrupts.
interrupts() {
	awk '/ib_mthca/ { print $NF, $1 + 0 }' /proc/interrupts | sort
}

# Moves them to the last CPU, which with several is not the default.
pin_interrupts() {
	local number

	interrupts | while read -r _ number; do
		echo $(($(nproc) - 1)) >"/proc/irq/$number/smp_affinity_list"
	done
}

affinities() {
	local name number

	interrupts | while read -r name number; do
		echo "$name $(<"/proc/irq/$number/smp_affinity_list")"
	done
}

set_up() {
	local node

	require_lab
	require_peer
	forget_failures
	use_ipoib datagram
	for node in "$NODE" "$OTHER"; do
		on "$node" add_interfaces "${node#node}" "${NETWORK[@]@k}"
	done
	[[ $GROUP == "$ALL_HOSTS" ]] || on "$NODE" ip address add $GROUP/32 dev "$(on "$NODE" ipoib_interface)" autojoin
	on "$NODE" sh -c "echo described by hand >/sys/class/infiniband/$(on "$NODE" adapter)/node_desc"
	on "$NODE" pin_interrupts
	on "$NODE" listen_for_nvme "$(address "$NODE")"
	on "$NODE" export_disk "$(on "$OTHER" port_guid)"
	all_answer
}

tear_down() {
	on "$NODE" withdraw_disk
	on "$NODE" stop_listening
	[[ $GROUP == "$ALL_HOSTS" ]] || on "$NODE" ip address delete $GROUP/32 dev "$(on "$NODE" ipoib_interface)"
	on "$NODE" remove_interfaces
	on "$OTHER" remove_interfaces
}

# answer ADDRESS...: each of them, to this node, which must ask for their hardware addresses anew.
answer() {
	local address

	ip neighbour flush all
	for address; do
		wait_for ping -c 1 -W 2 -s 3000 "$address"
	done
}

# group_answers GROUP ADDRESS
group_answers() {
	[[ $(ping -L -c 1 -W 2 -I "$(ipoib_interface)" "$1") == *"from $2:"* ]]
}

all_answer() {
	on "$OTHER" answer "$(address "$NODE")" "${NETWORK[@]/%/.${NODE#node}}"
	on "$OTHER" wait_for group_answers $GROUP "$(address "$NODE")"
}

# An IPoIB interface's hardware address holds its QPN.
describe_node() {
	ip -oneline link show | sed -E 's/ (<[^>]*>|state [A-Z]+)//g'
	ip -4 -oneline address show
	ip -4 maddress show
	affinities
	grep -s 'Slave Interface' /proc/net/bonding/bond || :
	rdma resource show qp | grep -oE 'link [^ ]+ lqpn [0-9]+ type (UD|SMI|GSI)' | sort
	rdma resource show cm_id | grep LISTEN
	cat "/sys/class/infiniband/$(adapter)"/{node_desc,ports/1/lid}
}

# What the card itself tells the fabric. The capabilities are those such as IsSM.
describe_from_afar() {
	smpquery portinfo "$1" | grep -E '^CapMask'
	smpquery nodedesc "$1"
}

describe() {
	on "$NODE" describe_node
	on "$OTHER" describe_from_afar "$(on "$NODE" lid)"
	sm_running
	cat /run/ib-selftests/opensm.pid
}

expect_one_of_each() {
	local port

	expect_eq recoveries "$(recoveries)" 1
	expect_eq DEVICE_FATAL "$(event_count DEVICE_FATAL)" 1
	for ((port = 1; port <= $(port_count); port++)); do
		expect_eq "PORT_ERR of port $port" "$(event_count PORT_ERR $port)" 1
	done
}

# The interface "idle" is down during the reset.
is_unchanged_by() {
	local before

	before=$(describe)
	on "$NODE" ip link set idle down
	defer on "$NODE" ip link set idle up
	on "$NODE" events_clear
	recovers "$1"
	wait_active
	on "$NODE" ip link set idle up
	all_answer
	diff <(echo "$before") <(describe) || fail "the node's settings have changed"
	[[ ${DRIVER[$NODE]} == c ]] || on "$NODE" expect_one_of_each
}

# Gives the asynchronous EQ's interrupt, which is idle, to a CPU that does not have it now.
move_idle_interrupt() {
	local folder cpu=0

	folder=/proc/irq/$(interrupts | awk '/async/ { print $2 }')
	[[ $(<"$folder/effective_affinity_list") != 0 ]] || cpu=1
	echo $cpu >"$folder/smp_affinity_list"
	[[ $(<"$folder/effective_affinity_list") != "$cpu" ]]
}

# Without interrupt remapping, x86 moves an interrupt only when it next fires.
keeps_pending_affinity() {
	local before

	(($(on "$NODE" nproc) > 1)) || skip "needs two CPUs"
	defer on "$NODE" pin_interrupts
	on "$NODE" move_idle_interrupt || skip "this machine moves an interrupt at once"
	before=$(on "$NODE" affinities)
	recovers sysfs
	expect_eq "the affinities" "$(on "$NODE" affinities)" "$before"
	wait_active
	all_answer
}

subnet_manager_works() {
	local port

	port=$(on "$OTHER" smpquery portinfo "$(lid)")
	expect_match "the port of OpenSM" "$port" IsSM
	sm_sweep
	on "$OTHER" saquery NodeRecord "$(on "$NODE" lid)" | grep NodeDescription
}

target_takes_a_login() {
	local target

	target=$(srp_target "$(on "$NODE" hex_gid)")
	defer on "$OTHER" rmmod ib_srp
	on "$OTHER" log_in "$target"
	srp_carries_data "$OTHER" "$NODE"
}

# Prints the longest time between two replies in ping's output, in hundredths of a second.
longest_gap() {
	awk -F '[][]' '/bytes from/ { if (last && $2 - last > gap) gap = $2 - last; last = $2 }
		END { printf "%d\n", gap * 100 }' /run/ib-selftests/ping.out || :
}

replies() {
	grep -c 'bytes from' /run/ib-selftests/ping.out
}

# The driver notices event 0x08 at once, so the whole gap counts.
outage() {
	local gap limit=5

	# A subnet manager on the same node may notice only at its next sweep.
	[[ $NODE != node1 ]] || limit=15
	spawn "$OTHER" ping -D -i 0.1 "$(address "$NODE")"
	on "$OTHER" wait_for exceeds 3 replies
	recovers catastrophic-event
	pings
	on "$OTHER" wait_for exceeds $(($(on "$OTHER" replies) + 3)) replies
	gap=$(on "$OTHER" longest_gap)
	note "IPoIB's outage: $((gap / 100)).$((gap / 10 % 10)) s"
	((gap <= 100 * limit * SLACK)) || fail "IPoIB has been silent for more than $((limit * SLACK)) s"
}

# The first five count as failures, which is as many as the driver recovers from without delay.
check "IPoIB answers within 5 s of a fatal error, or 15 s under its own subnet manager" outage
check "Addresses, bonds and listeners after a catastrophic error" is_unchanged_by catastrophic
check "Addresses, bonds and listeners after a command's timeout" is_unchanged_by timeout
check "Addresses, bonds and listeners after an EQ overrun" is_unchanged_by eq-overrun
check "Addresses, bonds and listeners after a fatal PCIe error" is_unchanged_by pci-error
check "Addresses, bonds and listeners after a PCI reset" is_unchanged_by sysfs
check "Addresses, bonds and listeners after suspend" is_unchanged_by suspend
check "an affinity that has not taken effect yet outlasts a reset" keeps_pending_affinity
check "the same OpenSM still manages the subnet" subnet_manager_works
check "the SRP target takes a login without being set up again" target_takes_a_login
check "the interfaces and listeners are removed" tear_down
run_checks set_up
