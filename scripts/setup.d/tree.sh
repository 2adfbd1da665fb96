# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The toolchain tree: the compilers of Debian's kernel, QEMU and the linters.

TREE_PACKAGES=(
	# Kernels and modules
	gcc g++ make libc6-dev bc bison flex libelf-dev libssl-dev libdw-dev pahole kmod cpio
	xz-utils zstd patch rsync python3 rustc rust-src bindgen clang lld llvm libclang-rt-dev
	# The lab
	cargo ca-certificates qemu-system-x86 busybox-static erofs-utils tshark
	libibverbs-dev libibumad-dev librdmacm-dev pkgconf
	# Checks, the manual and packages
	rust-clippy rustfmt shellcheck mypy python3-pip python3-sphinx git dpkg-dev
)

setup_tree() {
	setup_host
	step tree "$(digest "${TREE_PACKAGES[@]}")" "Debian toolchain tree (about 2 minutes)" \
		make_tree tree 'src:qemu src:seabios' "${TREE_PACKAGES[@]}"
}
