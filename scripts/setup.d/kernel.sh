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

SERIES=7.3

# Backports keeps only the last few point releases, so the newest with a signed
# image is looked up here, and all its packages are taken at that one version.
fetch_stock_kernel() {
	local out=$CACHE/kernels/stock debs=$CACHE/kernels/debs release version deb

	tree_apt apt-get update
	release=$(tree_apt apt-cache pkgnames "linux-image-$SERIES." |
		sed -En 's/^linux-image-([0-9.]+\+deb[0-9]+-amd64)$/\1/p' | sort -V | tail -n 1)
	[[ $release ]] || die "Debian's $SUITE-backports has no Linux $SERIES"
	version=$(tree_apt apt-cache show "linux-image-$release" | sed -n 's/^Version: //p' | sort -V | tail -n 1)

	rm -rf "$out" "$debs" "$CACHE/linux"
	mkdir -p "$out/build" "$debs/partial" "$CACHE/linux"
	in_tree env -C /cache/kernels/debs apt-get -o Dir::State::Lists=/cache/apt/lists \
		-o Dir::Cache=/cache/apt -o APT::Sandbox::User=root -o Acquire::Retries=3 download \
		linux-{base,binary,modules,headers}-"$release=$version" "linux-source-$SERIES=$version"
	for deb in "$debs"/*.deb; do
		dpkg-deb -x "$deb" "$debs/root"
	done

	tar -xf "$debs/root/usr/src/linux-source-$SERIES.tar.xz" -C "$CACHE/linux" \
		--strip-components=1 --no-same-owner
	mv "$debs/root/usr/lib/modules/$release" "$out/modules"
	mv "$out/modules/vmlinuz" "$out"
	rm -f "$out"/modules/{build,source}
	cp "$debs/root/usr/src/linux-headers-$release"/{.config,Module.symvers} "$out"
	printf '%s\n' "$release" >"$out/release"
	printf '%s\n' "$version" >"$out/version"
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
	setup_tree
	step stock-kernel "$SERIES" "Debian's Linux $SERIES and its source (about 1 minute)" \
		fetch_stock_kernel
	step stock-metadata "$(<"$CACHE/kernels/stock/version")" \
		"Rust metadata for that kernel (about 2 minutes)" prepare_stock_kernel
}
