#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Has a kernel client query an address handle that lies in the card's own memory.
#
# Options: --node mt23108
# Symptom: kernel: BUG: kernel NULL pointer dereference
set -eu
grep -q " mthca_ah_query\b" /proc/kallsyms || { echo "this needs --driver c" && exit 2; }

opensm -B >/dev/null
until grep -q ACTIVE /sys/class/infiniband/mthca0/ports/1/state; do sleep 0.5; done
modprobe ib_kverbs
# The driver does not answer for such a handle, so the case ends with ENOSYS.
echo 'mthca0 addresses 1' 2>/dev/null >/sys/module/ib_kverbs/parameters/run || :
dmesg | grep 'rdma_query_ah.* is -38'
