#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Measures only the kernel's data path, for drivers in turn: data_path.sh verbs|cpus c|rust...
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tests/bench/common.sh
. "${0%/*}/common.sh"

measure_cpus() {
	kernel_series "post_send cpus 1" 1
	kernel_series "post_recv cpus 1" 1
	kernel_series "poll_cq cpus 1" 2
	kernel_series "poll_cq cpus 32" 64
}

# The C driver can oops if a port's event meets its unload, so it goes last and stays loaded.
for driver in rust c; do
	[[ " ${*:2} " == *" $driver "* ]] || continue
	echo "driver $driver"
	insert "$driver"
	begin_turn "$driver"
	counted "measure_$1"
	stop_sm
	[[ $driver == c ]] || rmmod ib_bench ib_mthca
done
