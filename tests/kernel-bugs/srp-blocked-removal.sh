#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Deletes an SRP target from its initiator, just after the target has closed the connection.
#
# Options: --kernel 7.0 --share tests/selftests --node mt25204 --node mt25204
# Symptom: kernel: BUG: unable to handle page fault

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"
strict

fabric_up
on node2 export_disk "$(port_guid)"
log_in "$(srp_target "$(on node2 hex_gid)")"
on node2 sh -c 'echo 0 | tee /sys/kernel/config/target/srpt/*/tpgt_1/enable'
port=$(echo /sys/class/srp_remote_ports/port-*)
wait_for prints blocked cat "$port/state"
echo 1 >"$port/delete"
# After the oops, this never returns.
rmmod ib_srp &>/dev/null &
PATIENCE=20 wait_for test ! -e /sys/module/ib_srp
