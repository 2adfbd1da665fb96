# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a machine needs to build the modules for one of its kernels, where each distribution keeps
# that, and what it calls the package. Needs lib.sh.

# shellcheck source=scripts/package/node/releases.sh
. "${BASH_SOURCE[0]%/*}/releases.sh"

# The first that knows the Rust version which scripts/Makefile.bindgen asks for.
OLDEST_BINDGEN=0.71

# Prints ubuntu, debian, fedora or arch, also on one that derives from them, or else other.
distribution() {
	local name

	# shellcheck source=/dev/null
	for name in $(. /etc/os-release 2>/dev/null && echo "${ID-} ${ID_LIKE-}"); do
		[[ $name != @(ubuntu|debian|fedora|arch) ]] || { echo "$name" && return; }
	done
	echo other
}

# to_install PACKAGE: prints the advice to install it.
to_install() {
	case $(distribution) in
	debian | ubuntu) echo "run: apt install $1" ;;
	fedora) echo "run: dnf install $1" ;;
	arch) echo "run: pacman -S $1" ;;
	*) echo "install the package that has $1" ;;
	esac
}

# tool_package COMMAND
tool_package() {
	case $(distribution):$1 in
	fedora:bindgen) echo bindgen-cli ;;
	arch:bindgen) echo rust-bindgen ;;
	arch:python3) echo python ;;
	*:ld.lld) echo lld ;;
	*:llvm-ar) echo llvm ;;
	*) echo "$1" ;;
	esac
}

# headers_package RELEASE
headers_package() {
	case $(distribution):$1 in
	debian:*-pve) echo "proxmox-headers-$1" ;;
	debian:* | ubuntu:*) echo "linux-headers-$1" ;;
	fedora:*) echo "kernel-devel-$1" ;;
	arch:*) echo "$(cat "/lib/modules/$1/pkgbase" 2>/dev/null || echo linux)-headers" ;;
	*) echo "/lib/modules/$1/build" ;;
	esac
}

# to_get_rustc VERSION: prints how to get the distribution's build of that version.
to_get_rustc() {
	case $(distribution) in
	ubuntu) to_install "rustc-${1%.*}" ;;
	fedora) to_install "rust-$1" ;;
	arch) echo "install version $1 of the package rust, with pacman -U if it is no longer the newest" ;;
	debian) echo "install version $1 of the package rustc" ;;
	*) echo "install the kernel's compiler" ;;
	esac
}

# to_hold OLD NEW: prints how to keep booting the kernel OLD.
to_hold() {
	case $(distribution):$1 in
	debian:*-pve) echo "run: proxmox-boot-tool kernel pin $1" ;;
	debian:* | ubuntu:*) echo "run: apt-mark hold linux-image-$1 && apt remove linux-image-$2" ;;
	fedora:*) echo "run: grubby --set-default /boot/vmlinuz-$1, and add excludepkgs=kernel* to /etc/dnf/dnf.conf" ;;
	arch:*) echo "put it and its headers back with pacman -U from /var/cache/pacman/pkg, and list them under IgnorePkg in /etc/pacman.conf" ;;
	*) echo "make it the boot loader's default, and keep its package from being removed" ;;
	esac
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

# kernel_rustc RELEASE: prints the rustc that built that kernel, or fails.
#
# No other can read the kernel's metadata. One of rustup's often hides it on the path.
kernel_rustc() {
	local wanted rustc

	wanted=$(kernel_option "$1" RUSTC_VERSION_TEXT)
	for rustc in ${RUSTC:+"$RUSTC"} rustc /usr/bin/rustc /usr/{,local/}bin/rustc-[0-9]* /usr/lib/rust-*/bin/rustc; do
		[[ $("$rustc" --version 2>/dev/null) != "$wanted" ]] || { command -v "$rustc" && return; }
	done
	return 1
}

# Prints a bindgen that is new enough, or fails.
usable_bindgen() {
	local bindgen version

	for bindgen in ${BINDGEN:+"$BINDGEN"} bindgen /usr/{,local/}bin/bindgen-[0-9]*; do
		version=$("$bindgen" --version 2>/dev/null) || continue
		older "${version#* }" $OLDEST_BINDGEN || { command -v "$bindgen" && return; }
	done
	return 1
}

