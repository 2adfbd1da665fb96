# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A lab machine as an admin finds it, for tests/install: Debian with systemd,
# udev, DKMS and the stock kernel, and nothing of this project.

MACHINE_PACKAGES=(
	systemd systemd-sysv udev kmod rdma-core ibverbs-utils infiniband-diags opensm iproute2
	ibverbs-providers librdmacm1t64 pciutils procps e2fsprogs ifupdown ifenslave iputils-ping
	dkms gcc libc6-dev make bc bison flex libelf-dev libssl-dev libdw-dev openssl pahole xz-utils
	rustc rust-src bindgen python3
)

build_machine() {
	local release=$1 version=$2 modules=$CACHE/machine/usr/lib/modules/$1/kernel

	rm -rf "$CACHE/machine-debs"
	kernel_debs machine-debs "$version" linux-{base,modules,headers}-"$release" \
		"linux-headers-${release%-*}-common" "linux-kbuild-${release%-*}"
	make_tree machine src:linux-base "${MACHINE_PACKAGES[@]}" "$CACHE"/machine-debs/*.deb
	rm -r "$CACHE/machine-debs"
	# Every install runs depmod, which would take an emulated CPU minutes over all modules.
	find "$modules" -type f ! -path '*/infiniband/core/*' ! -path '*/mthca/*' ! -path '*/ipoib/*' \
		! -path '*/configfs/*' ! -path '*/net/bonding/*' ! -path '*/net/tls/*' ! -path "$modules/lib/*" -delete
	in_tree depmod -b /cache/machine/usr "$release"

	# Not installed, because the test begins without it.
	kernel_debs machine/root "$version" "linux-source-$SERIES"
}

setup_machine() {
	local stock=$CACHE/kernels/stock

	setup_kernel
	step machine "$(digest "$(<"$stock/version")" "${MACHINE_PACKAGES[@]}")" \
		"a Debian system to install on (about 3 minutes)" \
		build_machine "$(<"$stock/release")" "$(<"$stock/version")"
}
