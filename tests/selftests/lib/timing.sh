# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Checking the time limits that the manual states.

# Promised times are multiplied by this, for emulated guests on a busy host.
SLACK=${IB_TEST_SLACK:-6}

centiseconds() {
	local uptime

	read -r uptime _ </proc/uptime
	echo $((10#${uptime/./}))
}

# within SECONDS WHAT COMMAND [ARG...]: runs it in the background, since it may never end.
within() {
	local limit=$(($1 * SLACK)) what=$2 start job spent

	start=$(centiseconds)
	"${@:3}" 3>&- &
	job=$!
	until process_ended $job; do
		(($(centiseconds) - start < limit * 100)) || fail "$what has not finished after $limit s"
		pause 0.05
	done
	spent=$(($(centiseconds) - start))
	wait $job || fail "$what fails"
	note "$what: $((spent / 100)).$((spent / 10 % 10)) s"
}
