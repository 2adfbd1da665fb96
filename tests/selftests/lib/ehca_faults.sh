# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests that inject faults into the eHCA in node2. These functions run on node1.

# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"

calm_afterwards() {
	defer lab inject node2 calm
	on node2 mark_log
}

restart_afterwards() {
	defer wait_active
	defer sm_look_again
	defer on node2 ehca_restart
	on node2 mark_log
}

# counted NAME: one of the driver's counters.
counted() {
	on node2 port_attribute "hw_counters/$1"
}

# flood events|completions SEED COUNT
flood() {
	echo "seed $2"
	lab inject node2 "random-$1" "$2" "$3"
	PATIENCE=$((60 + $3 / 50)) wait_for prints 0 lab stat node2 pending-noise
}

unbinds_cleanly() {
	on node2 ehca_driver unbind
	expect_no_resources "after unbinding"
}
