#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the commands of Documentation/rehearsing.rst while verified data crosses the fabric.
# Each check starts with the fabric that the last one left.
# shellcheck disable=SC2016,SC2317 # The guest expands and calls these.

# shellcheck source=tests/lab/tests/session.sh
. "${0%/*}/session.sh"

# page NAME: prints that block, with a port of the host that is free.
page() {
	manual_block rehearsing "rehearse-$1" | sed -E "s/(forward |127.0.0.1:)9100/\1$PORT/"
}

# run_page NAME [FIRST LAST]: runs that block, or those lines of it, on node1, and prints its output.
run_page() {
	inside timeout 300 bash -ec "$(page cable | sed -n '/^route()/,/^}/p'; page "$1" | sed -n "${2:-1},${3:-\$}p")" |
		tee /dev/stderr
}

# A host need not have curl.
curl() {
	in_tree python3 -c 'import sys, urllib.request as r
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1], timeout=120).read().decode())' "$2"
}

# These run on node1. One TCP connection lasts through all the faults.

send_until_told() {
	until [[ -e /run/stop ]]; do
		head -c 64K /dev/urandom
		sleep 0.5
	done | tee /run/sent | nc -N 192.0.2.2 5000
}

start_stream() {
	on node2 detach sh -c 'exec nc -l 5000 >/run/received'
	on node2 wait_for sh -c 'ss -ltn | grep :5000'
	detach bash -c "$(declare -f send_until_told); send_until_told" >/run/sender
}

# Waits for data that is yet to be sent.
stream_goes_on() {
	wait_for test -s /run/sent
	PATIENCE=300 wait_for exceeds $(($(stat -c %s /run/sent) + 131072)) on node2 stat -c %s /run/received
}

end_stream() {
	touch /run/stop
	PATIENCE=300 wait_for process_ended "$(</run/sender)"
	expect_eq "SHA-256 of what node2 has received" "$(on node2 sh -c 'sha256sum </run/received')" "$(sha256sum </run/sent)"
	echo "$(stat -c %s /run/sent) bytes have arrived intact"
}

# sm_has_trap NUMBER SWITCH_GUID [REST]
sm_has_trap() {
	local lid

	lid=$(ibaddr -t 5000 -L -G "$2" | awk '{ print $3 }')
	grep "Received Generic Notice .* num:$1 .* from LID:$lid ${3-}" /var/log/opensm.0x*.log
}

# carries SWITCH/PORT: the stream goes on, and leaves by that port.
carries() {
	local before

	before=$(lab stat "$1" packets-sent)
	stream_goes_on
	exceeds $((before + 64)) lab stat "$1" packets-sent
}

leaf_goes_and_returns() {
	lab power 'MF0;leaf2:MQM8700/U1' off
	lab power storage off
	on node2 wait_for port_is DOWN
	wait_for prints 1 sh -c 'saquery -t 5000 -N | grep -c "Channel Adapter"'
	lab power leaf2 on
	lab power storage on
	PATIENCE=120 wait_for prints 3 sh -c 'saquery -t 5000 -N | grep -c "Channel Adapter"'
	stream_goes_on
}

cable_damages_packets() {
	lab inject leaf2/1 corrupt-packets 5
	wait_for prints 5 on node2 port_attribute counters/port_rcv_errors
	stream_goes_on
}

# by_perfquery NODE/PORT ARG...: each counter that is set there shows, sticks, and is cleared.
by_perfquery() {
	local name limit value=0

	lab counter --list >"$WORK/counters"
	while read -r name _; do
		lab counter "$1" "$name" $((++value))
		expect_eq "$name" "$(field "$name" perfquery -t 5000 "${@:2}")" $value
	done <"$WORK/counters"
	while read -r name _ _ limit; do
		lab counter "$1" "$name" +99999999999999999999999
		expect_eq "$name" "$(field "$name" perfquery -t 5000 "${@:2}")" "$limit"
	done <"$WORK/counters"
	perfquery -t 5000 -R "${@:2}"
	expect_eq "what is left" "$(perfquery -t 5000 "${@:2}" | grep -Ec '^[^#]*(Err|Counter:|Wait|Drop|Disc).*\.[1-9]')" 0
}

# The performance manager would clear full counters.
every_counter() {
	sed -i /^perfmgr/d /etc/opensm/opensm.conf
	systemctl restart opensm
	wait_for ibaddr -G 0x2c90300b10000
	by_perfquery spine1/2 -G 0x2c90300b10000 2
	by_perfquery storage/1 -G 0x2c90300c20000 1
	by_perfquery compute/1 -G 0x2c90300c30000 1
}

