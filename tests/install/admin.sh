#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an admin does and sees on the machine: admin.sh STEP
#
# machine.sh runs the steps in order, each on the disk that the last one left.

# shellcheck source=tests/install/lib.sh
. /root/ib-rust/tests/install/lib.sh
# shellcheck source=tests/selftests/lib/nodes.sh
. "$CHECKOUT/tests/selftests/lib/nodes.sh"
export DEBIAN_FRONTEND=noninteractive PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
PATIENCE=300
RELEASE=$(cat /root/release)
VERSION=$(cat /root/version)
STOCK=/lib/modules/$RELEASE/kernel/drivers/infiniband/hw/mthca/ib_mthca.ko.xz

c_is_intact() {
	expect_eq "the C module" "$(cksum <"$STOCK")" "$(</root/stock.sum)"
}

# chosen RELEASE PATH: which file modprobe takes for ib_mthca.
chosen() {
	expect_match "modprobe's choice" "$(modinfo -k "$1" -n ib_mthca)" "/${1/+/.}/$2"
}

# stays_with_c RELEASE REGEX: that kernel's hooks succeed, and explain in one line.
stays_with_c() {
	local output

	output=$(run-parts --exit-on-error --arg="$1" /etc/kernel/header_postinst.d 2>&1)
	expect_eq "explanations in '$output'" "$(grep -c '^ib-rust: the C driver stays' <<<"$output")" 1
	expect_match "the explanation" "$output" "because $2"
	chosen "$1" kernel/
}

# Makes a kernel that differs from the stock one only in its name.
upgrade_kernel() {
	local new=/lib/modules/$1

	cp -a "/lib/modules/$RELEASE" "$new"
	rm -rf "$new"/{build,source,updates}
	mkdir "$new/build"
	cp -r "/lib/modules/$RELEASE/build"/{.config,include} "$new/build"
	depmod "$1"
}

step_site() {
	cksum <"$STOCK" >/root/stock.sum
	echo 'options ib_mthca num_qp=32768' >/etc/modprobe.d/site.conf
}

step_install_prebuilt() {
	manual install-prebuilt
}

step_without_source() {
	local output

	output=$(manual install-dkms 2>&1) || fail "$output"
	expect_match apt "$output" "stays in charge, because the source .* apt install linux-source-7.3=7\.3\."
	chosen "$RELEASE" kernel/
}

step_other_compiler() {
	mkdir /tmp/bin
	printf '#!/bin/sh\necho rustc 1.99.0\n' | install /dev/stdin /tmp/bin/rustc
	mv /usr/bin/rustc /root
	PATH=/tmp/bin:$PATH stays_with_c "$RELEASE" "Linux .* needs rustc 1\..* has rustc 1\.99\.0"
	mv /root/rustc /usr/bin
}

step_with_source() {
	dpkg -i /root/linux-source-*.deb
	tail -n 30 /var/log/ib-rust-*.log
	expect_match DKMS "$(dkms status)" ": installed"
	chosen "$RELEASE" updates/dkms/
	expect_eq version "$(modinfo -k "$RELEASE" -F version ib_mthca)" "$VERSION"
	expect_match signer "$(modinfo -k "$RELEASE" -F signer ib_mthca)" DKMS
	c_is_intact
}

step_kernel_upgrades() {
	local new=7.3.99+deb13-amd64

	upgrade_kernel $new
	sed -i /^CONFIG_RUST=/d /lib/modules/$new/build/.config
	stays_with_c $new "Linux .* was built without Rust"

	# Empty metadata passes every check, and then breaks the build itself.
	echo CONFIG_RUST=y >>/lib/modules/$new/build/.config
	install -D /dev/null /lib/modules/$new/build/rust/libkernel.rmeta
	stays_with_c $new "the build for .* failed; read /var/log/ib-rust-"

	mv /lib/modules/{$new,6.12.1-amd64}
	stays_with_c 6.12.1-amd64 "Linux 6.12.1-amd64 is too old"
	rm -r /lib/modules/6.12.1-amd64
	chosen "$RELEASE" updates/dkms/
}

# The mount waits for its first use, since the server and the subnet manager start after this machine.
step_before_upgrade() {
	echo 'options ib_mthca fast_registration=1' >/etc/modprobe.d/storage.conf
	printf '%s\n' 'allow-hotplug ibp1s0' 'iface ibp1s0 inet static' '  address 10.0.0.1/24' >/etc/network/interfaces.d/ipoib
	echo '10.0.0.2:/ /srv nfs rdma,vers=4.2,x-systemd.automount 0 0' >>/etc/fstab
	manual install-dkms
	chosen "$RELEASE" updates/dkms/
	c_is_intact
}

