#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A second fault, or an unbind, at each firmware command of the recovery of IB_TEST_NODE's card.
#
# The card has IPoIB and a kernel client's objects of every kind. IB_TEST_SAMPLE=N tries only N
# commands for each fault, evenly spread from a start that IB_TEST_SEED decides. IB_TEST_STEPS
# names commands in their place, or says "kinds" for the first of each kind that recovery sends,
# to which a sample is then added.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/reset.sh
. "$SELFTESTS/lib/reset.sh"

CASES=(ud-wrapped srq-unpolled multicast port rc-srq)
KINDS=(SYS_EN QUERY_{FW,DDR,DEV_LIM,ADAPTER} ENABLE_LAM MAP_{FA,ICM_AUX,ICM,EQ} RUN_FW SET_ICM_SIZE MOD_STAT_CFG
	INIT_{HCA,IB} WRITE_{MTT,MGM} SW2HW_{MPT,EQ,CQ,SRQ} NOP CONF_SPECIAL_QP {RST2INIT,INIT2RTR,RTR2RTS}_QPEE
	MGID_HASH READ_MGM SET_IB MAD_IFC SYNC_TPT)

# The subnet manager stays away during the sweeps, so that every command is the recovery's own.
with_subnet() {
	fabric_up
	"$@"
	sm_stop
}

populate() {
	use_ipoib connected
	on "$NODE" survivor before "${CASES[@]}"
}

all_is_whole() {
	on "$NODE" survivor after "${CASES[@]}"
	pings
}

# commands [NAME]: how many the card has had, of all kinds or of that one.
commands() {
	lab stat "$NODE" "commands${1:+.$1}"
}

count_kinds() {
	local name

	for name in "${KINDS[@]}"; do
		echo "$name $(commands "$name")"
	done
}

# count_steps STATE: resets the card, and notes its recovery's number of commands and their kinds.
count_steps() {
	local before

	count_kinds >"$WORK/counts"
	before=$(commands)
	recovers sysfs
	echo $(($(commands) - before)) >"$WORK/$1.steps"
	count_kinds | grep -vxFf "$WORK/counts" | cut -d' ' -f1 >"$WORK/$1.kinds"
	note "the recovery of a $1 card sends $(<"$WORK/$1.steps") commands: $(xargs <"$WORK/$1.kinds")"
}

# steps STATE: prints the steps to try, each as a position or as a command's name.
steps() {
	case ${IB_TEST_STEPS-} in
	'') positions "$(<"$WORK/$1.steps")" ;;
	kinds)
		cat "$WORK/$1.kinds"
		[[ ! ${IB_TEST_SAMPLE-} ]] || positions "$(<"$WORK/$1.steps")"
		;;
	*) echo "$IB_TEST_STEPS" ;;
	esac
}

set_up() {
	require_lab
	require_peer
	require_rust "$NODE" "the C driver has no such recovery"
	forget_failures
	with_subnet populate
	count_steps full
	with_subnet all_is_whole
}

# second_fault STEP FAULT: returns once the card is back. The last few commands may be
# ib_core's queries after the recovery. Then the fault strikes a working card, or is left over.
second_fault() {
	local before

	before=$(on "$NODE" registration)
	on "$NODE" dmesg -C
	lab inject "$NODE" "$2" "$1"
	on "$NODE" reset_function
	if (PATIENCE=$((3 * SLACK)) wait_for prints 0 lab stat "$NODE" faults-pending); then
		STRUCK=$((STRUCK + 1))
	fi
	[[ $2 != vanish-at-command ]] || sleep 3
	lab inject "$NODE" clear
	within 80 "recovery after $2 $1" on "$NODE" wait_a_while answers_again 3>/dev/null
	expect_eq "the registration" "$(on "$NODE" registration)" "$before"
}

# Reading a counter takes a command.
answers_again() {
	(($(recoveries) > 0)) && port_attribute counters/port_xmit_data
}

# faults FAULT
faults() {
	local position

	STRUCK=0
	# Without a subnet manager, IPoIB would take 15 s to leave its groups.
	fabric_up
	forget_failures
	with_subnet populate
	defer lab inject "$NODE" clear
	# Until INIT_HCA the error buffer means nothing, and only a timeout shows a crash.
	defer on "$NODE" set_parameter cmd_timeout "$(on "$NODE" cat /sys/module/ib_mthca/parameters/cmd_timeout)"
	on "$NODE" set_parameter cmd_timeout 8
	for position in $(steps full); do
		echo "$1 at command $position of $(<"$WORK/full.steps")"
		second_fault "$position" "$1"
	done
	note "$1: $STRUCK of $(<"$WORK/full.steps") commands"
	((STRUCK)) || fail "no fault has struck"
	# A refused INIT_IB or MAP_EQ is only logged, as in probe, and costs a port or its events.
	recovers sysfs
	with_subnet all_is_whole
}

# Binds the card, which then has only the objects of IPoIB and the MAD layer.
bind_bare() {
	on "$NODE" take_back "$MODULE"
	on "$NODE" ip link set "$(on "$NODE" ipoib_interface)" up
}

# unbind_at STEP: unbinds the card while its recovery waits for that command.
unbind_at() {
	local name=${1##[0-9]*} before

	echo "unbind at command $1"
	on "$NODE" dmesg -C
	before=$(commands "$name")
	[[ $name ]] || before=$((before + $1 - 1))
	lab inject "$NODE" slow-command "$1" 1500
	on "$NODE" reset_function
	if (PATIENCE=$((2 * SLACK)) wait_for exceeds "$before" commands "$name"); then
		STRUCK=$((STRUCK + 1))
	else
		# Only ib_core's queries after the recovery vary in number.
		[[ -z $name && $(on "$NODE" recoveries) != 0 ]] || fail "the recovery has not reached command $1"
		lab inject "$NODE" clear
	fi
	unbind_within 7 3>/dev/null
}

# Each unbind takes the clients' objects with it, and making them anew needs a subnet manager. So
# the sweep is of a bare card, and a full one is unbound at each kind of command that only it gets.
unbinds() {
	local step

	STRUCK=0
	defer rebind
	defer lab inject "$NODE" clear
	fabric_up
	release unbind
	sm_stop
	bind_bare
	count_steps bare
	for step in $(steps bare); do
		bind_bare
		unbind_at "$step"
	done
	note "unbind: $STRUCK of $(<"$WORK/bare.steps") commands of a bare card"
	((STRUCK)) || fail "no unbind has met a recovery"
	for step in $(comm -23 <(sort "$WORK/full.kinds") <(sort "$WORK/bare.kinds")); do
		on "$NODE" take_back "$MODULE"
		with_subnet populate
		unbind_at "$step"
		note "unbind: at $step of a full card"
	done
	lab inject "$NODE" clear
	rebind
	use_ipoib datagram
}

nothing_is_lost() {
	require_checkers "$NODE"
	release unbind
	defer rebind
	on "$NODE" expect_nothing_lost "$(on "$NODE" bus_address)"
}

check "Each command of recovery is refused in turn" faults fail-command
check "The firmware crashes at each command of recovery" faults crash-at-command
check "The card vanishes at each command of recovery" faults vanish-at-command
check "Unbind at each command of recovery" unbinds
check "none of that has leaked" nothing_is_lost
run_checks set_up
