#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The diagnostic tools see the subnet as each node's own sysfs describes it.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

# Prints "DEVICE PORT GUID LID" for each active port of this node.
list_ports() {
	local device path gid

	for device in $(adapters); do
		for path in "/sys/class/infiniband/$device"/ports/*; do
			[[ $(<"$path/state") == *ACTIVE ]] || continue
			gid=$(<"$path/gids/0")
			gid=${gid//:/}
			echo "$device ${path##*/} 0x${gid:16} $(($(<"$path/lid")))"
		done
	done
}

set_up() {
	local node

	require_commands ibstat
	fabric_up
	for node in "${NODES[@]}"; do
		on "$node" list_ports >"$WORK/$node.ports"
	done
	cat "$WORK"/*.ports >"$WORK/all"
}

# for_each_port FUNCTION: calls it with PORT GUID LID.
for_each_port() {
	local port guid lid

	while read -r _ port guid lid; do
		"$1" "$port" "$guid" "$lid" </dev/null
	done <"$WORK/all"
}

distinct_addresses() {
	local ports

	ports=$(wc -l <"$WORK/all")
	((ports >= ${#NODES[@]}))
	expect_eq GUIDs "$(cut -d' ' -f3 "$WORK/all" | sort -u | wc -l)" "$ports"
	expect_eq LIDs "$(cut -d' ' -f4 "$WORK/all" | sort -u | grep -cvx 0)" "$ports"
}

ibstat_agrees() {
	local node device port guid lid sm_lid

	sm_lid=$(($(port_attribute sm_lid)))
	! in_lab || expect_eq "the SM's LID" "$sm_lid" "$(lid)"
	for node in "${NODES[@]}"; do
		while read -r device port guid lid; do
			expect_match "$node $device $port" "$(on "$node" ibstat "$device" "$port" </dev/null)" \
				"State: Active.*LinkUp.*Base lid: $lid\\s.*SM lid: $sm_lid\\s.*GUID: $guid.*InfiniBand"
		done <"$WORK/$node.ports"
	done
}

discovered() {
	grep -E "^CA +$3 +$1 $2 " "$WORK/discovered"
}

ibnetdiscover_agrees() {
	on "$PEER" ibnetdiscover -t 5000 -p | tee "$WORK/discovered"
	for_each_port discovered
	in_lab || return 0
	expect_eq "adapter ports" "$(grep -c '^CA .* - SW ' "$WORK/discovered")" "$(wc -l <"$WORK/all")"
	expect_eq switches "$(grep '^SW' "$WORK/discovered" | tr -s ' ' | cut -d' ' -f4 | sort -u | wc -l)" 1
}

linked() {
	grep -E "^$2 .* $3 +$1\[.*Active/ +LinkUp" "$WORK/links"
}

iblinkinfo_agrees() {
	iblinkinfo -t 5000 --line | tee "$WORK/links"
	for_each_port linked
	in_lab || return 0
	expect_eq "ends of active links" "$(grep -c Active/ "$WORK/links")" $((2 * $(wc -l <"$WORK/all")))
}

smpquery_agrees() {
	expect_match NodeInfo "$(smpquery -t 5000 nodeinfo "$3")" "PortGuid:\\.+$2.*LocalPort:\\.+$1\\s"
	expect_match PortInfo "$(smpquery -t 5000 portinfo "$3" "$1")" "\\sLid:\\.+$3\\s.*LinkState:\\.+Active"
}

saquery_agrees() {
	expect_eq "NodeRecord of LID $3" "$(field port_guid on "$PEER" saquery -t 5000 NR "$3")" "$2"
}

path_record() {
	local target

	target=$(on "$PEER" lid)
	expect_eq "the path's DLID" "$(field dlid saquery -t 5000 --src-to-dst "$(lid):$target")" "$target"
}

# pongs NODE LID COUNT HOST_NAME. ibping succeeds even if nothing answers.
pongs() {
	expect_match ibping "$(on "$1" ibping -t 5000 -f -c "$3" -L "$2")" \
		"--- $4.*$3 packets transmitted, $3 received"
}

# ibping_between CLIENT SERVER
ibping_between() {
	local target

	target=$(on "$2" lid)
	spawn "$2" ibping -S
	wait_for pongs "$1" "$target" 1 ""
	pongs "$1" "$target" 20 "$(on "$2" cat /proc/sys/kernel/hostname)"
}

counters_count_packets() {
	local target before after sysfs

	require_peer
	target=$(on "$PEER" lid)
	before=$(field PortRcvPkts perfquery -t 5000 "$target" 1)
	mad_send -n 50 "$target" "$(performance_mad 01 01 0001)"
	after=$(field PortRcvPkts perfquery -t 5000 "$target" 1)
	((after >= before + 50)) || fail "50 packets moved PortRcvPkts from $before to $after"
	sysfs=$(on "$PEER" port_attribute counters/port_rcv_packets)
	((sysfs >= after)) || fail "sysfs counts $sysfs packets, perfquery $after"

	may_disturb || return 0
	perfquery -t 5000 -R "$target" 1
	after=$(field PortRcvPkts perfquery -t 5000 "$target" 1)
	((after < 50)) || fail "PortRcvPkts is $after after a reset"
}

describe() {
	printf %s "$1" >"/sys/class/infiniband/$(adapter)/node_desc"
}

node_description() {
	local node old

	require_disturb
	for node in "${NODES[@]}"; do
		old=$(on "$node" cat "/sys/class/infiniband/$(on "$node" adapter)/node_desc")
		defer on "$node" describe "$old"
		on "$node" describe "$node under test"
		expect_match NodeDescription "$(smpquery -t 5000 nodedesc "$(on "$node" lid)")" "\\.$node under test$"
	done
}

check "every port has a LID and a GUID of its own" distinct_addresses
check "ibstat" ibstat_agrees
check "ibnetdiscover" ibnetdiscover_agrees
check "iblinkinfo" iblinkinfo_agrees
check "smpquery" for_each_port smpquery_agrees
check "saquery finds every port" for_each_port saquery_agrees
check "saquery finds a path" path_record
check "ibping to $PEER" ibping_between node1 "$PEER"
check "ibping from $PEER" ibping_between "$PEER" node1
check "perfquery and sysfs count packets" counters_count_packets
check "the node description comes from sysfs" node_description
run_checks set_up
