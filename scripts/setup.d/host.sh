# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The few packages that the host itself needs. Nothing else uses root.

# Each package, and a file that shows that it is installed.
declare -A HOST_PACKAGES=(
	[mmdebstrap]=/usr/bin/mmdebstrap
	[bubblewrap]=/usr/bin/bwrap
	[uidmap]=/usr/bin/newuidmap
	[xz-utils]=/usr/bin/xz
	[ca-certificates]=/etc/ssl/certs/ca-certificates.crt
	[debian-archive-keyring]=/usr/share/keyrings/debian-archive-keyring.gpg
)

setup_host() {
	local package missing=() root=()

	for package in "${!HOST_PACKAGES[@]}"; do
		[[ -e ${HOST_PACKAGES[$package]} ]] || missing+=("$package")
	done
	if ((${#missing[@]})); then
		command -v apt-get >/dev/null || die "set-up needs a Debian or Ubuntu host"
		if ((EUID)); then
			command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
			root=(sudo)
		fi
		say "set-up: installing on this host: ${missing[*]}"
		# One unreachable third-party source makes the update fail, and need not stop us.
		"${root[@]}" apt-get -qq update >&2 || true
		"${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y install "${missing[@]}" >&2 ||
			die "as root, run: apt-get install ${missing[*]}"
	fi
	[[ $HOST_ARCHITECTURE == @(amd64|arm64) ]] || die "set-up needs an x86-64 or arm64 host; elsewhere, build with KDIR"
	bwrap --unshare-pid --ro-bind / / true 2>/dev/null ||
		die "bwrap may not create namespaces here; allow unprivileged user namespaces, or run as root"
}
