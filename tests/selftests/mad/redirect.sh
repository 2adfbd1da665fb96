#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The eHCA's performance redirect. node1 has an InfiniHost card and node2 an eHCA.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

HOME_OF_SM=/run/ib-selftests
SECOND_PKEY=0x8123
# With LMC 1 the lowest bit of a LID is a path bit.
SM_OPTIONS=('lmc 1')

set_up() {
	require_lab
	[[ ${CARD[node2]-} == ehca ]] || skip "node2 has no eHCA"
	on node2 modprobe ib_mad_probe
	sm_start "${SM_OPTIONS[@]}"
	wait_active
	on node2 wait_for pkey_index $SECOND_PKEY
}

ehca_gid() {
	on node2 port_attribute gids/0
}

# redirect_reply REQUEST GID CLASS_SL_FLOW LID PKEY: the reply that REQUEST must get.
redirect_reply() {
	local mad=$1 address

	printf -v address %04x%s%08x "$4" "$5" "$(lab stat node2 pma-qp)"
	patch_bytes mad 3 810002 16 0001 64 "0101000000000012${2//:/}$3${address}80010000$(zeros 32)"
	echo "$mad"
}

# expect_reply EXPECTED MAD_SEND_ARGUMENT...
expect_reply() {
	local expected=$1 reply

	reply=$(mad_send "${@:2}")
	# ib_mad owns the upper half of the transaction ID.
	patch_bytes expected 8 "$(bytes "$reply" 8 4)"
	expect_eq reply "$reply" "$expected"
}

# redirected METHOD ATTRIBUTE
redirected() {
	local request lid

	request=$(performance_mad 01 "$1" "$2")
	lid=$(on node2 lid)
	expect_reply "$(redirect_reply "$request" "$(ehca_gid)" 00000000 "$lid" ffff)" "$lid" "$request"
}

redirected_on_a_path() {
	local request lid index gid

	request=$(performance_mad 01 01 0012)
	lid=$(($(on node2 lid) + 1))
	index=$(pkey_index $SECOND_PKEY)
	gid=$(ehca_gid)
	((index != 0))
	expect_reply "$(redirect_reply "$request" "$gid" a53bcdef "$lid" 8123)" \
		-k "$index" -s 3 -g "$gid" -c 0xa5 -f 0xbcdef "$lid" "$request"
}

# refused VERSION METHOD STATUS
refused() {
	local request expected

	request=$(performance_mad "$1" "$2" 0012)
	expected=$request
	patch_bytes expected 3 "81$3"
	expect_reply "$expected" "$(on node2 lid)" "$request"
}

# process_mad PORT none|local|global MAD: prints the driver's result and reply.
#
# The GRH is there even if the completion says it is not, as it is in ib_core.
process_mad() {
	echo "$(adapter) $1 $2 0 5 0 6c3789ab01001b01$(zeros 16)fec00000000000990123456789abcdef $3" \
		>/proc/ib_mad_probe
	cat /proc/ib_mad_probe
}

# decides RESULT PORT WC MAD
decides() {
	local answer

	answer=$(on node2 process_mad "${@:2}")
	expect_eq result "${answer% *}" "$1"
}

bad_ports() {
	local port

	for port in 0 $(($(on node2 port_count) + 1)) 257; do
		decides 0 "$port" local "$(performance_mad 01 01 0012)"
	done
}

other_class() {
	local mad

	mad=$(performance_mad 01 01 0012)
	patch_bytes mad 1 07
	decides 1 1 local "$mad"
}

# with_grh WC GID CLASS_SL_FLOW
with_grh() {
	local request

	request=$(performance_mad 01 01 0012)
	expect_eq "result and reply" "$(on node2 process_mad 1 "$1" "$request")" \
		"3 $(redirect_reply "$request" "${2:-$(ehca_gid)}" "$3" "$(on node2 lid)" ffff)"
}

traffic() {
	mad_send -n 100 "$(on node2 lid)" "$(performance_mad 01 03 0012)" >/dev/null
}

# perfquery_from NODE: on the eHCA's own node it needs no address.
perfquery_from() {
	local query=(on "$1" perfquery -t 5000) before after answered

	[[ $1 == node2 ]] || query+=("$(on node2 lid)" 1)
	answered=$(lab stat node2 pma-requests)
	before=$(field PortRcvPkts "${query[@]}")
	traffic
	after=$(field PortRcvPkts "${query[@]}")
	((after >= before + 100)) || fail "100 packets moved PortRcvPkts from $before to $after"
	"${query[@]}" -R
	after=$(field PortRcvPkts "${query[@]}")
	((after < 100)) || fail "PortRcvPkts is $after after a reset"
	(($(lab stat node2 pma-requests) >= answered + 4)) || fail "the firmware's QP did not answer"
}

# sm_console COMMAND LAST_LINE: prints the answer of OpenSM, up to a line that matches.
sm_console() {
	local console

	exec {console}<>/dev/tcp/127.0.0.1/10000
	printf '%s\n' "$1" >&$console
	timeout 20 sed -un "p; /$2/q" <&$console
	echo quit >&$console
	timeout 20 cat <&$console >/dev/null
	exec {console}>&-
}

