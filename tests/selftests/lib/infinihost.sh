# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Breaking and rebinding node1's InfiniHost cards. They are numbered from 1, as in the lab.

PCI_DRIVER=/sys/bus/pci/drivers/ib_mthca
# On hardware, udev may have renamed it.
if in_lab; then
	IB_TEST_DEVICE=mthca0
else
	IB_TEST_DEVICE=$(adapter)
fi
export IB_TEST_DEVICE
# shellcheck disable=SC2034
SEED=${IB_TEST_SEED:-1}

# pci_address [CARD]
# shellcheck disable=SC2120
pci_address() {
	local path found=()

	for path in /sys/bus/pci/devices/*; do
		[[ $(<"$path/class") == 0x0c0600 && $(<"$path/vendor") =~ 15b3|1867 ]] && found+=("${path##*/}")
	done
	echo "${found[${1:-1} - 1]}"
}

# device_of [CARD]: its name in ib_core, if it is registered with user verbs and MADs.
# shellcheck disable=SC2120
device_of() {
	local home names

	home=/sys/bus/pci/devices/$(pci_address "${1:-1}")
	names=("$home"/infiniband/*)
	[[ -d ${names[0]} && -d $home/infiniband_verbs && -d $home/infiniband_mad ]] && echo "${names[0]##*/}"
}

# shellcheck disable=SC2120
bind_card() {
	pci_address "${1:-1}" >$PCI_DRIVER/bind
}

# shellcheck disable=SC2120
unbind_card() {
	pci_address "${1:-1}" >$PCI_DRIVER/unbind
}

# shellcheck disable=SC2120
is_bound() {
	[[ -e $PCI_DRIVER/$(pci_address "${1:-1}") ]]
}

inject() {
	lab inject node1 "$@"
}

card_stat() {
	lab stat node1 "$1"
}

faults_spent() {
	wait_for prints 0 card_stat faults-pending
}

# logged REGEX: whether the kernel has said so since the last `dmesg -C`.
logged() {
	[[ $(dmesg -t) =~ $1 ]]
}

expect_logged() {
	expect_match "the kernel's log" "$(dmesg -t)" "$1"
}

# driver_counter NAME
driver_counter() {
	port_attribute "hw_counters/$1"
}

# Takes the first port to Active with LID 1, which is enough for loopback and needs no SM.
activate() {
	local info

	! port_is ACTIVE || return 0
	wait_for port_is INIT
	info=$(local_smp 1 01 0015)
	# MTU 2048, and the state: first Armed, then Active.
	set_port_info 1 16 0001 36 40 32 "${info:64:1}300"
	set_port_info 1 32 "${info:64:1}400"
}

# require_active [SECONDS]: on hardware only the subnet manager may activate the first port.
# shellcheck disable=SC2120
require_active() {
	if in_lab; then
		activate
	else
		(PATIENCE=${1:-0} wait_for port_is ACTIVE) || skip "the first port is not active; start a subnet manager"
	fi
}

# Fails unless the card carries data.
works() {
	wait_for device_of
	activate
	verbs_victim transfer
}

# expect_released [PCI_ADDRESS]: fails unless the driver has released the card.
#
# Sweeps call this thousands of times, so it starts few processes.
# shellcheck disable=SC2120
expect_released() {
	local address=${1:-$(pci_address)} line=$'[^\n]*' enabled

	read -r enabled <"/sys/bus/pci/devices/$address/enable"
	expect_eq "the card's enable count without a driver" "$enabled" 0
	[[ ! $(</proc/interrupts) =~ mthca$line$address ]] || fail "an interrupt handler is left without a driver"
	[[ ! $(</proc/iomem) =~ ": $address"$'\n'${line}ib_mthca ]] || fail "a BAR is still claimed without a driver"
	expect_eq "bus mastering without a driver" "$(card_stat bus-master)" 0
}

# A check for the end of a test, since a scan for leaks takes long.
nothing_is_lost() {
	require_checkers node1
	! is_bound || unbind_card
	defer bind_card
	expect_nothing_lost "$(pci_address)"
}

# start_victim: a process that keeps transferring, and never closes the device. Sets VICTIM.
start_victim() {
	activate
	# Not left to the child, which may start after the wait has read the last victim's output.
	: >"$WORK/victim"
	verbs_victim hold >"$WORK/victim" 2>&1 3>&- &
	VICTIM=$!
	disown
	defer kill -KILL $VICTIM
	wait_for grep -q transferring "$WORK/victim"
}

# The victim must have been told and cut off, and can be killed.
victim_is_cut_off() {
	kill -USR1 "$VICTIM"
	wait_for grep -q ^verdict "$WORK/victim"
	expect_eq "the process" "$(sed -n 's/^verdict: //p' "$WORK/victim")" \
		"DEVICE_FATAL yes, calls fail yes, doorbells revoked yes"
	kill -KILL "$VICTIM"
	wait_for process_ended "$VICTIM"
}
