#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# The manual's recipe for other distributions builds both modules from a copy of the source, with
# the compilers on the path and none of Debian's tools, git or the project's set-up.

# shellcheck source=tests/lab/tests/lib.sh
. "${0%/*}/../lab/tests/lib.sh"

builds() {
	local hidden=() tool module

	mkdir "$WORK/source"
	cp -r "$SRC"/{Kbuild,Makefile,rust,scripts} "$WORK/source"
	for tool in "$CACHE"/tree/usr/bin/{dpkg*,apt*,git}; do
		[[ -L $tool ]] || hidden+=(--ro /dev/null "/usr/bin/${tool##*/}")
	done
	in_tree --offline --rw "$WORK/source" /source "${hidden[@]}" env -C /source KERNEL=/cache/kernels/stock/build \
		bash -ec "$(manual_block install plain-kbuild)"
	for module in ib_mthca ib_ehca; do
		grep -qa "vermagic=$(<"$CACHE/kernels/stock/release") " "$WORK/source/$module.ko"
	done
}

check "plain kbuild builds both modules" builds
run_checks set_up
