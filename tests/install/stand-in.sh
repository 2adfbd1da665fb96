#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an admin does and sees on a stand-in for another distribution: stand-in.sh STEP
#
# distributions.sh runs each step on a fresh system, which has the stock kernel's parts in $PARTS.

# shellcheck source=tests/install/lib.sh
. "${0%/*}/lib.sh"

PARTS=/usr/src/.kernel
RUST=$(rustc --version | cut -d ' ' -f 2)
C_MODULE=kernel/drivers/infiniband/hw/mthca/ib_mthca.ko.xz

# fake FILE TEXT: a program that prints the text.
fake() {
	printf '#!/bin/sh\necho %s\n' "$2" | install /dev/stdin "$1"
}

# system ID [ID_LIKE]
system() {
	rm /etc/os-release
	printf 'ID=%s\nID_LIKE="%s"\n' "$1" "${2-}" >/etc/os-release
	# DKMS signs with Debian's sign-file, wherever that is. Signing is tested on the machine.
	echo 'sign_file=/bin/true' >/etc/dkms/framework.conf
}

# kernel RELEASE: installs it, without headers. It is also the one that the doctor sees running.
kernel() {
	RELEASE=$1
	install -D "$PARTS/${C_MODULE##*/}" "/lib/modules/$1/$C_MODULE"
	touch "/lib/modules/$1"/modules.{order,builtin,builtin.modinfo}
	depmod "$1"
	fake /usr/local/bin/uname "\"\$([ \"\$1\" = -r ] && echo $1 || /usr/bin/uname \"\$@\")\""
}

# headers FOLDER: installs those of $RELEASE there.
headers() {
	mkdir -p "${1%/*}"
	cp -al $PARTS/headers "$1" 2>/dev/null || cp -a --remove-destination $PARTS/headers/. "$1"
	sed -i "s/.*/$RELEASE/" "$1/include/config/kernel.release"
	sed -i "s/\".*\"/\"$RELEASE\"/" "$1/include/generated/utsrelease.h"
	[[ -e /lib/modules/$RELEASE/build ]] || ln -s "$1" "/lib/modules/$RELEASE/build"
}

# A kernel whose headers have the metadata.
complete_kernel() {
	kernel "$1"
	headers "/usr/src/kernels/$1"
	cp -al $PARTS/rust "/usr/src/kernels/$1"
}

