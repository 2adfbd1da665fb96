# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A tree that builds Rust modules for any kernel that Debian's archive still has.

prepare_named_kernel() {
	local release=$1 version=$2 folder=named-kernels/$1 deb

	rm -rf "${CACHE:?}/$folder"
	download_debs "$folder/debs" "linux-headers-$release=$version" "linux-source-$SERIES=$version"
	for deb in "$CACHE/$folder"/debs/*.deb; do
		dpkg-deb -x "$deb" "$CACHE/$folder/debs"
	done
	in_tree /src/scripts/package/dkms/prepare-kernel "$release" \
		"/cache/$folder/debs/usr/src/"{"linux-headers-$release","linux-source-$SERIES.tar.xz"} "/cache/$folder"
	rm -r "$CACHE/$folder/debs"
}

# named_kernel [RELEASE]: sets KDIR to such a tree. Default: the lab's stock kernel.
# shellcheck disable=SC2034
named_kernel() {
	local release=${1-} version

	setup_kernel
	KDIR=$CACHE/kernels/stock/build
	[[ $release && $release != "$(<"$CACHE/kernels/stock/release")" ]] || return 0

	[[ $release =~ ^$SERIES\.[0-9]+\+deb[0-9]+-([a-z]+-)?amd64$ ]] ||
		die "'$release' is not the release of a Debian $SERIES kernel, such as $(<"$CACHE/kernels/stock/release")"
	KDIR=$CACHE/named-kernels/$release/build
	[[ ! -f $CACHE/stamps/named-$release ]] || return 0
	tree_apt apt-get -qq update >&2
	version=$(newest_version "linux-headers-$release")
	[[ $version ]] || die "Debian's $SUITE-backports has no kernel $release; upgrade the machine to one that it has"
	step "named-$release" "$version" "Rust metadata for $release (about 3 minutes)" \
		prepare_named_kernel "$release" "$version"
}
