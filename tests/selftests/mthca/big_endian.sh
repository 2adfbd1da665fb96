#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# ib_mthca on big-endian POWER. node1 is an x86 guest, and node2 a POWER guest with two cards.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/power.sh
. "$SELFTESTS/lib/power.sh"

# The usual proof of a driver needs a shell.
LOADS_DRIVER=1
POWER=node2

symbols() {
	lab on $POWER count "$1.*\\[ib_mthca\\]\$" /proc/kallsyms
}

set_up() {
	local found=none

	require_lab
	[[ ${CARD[$POWER]-} == mt*-power ]] || skip "needs a POWER guest with InfiniHost cards as node2"
	prove_driver node1
	if exceeds 0 symbols ' _R'; then
		found=rust
	elif exceeds 0 symbols ' mthca_INIT_HCA'; then
		found=c
	fi
	expect_eq "ib_mthca on $POWER" $found "${DRIVER[$POWER]}"
	note "$POWER: ${CARD[$POWER]}, ib_mthca in $found"
	sm_start
}

# run_on_card NUMBER COMMAND [ARG...]
run_on_card() {
	local device interface

	MODEL=$POWER.$1 ADDRESS=0000:00:0$1.0
	HOME_IN_SYSFS=/sys/bus/pci/devices/$ADDRESS
	device=$(lab on $POWER ls "$HOME_IN_SYSFS/infiniband")
	interface=$(lab on $POWER ls "$HOME_IN_SYSFS/net" | sort | head -n 1)
	use_adapter "$device" "$interface"
	"${@:2}"
}

is_tavor() {
	[[ $(lab on $POWER cat "/sys/class/infiniband/$DEVICE/hca_type") == *MT23108* ]]
}

probes() {
	local unmapped=0

	expect_eq "size of a UAR" "$(lab stat "$MODEL" uar-size)" 65536
	expect_match "board ID" "$(lab on $POWER cat "/sys/class/infiniband/$DEVICE/board_id")" '^MT_[0-9A-F]{10}$'
	# The models let the C driver do without this table; see infinihost-model.rst.
	[[ ${DRIVER[$POWER]} != c ]] || is_tavor || unmapped=1
	expect_eq "SRQ tables without ICM" "$(lab stat "$MODEL" srq-table-unmapped)" $unmapped
}

goes_active() {
	local lid guid

	wait_for all_ports_are_active
	lid=$(lab on $POWER cat "$PORT/lid")
	guid=$(field PortGuid smpquery -t 20000 nodeinfo $((lid)))
	expect_eq "the port's GID" "$(power_gid)" "fe80000000000000${guid#0x}"
	(($(field PortRcvPkts perfquery -t 20000 $((lid)) 1) > 0))
}

interrupts_arrive() {
	exceeds 0 lab on $POWER count " [1-9][0-9]* .*mthca.*$ADDRESS" /proc/interrupts
}

recovers() {
	local recoveries

	recoveries=$(times_logged 'has recovered')
	lab inject "$MODEL" catastrophic
	wait_for exceeds "$recoveries" times_logged 'has recovered'
	kernel_verbs rc atomics
	srp_initiator
}

unloads() {
	local card counter

	lab on $POWER unload
	for card in 1 2; do
		for counter in objects icm-pages firmware-pages; do
			expect_eq "$counter of card $card" "$(lab stat $POWER.$card $counter)" 0
		done
	done
	lab on $POWER load
	run_on_card 1 goes_active
	run_on_card 2 goes_active
}

# check_card NAME TITLE COMMAND [ARG...]: of the card $card.
check_card() {
	check -n "$1.$card" "card $card: $2" run_on_card "$card" "${@:3}"
}

check "the guest is big-endian POWER" is_big_endian_power $POWER
for card in 1 2; do
	check_card probes "it is probed, with pages of 64 KiB" probes
	check_card goes_active "its ports go Active under OpenSM on x86, and answer queries" goes_active
	check_card data "RC, UC, UD and an SRQ move exact data" kernel_verbs rc uc ud srq unsignaled multicast
	check_card atomics "atomics work on words in the host's byte order" kernel_verbs atomics
	check_card errors "QPs fill, fail, drain and migrate" \
		kernel_verbs full errors send-error-{ud,uc} drain-{rc,ud} late events migration
	if [[ ${IB_TEST_FAST_REGISTRATION-} ]]; then
		check_card fast_registration "regions that the host writes have their bounds and rights" \
			kernel_verbs bounds promise reuse largest masked-atomics
	fi
	check_card datagram "IPoIB carries data both ways in datagram mode" ipoib_carries_data datagram 2000
	check_card connected "IPoIB carries data both ways in connected mode" ipoib_carries_data connected 8000
	check_card srp_initiator "an SRP initiator on POWER reads and writes a disk on x86" srp_initiator
	check_card srp_target "an SRP target on POWER gives back what x86 wrote" srp_target_on_power
	check_card interrupts "its interrupts arrive" interrupts_arrive
	# The C driver would wait out a timeout for each object of the failed card, for many minutes.
	if [[ ${DRIVER[$POWER]-} != c ]]; then
		check_card recovers "it carries data again after a fatal error" recovers
	fi
done
check "unloading frees everything, and the ports come back" unloads
run_checks set_up
