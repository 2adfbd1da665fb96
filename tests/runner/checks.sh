#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests that the selftests' library loses no check and no failure, with small tests that run on the host.
# shellcheck disable=SC2016 # The small tests expand these.

# shellcheck source=tests/install/lib.sh
. "${0%/*}/../install/lib.sh"

RUN=$CHECKOUT/tests/selftests/run.sh

# sample TEXT [WORD...]: runs a test with this text through run.sh. Leaves its report in $out, and
# its status in $status. Its node2 is another process on the host.
sample() {
	local home

	home=$(mktemp -d -p "$WORK")
	cp -r "$CHECKOUT"/tests/selftests/{run.sh,lib.sh,lib} "$home"
	printf '#!/bin/bash\nexec "${@:3}"\n' >"$home/lab"
	chmod +x "$home/lab"
	printf '%s\n' '. "${0%/*}/lib.sh"' 'in_lab() { :; }' 'NODES=(node1 node2)' 'prove_drivers() { :; }' \
		"$1" run_checks >"$home/sample.sh"
	(($# > 1)) || set -- "$1" sample
	status=0
	out=$(env -u IB_TEST_ONLY PATIENCE=20 TMPDIR="$home" "$home/run.sh" "${@:2}") || status=$?
	echo "$out"
	expect_failure compgen -G "$home/ib-selftests-*"
}

# fails_with CAUSE BODY: a check with this body fails on either node, at once, and names the cause.
fails_with() {
	local node start=$SECONDS

	for node in node1 node2; do
		sample "body() { $2; }; check title on $node body"
		expect_eq "status on $node" "$status" 1
		expect_match "report on $node" "$out" "$1.*"$'\nnot ok 2 '
	done
	((SECONDS - start < 20)) || fail "it has waited until its patience ran out"
}

# passes BODY
passes() {
	local node

	for node in node1 node2; do
		sample "body() { $1; }; check title on $node body"
		expect_eq "status on $node" "$status" 0
	done
}

failure_in_substitution() {
	fails_with 'in a subshell: .*status 1 from: false' 'expect_eq x "$(false)" ""'
	fails_with 'in a subshell: .*status 1 from: false' 'f() { false; echo; }; local x=$(f 2>/dev/null)'
	fails_with 'in a subshell: the reason' 'expect_eq x "$(fail the reason 2>/dev/null)" ""'
	fails_with 'in a subshell: .*status 1 from: false' 'cat <(false)'
	fails_with 'in a subshell: .*status 1 from: false' 'f() { : "$(false)"; }; f & wait $!'
}

failure_through_on() {
	sample 'body() { expect_eq x "$(on node2 false)" ""; }; check title body'
	expect_match report "$out" $'in a subshell: .*status 1.*\nnot ok 2 '
}

functions_through_on() {
	local callees='step_one() { step_two; }; step_two() { :; }; call() { eval "$1"; }; pick() { "step_$1"; }'

	sample "$callees; check a on node2 step_one; check b on node2 call 'step_one;step_two'; check c on node2 pick one"
	expect_eq status "$status" 0
	sample "$callees; count() { declare -F | grep -c ' step.'; }; check title expect_failure on node2 count"
	expect_eq "status without the functions that nothing names" "$status" 0
}

failure_before_a_skip() {
	sample 'body() { : "$(false)"; skip why; }; check title body'
	expect_match report "$out" $'status 1 from: false\nnot ok 2 '
}

typo_in_substitution() {
	fails_with 'could not be run: no_such_command' 'expect_eq x "$(no_such_command)" ""'
	fails_with 'could not be run: no_such_command' '[[ $(no_such_command 2>/dev/null) != x ]] || :'
}

typo_in_condition() {
	fails_with 'could not be run: no_such_command' 'wait_for no_such_command'
	fails_with 'could not be run: ./no_such_file' 'wait_for ./no_such_file'
	fails_with 'could not be run: no_such_command' 'f() { no_such_command; true; }; wait_for f'
	fails_with 'could not be run: no_such_command' 'wait_for prints 1 no_such_command'
	fails_with 'could not be run: no_such_command' '! no_such_command'
}

typo_through_on() {
	local body

	for body in 'wait_for prints 1 on node2 no_such_command' 'on node2 no_such_command || :' 'wait_for on node2 f'; do
		sample "f() { no_such_command || :; }; body() { $body; }; check title body"
		expect_match report "$out" $'no_such_command.*could not be run: [^\n]* on node2.*\nnot ok 2 '
	done
}

typo_in_expect_failure() {
	passes 'expect_failure false'
	fails_with 'could not be run: no_such_command' 'expect_failure no_such_command'
	fails_with 'could not be run: ./no_such_file' 'expect_failure ./no_such_file'
}

handled_failures() {
	passes 'expect_eq x "$(false || :)$(expect_failure false)" ""'
	passes 'x=$(false) || :; x=$(fail why) || :; (fail why) || :; [[ $(false) ]] || :'
	passes 'f() { eval "x=\$(false)"; : "$(false)"; }; f || :'
	passes 'f() { (($(false; echo 1))); for x in $(false); do :; done; }; wait_for f'
	passes 'expect_eq x "$(head -n 1 <(env --default-signal=PIPE yes))" y; sleep 0.2'
	sample 'f() { false; }; body() { f & expect_failure wait $!; }; check title body'
	expect_eq "status with a job that has failed" "$status" 0
}

THREE='run_it() { "$@"; }; f() { :; }; check one f a "b c" 1; check two run_it f b; check -n third three f c'

# chooses NAMES WORD...
chooses() {
	sample "$THREE" "${@:2}"
	expect_eq "status and names" "$status $(sed -n 's/^ok .*\[sample:\(.*\)\]$/\1/p' <<<"$out" | xargs)" "0 $1"
}

choice() {
	chooses 'f.a.1 f.b third' sample
	chooses 'f.a.1 third' sample:third,f.a.1
	chooses 'f.b' sample:^third,f.a.1
	chooses 'third f.a.1 f.b third' sample:third sample
	chooses 'f.b third' IB_TEST_ONLY=^t sample
	sample "$THREE" --list sample:f.b
	expect_eq list "$out" 'two [sample:f.b]'
}

unknown_name() {
	local names

	for names in f.a third,f.a ^f.a; do
		sample "$THREE" "sample:$names"
		expect_eq "status for $names" "$status" 1
		expect_match report "$out" "sample has no check named 'f.a'"
	done
	sample "$THREE" IB_TEST_ONLY=four sample
	expect_eq "status for a pattern" "$status" 1
}

shared_name() {
	sample 'check one : "a b"; check two : "c d"'
	expect_match report "$out" "'two' needs a name of its own.*not ok"
	sample 'check one true "a b"; check two true "c d"'
	expect_match report "$out" "'two' needs a name of its own in place of 'true'.*not ok"
}

# A soak would find a stale name only after hours. The peer is only named, since a list runs nothing.
names_in_plans() {
	local words word program

	for program in verbs_queues verbs_errno; do
		printf '#!/bin/sh\ngrep -oP %s %s\n' "'\\{ \"\\K\\w+: [^\"]*'" "'$CHECKOUT/tests/selftests/src/$program.c'" >"$WORK/$program"
		chmod +x "$WORK/$program"
	done
	export PATH=$WORK:$PATH IB_TEST_PEER=nowhere.invalid IB_TEST_ONLY=
	mapfile -t words < <(grep -ohP "(?<=\s|')[a-z_]+:[\w^][\w.,-]*" "$CHECKOUT"/{tests/plans/*.plan,scripts/compare})
	for word in "${words[@]}"; do
		# Cards with options look the same.
		[[ $word == ehca:* ]] || "$RUN" --list "$word" | tail -n 3
	done

	mapfile -t words < <(grep -v '^#\|^install-' "$CHECKOUT/tests/plans/skips" | grep -o '\S*:\S*' | sort -u)
	for word in "${words[@]}"; do
		[[ -f $WORK/list-${word%%:*} ]] || "$RUN" --list "${word%%:*}" >"$WORK/list-${word%%:*}"
		[[ $(<"$WORK/list-${word%%:*}") == *\[$word\]* ]] || fail "tests/plans/skips: there is no check $word"
	done
}

# ib-rust-report runs every test without arguments or variables, and an empty plan is a failure.
plans_by_default() {
	local test

	for test in "$CHECKOUT"/tests/selftests/*/*.sh; do
		[[ ${test%/*} == */@(lib|host) ]] || IB_TEST_ONLY='' "$RUN" --list "${test##*/}" | tail -n 3
	done
}

check "a command that fails inside \$(...) fails the check" failure_in_substitution
check "so does one that \`on\` runs there" failure_through_on
check "a skip does not hide it" failure_before_a_skip
check "\`on\` sends the functions that a call can reach, and no others" functions_through_on
check "a mistyped command inside \$(...) fails the check" typo_in_substitution
check "so does one in a condition, without a wait" typo_in_condition
check "so does one that \`on\` runs in a condition" typo_through_on
check "expect_failure refuses a command that does not exist" typo_in_expect_failure
check "a failure that the check handles is none" handled_failures
check "checks are chosen by their exact names" choice
check "a name that no check has fails the test, beside good ones too" unknown_name
check "so do two checks with one name" shared_name
check "the plans name only checks that exist" names_in_plans
check "every selftest has a check when nothing is asked of it" plans_by_default
run_checks :
