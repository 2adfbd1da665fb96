# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For the tests whose checks share one `scripts/lab shell`, and look at it from the host too.

# shellcheck source=tests/lab/tests/lib.sh
. "${BASH_SOURCE[0]%/*}/lib.sh"

# Prints a TCP port that is free on the loopback address.
free_port() {
	in_tree python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# open_session COMMAND: starts that `scripts/lab shell`, which ends with the test. Call it before run_checks.
open_session() {
	cd "$SRC" || exit
	coproc SESSION { eval "exec $1 --timeout 1800 --share tests/selftests"; }
	# Bash closes a coprocess's own descriptors in subshells, where the checks run.
	exec {TO_SHELL}>&"${SESSION[1]}" {FROM_SHELL}<&"${SESSION[0]}"
	SESSION_JOB=$SESSION_PID
}

# type_in COMMANDS: runs them in the shell itself, and gives their output and status.
type_in() {
	local line

	printf '{ %s\n} 2>&1 3>&1 </dev/null; printf "\\nstatus of the commands: %%s\\n" $?\n' "$1" >&"$TO_SHELL"
	while IFS='' read -ru "$FROM_SHELL" line; do
		[[ $line != 'status of the commands: '* ]] || return "${line##* }"
		[[ -z $line ]] || printf '%s\n' "$line"
	done
	fail "the lab has ended"
}

# inside COMMAND [ARG...]: runs it on node1, where any failing command fails it.
inside() {
	type_in "(strict; ${*@Q})"
}

# set_up_session FUNCTION...: gives node1 the selftests' library and these functions, and proves the drivers.
set_up_session() {
	type_in ". ${SRC@Q}/tests/selftests/lib.sh; WORK=\$(mktemp -d); $(declare -f "$@")"
	inside prove_drivers >&3
}

# close_session STATUS: the test's last command, given the status of its checks. The lab's own
# status tells of a kernel's warning or a protocol violation.
close_session() {
	echo exit 0 >&"$TO_SHELL"
	wait "$SESSION_JOB" && return "$1"
}
