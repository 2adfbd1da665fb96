# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The guests' root file system: one read-only image for each set of packages.

GUEST_PACKAGES=(
	opensm infiniband-diags ibverbs-utils ibverbs-providers rdma-core rdmacm-utils perftest
	srptools python3-pyverbs iproute2 iputils-ping netcat-openbsd pciutils kmod procps psmisc
	less xxd dnsmasq-base
)

# The host cannot run the scripts of arm64 packages, so those are only unpacked. The hook does what
# the guests need of those scripts.
# shellcheck disable=SC2016 # For mmdebstrap's shell, where $1 is the new tree.
UNPACK_ARM64=(--architectures=arm64 --variant=extract '?essential' mawk --extract-hook='cd "$1" &&
	cp usr/share/base-passwd/passwd.master etc/passwd && cp usr/share/base-passwd/group.master etc/group &&
	cp usr/share/base-files/profile usr/share/libc-bin/nsswitch.conf etc &&
	ln -s /run var/run && ln -s mawk usr/bin/awk && ln -s nc.openbsd usr/bin/nc &&
	ln -s which.debianutils usr/bin/which && rm -f var/cache/apt/archives/*.deb')

build_guest_image() {
	local image=$1

	shift
	mkdir -p "$CACHE/guests"
	bootstrap none "$@" | in_tree mkfs.erofs --quiet --tar=f "/cache/$image.new"
	mv "$CACHE/$image.new" "$CACHE/$image"
}

# setup_guest [PACKAGE...]
#
# Sets GUEST_IMAGE to the image for ARCHITECTURE, relative to the cache, that has these packages too.
# A package that starts with a slash is a file, and the image is made again when that changes.
setup_guest() {
	local package packages key contents=''

	setup_tree
	# That step also fetches the package lists, in which further packages are looked up.
	(($# == 0)) || setup_kernel
	mapfile -t packages < <(printf '%s\n' "${GUEST_PACKAGES[@]}" "$@" | LC_ALL=C sort -u)
	if [[ ${ARCHITECTURE-} == arm64 ]]; then
		packages+=("${UNPACK_ARM64[@]}")
		(($# == 0)) || step apt-arm64 "$SUITE" "the list of packages for arm64" tree_apt apt-get update
	fi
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
