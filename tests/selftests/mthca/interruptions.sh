#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an administrator can do to a card in use under this driver, and not under the C driver.
#
# These checks need no model, and are meant for hardware. The subnet manager must be elsewhere.
# IB_TEST_SUSPEND=1 also allows to suspend every device of the machine for a moment.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

set_up() {
	require_disturb
	require_rust node1 "the C driver waits for every process"
	require_active
}

carries_data() {
	wait_for device_of
	require_active 60
	verbs_victim transfer
}

# interrupt COMMAND [ARG...]: it ends a process's objects, and the card comes back.
interrupt() {
	start_victim
	"$@"
	victim_is_cut_off
	carries_data
}

rebind() {
	defer eval 'is_bound || bind_card'
	within 5 unbind unbind_card
	bind_card
}

# in_place COMMAND [ARG...]: the same, but the device stays. sysfs never uses an inode number twice.
in_place() {
	local device=/sys/class/infiniband/$IB_TEST_DEVICE before

	before=$(stat -Lc %i "$device")
	interrupt "$@"
	expect_eq "the device's inode" "$(stat -Lc %i "$device")" "$before"
}

reset_function() {
	echo 1 >"/sys/bus/pci/devices/$(pci_address)/reset"
}

keeps_its_name() {
	[[ -e /sys/bus/pci/devices/$(pci_address)/reset ]] || skip "the platform cannot reset the card"
	require_commands rdma
	defer rename_to "$(adapter)"
	rename_to renamed0
	IB_TEST_DEVICE=renamed0
	in_place reset_function
	expect_eq "the name after a reset" "$(device_of)" renamed0
}

visits_a_namespace() {
	local name

	require_commands rdma ip
	name=$(adapter)
	if [[ $(rdma system show) == *'netns shared'* ]]; then
		rdma system set netns exclusive || skip "other network namespaces exist"
		defer wait_for rdma system set netns shared
	fi
	ip netns add ib-selftests
	defer ip netns delete ib-selftests
	rdma dev set "$name" netns ib-selftests
	expect_failure rdma dev show "$name"
	ip netns exec ib-selftests bash -c "$(declare -f); wait_for port_is ACTIVE && verbs_victim transfer"
	ip netns delete ib-selftests
	carries_data
}

# The kernel goes through suspend as far as the devices, and turns back.
suspend_devices() {
	defer eval 'echo none >/sys/power/pm_test'
	echo devices >/sys/power/pm_test
	echo freeze >/sys/power/state
}

sleeps() {
	[[ ${IB_TEST_SUSPEND-} == 1 ]] || skip "suspends every device; set IB_TEST_SUSPEND=1 to allow that"
	[[ -e /sys/power/pm_test ]] || skip "the kernel lacks CONFIG_PM_DEBUG"
	in_place suspend_devices
}

check "unbinding does not wait for a process" interrupt rebind
check "the card comes back from a PCI reset, as the same device" keeps_its_name
check "the card works in another network namespace, and after its return" visits_a_namespace
check "the card comes back from suspend" sleeps
run_checks set_up