# packaged_metadata RELEASE: prints the folder in which the distribution has put the metadata of
# that kernel's crates, or fails. Ubuntu's headers have only a link to it, which may lead nowhere.
packaged_metadata() {
	local folder

	for folder in "/lib/modules/$1/build/rust" /usr/src/linux*-lib-rust-"$1"/rust; do
		[[ ! -f $folder/libkernel.rmeta ]] || { echo "$folder" && return; }
	done
	return 1
}

# debian_source RELEASE: prints Debian's package of that kernel's source as NAME=VERSION, or fails.
debian_source() {
	local version

	[[ $1 == *+deb[0-9]* ]] && version=$(package_version "linux-headers-$1") && [[ $version ]] &&
		echo "linux-source-$(series_of "$1")=$version"
}

# source_archive RELEASE: prints the archive of that kernel's source, or fails.
source_archive() {
	local package

	compgen -G "/usr/src/linux-source-$1.tar*" | head -n 1 | grep . && return
	package=$(debian_source "$1") && [[ $(package_version "${package%=*}") == "${package#*=}" ]] &&
		compgen -G "/usr/src/${package%=*}.tar.xz"
}

# build_obstacle RELEASE
#
# Prints, in one sentence, why this machine's own tools cannot build the modules
# for that kernel and what to do about it. Prints nothing if they can.
build_obstacle() {
	local release=$1 wanted found tool tools=(make python3 gcc)

	if too_old "$release"; then
		echo "Linux $release is too old for these drivers; install ${SUPPORTED[0]} or later"
		return
	elif [[ ! -f /lib/modules/$release/build/.config ]]; then
		echo "the headers of Linux $release are missing; $(to_install "$(headers_package "$release")")"
		return
	elif [[ $(kernel_option "$release" RUST) != y ]]; then
		echo "Linux $release was built without Rust; install a kernel that has CONFIG_RUST=y"
		return
	elif ! kernel_rustc "$release" >/dev/null; then
		wanted=$(kernel_option "$release" RUSTC_VERSION_TEXT)
		found=$(rustc --version 2>/dev/null) || found='no rustc'
		echo "Linux $release needs $wanted, but this machine has $found;" \
			"$(to_get_rustc "$(cut -d ' ' -f 2 <<<"$wanted")")"
		return
	elif ! usable_bindgen >/dev/null; then
		echo "bindgen $OLDEST_BINDGEN or later is missing; $(to_install "$(tool_package bindgen)")"
		return
	fi

	[[ $(kernel_option "$release" CC_IS_CLANG) != y ]] || tools=(make python3 clang ld.lld llvm-ar)
	for tool in "${tools[@]}"; do
		command -v "$tool" >/dev/null || { echo "$tool is missing; $(to_install "$(tool_package "$tool")")" && return; }
	done

	if packaged_metadata "$release" >/dev/null || source_archive "$release" >/dev/null; then
		return 0
	elif wanted=$(debian_source "$release"); then
		echo "the source of Linux $release is missing; $(to_install "$wanted")"
	elif [[ $(distribution) == ubuntu ]]; then
		echo "the Rust metadata of Linux $release is missing; $(to_install "linux-lib-rust-$release")"
	else
		echo "the headers of Linux $release have no Rust metadata;" \
			"put that kernel's source, with its patches, in /usr/src/linux-source-$release.tar.xz"
	fi
}

# Prints the newest kernel that has the Rust driver. An upgrade may have deleted the running one's.
newest_with_rust() {
	local kernel

	{
		[[ $(running_driver) != rust ]] || uname -r
		for kernel in /lib/modules/*; do
			! rust_module "${kernel##*/}" >/dev/null || echo "${kernel##*/}"
		done
	} | sort -V | tail -n 1
}

# announce_fallback RELEASE REASON: tells the admin what a kernel without the modules means.
announce_fallback() {
	local old

	echo "ib-rust: the C driver stays in charge, because $2"
	too_old "$1" || echo "ib-rust: to try again, run: ib-rust-rebuild $1"
	! wants_fast_registration || echo "ib-rust: WARNING: under Linux $1, $WITHOUT_FAST_REGISTRATION"
	old=$(newest_with_rust)
	if [[ $old ]] && older "$old" "$1"; then
		echo "ib-rust: to stay on Linux $old, $(to_hold "$old" "$1")"
	fi
} >&2
