#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Creates and destroys a CQ 200 times in one process, and counts the pins that outlive it.
#
# Options: --node mt25204
# Symptom: [0-9]{3} pins have leaked
set -eu
grep -q " mthca_ah_query\b" /proc/kallsyms || { echo "this needs --driver c" && exit 2; }

pins() {
	echo 1 >/proc/sys/vm/stat_refresh
	echo $(($(sed -n 's/^nr_foll_pin_acquired/+/p; s/^nr_foll_pin_released/-/p' /proc/vmstat)))
}

before=$(pins)
python3 - <<'END'
from pyverbs.cq import CQ
from pyverbs.device import Context

with Context(name="mthca0") as context:
    for _ in range(200):
        CQ(context, 1).close()
END
leaked=$(($(pins) - before))
echo "$leaked pins have leaked"
((leaked == 0))
