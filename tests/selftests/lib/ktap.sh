# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Checks, their KTAP report, assertions and bounded waits.

readonly KSFT_SKIP=4
TEST_NAME=${0##*/}
TEST_NAME=${TEST_NAME%.sh}
# The names are this test's, and mean nothing to a test that it starts.
export -n IB_TEST_CHECKS

# The plan. A label is what the report shows: TITLE [TEST:NAME].
check_labels=()
check_commands=()
# The command of every check by its name, also of those that the plan leaves out.
declare -A command_of_check=()
plan_errors=()

# check [-n NAME] TITLE COMMAND [ARG...]: adds a check to the plan.
#
# NAME is by default the command's plain words, joined by dots, without a wrapper called run_*.
check() {
	local name='' title word

	if [[ $1 == -n ]]; then
		name=$2
		shift 2
	fi
	title=$1
	shift
	if [[ ! $name ]]; then
		for word; do
			[[ $word =~ ^[[:alnum:]_-]{1,40}$ ]] || continue
			[[ $name || $word != run_* || $# == 1 ]] || continue
			name+=${name:+.}$word
		done
	fi

	# With one node, a loop over both ends adds the same check twice.
	if [[ ${command_of_check[:$name]-${*@Q}} != "${*@Q}" || ! $name ]]; then
		plan_errors+=("'$title' needs a name of its own in place of '$name'; use check -n")
	fi
	command_of_check[:$name]=${*@Q}
	if is_chosen "$name" && [[ $title =~ ${IB_TEST_ONLY:-.} ]]; then
		check_labels+=("$title [$TEST_NAME:$name]")
		check_commands+=("${*@Q}")
	fi
}

# is_chosen NAME: IB_TEST_CHECKS is a list of names with commas. After a ^, it lists those left out.
is_chosen() {
	case ${IB_TEST_CHECKS-} in
	'') ;;
	^*) [[ ,${IB_TEST_CHECKS#^}, != *,"$1",* ]] ;;
	*) [[ ,$IB_TEST_CHECKS, == *,"$1",* ]] ;;
	esac
}

all_checks_are_chosen() {
	[[ ! ${IB_TEST_CHECKS-} && ! ${IB_TEST_ONLY-} ]]
}

# Reports a failed test if the plan would lose a check.
verify_plan() {
	local names=${IB_TEST_CHECKS-} name

	IFS=, read -ra names <<<"${names#^}"
	for name in "${names[@]}"; do
		[[ ${command_of_check[:$name]-} ]] || plan_errors+=("$TEST_NAME has no check named '$name'")
	done
	((${#check_labels[@]} + ${#plan_errors[@]})) ||
		plan_errors+=("no check is chosen${IB_TEST_ONLY:+ by IB_TEST_ONLY=${IB_TEST_ONLY@Q}}")
	((${#plan_errors[@]})) || return 0
	printf 'KTAP version 1\n1..1\n'
	printf '# %s\n' "${plan_errors[@]}"
	echo "not ok 1 the choice of checks is valid"
	return 1
}

# Makes any failing command end the shell, and say where it stands.
strict() {
	set -eEu -o pipefail
	shopt -s inherit_errexit
	trap 'on_error $? "$BASH_COMMAND"' ERR
}

# strictly COMMAND [ARG...]: runs it under `strict`, as the last thing that this shell does.
#
# Bash drops the status of $(...) in an argument, and takes a mistyped condition for false. Both
# happen in a child process, which therefore writes the cause to the file $UNSEEN.
strictly() {
	strict
	STRICT_PID=$BASHPID
	UNSEEN=${TMPDIR:-/tmp}/ib-selftests-$BASHPID-$SRANDOM
	trap 'report_unseen $?' EXIT
	"$@"
}

record_unseen() {
	[[ ! ${UNSEEN-} ]] || echo "$*" >>"$UNSEEN"
}

# on_error STATUS COMMAND
on_error() {
	local cause="${FUNCNAME[1]-main}: status $1 from: $2"

	if [[ ${FUNCNAME[1]-} == fail ]]; then
		cause=$reason
	else
		echo "$cause" >&2
	fi
	# SIGPIPE only means that the reader has enough. A child that writes to a file is a job in the
	# background, whose status goes to `wait`.
	[[ $BASHPID == "${STRICT_PID-}" || $1 == 141 || -f /proc/self/fd/1 ]] || record_unseen "in a subshell: $cause"
}

command_not_found_handle() {
	echo "${FUNCNAME[1]-main}: $1: command not found" >&2
	record_unseen "could not be run: $1"
	return 127
}

# report_unseen STATUS: turns a pass or a skip into a failure if a child has recorded one.
report_unseen() {
	local causes

	[[ $BASHPID == "$STRICT_PID" && -e $UNSEEN ]] || return 0
	causes=$(<"$UNSEEN")
	rm "$UNSEEN"
	if [[ $causes == *'could not be run: '* ]]; then
		echo "$causes" >&2
		exit 127
	elif [[ $1 == @(0|"${KSFT_SKIP-0}") ]]; then
		echo "$causes" >&2
		exit 1
	fi
}

# Runs one check in a subshell. Its output is shown only if it fails.
run_check() {
	local number=$1 label=$2 command=$3 log=$WORK/check.log start=$SECONDS status

	: >"$WORK/deferred"
	[[ ! -f $WORK/skipped ]] || rm "$WORK/skipped"
	(strictly eval "$command") 3>&1 >"$log" 2>&1 </dev/null
	status=$?
	if [[ -s $WORK/deferred ]] && [[ $status == @(0|"$KSFT_SKIP") || ${IB_TEST_CLEAN_UP-} != 0 ]]; then
		(eval "$(tac "$WORK/deferred")") >"$WORK/clean-up.log" 2>&1 </dev/null
		((status == 0)) || sed 's/^/clean-up: /' "$WORK/clean-up.log" >>"$log"
	fi

	((SECONDS - start < 5)) || echo "# $label took $((SECONDS - start)) s"
	if ((status == 0)); then
		echo "ok $number $label"
	elif ((status == KSFT_SKIP)) && [[ -f $WORK/skipped ]]; then
		echo "ok $number $label # SKIP $(<"$WORK/skipped")"
	else
		tail -n 40 "$log" | sed 's/^/# /'
		echo "not ok $number $label"
		return 1
	fi
	return "$status"
}

# Prints the commands that undo what a whole test may do to the machines. fabric.sh redefines
# this function.
restoring_commands() {
	:
}

# nodes.sh redefines this function, which runs once the test has defined all of its own.
index_functions() {
	:
}

# run_checks [SET_UP...]: runs the plan. As a test's last command, it gives kselftest's status.
#
# SET_UP runs first, in the same way as a check. If it skips or fails, so does
# every check.
# shellcheck disable=SC2120
run_checks() {
	local index passed=0 failed=0 status restore

	verify_plan || return
	if [[ ${IB_TEST_LIST-} ]]; then
		printf '%s\n' "${check_labels[@]}"
		return
	fi
	WORK=$(mktemp -d)
	trap 'rm -rf "$WORK"' EXIT
	index_functions
	restore=$(restoring_commands)
	echo "KTAP version 1"
	echo "1..$((${#check_labels[@]} + 1))"
	run_check 1 "set-up, with the expected drivers" "prove_drivers; ${*@Q}" >"$WORK/set-up"
	status=$?
	cat "$WORK/set-up"
	case $status in
	0) ;;
	"$KSFT_SKIP") check_commands=("${check_labels[@]/*/skip_like_set_up}") ;;
	*) check_commands=("${check_labels[@]/*/fail set-up failed}") failed=1 ;;
	esac

	for index in "${!check_labels[@]}"; do
		run_check $((index + 2)) "${check_labels[index]}" "${check_commands[index]}"
		case $? in
		0) passed=1 ;;
		1) failed=1 ;;
		esac
	done
	[[ ! $restore ]] || (eval "$restore") 2>&1 </dev/null | sed 's/^/# /'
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
	local reason=$*

	echo "$reason" >&2
	# This reaches on_error, unless the caller is a condition. `exit` alone would not.
	false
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

# pause SECONDS: sleeps without a process, which would cost the debug kernel 0.2 s of its CPU.
#
# The here-string is a pipe. Opened for writing too, it never ends, and so `read` times out.
pause() {
	# shellcheck disable=SC2261 # The second redirection opens the first one's pipe again.
	read -rt "$1" -d '' _ <<<'' <>/proc/self/fd/0 || (($? > 128)) || sleep "$1"
}

# wait_for COMMAND [ARG...]: repeats it until it succeeds, for $PATIENCE seconds.
wait_for() {
	local limit=${PATIENCE:-60} start=$SECONDS output

	until output=$("$@" 2>&1); do
		[[ $? != 12[67] ]] || record_unseen "could not be run: $*"
		[[ ! -e ${UNSEEN-} ]] || fail "no use in waiting for: $*: $output"
		((SECONDS - start < limit)) || fail "not true after $limit s: $*: $output"
		pause 0.2
	done
}

require_commands() {
	local name

	for name; do
		command -v "$name" >/dev/null || skip "$name is not installed"
	done
}
