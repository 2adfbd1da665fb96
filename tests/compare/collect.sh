#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The guest's half of scripts/compare: collect.sh [VARIABLE=VALUE | TEST]...
#
# For each driver in turn it loads it, writes all that can be seen of it to
# /lab/output/DRIVER, runs the tests, and unloads it.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
strict

# load c|rust FILE
#
# On a busy host a driver can miss its own interrupt test and settle for INTx.
load() {
	local _

	sed -i "s/[^ ]*\$/$1/" /run/lab/nodes
	DRIVER[node1]=$1
	for _ in 1 2 3 4 5; do
		lab inject node1 trace-mark "$1"
		insmod "$2"
		lab inject node1 trace-mark work
		grep -q ib_mthca-cmd /proc/interrupts && return
		rmmod ib_mthca
	done
	fail "the driver does not use MSI-X"
}

# Prints each path below these folders with its mode, and each file's text but for counters.
describe() {
	find "$@" -mindepth 1 -printf '%p is %M\n'
	find "$@" -type f -perm -400 ! -path '*counters/*' ! -path '*/power/*' -exec grep -Hs '' {} + || :
}

# observe FILE FOLDER
observe() (
	ibv_devinfo -v | awk '{ $1 = $1 } $1 == "port:" { port = "port " $2 " " } { print port $0 }' >"$2/devinfo"
	{
		modinfo -F parm "$1" | sed -E 's/:.*(\([a-z0-9]+\))$/ \1/; s/^/parameter /'
		modinfo -F alias "$1" | sed 's/^/alias /'
	} >"$2/modinfo"
	awk '/mthca/ { $1 = $2 = ""; $0 = $0; $1 = $1; print }' /proc/interrupts >"$2/interrupts"
	{
		cd /sys/class
		describe infiniband/mthca0/ infiniband_verbs/uverbs0/ infiniband_mad/umad0/
		grep -c . infiniband/mthca0/ports/1/counters/port_rcv_packets
		cd /sys
		describe module/ib_mthca/parameters
		find bus/pci/drivers/ib_mthca -mindepth 1 -printf '%p is %M\n'
	} >"$2/sysfs"
)

# ib_core queries the ports after each event, and the C driver would let that run into its unloading.
commands_have_ceased() {
	local before

	before=$(lab stat node1 commands)
	sleep 0.5
	prints "$before" lab stat node1 commands
}

# collect c|rust FILE [VARIABLE=VALUE | TEST]...
collect() {
	local out=/lab/output/$1

	mkdir "$out"
	load "$1" "$2"
	prove_driver node1 3>&1
	fabric_up
	observe "$2" "$out"

	# A failed check is a result like any other. A write to the host's folder pins a page, and
	# some checks count pinned pages, so the log goes there afterwards.
	bash "$SELFTESTS/run.sh" "${@:3}" >/tmp/tests.log || :
	cp /tmp/tests.log "$out"
	! grep -B 3 'not ok .* the choice of checks is valid' "$out/tests.log" || fail "a check would be lost"
	# The manual lists the differences by their titles, without the names.
	sed -E 's/ \[\w+:\S+\]( # SKIP|$)/\1/' "$out/tests.log" |
		sed -En 's/^((not )?ok) [0-9]+ (.*)/\3: \1/; T; s/ # SKIP.*/: skipped/; p' >"$out/results"

	sm_stop
	[[ ! -d /sys/module/ib_ipoib ]] || rmmod ib_ipoib
	wait_for commands_have_ceased
	lab inject node1 trace-mark stop
	rmmod ib_mthca
	lab inject node1 trace-mark end
}

# ib_cm adds files to each port, and the first tests would load it.
modprobe -a ib_umad ib_uverbs ib_cm
# So that each driver finds the PCI header as a driver left it, and not as the BIOS did.
modprobe ib_mthca
rmmod ib_mthca
collect c "$(modinfo -n ib_mthca)" "$@"
collect rust /lab/modules/ib_mthca.ko "$@"
