#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The eHCA's port counters in sysfs, which its driver fetches from firmware's agent.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

# Each file, with perfquery's name for it.
declare -A NAMES=(
	[symbol_error]=SymbolErrorCounter [link_error_recovery]=LinkErrorRecoveryCounter
	[link_downed]=LinkDownedCounter [port_rcv_errors]=PortRcvErrors
	[port_rcv_remote_physical_errors]=PortRcvRemotePhysicalErrors
	[port_rcv_switch_relay_errors]=PortRcvSwitchRelayErrors [port_xmit_discards]=PortXmitDiscards
	[port_xmit_constraint_errors]=PortXmitConstraintErrors
	[port_rcv_constraint_errors]=PortRcvConstraintErrors
	[local_link_integrity_errors]=LocalLinkIntegrityErrors
	[excessive_buffer_overrun_errors]=ExcessiveBufferOverrunErrors [VL15_dropped]=VL15Dropped
	[port_xmit_data]=PortXmitData [port_rcv_data]=PortRcvData [port_xmit_packets]=PortXmitPkts
	[port_rcv_packets]=PortRcvPkts [port_xmit_wait]=PortXmitWait
)

set_up() {
	require_ehca
	fabric_up
}

# counters PORT: prints FILE:VALUE for each. Any error fails.
counters() {
	cd "/sys/class/infiniband/ehca0/ports/$1/counters"
	grep -H . -- *
}

# The same, once the driver's copy is too old to serve.
fresh_counters() {
	sleep 1
	counters "$1"
}

# value FILE COUNTERS
value() {
	sed -n "s/^$1://p" <<<"$2"
}

# packets PORT COUNT: has that port receive as many.
packets() {
	mad_send -n "$2" "$(on node2 lid "$1")" "$(performance_mad 01 03 0012)" >/dev/null
}

