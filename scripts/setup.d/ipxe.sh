# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian's iPXE, whose driver for the mem-free cards has run on real ones.

fetch_ipxe() {
	local work=$CACHE/ipxe.new

	rm -rf "$work"
	mkdir -p "$work"
	tree_apt apt-get update
	in_tree env -C /cache/ipxe.new apt-get -o Dir::State::Lists=/cache/apt/lists \
		-o Dir::Cache=/cache/apt -o APT::Sandbox::User=root -o Acquire::Retries=3 download ipxe
	dpkg-deb -x "$work"/ipxe_*.deb "$work/root"
	mv "$(find "$work/root" -type f -name ipxe.lkrn -print -quit)" "$CACHE/ipxe.lkrn"
	rm -rf "$work"
}

setup_ipxe() {
	setup_tree
	step ipxe "$SUITE" "Debian's iPXE" fetch_ipxe
}
