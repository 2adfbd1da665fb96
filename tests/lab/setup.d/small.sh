# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Kernels that the lab builds itself, from `tinyconfig` and a few options.

shares_stock_source() {
	[[ $(kernel_field "$1" version) == "$TESTED_VERSION" ]]
}

# kernel_make NAME ARGUMENT...
kernel_make() {
	local source=/cache/kernels/$1/source tools=()

	# KASAN with Rust needs LLVM, as CFI does, and LLVM builds for every architecture.
	! shares_stock_source "$1" || source=/cache/linux tools=(LLVM=1)
	[[ $(kernel_architecture "$1") == amd64 ]] || tools+=(ARCH=arm64)
	in_tree make -C "$source" O="/cache/kernels/$1/build" "${tools[@]}" \
		LOCALVERSION="-$(kernel_field "$1" flavour)" "${@:2}"
}

# configure_kernel NAME OPTIONS
configure_kernel() {
	local config=$CACHE/kernels/$1/build/.config missing

	mkdir -p "${config%/*}"
	kernel_make "$1" tinyconfig
	printf '%s\n' "$2" >>"$config"
	kernel_make "$1" olddefconfig
	missing=$(grep ^CONFIG <<<"$2" | grep -vxFf "$config" || true)
	[[ -z $missing ]] || die "the $1 kernel cannot have ${missing//$'\n'/, }"
}

# build_kernel NAME: builds a configured kernel, and gives its folder the usual shape.
build_kernel() {
	local out=$CACHE/kernels/$1 image=arch/x86/boot/bzImage

	[[ $(kernel_architecture "$1") == amd64 ]] || image=arch/arm64/boot/Image
	kernel_make "$1" -j"$(nproc)" "${image##*/}" modules
	rm -rf "$out/install" "$out/modules"
	kernel_make "$1" INSTALL_MOD_PATH="/cache/kernels/$1/install" modules_install
	cp "$out/build/include/config/kernel.release" "$out/release"
	cp "$out/build/$image" "$out/vmlinuz"
	mv "$out/install/lib/modules/$(<"$out/release")" "$out/modules"
	rm -rf "$out/install" "$out/modules/build"
}

# small_options NAME: the last setting of each option. A change to a comment rebuilds nothing.
small_options() {
	local folder=$SRC/tests/lab/config

	sed '/^# The checks/,$d' "$folder/debug.config" | cat - "$folder"/{small,"$(kernel_field "$1" flavour)"}.config |
		tac | awk 'match($0, /^(# )?CONFIG_/) { split(substr($0, RLENGTH + 1), name, /[= ]/); if (!seen[name[1]]++) print }' | tac
}

# What was built from another version goes too: the new files may be older than its objects.
fetch_small_kernel() {
	rm -rf "$CACHE/kernels/$1"
	fetch_source "kernels/$1/source" "$2"
}

prepare_small_kernel() {
	rm -f "$CACHE/kernels/$1/build/Module.symvers"
	configure_kernel "$1" "$(small_options "$1")"
	kernel_make "$1" -j"$(nproc)" modules_prepare
}

# This tree knows none of the kernel's symbols, until image_small has built it.
tree_prepared() {
	local version

	if shares_stock_source "$1"; then
		setup_kernel
		version=$(<"$CACHE/kernels/stock/version")
	else
		version=$(kernel_field "$1" version)
		step "$1-source" "$version" "the source of Linux $version (under a minute)" fetch_small_kernel "$1" "$version"
	fi
	step "$1-prepared" "$(digest "$version" "$(small_options "$1")")" \
		"Rust metadata for the kernel $1 (about 2 minutes)" prepare_small_kernel "$1"
}

tree_small() {
	tree_prepared "$1"
}

image_small() {
	step "$1-kernel" "$(<"$CACHE/stamps/$1-prepared")" "the small kernel $1 (about 8 minutes, once)" build_kernel "$1"
}
