#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Holds --systemd to the limit that Documentation/lab.rst states: a script starts after at most
# twice the time that it does on a plain guest.

# shellcheck source=tests/lab/tests/lib.sh
. "${0%/*}/lib.sh"

ROUNDS=5

# time_to_script [OPTION...]: prints the milliseconds from the command to the script's first line.
time_to_script() {
	local start=${EPOCHREALTIME/[.,]/}

	"$LAB" run --timeout 600 "$@" "$WORK/script.sh" | {
		read -r
		echo $(((${EPOCHREALTIME/[.,]/} - start) / 1000))
	}
}

median() {
	printf '%s\n' "$@" | sort -n | sed -n "$(($# / 2 + 1))p"
}

at_most_twice() {
	local round plain=() systemd=()

	echo 'echo ready' >"$WORK/script.sh"
	# This builds what is missing.
	time_to_script
	# In turn, so that both meet the same load.
	for ((round = 0; round < ROUNDS; round++)); do
		plain+=("$(time_to_script)")
		systemd+=("$(time_to_script --systemd)")
	done
	note "plain: ${plain[*]} ms; with --systemd: ${systemd[*]} ms; load: $(cut -d' ' -f1-3 /proc/loadavg)"
	(($(median "${systemd[@]}") <= 2 * $(median "${plain[@]}")))
}

check "a guest with systemd is ready in at most twice the time of a plain one" at_most_twice
run_checks set_up