# bracketed PORT: after new traffic, each file lies between two readings of perfquery.
bracketed() {
	local lid before shown after file low middle high

	lid=$(on node2 lid "$1")
	packets "$1" $((30 * $1))
	before=$(perfquery -t 5000 "$lid" "$1")
	shown=$(on node2 fresh_counters "$1")
	after=$(perfquery -t 5000 "$lid" "$1")
	expect_eq files "$(wc -l <<<"$shown")" ${#NAMES[@]}
	for file in "${!NAMES[@]}"; do
		low=$(field "${NAMES[$file]}" echo "$before")
		middle=$(value "$file" "$shown")
		high=$(field "${NAMES[$file]}" echo "$after")
		((low <= middle && middle <= high)) || fail "$file is $middle, not $low to $high"
	done
	(($(value port_rcv_packets "$shown") >= 30 * $1))
}

after_reset() {
	local before after

	packets 1 100
	before=$(value port_rcv_packets "$(on node2 fresh_counters 1)")
	perfquery -t 5000 -R "$(on node2 lid)" 1
	bracketed 1
	after=$(value port_rcv_packets "$(on node2 counters 1)")
	((after < before)) || fail "a reset took port_rcv_packets from $before to $after"
}

after_new_lid() {
	sm_stop
	sed -i "s/^\($(on node2 port_guid)\) .*/\1 0x0070 0x0070/" /run/ib-selftests/guid2lid
	sm_start
	on node2 wait_for prints $((0x70)) lid
	wait_active
	bracketed 1
}

milliseconds() {
	echo $((${EPOCHREALTIME/./} / 1000))
}

# Prints how long the slowest read of a file of port 1 takes, in milliseconds.
slowest_read() {
	local path start took most=0

	for path in /sys/class/infiniband/ehca0/ports/1/counters/*; do
		start=${EPOCHREALTIME/./}
		read -r <"$path"
		took=$(((${EPOCHREALTIME/./} - start) / 1000))
		most=$((took > most ? took : most))
	done
	echo $most
}

# expect_last_values COUNTERS: they are shown without waiting for an answer.
expect_last_values() {
	local took

	sleep 1
	took=$(on node2 slowest_read)
	((took < 400)) || fail "a read took $took ms"
	expect_eq counters "$(on node2 counters 1)" "$1"
}

silent_agent() {
	local last asked took

	last=$(on node2 fresh_counters 1)
	defer lab inject node2 silence-pma 0
	lab inject node2 silence-pma 1
	packets 1 10
	sleep 1
	took=$(on node2 slowest_read)
	((took < 400)) || fail "the read that met the silence took $took ms"
	# Until that query has timed out.
	sleep 2
	asked=$(lab stat node2 pma-requests-1)
	expect_last_values "$last"
	wait_for exceeds "$asked" lab stat node2 pma-requests-1

	lab inject node2 silence-pma 0
	wait_for shows_other_than "$last"
	bracketed 1
}

shows_other_than() {
	[[ $(on node2 counters 1) != "$1" ]]
}

pulled_cable() {
	local last asked

	last=$(on node2 fresh_counters 1)
	asked=$(lab stat node2 pma-requests-1)
	defer wait_active
	defer lab link node2/1 up
	on node2 events_clear
	lab link node2/1 down
	on node2 wait_for prints 1 event_count PORT_ERR 1
	expect_last_values "$last"
	expect_eq queries "$(lab stat node2 pma-requests-1)" "$asked"
}

# Prints how many values 1,000 reads of every file of both ports give.
read_all_often() {
	local files _

	cd /sys/class/infiniband/ehca0/ports
	files=(*/counters/*)
	for _ in {1..1000}; do
		echo "${files[@]}"
	done | xargs cat | wc -l
}

# many_reads 0|1: whether the agent is silent.
many_reads() {
	local lid start seconds port earlier queries reader replies=0

	lid=$(on node2 lid)
	defer lab inject node2 silence-pma 0
	lab inject node2 silence-pma "$1"
	start=$(milliseconds)
	earlier=([1]=$(lab stat node2 pma-requests-1) [2]=$(lab stat node2 pma-requests-2))
	on node2 read_all_often >"$WORK/values" &
	reader=$!
	# Each must be answered. They are redirected, so none reaches the agent.
	until process_ended $reader; do
		mad_send -n 5 "$lid" "$(performance_mad 01 01 0012)" >/dev/null
		replies=$((replies + 5))
	done
	wait $reader
	expect_eq values "$(<"$WORK/values")" $((2000 * ${#NAMES[@]}))
	((replies >= 10)) || fail "only $replies MADs were answered meanwhile"
	for port in 1 2; do
		queries=$(($(lab stat node2 pma-requests-$port) - earlier[port]))
		seconds=$((($(milliseconds) - start) / 1000))
		note "port $port: $queries queries in $seconds s, beside $replies MADs from the wire"
		((queries >= 1 && queries <= seconds + 1))
	done
}

# Reads until the files are gone, and prints what it gets.
read_until_gone() {
	local home=/sys/class/infiniband/ehca0/ports

	while [[ -d $home ]]; do
		cat $home/*/counters/* 2>&1 || :
	done
}

# The agent is silent, so that a query is open when the driver goes.
unload_while_reading() {
	sleep 1
	lab inject node2 silence-pma 1
	LC_ALL=C read_until_gone >/run/counters &
	wait_for test -s /run/counters
	rmmod ib_ehca
	wait $!
	! grep -Ev '^[0-9]+$|No such (file|device)' /run/counters || fail "a read failed"
}

unloading() {
	defer wait_active
	defer on node2 modprobe ib_ehca
	defer lab inject node2 silence-pma 0
	on node2 unload_while_reading
	expect_no_resources "after unloading"
}

no_subnet() {
	local port zeros

	defer fabric_up
	defer lab link node2/2 up
	sm_stop
	lab link node2/2 down
	on node2 ehca_restart
	on node2 wait_for port_is INIT 1
	on node2 port_is DOWN 2
	for port in 1 2; do
		zeros=$(on node2 counters $port | grep -c ':0$')
		expect_eq "zeros on port $port" "$zeros" ${#NAMES[@]}
	done
}

check "port 1's counters lie between two readings of perfquery" bracketed 1
check "so do port 2's" bracketed 2
check "and after perfquery -R" after_reset
check "and after a change of LID" after_new_lid
check "a silent agent leaves the last values, at once" silent_agent
check "so does a pulled cable" pulled_cable
check "1,000 reads cost a query a second, and MADs pass meanwhile" many_reads 0
check "the same with a silent agent" many_reads 1
check "no read fails while the driver unloads" unloading
check "with no cable, and before any subnet manager, all are zero" no_subnet
run_checks set_up
