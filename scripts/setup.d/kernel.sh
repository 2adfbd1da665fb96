# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian's stock kernel, its source, and the Rust metadata that its headers lack.
#
# Every kernel that the lab boots is a folder of $CACHE/kernels holding
#   release    what `uname -r` prints
#   vmlinuz    the image
#   modules/   its modules, as under /lib/modules/RELEASE
#   build/     a tree that builds modules for it, Rust ones too

# The default kernel, of the newest supported release. scripts/setup.d/kernels.sha256 goes with it.
TESTED_RELEASE=7.3.8+deb13-amd64
TESTED_VERSION=7.3.8-1~bpo13+1
SERIES=$(series_of "$TESTED_RELEASE")
KERNEL_SUMS=$SRC/scripts/setup.d/kernels.sha256

# kernel_debs FOLDER VERSION PACKAGE...: backports keeps only the last few point releases.
kernel_debs() {
	local packages=("${@:3}")

	download_debs "$1" "${packages[@]/%/=$2}" || archived_debs "$1" "$KERNEL_SUMS" "${@:2}"
}

# stock_debs RELEASE VERSION
stock_debs() {
	rm -rf "$CACHE/kernels/debs"
	kernel_debs kernels/debs "$2" linux-{base,binary,modules,headers}-"$1" "linux-source-$SERIES"
}

# take_debian_kernel ROOT RELEASE VERSION FOLDER: moves a kernel out of its unpacked packages.
take_debian_kernel() {
	local out=$4

	mv "$1/usr/lib/modules/$2" "$out/modules"
	mv "$out/modules/vmlinuz" "$out"
	rm -f "$out"/modules/{build,source}
	printf '%s\n' "$2" >"$out/release"
	printf '%s\n' "$3" >"$out/version"
}

fetch_stock_kernel() {
	local out=$CACHE/kernels/stock debs=$CACHE/kernels/debs release=$TESTED_RELEASE version=$TESTED_VERSION deb

	tree_apt apt-get update
	if ! stock_debs "$release" "$version"; then
		release=$(tree_apt apt-cache pkgnames "linux-image-$SERIES." |
			sed -En 's/^linux-image-([0-9.]+\+deb[0-9]+-amd64)$/\1/p' | sort -V | tail -n 1)
		[[ $release ]] || die "neither the mirror nor Debian's archive of old packages gives a Linux $SERIES"
		version=$(newest_version "linux-image-$release")
		stock_debs "$release" "$version"
	fi

	rm -rf "$out" "$CACHE"/{linux,patched} "$CACHE"/stamps/{stock-metadata,stock-symbols,boot-stock,index-????????????}
	mkdir -p "$out/build" "$CACHE/linux"
	for deb in "$debs"/*.deb; do
		dpkg-deb -x "$deb" "$debs/root"
	done

	tar -xf "$debs/root/usr/src/linux-source-$SERIES.tar.xz" -C "$CACHE/linux" \
		--strip-components=1 --no-same-owner
	take_debian_kernel "$debs/root" "$release" "$version" "$out"
	cp "$debs/root/usr/src/linux-headers-$release"/{.config,Module.symvers} "$out"
	rm -rf "$debs"
}

prepare_stock_kernel() {
	local out=$CACHE/kernels/stock

	cp "$out/.config" "$out/build/.config"
	in_tree make -C /cache/linux O=/cache/kernels/stock/build -j"$(nproc)" \
		KERNELRELEASE="$(<"$out/release")" olddefconfig modules_prepare
	grep -qx CONFIG_RUST=y "$out/build/.config" || die "this compiler cannot build the kernel's Rust"
	cp "$out/Module.symvers" "$out/build"
}

setup_kernel() {
	[[ $HOST_ARCHITECTURE == amd64 ]] || die "a kernel for x86-64, as the lab has, needs an x86-64 host"
	setup_tree
	step stock-linux "$TESTED_VERSION" "Debian's Linux $TESTED_VERSION and its source (about 1 minute)" \
		fetch_stock_kernel
	if [[ $(<"$CACHE/kernels/stock/version") != "$TESTED_VERSION" && ! -v UNTESTED_KERNEL ]]; then
		UNTESTED_KERNEL=$(<"$CACHE/kernels/stock/version")
		export UNTESTED_KERNEL
		say "set-up: this is Linux $UNTESTED_KERNEL, since the tested $TESTED_VERSION could not be fetched"
	fi
	step stock-metadata "$(<"$CACHE/kernels/stock/version")" \
		"Rust metadata for that kernel (about 2 minutes)" prepare_stock_kernel
}
