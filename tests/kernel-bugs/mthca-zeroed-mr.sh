#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Registers memory on a kernel that does not clear what it allocates. The poison stands for
# whatever the memory held before.
#
# Options: --node mt25204 --append init_on_alloc=0 --append slab_debug=P
# Symptom: general protection fault
set -eu
grep -q " mthca_reg_user_mr\b" /proc/kallsyms || { echo "this needs --driver c" && exit 2; }

# After the oops, the process never ends.
{ mthca_commands truncated && touch /tmp/registered; } &>/dev/null &
timeout 20 sh -c 'until [ -e /tmp/registered ]; do sleep 0.2; done'
