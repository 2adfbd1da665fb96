# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Checks, their KTAP report, assertions and bounded waits.

readonly KSFT_SKIP=4
check_names=()
check_commands=()

# check NAME COMMAND [ARG...]: adds a check to the plan.
check() {
	[[ $1 =~ ${IB_TEST_ONLY:-.} ]] || return 0
	check_names+=("$1")
	shift
	check_commands+=("${*@Q}")
}

# Makes any failing command end the shell, and say where it stands.
strict() {
	set -eEu -o pipefail
	shopt -s inherit_errexit
	trap 'echo "${FUNCNAME[0]-main}: status $? from: $BASH_COMMAND" >&2' ERR
}

# Runs one check in a subshell. Its output is shown only if it fails.
run_check() {
	local number=$1 name=$2 command=$3 log=$WORK/check.log start=$SECONDS status

	: >"$WORK/deferred"
	(
		strict
		eval "$command"
	) 3>&1 >"$log" 2>&1 </dev/null
	status=$?
	if [[ -s $WORK/deferred ]] && [[ $status == @(0|"$KSFT_SKIP") || ${IB_TEST_CLEAN_UP-} != 0 ]]; then
		(eval "$(tac "$WORK/deferred")") >"$WORK/clean-up.log" 2>&1 </dev/null
		((status == 0)) || sed 's/^/clean-up: /' "$WORK/clean-up.log" >>"$log"
	fi

	((SECONDS - start < 5)) || echo "# $name took $((SECONDS - start)) s"
	if ((status == 0)); then
		echo "ok $number $name"
	elif ((status == KSFT_SKIP)) && [[ -f $WORK/skipped ]]; then
		echo "ok $number $name # SKIP $(<"$WORK/skipped")"
		rm "$WORK/skipped"
	else
		tail -n 40 "$log" | sed 's/^/# /'
		echo "not ok $number $name"
		return 1
	fi
	return "$status"
}

# run_checks [SET_UP...]: runs the plan. As a test's last command, it gives kselftest's status.
#
# SET_UP runs first, in the same way as a check. If it skips or fails, so does
# every check.
# shellcheck disable=SC2120
run_checks() {
	local index passed=0 failed=0 status

	if ((${#check_names[@]} == 0)); then
		check_names=("a check is selected")
		check_commands=("fail IB_TEST_ONLY=${IB_TEST_ONLY@Q} matches no check")
	fi
	WORK=$(mktemp -d)
	trap 'rm -rf "$WORK"' EXIT
	echo "KTAP version 1"
	echo "1..$((${#check_names[@]} + 1))"
	run_check 1 "set-up, with the expected drivers" "prove_drivers; ${*@Q}" >"$WORK/set-up"
	status=$?
	cat "$WORK/set-up"
	case $status in
	0) ;;
	"$KSFT_SKIP") check_commands=("${check_names[@]/*/skip_like_set_up}") ;;
	*) check_commands=("${check_names[@]/*/fail set-up failed}") failed=1 ;;
	esac

	for index in "${!check_names[@]}"; do
		run_check $((index + 2)) "${check_names[index]}" "${check_commands[index]}"
		case $? in
		0) passed=1 ;;
		1) failed=1 ;;
		esac
	done
	((failed)) && return 1
	((passed)) || return "$KSFT_SKIP"
}

skip_like_set_up() {
	skip "$(sed -n 's/.* # SKIP //p' "$WORK/set-up")"
}

# skip REASON: ends the check without a verdict.
skip() {
	echo "$*" >"$WORK/skipped"
	exit "$KSFT_SKIP"
}

fail() {
	echo "$*" >&2
	exit 1
}

# Puts a line into the report even if the check passes.
note() {
	echo "# $*" >&3
}

# defer COMMAND [ARG...]: runs when the check ends in any way, last one first.
defer() {
	echo "${*@Q}" >>"$WORK/deferred"
}

# expect_eq WHAT ACTUAL EXPECTED
expect_eq() {
	[[ $2 == "$3" ]] || fail "$1: got '$2', expected '$3'"
}

# expect_match WHAT TEXT REGEX
expect_match() {
	[[ $2 =~ $3 ]] || fail "$1: nothing matches '$3' in: $2"
}

# expect_failure COMMAND [ARG...]: the command must run, and fail.
expect_failure() {
	local status=0

	"$@" || status=$?
	case $status in
	0) fail "succeeded, but should not: $*" ;;
	126 | 127) fail "could not be run: $*" ;;
	esac
}

# prints TEXT COMMAND [ARG...]: a condition for wait_for.
prints() {
	local output

	output=$("${@:2}") && [[ $output == "$1" ]] && return
	echo "got '$output'"
	return 1
}

# exceeds NUMBER COMMAND [ARG...]: another one.
exceeds() {
	local output

	output=$("${@:2}") && ((output > $1)) && return
	echo "got '$output'"
	return 1
}

# wait_for COMMAND [ARG...]: repeats it until it succeeds, for $PATIENCE seconds.
wait_for() {
	local limit=${PATIENCE:-60} start=$SECONDS output

	until output=$("$@" 2>&1); do
		((SECONDS - start < limit)) || fail "not true after $limit s: $*: $output"
		sleep 0.2
	done
}

require_commands() {
	local name

	for name; do
		command -v "$name" >/dev/null || skip "$name is not installed"
	done
}