# Installs the source with two empty Rust modules in place of the drivers, which take minutes to build.
install_small_source() {
	local name

	make -C "$CHECKOUT" install-dkms
	SOURCE=$(echo /usr/src/ib-rust-*)
	echo 'obj-m := ib_mthca.o ib_ehca.o' >"$SOURCE/Kbuild"
	for name in ib_mthca ib_ehca; do
		cat >"$SOURCE/$name.rs" <<-END
			//! Empty.
			use kernel::prelude::*;
			module! { type: Empty, name: "$name", description: "Empty", license: "GPL", }
			#[used]
			#[link_section = ".modinfo"]
			static VERSION: [u8; 10] = *b"version=1\\0";
			struct Empty;
			impl kernel::Module for Empty {
				fn init(_: &'static ThisModule) -> Result<Self> { Ok(Self) }
			}
		END
	done
}

doctor_says() {
	expect_match doctor "$("$CHECKOUT/scripts/doctor" | grep ^build:)" "$1"
}

# without COMMAND REGEX: the doctor says that while the command is missing.
without() {
	mv "/usr/bin/$1" /usr/bin/.hidden
	doctor_says "$2"
	mv /usr/bin/.hidden "/usr/bin/$1"
}

# Ours is what modprobe takes for $RELEASE, and the kernel's own is where the fallback looks.
installed() {
	cat /var/log/ib-rust-*.log 2>/dev/null || :
	expect_match "modprobe's choice" "$(modinfo -k "$RELEASE" -n ib_mthca)" '/(updates|extra)/'
	expect_match vermagic "$(modinfo -k "$RELEASE" -F vermagic ib_ehca)" "^$RELEASE "
	cmp "$PARTS/${C_MODULE##*/}" "/lib/modules/$RELEASE/$C_MODULE"
}

uninstalls() {
	manual make-uninstall
	expect_eq "what is left" "$(find /etc /usr/{local,src} /var/lib/dkms -maxdepth 3 -name '*ib-rust*' ! -name 'linux-*')" ''
	expect_match "modprobe's choice" "$(modinfo -k "$RELEASE" -n ib_mthca)" /kernel/drivers/
}

# The kernel's compilers have versions in their names, and those without are others.
ubuntu_layout() {
	system ubuntu debian
	kernel 7.3.0-15-generic
	doctor_says "apt install linux-headers-$RELEASE$"
	headers "/usr/src/linux-headers-$RELEASE"
	ln -s ../linux-lib-rust-7.3.0-15/rust "/usr/src/linux-headers-$RELEASE/rust"

	mv /usr/bin/rustc /usr/bin/.rustc
	fake /usr/bin/rustc 'rustc 1.99.0'
	doctor_says "has rustc 1\.99\.0; run: apt install rustc-${RUST%.*}$"
	mv /usr/bin/.rustc "/usr/bin/rustc-${RUST%.*}"

	mv /usr/bin/bindgen /usr/bin/.bindgen
	fake /usr/bin/bindgen 'bindgen 0.66.1'
	doctor_says "bindgen 0\.71 or later is missing"
	mv /usr/bin/.bindgen /usr/bin/bindgen-0.71

	doctor_says "apt install linux-lib-rust-$RELEASE$"
	mkdir "/usr/src/linux-lib-rust-$RELEASE"
	cp -al $PARTS/rust "/usr/src/linux-lib-rust-$RELEASE"
	doctor_says "yes, with"
}

step_ubuntu() {
	ubuntu_layout
	install_small_source
	dkms install "ib-rust/${SOURCE##*/ib-rust-}" || { cat /var/lib/dkms/ib-rust/*/build/make.log && false; }
	installed
	uninstalls
}

step_drivers() {
	ubuntu_layout
	manual install-dkms-source || { cat /var/log/ib-rust-*.log && false; }
	installed
	expect_match version "$(modinfo -k "$RELEASE" -F version ib_mthca)" '^[0-9]+\.[0-9]+\.[0-9]+'
}

step_fedora() {
	system fedora
	kernel 7.3.8-200.fc45.x86_64
	doctor_says "dnf install kernel-devel-$RELEASE$"
	complete_kernel "$RELEASE"
	without rustc "dnf install rust-$RUST$"
	without bindgen "dnf install bindgen-cli$"
	install_small_source
	# One of rustup's comes first on the path.
	fake /usr/local/bin/rustc 'rustc 1.99.0'
	/etc/kernel/install.d/96-ib-rust.install remove "$RELEASE" /boot/entry
	expect_eq "DKMS after a removal" "$(dkms status)" ''
	/etc/kernel/install.d/96-ib-rust.install add "$RELEASE" /boot/entry "/lib/modules/$RELEASE/vmlinuz"
	installed
	uninstalls
}

step_arch() {
	system endeavouros arch
	kernel 7.3.8-1-lts
	echo linux-lts >"/lib/modules/$RELEASE/pkgbase"
	doctor_says "pacman -S linux-lts-headers$"
	headers "/lib/modules/$RELEASE/build"
	cp -a $PARTS/rust "/lib/modules/$RELEASE/build"
	without rustc "version $RUST of the package rust,"
	without bindgen "pacman -S rust-bindgen$"
	install_small_source
	"$(sed -n 's/^Exec = //p' /etc/pacman.d/hooks/*-ib-rust.hook)"
	installed
	uninstalls
}

step_proxmox() {
	system debian
	kernel 7.3.8-2-pve
	doctor_says "apt install proxmox-headers-$RELEASE$"
	headers "/usr/src/linux-headers-$RELEASE"
	doctor_says "no Rust metadata; put .* in /usr/src/linux-source-$RELEASE\.tar\.xz$"

	mkdir /tmp/linux
	# shellcheck disable=SC2016 # For make.
	printf 'olddefconfig:\n\techo "# Linux/x86 7.0.1 Kernel Configuration" >$(O)/.config\n' >/tmp/linux/Makefile
	tar -C /tmp -cJf "/usr/src/linux-source-$RELEASE.tar.xz" linux
	doctor_says "yes, with"
	install_small_source
	expect_failure ib-rust-rebuild
	expect_match log "$(cat /var/log/ib-rust-*.log)" "holds Linux 7\.0\.1, but $RELEASE is [0-9]"
}

step_other() {
	system gentoo
	complete_kernel 6.12.1-gentoo
	install_small_source
	dkms add "ib-rust/${SOURCE##*/ib-rust-}"
	expect_match DKMS "$(dkms autoinstall 2>&1)" 'was skipped'
	doctor_says "too old for these drivers; install 7\.[0-9]+ or later$"
	complete_kernel 7.3.8-gentoo
	dkms autoinstall
	installed
}

step_newer_kernel() {
	local hook=/etc/kernel/postinst.d/ib-rust output

	system ubuntu debian
	complete_kernel 9.0.0-1-generic
	install_small_source
	doctor_says "perhaps: .* newest Linux that is tested"
	expect_match hook "$($hook "$RELEASE" 2>&1)" 'building for Linux 9.*it may fail'
	installed

	complete_kernel 9.1.0-1-generic
	echo 'use kernel::gone;' >>"$SOURCE/ib_mthca.rs"
	output=$($hook "$RELEASE" 2>&1)
	expect_match hook "$output" "stays in charge, because the build for Linux $RELEASE failed; read /var/log/.*\
to stay on Linux 9.0.0-1-generic, run: apt-mark hold linux-image-9.0.0-1-generic && apt remove linux-image-$RELEASE$"
	expect_failure grep NFS <<<"$output"

	rm "/lib/modules/$RELEASE/build"
	echo 'options ib_mthca num_qp=1024 fast_registration=1' >/etc/modprobe.d/a.conf
	expect_match hook "$($hook "$RELEASE" 2>&1)" "WARNING: under Linux $RELEASE, NFS, NVMe, iSER and RDS cannot connect"
	echo 'options ib_mthca fast_registration=0' >/etc/modprobe.d/b.conf
	output=$($hook "$RELEASE" 2>&1)
	expect_failure grep NFS <<<"$output"
}

strict
"step_$1"
