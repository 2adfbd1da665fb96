# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests of an eHCA in node2. It can run no subnet manager, so node1 has an
# InfiniHost card for that.

require_ehca() {
	require_lab
	[[ ${CARD[node2]-} == ehca* ]] || skip "node2 has no eHCA"
}

# kverbs CASE: runs one case of ib_kverbs on this node's adapter.
kverbs() {
	[[ -d /sys/module/ib_kverbs ]] || modprobe ib_kverbs
	echo "$(adapter) $1 ${2:-1}" >/sys/module/ib_kverbs/parameters/run || fail "$(dmesg | tail -n 12)"
}

# Prints the bus address of this node's eHCA, bound or not.
ehca_function() {
	local path

	for path in /sys/bus/pci/devices/*; do
		if [[ $(<"$path/device") == 0xeca0 ]]; then
			echo "${path##*/}"
			return
		fi
	done
	return 1
}

# ehca_driver bind|unbind
ehca_driver() {
	local drivers=(/sys/module/ib_ehca/drivers/*)

	: "${EHCA_FUNCTION:=$(ehca_function)}"
	echo "$EHCA_FUNCTION" >"${drivers[0]}/$1"
}

ehca_bound() {
	[[ -e /sys/bus/pci/devices/${EHCA_FUNCTION:=$(ehca_function)}/driver ]]
}

unbind_if_bound() {
	if ehca_bound; then
		ehca_driver unbind
	fi
}

# Disarms the faults, and starts the driver afresh on a clean adapter.
ehca_restart() {
	unbind_if_bound
	lab inject node2 calm
	lab inject node2 reset
	ehca_driver bind
}

# expect_no_resources [WHEN]
expect_no_resources() {
	expect_eq "resources left in firmware${1:+ $1}" "$(lab stat node2 resources)" 0
}

# The driver keeps the pages of whatever firmware will not free, and the checkers would report them.
leaks_on_purpose() {
	! on node2 has_checkers || skip "leaks on purpose, which the debug kernel reports"
}

# A check, run on node1.
ehca_loses_nothing() {
	require_checkers node2
	on node2 unbind_if_bound
	defer on node2 ehca_restart
	on node2 expect_nothing_lost "$(on node2 ehca_function)"
}

# Marks the kernel's log, for log_since_mark.
mark_log() {
	echo "ib-selftests: mark" >/dev/kmsg
}

log_since_mark() {
	dmesg | tac | sed '/ib-selftests: mark/,$d' | tac
}

# logged REGEX: a condition for wait_for.
logged() {
	log_since_mark | grep -Ei "$1"
}

# Shows, from node1, that the eHCA is active and that MADs pass through its driver.
ehca_answers() {
	on node2 all_ports_active || sm_look_again
	on node2 wait_for all_ports_active
	wait_for perfquery -t 5000 "$(on node2 lid)" 1
}
