# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A big-endian pSeries kernel with Rust, and the toolchain that builds it.
#
# $CACHE/kernels/power holds
#   source/        Debian's source with the patches
#   build/         a tree that builds modules for it
#   vmlinux.plain  the kernel with the patch of tests/lab/power alone
#   vmlinux        the same with the lab's stand-in for an eHCA's hypervisor

# Rust on PowerPC needs a newer compiler than Debian's kernel is built with.
POWER_PACKAGES=(
	gcc make libc6-dev bc bison flex libelf-dev libssl-dev kmod cpio patch python3 rustc rust-src
	bindgen clang lld llvm qemu-system-ppc gcc-powerpc64-linux-gnu libc6-dev-ppc64-cross ca-certificates
)
POWER_PATCH=$SRC/tests/lab/power/powerpc-enable-rust-on-big-endian.patch
POWER_STANDIN=("$SRC"/tests/lab/power/{standin-hooks.patch,ehca_standin.c})

in_power_tree() {
	IB_RUST_TREE=power-tree in_tree "$@"
}

power_make() {
	in_power_tree make -C /cache/kernels/power/source O=/cache/kernels/power/build \
		ARCH=powerpc LLVM=1 -j"$(nproc)" "$@"
}

# patch_power_source PATCH...: makes the source afresh. patch(1) replaces the
# files that it changes, so the hard links leave Debian's own source as it was.
patch_power_source() {
	local source=$CACHE/kernels/power/source file

	rm -rf "$source"
	mkdir -p "$CACHE/kernels/power/build"
	cp -al "$CACHE/linux" "$source"
	for file; do
		in_power_tree patch -d /cache/kernels/power/source -p1 <"$file"
	done
	# Keeps kbuild from rebuilding all the Rust for a patch that it has built before.
	touch -r "$CACHE/stamps/power-tree" "$source"/{arch/powerpc/{Kconfig,Makefile},rust/{Makefile,kernel/bug.rs}}
}

build_power_kernel() {
	local out=$CACHE/kernels/power wanted=$SRC/tests/lab/config/power.config missing

	rm -rf "$out/build" "$CACHE/stamps/power-standin"
	patch_power_source "$POWER_PATCH"
	power_make tinyconfig
	cat "$wanted" >>"$out/build/.config"
	power_make olddefconfig
	missing=$(grep ^CONFIG "$wanted" | grep -vxFf "$out/build/.config" || true)
	[[ -z $missing ]] || die "the POWER kernel cannot have ${missing//$'\n'/, }"
	power_make vmlinux modules
	cp "$out/build/vmlinux" "$out/vmlinux.plain"
}

add_power_standin() {
	local out=$CACHE/kernels/power

	patch_power_source "$POWER_PATCH" "${POWER_STANDIN[0]}"
	cp "${POWER_STANDIN[1]}" "$out/source/arch/powerpc/platforms/pseries"
	power_make vmlinux
	cp "$out/build/vmlinux" "$out/vmlinux"
}

setup_power() {
	local key

	setup_kernel
	step power-tree "$(digest "${POWER_PACKAGES[@]}")" "toolchain tree for POWER (about 3 minutes)" \
		make_tree power-tree 'src:qemu src:rustc' "${POWER_PACKAGES[@]}"
	key=$(digest "$(cat "$CACHE/kernels/stock/version" "$POWER_PATCH" "$SRC/tests/lab/config/power.config")")
	step power-kernel "$key" "big-endian POWER kernel (about 15 minutes, once)" build_power_kernel
	step power-standin "$(digest "$key" "$(cat "${POWER_STANDIN[@]}")")" \
		"the lab's stand-in in that kernel (about 1 minute)" add_power_standin
}

# cross_build KERNEL ARCH [MAKE ARGUMENT...]: this checkout's modules, as a user would build them.
cross_build() {
	IB_RUST_TREE=power-tree "$SRC/scripts/build-modules" "$CACHE/kernels/$1/build" \
		"$BUILD/modules/$1" ARCH="$2" "${@:3}"
}

# pack_power_guest FOLDER: writes FOLDER/power.cpio, the whole system of the POWER guests in FOLDER/nodes.
pack_power_guest() {
	local root=$BUILD/power-guest modules=(ib_kverbs.ko)

	! grep -q ' ehca-power ' "$1/nodes" || modules+=(ib_ehca.ko)
	! grep -q ' mt.*-power rust$' "$1/nodes" || modules+=(ib_mthca.ko)
	cross_build power powerpc TEST_MODULES=y "${modules[@]}"
	rm -rf "$root"
	mkdir -p "$root/c"
	find "$CACHE/kernels/power/build" -name '*.ko' -exec cp -t "$root" {} +
	mv "$root/ib_mthca.ko" "$root/c"
	cp "${modules[@]/#/$BUILD/modules/power/}" "$root"
	in_power_tree powerpc64-linux-gnu-gcc -std=gnu23 -Os -static -Wall -Wextra -Werror \
		-o /build/power-guest/init /src/tests/lab/power/{init,commands}.c
	find "$root" -mindepth 1 -printf '%P\n' |
		in_power_tree cpio --quiet -o -H newc -D /build/power-guest >"$1/power.cpio"
}
