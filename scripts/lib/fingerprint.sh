# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Tells whether anything that a suite tests has changed.

# Lists the checkout's files that can affect this suite, by the rules in tests/plans/inputs.
suite_inputs() {
	local row path action rules=()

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
		suite_inputs "$1" | LC_ALL=C sort -z | xargs -0 sha256sum
	} | sha256sum
}
