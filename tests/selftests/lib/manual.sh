# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Running the named blocks of commands in the manual's page $PAGE.

CHECKOUT=${SELFTESTS%/*/*}
PAGE=$CHECKOUT/Documentation/$PAGE.rst

require_page() {
	[[ -f $PAGE ]] || skip "needs --share Documentation"
}

# block NAME: prints the page's commands of that name.
block() {
	sed -n "/^   :name: $1\$/,/^[^ ]/{/^   :/d;s/^   //p}" "$PAGE" | grep . ||
		fail "the page has no block named $1"
}

# run_commands NODE COMMANDS
run_commands() {
	on "$1" env -C "$CHECKOUT" PATH="$WORK:$PATH" timeout -k 10 600 bash -ec "$2"
}

# manual NODE NAME: runs a block of the page there.
manual() {
	local commands

	commands=$(block "$2")
	echo "$2" >>"$WORK/blocks"
	run_commands "$1" "$commands"
}

# add_host NAME ADDRESS
add_host() {
	sed -i "/ $1\$/d" /etc/hosts
	echo "$2 $1" >>/etc/hosts
}

no_block_is_left_out() {
	expect_eq blocks "$(sort -u "$WORK/blocks")" "$(sed -n 's/^   :name: //p' "$PAGE" | sort)"
	expect_eq "blocks with a name" "$(grep -c '^   :name: ' "$PAGE")" "$(grep -cE '::( sh)?$' "$PAGE")"
}
