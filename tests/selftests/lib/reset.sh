# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Each way in which the InfiniHost card of the node IB_TEST_NODE comes to be reset, and its return.

# shellcheck source=tests/selftests/lib/binding.sh
. "$SELFTESTS/lib/binding.sh"

# set_parameter NAME VALUE: of this node's ib_mthca.
set_parameter() {
	echo "$2" >"/sys/module/ib_mthca/parameters/$1"
}

# Empties the log, and keeps debugging messages off the console, as a real machine does. The lab's
# console is slow, and the driver's dump of its state would add to each outage.
fresh_log() {
	echo 0 >/sys/module/printk/parameters/ignore_loglevel
	dmesg --console-level 7
	dmesg --clear
}

# Prints how many recoveries this node has logged since the last `dmesg -C`.
recoveries() {
	dmesg -t | grep -c 'has recovered' || :
}

# is_back REGISTRATION: the C driver logs no recovery, and registers a new device.
is_back() {
	(($(recoveries) > 0)) || { [[ $(mthca_language) == c ]] && is_newer_than "$1"; }
}

reset_function() {
	echo 1 >"/sys/bus/pci/devices/$(bus_address)/reset"
}

# A fatal PCIe error at the port above the card, through the kernel's own injector.
fatal_bus_error() {
	local port bus slot function

	port=$(realpath "/sys/bus/pci/devices/$(bus_address)/..")
	IFS=:. read -r _ bus slot function <<<"${port##*/}"
	# The address, a malformed TLP among the uncorrectable errors, and six words of zeros.
	printf '%b' "\\x$bus\\x$slot\\x0$function\\x00\\x00\\x00\\x04\\x00$(printf '\\x00%.0s' {1..24})" |
		dd bs=32 iflag=fullblock of=/dev/aer_inject status=none
}

# go_to_sleep freeze|disk PM_TEST: with "devices" the kernel turns back once it has stopped them.
go_to_sleep() {
	local status=0

	echo 1 | tee /sys/module/{suspend,hibernate}/parameters/pm_test_delay &>/dev/null || :
	echo "$2" >/sys/power/pm_test
	echo "$1" >/sys/power/state || status=1
	echo none >/sys/power/pm_test
	((status == 0)) || fail "the kernel has refused to sleep: $(dmesg -t | tail -n 8)"
}

# sleep_and_wake freeze|disk PM_TEST
sleep_and_wake() {
	grep -qw lab_suspend /proc/cmdline || skip "needs scripts/lab --suspend"
	grep -qw "$1" /sys/power/state || skip "the kernel lacks the sleep state '$1'"
	within 30 "the sleep" on "$NODE" go_to_sleep "$@"
}

leave_a_command_unanswered() {
	defer on "$NODE" set_parameter cmd_timeout "$(on "$NODE" cat /sys/module/ib_mthca/parameters/cmd_timeout)"
	on "$NODE" set_parameter cmd_timeout 4
	lab inject "$NODE" stuck-command MAD_IFC
	on "$NODE" port_attribute state || :
}

# disturb WAY
disturb() {
	case $1 in
	catastrophic | catastrophic-event | eq-overrun) lab inject "$NODE" "$1" ;;
	timeout) leave_a_command_unanswered ;;
	pci-error)
		on "$NODE" modprobe aer_inject || skip "the kernel cannot inject PCIe errors"
		on "$NODE" fatal_bus_error
		;;
	sysfs) on "$NODE" reset_function ;;
	suspend) sleep_and_wake freeze none ;;
	suspend-devices) sleep_and_wake freeze devices ;;
	hibernation)
		if on "$NODE" test ! -d /sys/module/virtio_awake; then
			on "$NODE" modprobe virtio_awake
			defer on "$NODE" rmmod virtio_awake
		fi
		sleep_and_wake disk devices
		;;
	*) fail "there is no such way to disturb a card: $1" ;;
	esac
}

# comes_back REGISTRATION [WRAPPER]: waits for a recovery, which must have kept that device.
comes_back() {
	within 15 recovery on "$NODE" "${@:2}" wait_a_while is_back "$1"
	[[ $(on "$NODE" "${@:2}" registration) == "$1" ]] || fail "the device has been removed and added again"
}

# For `within`, whose own limit is the one that counts.
wait_a_while() {
	PATIENCE=600 wait_for "$@"
}

# recovers [WAY [WRAPPER]]: the card is disturbed, and comes back under the same device.
# shellcheck disable=SC2120
recovers() {
	local way=${1:-catastrophic} before

	before=$(on "$NODE" "${@:2}" registration)
	on "$NODE" fresh_log
	disturb "$way"
	# The C driver does nothing about sleep, and a card that keeps its power simply goes on.
	[[ ${DRIVER[$NODE]} == c && $way == @(suspend*|hibernation) ]] || comes_back "$before" "${@:2}"
}

# The driver recovers from five failures without delay, and counts them from its binding on.
forget_failures() {
	release unbind
	rebind
}

# hold_away [WRAPPER]: the card fails, and stays stopped until `let_return` or the end of the check.
# shellcheck disable=SC2120
hold_away() {
	HELD=$(on "$NODE" "$@" registration)
	defer on "$NODE" set_parameter catas_reset_disable 0
	on "$NODE" set_parameter catas_reset_disable 1
	on "$NODE" events_clear
	on "$NODE" fresh_log
	lab inject "$NODE" catastrophic-event
	on "$NODE" wait_for prints 1 event_count DEVICE_FATAL
}

let_return() {
	on "$NODE" set_parameter catas_reset_disable 0
	comes_back "$HELD"
}

# survivor before|away|after CASE...: that step of the module ib_survivor, on this node.
survivor() {
	local name

	[[ -d /sys/module/ib_survivor ]] || modprobe ib_survivor
	for name in "${@:2}"; do
		echo "$1 $name" >/sys/module/ib_survivor/parameters/run ||
			fail "$name, $1: $(dmesg -t | grep ib_survivor: | tail -n 3)"
	done
}

has_fast_registration() {
	[[ $(</sys/module/ib_mthca/parameters/fast_registration) != 0 ]]
}
