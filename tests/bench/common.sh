# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the scripts that run under the plugin share.
#
# Such a script prints "driver TURN", then a line for each measurement: "value ROW NUMBER",
# or "series ROW UNITS" for the plugin's next series, in which a sample is UNITS units of work.
# "single ROW UNITS" names a series of one sample. A TURN is c, rust or ehca, with any suffix;
# its symbols go to /lab/output.

# await COMMAND...
await() {
	local tries=600

	until "$@" &>/dev/null; do
		((--tries)) || { echo "gave up waiting for: $*" >&2 && exit 1; }
		sleep 0.1
	done
}

# commands [SECONDS]: prints the count of firmware commands, once it has not grown for that long.
# shellcheck disable=SC2120 # ehca.sh passes it.
commands() {
	local before=-1 now

	while now=$(lab stat node1 commands) && ((now != before)); do
		before=$now
		sleep "${1-0.5}"
	done
	echo "$now"
}

# insert c|rust [PARAMETER]
insert() {
	if [[ $1 == rust ]]; then
		insmod /lab/modules/ib_mthca.ko "${@:2}"
	else
		modprobe ib_mthca
	fi
	await test -e /sys/class/infiniband/mthca0
}

# ports_active DEVICE
ports_active() {
	[[ $(cat /sys/class/infiniband/"$1"/ports/[12]/state) == *ACTIVE*ACTIVE ]]
}

# counted COMMAND...: runs it under the plugin. A stopped subnet manager takes no instructions.
counted() {
	kill -STOP "$SM"
	workload instrument
	"$@"
	workload run-free
	kill -CONT "$SM"
}

kernel_series() {
	echo "$1" >/proc/ib_bench
	echo "series ${1// /.} $2"
}

measure_data_path() {
	local service batch

	for service in rc ud floor; do
		for batch in 1 32; do
			kernel_series "post_send $service $batch" $batch
			kernel_series "post_recv $service $batch" $batch
			kernel_series "poll_cq $service $batch" $((2 * batch))
		done
	done
	kernel_series "post_send rc 2" 2
	kernel_series "post_recv rc 2" 2
	for batch in 1 32; do
		for service in sge4 write read; do
			kernel_series "post_send $service $batch" $batch
		done
		kernel_series "post_recv sge4 $batch" $batch
		kernel_series "post_recv srq $batch" $batch
		kernel_series "poll_cq srq $batch" $((2 * batch))
	done
}

measure_verbs() {
	measure_data_path
	kernel_series interrupt 1
}

# user_series ROW UNITS ARG...
user_series() {
	workload "${@:3}"
	echo "series $1 $2"
}

save_symbols() {
	cat /proc/kallsyms >"/lab/output/$1.symbols"
}

# start_sm [OPTION...]
# shellcheck disable=SC2120 # ehca.sh passes some.
start_sm() {
	opensm -f /tmp/opensm.log --timeout 5000 --sweep 0 "$@" >/dev/null &
	SM=$!
}

# begin_turn TURN: with the driver loaded.
begin_turn() {
	start_sm
	await ports_active mthca0
	insmod /lab/modules/ib_bench.ko
	save_symbols "$1"
	counted user_series calibration 1 calibrate
}

# The C driver oopses if it is unloaded while ib_core still handles one of the manager's events.
stop_sm() {
	kill -KILL "$SM"
	wait "$SM" 2>/dev/null || :
	commands >/dev/null
}

install /lab/output/{workload,calls,teardown} /usr/local/bin
