# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A small kernel with lockdep, KASAN, kmemleak, DMA debugging and fault injection.

# KASAN with Rust needs LLVM.
debug_make() {
	in_tree make -C /cache/linux O=/cache/kernels/debug/build LLVM=1 LOCALVERSION=-debug "$@"
}

build_debug_kernel() {
	local out=$CACHE/kernels/debug wanted=$SRC/tests/lab/config/debug.config missing

	mkdir -p "$out/build"
	debug_make tinyconfig
	cat "$wanted" >>"$out/build/.config"
	debug_make olddefconfig
	missing=$(grep ^CONFIG "$wanted" | grep -vxFf "$out/build/.config" || true)
	[[ -z $missing ]] || die "the debug kernel cannot have ${missing//$'\n'/, }"

	debug_make -j"$(nproc)" bzImage modules
	rm -rf "$out/install" "$out/modules"
	debug_make INSTALL_MOD_PATH=/cache/kernels/debug/install modules_install
	cp "$out/build/include/config/kernel.release" "$out/release"
	cp "$out/build/arch/x86/boot/bzImage" "$out/vmlinuz"
	mv "$out/install/lib/modules/$(<"$out/release")" "$out/modules"
	rm -rf "$out/install" "$out/modules/build"
}

setup_debug() {
	setup_kernel
	step debug-kernel "$(digest "$(<"$CACHE/kernels/stock/version")" "$(<"$SRC/tests/lab/config/debug.config")")" \
		"debug kernel (about 25 minutes, once)" build_debug_kernel
}
