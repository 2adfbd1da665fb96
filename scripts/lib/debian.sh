# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds Debian trees and fetches packages, as any user.

export SUITE=trixie

# bootstrap 'BACKPORTED...' PACKAGE...
#
# Writes a Debian system with these packages to standard output, as a tar
# archive. BACKPORTED are apt patterns for those to take from backports.
bootstrap() {
	local backported=$1 mode=unshare

	shift
	((EUID)) || mode=root
	# The hooks run in mmdebstrap's shell, where $1 is the new tree.
	# shellcheck disable=SC2016
	BACKPORTED=$backported mmdebstrap --mode=$mode --variant=apt --format=tar \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--aptopt='Acquire::Retries "3"' --include="$*" \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--setup-hook='sed -n "1s/ $SUITE / $SUITE-backports /p" "$1/etc/apt/sources.list" \
			>"$1/etc/apt/sources.list.d/backports.list"' \
		--setup-hook='printf "Package: %s\nPin: release n=$SUITE-backports\nPin-Priority: 500\n" \
			"$BACKPORTED" >"$1/etc/apt/preferences.d/backports"' \
		--customize-hook='sed -i "s/ \[signed-by=[^]]*\]//" "$1/etc/apt/sources.list" \
			"$1/etc/apt/sources.list.d/backports.list"' \
		"$SUITE" - ${IB_RUST_MIRROR:+"$IB_RUST_MIRROR"}
}

# make_tree NAME 'BACKPORTED...' PACKAGE...
#
# Unpacks such a system into the cache, for `IB_RUST_TREE=NAME scripts/in-tree`.
make_tree() {
	local tree=$CACHE/$1

	shift
	rm -rf "$tree.new"
	mkdir -p "$tree.new"
	bootstrap "$@" | tar -x -C "$tree.new" --no-same-owner --exclude='./dev/*'
	# Mount points for the host's own files.
	rm -f "$tree.new/etc/resolv.conf"
	touch "$tree.new"/etc/{resolv.conf,hosts}
	rm -rf "$tree"
	mv "$tree.new" "$tree"
}

# Runs apt-get or apt-cache in the tree, with its lists in the cache.
tree_apt() {
	mkdir -p "$CACHE"/apt/{lists,archives}/partial
	in_tree "$1" -o Dir::State::Lists=/cache/apt/lists -o Dir::Cache=/cache/apt \
		-o APT::Sandbox::User=root -o Acquire::Retries=3 -o Debug::NoLocking=1 "${@:2}"
}
