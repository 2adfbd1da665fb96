# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Tells whether anything that a suite tests has changed.

# other_selftests COMMAND: lists the selftests that a command which boots run.sh itself leaves out.
# It lists none if one that the command names calls run.sh in turn.
other_selftests() {
	local file name others=()

	[[ $1 == 'scripts/lab run'*' tests/selftests/run.sh '* ]] || return 0
	for file in tests/selftests/*/*.sh; do
		name=${file##*/}
		if [[ $file == tests/selftests/@(lib|host)/* ]]; then
			continue
		elif [[ " $1 " != *" ${name%.sh}"[\ :.]* ]]; then
			others+=("$file")
		elif grep -q 'run\.sh' "$file"; then
			return 0
		fi
	done
	printf '%s\n' "${others[@]}"
}

# suite_inputs NAME COMMAND: lists the checkout's files that can affect the suite. Those are all but
# the selftests that it leaves out, and the files that tests/plans/inputs keeps for other suites.
suite_inputs() {
	local row path action rules=()

	while read -r path; do
		rules+=(-path "./$path" -o)
	done < <(other_selftests "$2")
	while read -ra row; do
		action=-true
		# shellcheck disable=SC2053 # A pattern.
		[[ $1 != @(${row[0]}) ]] || action=-print0
		for path in "${row[@]:1}"; do
			rules+=(-path "./$path" "$action" -o)
		done
	done < <(grep -vE '^\s*(#|$)' tests/plans/inputs)
	find . \( -name .git -o -path ./build -o -name __pycache__ \) -prune -o -xtype f \( "${rules[@]}" -print0 \)
}

# fingerprint NAME COMMAND: a digest of those files, the command, the kernel and the settings.
fingerprint() {
	local name

	{
		echo "$2"
		[[ ! -f $CACHE/kernels/stock/version ]] || cat "$CACHE/kernels/stock/version"
		for name in "${!LAB_@}" "${!IB_TEST_@}"; do
			[[ $name == LAB_KEEP_LOGS ]] || echo "$name=${!name}"
		done
		suite_inputs "$1" "$2" | LC_ALL=C sort -z | xargs -0 sha256sum
	} | sha256sum
}
