# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian's iPXE, whose driver for the mem-free cards has run on real ones.

fetch_ipxe() {
	local work=$CACHE/ipxe.new

	rm -rf "$work"
	tree_apt apt-get update
	download_debs ipxe.new ipxe
	dpkg-deb -x "$work"/ipxe_*.deb "$work/root"
	mv "$(find "$work/root" -type f -name ipxe.lkrn -print -quit)" "$CACHE/ipxe.lkrn"
	rm -rf "$work"
}

setup_ipxe() {
	setup_tree
	step ipxe "$SUITE" "Debian's iPXE" fetch_ipxe
}