step_upgrade() {
	dpkg -i /root/upgrade/*.deb
	chosen "$(</root/upgrade/release)" updates/dkms/
	chosen "$RELEASE" updates/dkms/
}

step_downgrade() {
	local new

	new=$(</root/upgrade/release)
	# What the package of the kernel's image does, which the machine lacks.
	run-parts --exit-on-error --arg="$new" /etc/kernel/prerm.d
	apt-get --yes purge "linux-base-$new"
	expect_eq "DKMS for $new" "$(dkms status -k "$new" | grep -F "$new" || :)" ''
	chosen "$RELEASE" updates/dkms/
}

names() {
	udevadm settle
	compgen -G '/sys/class/infiniband/*/device/net/*' && compgen -G '/dev/infiniband/umad*' &&
		compgen -G '/dev/infiniband/uverbs*'
}

# runs c|rust: that driver has the card, and udev has made what it made for the first C driver.
runs() {
	wait_for names
	expect_eq "the driver" "$(mthca_language)" "$1"
	[[ -f /root/names ]] || { [[ $1 == c ]] && names >/root/names; }
	wait_for prints "$(</root/names)" names
}

# Likewise, and modprobe has passed on the site's options.
came_up() {
	runs "$1"
	expect_eq num_qp "$(</sys/module/ib_mthca/parameters/num_qp)" 32768
}

logged() {
	expect_match "the kernel's log" "$(dmesg | grep -E 'ib-rust:|ib_mthca')" "$1"
}

step_signature_refused() {
	came_up c
	cat /root/names
	logged "using the C ib_mthca, because the kernel refuses the signature.*mokutil"
	expect_match doctor "$(ib-rust-doctor)" "load: +only if the key of 'DKMS.*driver: +the C ib_mthca"
}

step_dkms_boot() {
	came_up rust
	logged "$VERSION"
	expect_match doctor "$(ib-rust-doctor)" "build: +yes.*the Rust ib_mthca, version $VERSION.*MT25204, driver ib_mthca"
	manual roll-back
	came_up c
	ib-rust-use rust
	came_up rust
	manual remove-packages
	c_is_intact
}

step_by_hand() {
	came_up c
	expect_match doctor "$(manual run-doctor)" "build/ib_mthca.ko, version $VERSION.load: +yes.driver: +the C"
	manual swap-in
	runs rust
	expect_match firmware "$(manual read-firmware)" 'hca_type:MT25204.*fw_ver:1\.2\.0.*board_id:.'
	test -d /sys/module/ib_ehca
	manual swap-out
	came_up c

	manual sign
	expect_eq signer "$(modinfo -F signer ib_mthca)" ib-rust
	ib-rust-use rust
	came_up rust
	manual make-uninstall
	chosen "$RELEASE" kernel/
	expect_eq "what is left" "$(find /usr/local/{lib,sbin} -name '*ib-rust*')" ''
	manual make-install
	chosen "$RELEASE" updates/
	manual make-uninstall

	manual install-prebuilt
}

step_word_on_command_line() {
	local module=/lib/modules/$RELEASE/updates/ib_mthca.ko

	came_up c
	logged "because the kernel command line says ib_rust.off"
	refuses "boot without that word" ib-rust-use rust
	refuses "a package has installed" make -C "$CHECKOUT" modules_install
	manual make-uninstall
	test -f "$module"
}

step_prebuilt_boot() {
	local module=/lib/modules/$RELEASE/updates/ib_mthca.ko guid card

	came_up rust
	# Without this file the selftests take the machine for an admin's, and its card for a real one.
	rm /run/lab/nodes
	manual report
	card=$(realpath /sys/class/infiniband/*/device)
	guid=$(cat /sys/class/infiniband/*/node_guid)
	cat "$CHECKOUT/report.txt"
	expect_match report "$(<"$CHECKOUT/report.txt")" "the Rust ib_mthca.*node_guid:\s+GUID.*# SKIP .*ok [0-9]+ selftests: ib-rust"
	expect_failure grep -iE "${guid#*:}|$(tr -d : <<<"${guid#*:}")|not ok" "$CHECKOUT/report.txt"

	# A module for another kernel, and then a card that the module does not get.
	cp "$module" /root/saved.ko
	rmmod ib_mthca
	sed -i 's/vermagic=7\.3/vermagic=7.2/' "$module"
	modprobe ib_mthca
	came_up c
	logged "because the Rust one does not load"
	mv /root/saved.ko "$module"
	rmmod ib_mthca
	echo nobody >"$card/driver_override"
	modprobe ib_mthca
	logged "because the Rust one could not start any card"
	expect_eq "the driver" "$(mthca_language)" c

	manual remove-packages
}

step_removed() {
	came_up c
	c_is_intact
	expect_eq "what is left" "$(find /etc /usr/{lib,sbin,src} /var/lib/dkms -maxdepth 3 -name '*ib-rust*')" ''
	expect_failure modinfo ib_ehca
	expect_failure grep ib-rust: <(dmesg)
}

trap sync EXIT
strict
"step_$1"