# managed_packets_reach NODE_GUID COUNT
managed_packets_reach() {
	local packets

	packets=$(sm_console "perfmgr print_counters $1:1" 'rcv_pkts\|not found' |
		sed -En 's/^ *rcv_pkts *: ([0-9]+).*/\1/p')
	echo "$packets"
	[[ $packets ]] && ((packets >= $2))
}

performance_manager() {
	local guid packets

	defer sm_start "${SM_OPTIONS[@]}"
	sm_start "${SM_OPTIONS[@]}" 'perfmgr TRUE' 'perfmgr_sweep_time_s 1' 'console loopback' 'console_port 10000'
	guid=$(field Guid smpquery -t 5000 nodeinfo "$(on node2 lid)")
	wait_for managed_packets_reach "$guid" 1
	packets=$(managed_packets_reach "$guid" 1)
	traffic
	wait_for managed_packets_reach "$guid" $((packets + 100))
	expect_match "OpenSM's redirects" "$(sm_console "perfmgr dump_redir" '[0-9]->')" \
		"->$(on node2 lid) +0x0*ffff +0x0*$(printf %x "$(lab stat node2 pma-qp)")\\b"
}

# new_lid quiet|disruptive LID EVENT
new_lid() {
	local guid

	guid=$(on node2 port_guid)
	defer lab inject node2 change-mode quiet
	lab inject node2 change-mode "$1"
	sm_stop
	sed -i "s/^$guid .*/$guid $(printf '0x%04x 0x%04x' "$2" $(($2 + 1)))/" $HOME_OF_SM/guid2lid
	on node2 events_clear
	sm_start "${SM_OPTIONS[@]}"
	on node2 wait_for prints "$2" lid
	on node2 wait_for grep " 1 $3$" /proc/ib_listener
	redirected 01 0012
	perfquery -t 5000 "$2" 1
}

reregister() {
	local before

	before=$(lab stat node2 reregister-sets)
	on node2 events_clear
	sm_start "${SM_OPTIONS[@]}"
	(($(lab stat node2 reregister-sets) > before))
	on node2 wait_for prints $(($(lab stat node2 reregister-sets) - before)) event_count CLIENT_REREGISTER
}

cable() {
	on node2 events_clear
	lab link node2/1 down
	on node2 wait_for prints 1 event_count PORT_ERR 1
	lab link node2/1 up
	on node2 wait_for prints 1 event_count PORT_ACTIVE 1
	wait_active
	redirected 01 0012
}

insmod_ehca() {
	rmmod ib_ehca
	needs_only_the_core ib_ehca
	insmod "$(modinfo -n ib_ehca)"
}

reload() {
	on node2 insmod_ehca
	wait_active
	redirected 01 0012
	perfquery -t 5000 "$(on node2 lid)" 1
}

# Leaves in the report what host/capture.sh must then find on the wire.
last_exchanges() {
	local index

	redirected_on_a_path
	note "on the wire: redirect $(($(on node2 lid) + 1)) $(lab stat node2 pma-qp)"
	# The InfiniHost's own replies, to requests from the eHCA.
	index=$(on node2 pkey_index $SECOND_PKEY)
	on node2 mad_send -k "$index" "$(lid)" "$(performance_mad 01 01 0001)"
	note "on the wire: reply $(lid)"
}

check "a Get is redirected" redirected 01 0012
check "a Set is redirected" redirected 02 0012
check "ClassPortInfo is redirected" redirected 01 0001
check "an unknown attribute is redirected" redirected 01 fedc
check "the redirect has the request's P_Key, SL, path bits and GRH" redirected_on_a_path
check "class version 2 gets status 0x0004" refused 02 01 0004
check "the version is tested before the method" refused 00 03 0004
check "a Send gets status 0x0008" refused 01 03 0008
check "a Report gets status 0x0008" refused 01 06 0008
check "a bad port fails" bad_ports
check -n own_query "ib_core's own query for ClassPortInfo fails" decides 0 1 none "$(performance_mad 01 01 0001)"
check "another class is left to ib_core" other_class
check -n response "a GetResp is not answered" decides 0 1 local "$(performance_mad 01 81 0012)"
check -n response_of_another_version "nor is a GetResp of another version" decides 0 1 local "$(performance_mad 02 81 0012)"
check "a valid GRH gives the GID, class and flow" with_grh global fec00000000000990123456789abcdef c35789ab
check "a stale GRH is ignored" with_grh local "" 00500000
check "perfquery from the other node counts and resets" perfquery_from node1
check "perfquery on the eHCA's node counts and resets" perfquery_from node2
check "OpenSM's performance manager follows the redirect" performance_manager
check "the redirect follows a quiet change of LID" new_lid quiet 64 LID_CHANGE
check "the redirect follows a disruptive change of LID" new_lid disruptive 96 PORT_ACTIVE
check "events equal reregister requests" reregister
check "a cable gives PORT_ERR, then PORT_ACTIVE" cable
check "ib_ehca reloads with plain insmod" reload
check "requests on the second partition are answered" last_exchanges
run_checks set_up
