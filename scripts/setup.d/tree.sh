# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The toolchain tree: the compilers of Debian's kernel, QEMU and the linters.

KBUILD_PACKAGES=(
	gcc g++ make libc6-dev bc bison flex libelf-dev libssl-dev libdw-dev pahole kmod cpio
	xz-utils zstd patch rsync python3 rustc rust-src bindgen
)

TREE_PACKAGES=(
	"${KBUILD_PACKAGES[@]}" clang lld llvm libclang-rt-dev
	# The lab
	cargo ca-certificates qemu-system-x86 busybox-static erofs-utils tshark
	libibverbs-dev libibumad-dev librdmacm-dev pkgconf
	# Checks, the manual and packages
	rust-clippy rustfmt shellcheck mypy python3-pip python3-sphinx git dpkg-dev
)

# What an x86-64 host needs to build modules, programs and packages for arm64, and to boot it.
ARM64_TREE_PACKAGES=(
	'--architectures=amd64,arm64' --skip=check/qemu "${KBUILD_PACKAGES[@]}"
	gcc-aarch64-linux-gnu cargo ca-certificates git dpkg-dev qemu-system-arm
	{libc6-dev,libstd-rust-dev,libibverbs-dev,libibumad-dev,librdmacm-dev,busybox-static}:arm64
)

setup_tree() {
	setup_host
	step tree "$(digest "${TREE_PACKAGES[@]}")" "Debian toolchain tree (about 2 minutes)" \
		make_tree tree 'src:qemu src:seabios' "${TREE_PACKAGES[@]}"
}

# tools_for ARCHITECTURE: sets up the trees that build for it.
tools_for() {
	setup_tree
	[[ $1 != "$HOST_ARCHITECTURE" ]] || return 0
	[[ $1 == arm64 ]] || die "building for x86-64 needs an x86-64 host"
	step arm64-tree "$(digest "${ARM64_TREE_PACKAGES[@]}")" "toolchain tree for arm64 (about 2 minutes)" \
		make_tree arm64-tree src:qemu "${ARM64_TREE_PACKAGES[@]}"
}
