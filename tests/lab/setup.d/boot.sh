# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the lab needs to boot a kernel of $CACHE/kernels: an image of its
# modules, an initramfs, and the choice between KVM and emulation.

# What the initramfs needs to assemble the root, built in or as modules.
BOOT_MODULES=(virtio_pci virtio_console virtio_blk erofs overlay 9pnet_virtio 9p)

# boot_modules KERNEL: on arm64, no PCI device is probed before the driver of its IOMMU is there.
boot_modules() {
	[[ $(kernel_architecture "$1") != arm64 ]] || echo virtio_iommu
	printf '%s\n' "${BOOT_MODULES[@]}"
}

# busybox_for ARCHITECTURE
busybox_for() {
	echo "$CACHE/$(tree_for "$1")/usr/bin/busybox"
}

# Modules are stored uncompressed: an emulated CPU unpacks them slowly.
build_boot_images() {
	local kernel=/cache/kernels/$1 here=$CACHE/kernels/$1 release module

	release=$(<"$here/release")
	rm -rf "$here"/{root,initramfs,index}
	mkdir -p "$here/root/usr/lib/modules" "$here"/initramfs/{bin,modules}
	cp -al "$here/modules" "$here/root/usr/lib/modules/$release"
	find "$here/root" -name '*.ko.xz' -print0 | xargs -0r -P"$(nproc)" -n 200 xz -df
	in_tree depmod -b "$kernel/root/usr" "$release"
	in_tree mkfs.erofs --quiet --all-root "$kernel/modules.erofs" "$kernel/root"

	boot_modules "$1" | in_tree xargs modprobe -d "$kernel/root/usr" -S "$release" --show-depends -a >"$here/depends"
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' "$here/depends" | while read -r module; do
		cp "$CACHE/${module#/cache/}" "$here/initramfs/modules"
		printf '%s\n' "${module##*/}" >>"$here/initramfs/modules/order"
	done
	cp "$(busybox_for "$(kernel_architecture "$1")")" "$here/initramfs/bin"
	install "$SRC/tests/lab/rootfs/initramfs-init" "$here/initramfs/init"
	in_tree env -C "$kernel/initramfs" sh -c 'find . | cpio --quiet -o -H newc -R 0:0' >"$here/initramfs.cpio"
}

# setup_boot [KERNEL]
setup_boot() {
	local kernel=${1-stock}

	setup_kernel
	tools_for "$(kernel_architecture "$kernel")"
	step "boot-$kernel" "$(digest "$(stat -c %y "$CACHE/kernels/$kernel/vmlinuz")" "$(boot_modules "$kernel")" \
		"$(<"$SRC/tests/lab/rootfs/initramfs-init")")" "boot images for the $kernel kernel" build_boot_images "$kernel"
}

# Some hosts, nested ones above all, offer /dev/kvm and then kill the guest.
try_kvm() {
	local kernel=/cache/kernels/stock accelerator=tcg

	if in_tree timeout 10 qemu-system-x86_64 -accel kvm -cpu host -M q35 -m 512 -nodefaults -display none \
		-no-reboot -serial stdio -kernel $kernel/vmlinuz -initrd $kernel/initramfs.cpio \
		-append 'console=ttyS0 quiet panic=-1 rdinit=/bin/busybox -- echo kvm works' | grep '^kvm works'; then
		accelerator=kvm
	fi
	echo $accelerator >"$CACHE/accelerator"
}

# Sets ACCELERATOR to kvm or tcg.
setup_accelerator() {
	ACCELERATOR=${LAB_ACCELERATOR:-tcg}
	if [[ -z ${LAB_ACCELERATOR-} && -w /dev/kvm ]]; then
		setup_boot stock
		step accelerator "$(uname -r)" "trial boot with KVM" try_kvm
		ACCELERATOR=$(<"$CACHE/accelerator")
	fi
	export ACCELERATOR
}
