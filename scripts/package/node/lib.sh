# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tools on a lab machine know about its cards, kernels and drivers.

PATH=$PATH:/usr/sbin:/sbin
SERIES=7.3
SOURCE_ARCHIVE=/usr/src/linux-source-$SERIES.tar.xz
# Either of these keeps the C driver in charge.
ROLLBACK_FILE=/etc/ib-rust/use-c
ROLLBACK_WORD=ib_rust.off
# shellcheck disable=SC2034
UDEV_RULES=95-ib-rust.rules IFF_UP=1

die() {
	echo "${0##*/}: $*" >&2
	exit 2
}

# udev discards what its helpers print, so this goes to the kernel's log too.
announce() {
	echo "ib-rust: $*" >&2
	{ echo "<4>ib-rust: $*" >/dev/kmsg; } 2>/dev/null
}

# Prints the sysfs folder of each InfiniHost card.
cards() {
	local card

	for card in /sys/bus/pci/devices/*; do
		[[ -r $card/vendor ]] || continue
		case $(<"$card/vendor"):$(<"$card/device") in
		0x15b3:0x5a44 | 0x15b3:0x6278 | 0x15b3:0x6282 | 0x15b3:0x6274 | 0x15b3:0x5e8c) echo "$card" ;;
		0x1867:0x5a44 | 0x1867:0x6278 | 0x1867:0x6282 | 0x1867:0x6274 | 0x1867:0x5e8c) echo "$card" ;;
		esac
	done
}

# Whether there is a card without a driver, and no card that ours has taken.
refused_every_card() {
	local card refused=1

	for card in $(cards); do
		[[ ! $card/driver -ef /sys/bus/pci/drivers/ib_mthca ]] || return 1
		[[ -e $card/driver ]] || refused=0
	done
	return $refused
}

# service_of PID: prints the systemd service that it belongs to, if any.
service_of() {
	local group

	while read -r group; do
		[[ $group != 0::/system.slice/*.service ]] || echo "${group##*/}"
	done 2>/dev/null <"/proc/$1/cgroup" || :
}

# opensm_port UNIT: prints the port's GUID if that is Debian's OpenSM service, or fails.
opensm_port() {
	[[ $1 =~ ^opensm@(0[xX][[:xdigit:]]{1,16})\.service$ ]] && echo "${BASH_REMATCH[1]}"
}

# insert_module FILE [PARAMETER=VALUE...]: insmod, after the modules that it needs.
insert_module() {
	local dependencies

	IFS=, read -ra dependencies < <(modinfo -F depends "$1")
	((${#dependencies[@]} == 0)) || modprobe -a "${dependencies[@]}"
	insmod "$@"
}

# Prints which ib_mthca is loaded: rust, c or none. Only ours has a version.
running_driver() {
	if [[ -f /sys/module/ib_mthca/version ]]; then
		echo rust
	elif [[ -f /sys/module/ib_mthca/initstate ]]; then
		echo c
	else
		echo none
	fi
}

# c_module RELEASE: prints the path of the kernel's own ib_mthca, if it has one.
c_module() {
	compgen -G "/lib/modules/$1/kernel/drivers/infiniband/hw/mthca/ib_mthca.ko*" | head -n 1 | grep .
}

# rust_module RELEASE: prints the path of ours, if that is what modprobe would load.
rust_module() {
	[[ $(modinfo -k "$1" -F version ib_mthca 2>/dev/null) ]] && modinfo -k "$1" -n ib_mthca
}

# Prints why the admin wants the C driver, or fails.
rollback_reason() {
	if grep -qE "(^| )$ROLLBACK_WORD( |$)" /proc/cmdline; then
		echo "the kernel command line says $ROLLBACK_WORD"
	elif [[ -e $ROLLBACK_FILE ]]; then
		echo "ib-rust-use has chosen it"
	else
		return 1
	fi
}

# kernel_option RELEASE NAME: prints the value of CONFIG_NAME, without quotes.
kernel_option() {
	local config

	for config in "/lib/modules/$1/build/.config" "/boot/config-$1"; do
		if [[ -r $config ]]; then
			sed -En "s/^CONFIG_$2=\"?([^\"]*)\"?$/\1/p" "$config"
			return
		fi
	done
}

# Prints the version of a Debian package that is at least unpacked.
package_version() {
	dpkg-query -W -f '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		sed -En '/^(not-installed|config-files) /!s/.* //p'
}

# build_obstacle RELEASE
#
# Prints, in one sentence, why this machine's own tools cannot build the modules
# for that kernel and what to do about it. Prints nothing if they can.
build_obstacle() {
	local release=$1 headers=/lib/modules/$1/build wanted found tool

	if [[ $release != "$SERIES"[.+-]* ]]; then
		echo "Linux $release is not of the $SERIES series that these drivers are written for; install a $SERIES kernel"
		return
	elif [[ ! -f $headers/.config ]]; then
		echo "the headers of Linux $release are missing; run: apt install linux-headers-$release"
		return
	elif [[ $(kernel_option "$release" RUST) != y ]]; then
		echo "Linux $release was built without Rust; install a kernel that has CONFIG_RUST=y"
		return
	fi

	wanted=$(kernel_option "$release" RUSTC_VERSION_TEXT)
	found=$("${RUSTC:-rustc}" --version 2>/dev/null) || found='no rustc'
	if [[ $found != "$wanted" ]]; then
		echo "Linux $release needs $wanted, but this machine has $found; install the kernel's compiler"
		return
	fi
	for tool in bindgen make gcc python3; do
		command -v $tool >/dev/null || { echo "$tool is missing; run: apt install $tool" && return; }
	done
	[[ ! -f $headers/rust/libkernel.rmeta ]] || return 0

	wanted=$(package_version "linux-headers-$release")
	if [[ -z $wanted ]]; then
		echo "$headers has no Rust metadata; point that link at the tree in which the kernel was built"
	elif [[ $(package_version linux-source-$SERIES) != "$wanted" || ! -f $SOURCE_ARCHIVE ]]; then
		echo "the source of Linux $release is missing; run: apt install linux-source-$SERIES=$wanted"
	fi
}

# Whether the running kernel refuses modules that it cannot verify.
signatures_enforced() {
	grep -qsx Y /sys/module/module/parameters/sig_enforce ||
		grep -qsE '\[(integrity|confidentiality)\]' /sys/kernel/security/lockdown
}
