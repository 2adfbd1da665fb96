# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of installation share, on the host and in the machine.

CHECKOUT=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
# shellcheck source=tests/selftests/lib/ktap.sh
. "$CHECKOUT/tests/selftests/lib/ktap.sh"

# These tests change the driver, so each check proves it for itself.
prove_drivers() {
	:
}

# manual_block PAGE NAME: prints the block of that name.
manual_block() {
	sed -n "/^   :name: $2\$/,/^[^ ]/{/^   :/d;s/^   //p}" "$CHECKOUT/Documentation/$1.rst" | grep . ||
		echo "echo the manual has no block named $2 >&2; false"
}

# manual NAME: runs the block of that name in Documentation/install.rst, as it stands.
manual() {
	(cd "$CHECKOUT" && bash -ec "$(manual_block install "$1")")
}

# Prints the README's steps for a machine with a card.
readme_steps() {
	sed -n '/^To try the driver/,/^```$/p' "$CHECKOUT/README.md" | sed '1,/^```sh$/d;$d' | grep .
}

# refuses REGEX COMMAND...: it fails, with one line that matches.
refuses() {
	local output

	if output=$("${@:2}" 2>&1); then
		fail "succeeded, but should not: ${*:2}"
	fi
	expect_eq "lines of '$output'" "$(grep -vc '^make' <<<"$output")" 1
	expect_match "the message" "$output" "$1"
}
