#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Has the card of an SRP target report COMM_EST, as it does when a request overtakes the RTU.
# Removing the card then takes the second of the locks that the patch changes.
#
# Options: --kernel stock,debug --param ib_core.recv_queue_size=64 --share tests/selftests --node mt25204 --node mt25204
# Symptom: possible irq lock inversion dependency

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"
strict

fabric_up
on node2 export_disk "$(port_guid)"
log_in "$(srp_target "$(on node2 hex_gid)")"
qpn=$(on node2 rdma resource show qp | sed -En 's/.* lqpn ([0-9]+) .*type RC .*/\1/p')
on node2 events_clear
lab inject node2 event 0x02 0 "$qpn"
settle_events node2
on node2 rmmod ib_mthca
