#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# OpenSM and the diagnostics on the topologies that tests/topology/run boots.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

# Routing a large subnet takes an emulated guest a while.
PATIENCE=600

set_up() {
	require_lab
	case ${1-} in
	fat-tree) sm_start 'routing_engine ftree,no_fallback' 'sweep_interval 0' ;;
	chassis) sm_start 'qos TRUE' ;;
	*) skip "needs a topology; see tests/topology/run" ;;
	esac
	wait_active
}

discovers() {
	ibnetdiscover -t 5000 >"$WORK/found" 2>"$WORK/errors" || fail "$(<"$WORK/errors")"
	expect_eq "errors" "$(<"$WORK/errors")" ""
	expect_eq "switches" "$(grep -c ^Switch "$WORK/found")" "$1"
	expect_eq "hosts" "$(grep -c ^Ca "$WORK/found")" "$2"
	expect_eq "cable ends" "$(grep -c '^\[' "$WORK/found")" "$3"
	expect_failure grep ' lid 0 ' "$WORK/found"
}

# spine_on_route: sets SPINE to the LID of the spine between the guests, and SPINE_PORT to its exit.
spine_on_route() {
	local route

	route=$(ibtracert -t 5000 "$(lid)" "$(on node2 lid)")
	expect_match route "$route" '"leaf1".*lid ([0-9]+)-[0-9]+ "spine[0-9]+".\[([0-9]+)\][^"]*"leaf36"'
	SPINE=${BASH_REMATCH[1]} SPINE_PORT=${BASH_REMATCH[2]}
}

traffic_crosses_a_spine() {
	ipoib_up
	spine_on_route
	perfquery -t 5000 -R "$SPINE" "$SPINE_PORT"
	ping -c 20 -A -q -s 1500 -W 10 "$(address node2)"
	expect_match counters "$(perfquery -t 5000 -x "$SPINE" "$SPINE_PORT")" 'PortXmitData:\.+([0-9]+)'
	((BASH_REMATCH[1] * 4 >= 20 * 1500))
}

links_keep_their_rates() {
	local rate

	for rate in 4xFDR10 2xHDR 1xSDR 4xDDR; do
		expect_eq "ends at $rate" "$(grep -c "^\[.* $rate\$" "$WORK/found")" 2
	done
}

bystander_answers() {
	expect_match description "$(smpquery -t 5000 -G nodedesc 0x2c90300001001)" 'gamma mlx5_0'
	expect_match counters "$(perfquery -t 5000 -G 0x2c90300001001)" 'PortRcvPkts:\.+[1-9]'
	expect_match "SL to VL" "$(smpquery -t 5000 -G sl2vl 0x2c90300001001)" '\| 0\| 1\| 2\| 3\|'
}

known_hosts() {
	saquery -t 5000 -N | grep -c 'Channel Adapter'
}

# OpenSM makes no timed sweep here, so only a trap can tell it.
sm_follows_traps() {
	sm_start 'sweep_interval 0'
	ibportstate -t 5000 -G 0x8f10400400e2d 2 disable
	wait_for prints 2 known_hosts
	ibportstate -t 5000 -G 0x8f10400400e2d 2 enable
	wait_for prints 3 known_hosts
}

sm_saw_no_error() {
	expect_failure grep 'ERR [0-9A-F]\{4\}' <(sm_log)
}

case ${1-} in
fat-tree)
	check "ibnetdiscover finds 648 hosts, each with a LID" discovers 54 648 2592
	check "IPoIB crosses the spine that OpenSM chose" traffic_crosses_a_spine
	check "OpenSM logs no error" sm_saw_no_error
	;;
chassis)
	check "ibnetdiscover finds the file's nodes" discovers 2 3 10
	check "links have the file's rates" links_keep_their_rates
	check "the guest has its host's GUID" prints 0x0002c90200228d2a port_guid
	check "a host without a guest answers management" bystander_answers
	check "OpenSM logs no error" sm_saw_no_error
	check "OpenSM learns of a disabled link by trap" sm_follows_traps
	;;
*) check "OpenSM logs no error" sm_saw_no_error ;;
esac
run_checks set_up "$@"
