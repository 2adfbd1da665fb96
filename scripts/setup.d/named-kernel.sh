# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A tree that builds Rust modules for any kernel that Debian's archive still has.

prepare_named_kernel() {
	local release=$1 version=$2 folder=named-kernels/$1 source deb ARCHITECTURE

	ARCHITECTURE=$(architecture_of "$release")
	source=linux-source-$(series_of "$release")
	rm -rf "${CACHE:?}/$folder"
	tree_apt apt-get update
	kernel_debs "$folder/debs" "$version" "linux-headers-$release" "$source"
	for deb in "$CACHE/$folder"/debs/*.deb; do
		dpkg-deb -x "$deb" "$CACHE/$folder/debs"
	done
	choose_tools "$CACHE/$folder/debs/usr/src/linux-headers-$release/.config"
	IB_RUST_TREE=$TREE in_tree /src/scripts/package/dkms/prepare-kernel "$release" \
		"/cache/$folder/debs/usr/src/"{"linux-headers-$release","$source.tar.xz"} "/cache/$folder" "${TOOLS[@]}"
	rm -r "$CACHE/$folder/debs"
}

# prepare_named RELEASE VERSION: makes $CACHE/named-kernels/RELEASE/build.
prepare_named() {
	tools_for "$(architecture_of "$1")"
	step "named-$1" "$2" "Rust metadata for $1 (about 3 minutes)" prepare_named_kernel "$1" "$2"
}

# named_kernel [RELEASE]
#
# Sets KDIR to such a tree. The default is the tested kernel, for ARCH or else for this host.
# shellcheck disable=SC2034
named_kernel() {
	local release=${1-} version=$TESTED_VERSION ARCHITECTURE tested

	ARCHITECTURE=$(architecture_of "${release:-${ARCH:-$HOST_ARCHITECTURE}}")
	tested=${TESTED_RELEASE%-amd64}-$ARCHITECTURE
	if [[ $release ]]; then
		[[ $release =~ ^[0-9]+\.[0-9]+(\.[0-9]+)?\+deb[0-9]+-([a-z]+-)?(amd64|arm64|arm64-16k)$ ]] ||
			die "'$release' is not the release of a Debian kernel for x86-64 or arm64, such as $tested"
		! too_old "$release" || die "Linux $release is too old: the drivers need ${SUPPORTED[0]} or later"
	fi
	if [[ $ARCHITECTURE == amd64 ]]; then
		setup_kernel
		KDIR=$CACHE/kernels/stock/build
		[[ $release && $release != "$(<"$CACHE/kernels/stock/release")" ]] || return 0
	fi

	: "${release:=$tested}"
	! untested "$release" || say "set-up: trying Linux $release, though the newest that is tested is ${SUPPORTED[-1]}"
	KDIR=$CACHE/named-kernels/$release/build
	tools_for "$ARCHITECTURE"
	[[ ! -f $CACHE/stamps/named-$release ]] || return 0
	if [[ $release != "$tested" ]]; then
		tree_apt apt-get -qq update >&2
		version=$(newest_version "linux-headers-$release")
		[[ $version ]] || die "Debian's $SUITE-backports has no kernel $release; upgrade the machine to one that it has"
	fi
	prepare_named "$release" "$version"
}