# with_partitions FLAGS: reloads IPoIB under an OpenSM whose broadcast group has them.
with_partitions() {
	ip link set ibp1s0 down
	systemctl stop 'opensm*'
	echo "Default=0x7fff, ipoib, $1 : ALL=full;" >/etc/opensm/partitions.conf
	rm /var/log/opensm.0x*.log
	systemctl start opensm
	wait_for grep 'SUBNET UP' "/var/log/opensm.$(port_guid).log"
	ip link set ibp1s0 up
}

# What Documentation/fabric.rst says of a modern site's partitions.conf.
broadcast_group() {
	local flags

	for flags in 'mtu=5, rate=3' 'mtu=4, rate=7'; do
		with_partitions "$flags"
		wait_for grep 'ERR 1B12' "/var/log/opensm.$(port_guid).log"
		prints 0 cat /sys/class/net/ibp1s0/carrier
	done
	with_partitions 'mtu=4, rate=3'
	wait_for prints 1 cat /sys/class/net/ibp1s0/carrier
}

# These run on the host.

healthy() {
	expect_match ibqueryerrors "$(run_page subnet)" '7 nodes checked, 0 bad nodes found'
	inside start_stream
	inside stream_goes_on
}

lost_cable() {
	run_page cable
	inside carries leaf1/34
	inside wait_for sm_has_trap 128 0x2c90300a10000
	inside wait_for sm_has_trap 128 0x2c90300a20000
	# Whichever cable the stream took at first, it now loses the one that it is on.
	inside bash -ec 'lab link leaf2/33 up; lab link S-0002c90300a10000/34 down'
	inside carries leaf1/33
	inside lab link leaf1/33 down
}

lost_switch() {
	run_page switch 1 3
	inside carries spine1/2
	run_page switch 4 6
	inside carries spine2/2
	run_page switch 7
}

bad_cable() {
	local before

	before=$(inside lab counter leaf2/34 LinkDownedCounter)
	expect_match iblinkinfo "$(run_page bad-cable)" ' 33\[.* 1X .*Could be 4X'
	# The cable was out already when it began to flap.
	inside wait_for prints $((before + 2)) lab counter leaf2/34 LinkDownedCounter
	inside lab link leaf1/33 up
	inside wait_for prints 4 sh -c 'iblinkinfo | grep -c " 3[34]\[.* 4X .*Active.* 3[34]\["'
	inside stream_goes_on
}

symbol_errors() {
	local output

	output=$(run_page errors)
	expect_match perfquery "$output" 'SymbolErrorCounter:\.+1200'
	expect_match ibqueryerrors "$output" '0x2c90300a20000 port 1: \[SymbolErrorCounter == 1200\]'
	expect_match "the performance manager" "$output" 'SymbolErrorCounter : 1200 : node "MF0;leaf2.* port 1'
}

exporter() {
	inside on node2 systemctl is-active prometheus-node-exporter
	expect_eq metric "$(eval "$(page scrape)")" 'node_infiniband_symbol_error_total{device="ibp1s0",port="1"} 34'
}

integrity_traps() {
	inside bash -ec 'lab counter leaf2/40 LocalLinkIntegrityErrors +1; lab counter node2/1 ExcessiveBufferOverrunErrors 1'
	inside wait_for sm_has_trap 129 0x2c90300a20000 'Port 40 '
	inside wait_for sm_has_trap 130 0x2c90300c30000 'Port 1 '
}

intact() {
	local output

	output=$(inside end_stream) || fail "$output"
	note "$output"
}

no_block_is_left_out() {
	expect_eq blocks "$(sed -n 's/^   :name: rehearse-//p' Documentation/rehearsing.rst | xargs)" \
		'start subnet cable switch bad-cable errors scrape'
}

check "after OpenSM's first sweep no port has an error" healthy
check "a pulled cable is trapped from both ends, and the stream takes the other" lost_cable
check "the stream goes round each spine that is switched off" lost_switch
check "it outlasts its own leaf's loss of power" inside leaf_goes_and_returns
check "a link comes back narrower, and another flaps" bad_cable
check "a switch port's damaged packets count at the other end" inside cable_damages_packets
check "a switch's symbol errors show in perfquery, ibqueryerrors and the performance manager" symbol_errors
check "a guest's show in its exporter's unit, scraped from the host" exporter
check "integrity errors and overruns are trapped" integrity_traps
check "every byte of the stream has arrived" intact
check "perfquery shows every counter of a switch, a passive host and a card" inside every_counter
check "IPoIB needs a broadcast group that an old card can join" inside broadcast_group
check "no block of the page is left out" no_block_is_left_out

set_up
PORT=$(free_port)
open_session "$(page start)"
run_checks set_up_session send_until_told start_stream stream_goes_on end_stream sm_has_trap carries \
	leaf_goes_and_returns cable_damages_packets by_perfquery every_counter with_partitions broadcast_group
close_session $?
