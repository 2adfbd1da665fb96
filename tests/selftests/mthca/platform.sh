#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows that what a lab run's options ask for is in force, so that the other tests
# of that run count as tests of it. The arguments come from IB_TEST_PLATFORM.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

iommu() {
	local device

	for device in $(adapters); do
		expect_eq "$device's domain" "$(<"/sys/class/infiniband/$device/device/iommu_group/type")" DMA
	done
}

two_cpus() {
	expect_eq CPUs "$(nproc)" 2
}

# Processes on both CPUs create objects and move data at once.
parallel_users() {
	local cpu job jobs=()

	for cpu in 0 1; do
		taskset -c $cpu verbs_churn QP <<<60 &
		jobs+=($!)
		taskset -c $cpu verbs_queues resize &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job"
	done
}

intx() {
	grep 'IO-APIC.*ib_mthca' /proc/interrupts
	expect_failure grep 'MSI.*ib_mthca' /proc/interrupts
}

# Firmware in Tavor mode has no such doorbell, so there the parameter must change nothing.
doorbells() {
	if is_mem_free; then
		(($(lab stat node1 doorbell-commands) > 0))
	else
		expect_eq "commands by doorbell" "$(lab stat node1 doorbell-commands)" 0
	fi
}

# between_cards MODE: from the first card to the last port of the second.
between_cards() {
	local devices ports

	mapfile -t devices < <(adapters)
	expect_eq cards ${#devices[@]} 2
	ports=("/sys/class/infiniband/${devices[1]}"/ports/*)
	IB_TEST_DEVICE=${devices[0]} serve verbs_data "$1" 2 12 listen
	wait_for tcp_listening 18600
	IB_TEST_DEVICE=${devices[1]} IB_TEST_PORT=${#ports[@]} verbs_data "$1" 2 12 127.0.0.1
	wait "$SERVER"
}

set_up() {
	require_lab
	fabric_up
}

[[ ${IB_TEST_PLATFORM-} ]] || check -n unnamed "the platform is as asked" skip "IB_TEST_PLATFORM names no feature"
for feature in ${IB_TEST_PLATFORM//,/ }; do
	case $feature in
	iommu) check "DMA goes through a strict IOMMU" on_all iommu ;;
	smp)
		check "there are two CPUs" on_all two_cpus
		check "both CPUs use the card at once" parallel_users
		;;
	intx) check "interrupts come by INTx" on_all intx ;;
	doorbell) check "commands go by doorbell if the card can take them so" doorbells ;;
	cards)
		for mode in rc ud read; do
			check "every byte arrives between two cards of one node: $mode" between_cards $mode
		done
		;;
	*) check "IB_TEST_PLATFORM is valid" fail "no such feature: $feature" ;;
	esac
done
run_checks set_up
