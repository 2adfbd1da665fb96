#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unbinds an eHCA that has lost the completion of an SA query, which the manager has answered.
# The kernel is told to panic at the report, since it would otherwise spin on the freed lock.
#
# Options: --kernel debug --append kasan.fault=panic --param ib_core.recv_queue_size=64 --share tests/selftests --node mt25204 --node ehca:ports=1
# Symptom: KASAN: slab-use-after-free

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
# shellcheck source=tests/selftests/lib/ehca_faults.sh
. "$SELFTESTS/lib/ehca_faults.sh"
strict

# The first send of QP1 is ib_sa's query for ClassPortInfo, a second after the port has come up.
lab inject node2 lose-mad-completions 1
fabric_up
# No file shows that the answer has come.
sleep 10
on node2 ehca_driver unbind
on node2 logged 'has lost a send of QP1'
