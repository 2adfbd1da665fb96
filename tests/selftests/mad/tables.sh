#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The GID and P_Key tables in sysfs follow what the subnet manager sets.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

set_up() {
	require_disturb
	fabric_up
	sm_stop
}

gid() {
	local text

	text=$(port_attribute "gids/$1")
	echo "${text//:/}"
}

# ib_core keeps GID_CHANGE to itself, so only its cache shows the event.
prefix() {
	local old

	require_lab
	require_rust node1 "the C driver never raises GID_CHANGE"
	old=$(gid 0)
	defer set_port_info 1 8 "${old:0:16}"
	events_clear
	set_port_info 1 8 fec0000000001234
	wait_for prints "fec0000000001234${old:16}" gid 0
	expect_eq "reregister events" "$(event_count CLIENT_REREGISTER)" 0
}

guid_table() {
	local first guids

	require_rust node1 "the C driver never raises GID_CHANGE"
	first=$(gid 0)
	guids=$(local_smp 1 01 0014)
	defer local_smp 1 02 0014 "$guids"
	patch_bytes guids 24 0002c90212345678
	local_smp 1 02 0014 "$guids"
	wait_for prints "${first:0:16}0002c90212345678" gid 3
	expect_eq "GID 0" "$(gid 0)" "$first"
}

pkey_table() {
	local pkeys

	require_lab
	pkeys=$(local_smp 1 01 0016)
	defer local_smp 1 02 0016 "$pkeys"
	patch_bytes pkeys 14 8777
	events_clear
	local_smp 1 02 0016 "$pkeys"
	wait_for prints 0x8777 port_attribute pkeys/7
	expect_eq PKEY_CHANGE "$(event_count PKEY_CHANGE 1)" 1
}

# Prints one GID and one P_Key as sysfs has them, which is from the driver's cache.
cached() {
	local pkey

	pkey=$(port_attribute pkeys/7)
	echo "$(gid 3) ${pkey#0x}"
}

# Prints the same as the firmware has them.
actual() {
	local guid prefix

	guid=$(bytes "$(local_smp 1 01 0014)" 24 8)
	prefix=$(bytes "$(local_smp 1 01 0015)" 8 8)
	echo "$prefix$guid $(bytes "$(local_smp 1 01 0016)" 14 2)"
}

# set_tables DIGIT
set_tables() {
	local guids pkeys

	guids=$(local_smp 1 01 0014) pkeys=$(local_smp 1 01 0016)
	patch_bytes guids 24 "0002c9021234567$1"
	patch_bytes pkeys 14 "877$1"
	local_smp 1 02 0014 "$guids"
	local_smp 1 02 0016 "$pkeys"
	wait_for prints "fe800000000000000002c9021234567$1 877$1" cached
}

port_changes() {
	require_lab
	require_rust node1 "the C driver has no cache of its own"
	set_tables 1
	defer lab link node1/1 up
	lab link node1/1 down
	wait_for port_is DOWN
	wait_for prints "$(actual)" cached
	set_tables 2
	lab link node1/1 up
	wait_for port_is INIT
	wait_for prints "$(actual)" cached
}

has_been_reset() {
	[[ $(port_attribute hw_counters/resets) -gt $1 ]] && local_smp 1 01 0015
}

card_reset() {
	local resets

	require_lab
	require_rust node1 "the C driver has no cache of its own"
	set_tables 3
	resets=$(port_attribute hw_counters/resets)
	lab inject node1 catastrophic
	wait_for has_been_reset "$resets"
	[[ $(actual) != *8773 ]] || fail "the reset has left the tables as they were"
	wait_for prints "$(actual)" cached
	set_tables 4
}

check "a new subnet prefix shows in gids/" prefix
check "a new GUID shows in gids/" guid_table
check "a new P_Key shows in pkeys/, with one event" pkey_table
check "the tables stay fresh when the port goes down and up" port_changes
check "and when the card is reset" card_reset
run_checks set_up
