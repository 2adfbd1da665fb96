# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The stock kernel as an ELF file, which QEMU starts at its PVH entry. That saves an emulated CPU
# the unpacking on every boot.

unpack_kernel() {
	local image=$CACHE/kernels/stock/$IMAGE

	in_tree /cache/linux/scripts/extract-vmlinux /cache/kernels/stock/vmlinuz >"$image.new"
	mv "$image.new" "$image"
}

# Sets IMAGE to its name in the stock kernel's folder.
setup_unpacked() {
	IMAGE=vmlinux.pvh
	setup_kernel
	step stock-unpacked "$(stat -c %y "$CACHE/kernels/stock/vmlinuz")" "unpacking the stock kernel" unpack_kernel
}
