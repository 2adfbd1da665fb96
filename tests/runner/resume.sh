#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests `scripts/test`, in a stand-in checkout whose suites only note that they have run.

# shellcheck source=tests/install/lib.sh
. "${0%/*}/../install/lib.sh"

# enter NAME...: makes a checkout with these suites, and the real rules for their inputs.
enter() {
	local name

	cd "$(mktemp -d -p "$WORK")"
	export IB_RUST_CACHE=$PWD/build/cache JOBS=1
	mkdir -p build scripts tests/plans rust/{mthca,ehca} Documentation
	cp -r "$CHECKOUT"/scripts/{test,lib} scripts
	cp "$CHECKOUT/tests/plans/inputs" tests/plans
	touch tests/plans/{skips,words}
	echo '#!/bin/sh' | tee scripts/{setup,lab} >/dev/null
	chmod +x scripts/{setup,lab}
	cat >suite <<-'END'
		echo "$1" >>build/ran
		[[ ! -f build/$1.sh ]] || . "build/$1.sh"
		echo ok 1
	END
	for name; do
		echo "soak $name bash suite $name"
	done >tests/plans/stand-in.plan
}

# runs STATUS NAMES: a soak ends so, after running just these. Leaves its output in $out.
runs() {
	local status=0

	: >build/ran
	out=$(scripts/test --resume --tier soak) || status=$?
	echo "$out"
	expect_eq "status and suites" "$status $(sort build/ran | xargs)" "$1 $2"
}

passes_are_kept() {
	enter a b
	echo 'exit 1' >build/b.sh
	runs 1 'a b'
	runs 1 b
	expect_match table "$out" $'\nPASS a +1 ok[^\n]*earlier[^\n]*\nFAIL b .*1 passed, 1 failed$'
	rm build/b.sh
	runs 0 b
	runs 0 ''
	scripts/test --tier soak
	expect_eq "suites without --resume" "$(sort build/ran | xargs)" 'a b'
}

changes() {
	local all='ehca-a matrix-a own-code-slow'

	enter ehca-a matrix-a own-code-slow
	runs 0 "$all"
	echo text | tee README.md CHANGELOG.md Documentation/lab.rst
	runs 0 ''
	echo text >Documentation/own-code.rst
	runs 0 own-code-slow
	echo code >rust/ehca/ehca.rs
	runs 0 'ehca-a own-code-slow'
	echo code >rust/mthca/mthca.rs
	runs 0 "$all"
	sed -i 's/suite matrix-a/& more/' tests/plans/stand-in.plan
	runs 0 matrix-a
	LAB_SEED=$((${LAB_SEED:-1} + 1)) runs 0 "$all"
}

selftests() {
	local lab='scripts/lab run tests/selftests/run.sh'

	enter other
	# shellcheck disable=SC2016 # The stand-in expands these.
	echo '[ "$2" = --no-load ] || exec bash suite "${3%:*}"' >>scripts/lab
	printf '%s\n' "soak a $lab a:check" "soak ab $lab ab" "soak nested $lab nested" >>tests/plans/stand-in.plan
	mkdir -p tests/selftests/{verbs,lib}
	touch tests/selftests/verbs/{a,ab}.sh
	echo 'bash run.sh a' >tests/selftests/verbs/nested.sh
	runs 0 'a ab nested other'
	echo code >tests/selftests/verbs/a.sh
	runs 0 'a nested other'
	echo code >tests/selftests/verbs/ab.sh
	runs 0 'ab nested other'
	echo code >tests/selftests/lib/common.sh
	runs 0 'a ab nested other'
}

change_meanwhile() {
	enter a
	echo 'touch rust/mthca/new.rs' >build/a.sh
	runs 0 a
	rm build/a.sh rust/mthca/new.rs
	runs 0 a
}

has_ended() {
	! grep -qs '^State:\s[^Z]' "/proc/$1/status"
}

stopped() {
	local job status=0

	enter a b c
	echo 'echo ok 1; echo $$ >build/pid; exec sleep 600' >build/b.sh
	bash scripts/test --resume --tier soak >build/out &
	job=$!
	wait_for test -s build/pid
	kill $job
	wait $job || status=$?
	expect_eq status $status 143
	wait_for has_ended "$(<build/pid)"
	expect_match table "$(<build/out)" $'\nPASS a [^\n]*\nTODO b *\nTODO c'
	rm build/b.sh
	runs 0 'b c'
}

longest_first() {
	enter a b
	echo 'sleep 2' >build/b.sh
	runs 0 'a b'
	rm build/{b.sh,ran}
	scripts/test a b
	expect_eq order "$(xargs <build/ran)" 'b a'
}

times_add_up() {
	enter a b
	runs 0 'a b'
	echo '1 0 0 3000' | tee build/cache/build/*/test-logs/{a,b}.count
	runs 0 ''
	expect_match table "$out" 'add up to 100 min'
}

only_skips() {
	enter a
	echo 'a t:one' >tests/plans/skips
	cat >build/a.sh <<-'END'
		echo 'ok 1 set-up, with the expected drivers'
		echo 'ok 2 a check [t:one] # SKIP for some reason'
		exit
	END
	runs 1 a
}

expected_skips() {
	enter a b
	echo "echo 'ok 2 a check [t:one.1] # SKIP for some reason'" | tee build/{a,b}.sh
	runs 1 'a b'
	expect_match report "$out" 'unexpected skip.*\[t:one.1\]'
	printf '%s\n' 'a|c t:two t:one.*' 'b t:one u:one.1' >tests/plans/skips
	runs 1 'a b'
	runs 1 b
	echo 'b t:one.1' >tests/plans/skips
	runs 1 'a b'
	runs 1 a
}

nameless_skips() {
	enter a b
	echo '* t:*' >tests/plans/skips
	echo "echo 'ok 2 a check # SKIP for some reason'" >build/a.sh
	echo "echo 'test module::case ... ignored'" >build/b.sh
	runs 1 'a b'
	runs 1 'a b'
}

# shellcheck disable=SC2016 # scripts/test expands it.
shared_words() {
	enter a
	printf '%s\n' $'soak a $SHELL_AND_FILE \\' '	a' >tests/plans/stand-in.plan
	echo 'SHELL_AND_FILE bash suite' >tests/plans/words
	runs 0 a
	runs 0 ''
	echo 'SHELL_AND_FILE bash -e suite' >tests/plans/words
	runs 0 a
}

variants() {
	enter
	echo 'soak on-{a,b}-c bash suite {}{}' >tests/plans/stand-in.plan
	runs 0 'aa bb'
	expect_match table "$out" 'PASS on-a-c .*PASS on-b-c '
}

check "a suite whose checks all skip has failed" only_skips
check "a suite may skip only the checks that are listed for it" expected_skips
check "a skip without a name, or an ignored Rust test, fails its suite" nameless_skips
check "a plan's line may go on, and use shared words" shared_words
check "a plan's line may stand for several suites" variants
check "a suite that has passed is skipped, and one that has failed is not" passes_are_kept
check "a change reruns the suites that depend on it, and no others" changes
check "a change to a selftest reruns only the suites that may run it" selftests
check "a pass is not kept if the code has changed meanwhile" change_meanwhile
check "a stopped soak ends its suites, prints the table, and goes on where it was" stopped
check "the table adds up the times of earlier parts" times_add_up
check "the suite that took longest starts first" longest_first
run_checks :
