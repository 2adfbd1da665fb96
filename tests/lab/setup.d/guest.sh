# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guests' root file system: one read-only image for each set of packages.

GUEST_PACKAGES=(
	opensm infiniband-diags ibverbs-utils ibverbs-providers rdma-core rdmacm-utils perftest
	srptools python3-pyverbs iproute2 iputils-ping netcat-openbsd pciutils kmod procps psmisc
	less xxd dnsmasq-base
)

build_guest_image() {
	local image=$1

	shift
	mkdir -p "$CACHE/guests"
	bootstrap none "$@" | in_tree mkfs.erofs --quiet --tar=f "/cache/$image.new"
	mv "$CACHE/$image.new" "$CACHE/$image"
}

# setup_guest [PACKAGE...]
#
# Sets GUEST_IMAGE to the image, relative to the cache, that has these packages too. A package
# that starts with a slash is a file, and the image is made again when that changes.
setup_guest() {
	local package packages key contents=''

	setup_tree
	# That step also fetches the package lists, in which further packages are looked up.
	(($# == 0)) || setup_kernel
	mapfile -t packages < <(printf '%s\n' "${GUEST_PACKAGES[@]}" "$@" | LC_ALL=C sort -u)
	key=$(digest "${packages[@]}")
	GUEST_IMAGE=guests/$key.erofs
	for package; do
		if [[ $package == /* ]]; then
			contents+=$(sha256sum <"$package")
		elif [[ ! -f $CACHE/$GUEST_IMAGE ]]; then
			tree_apt apt-cache showpkg "$package" 2>/dev/null | grep -xF "Package: $package" >/dev/null ||
				die "Debian $SUITE has no package $package"
		fi
	done
	step "guest-$key" "$key$contents" "guest system${*:+ with $*} (about 1 minute)" \
		build_guest_image "$GUEST_IMAGE" "${packages[@]}"
}
