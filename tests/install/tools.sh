#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The install scripts and tools, as far as they work without a booted machine.
# Runs in the toolchain tree: tools.sh MODULES, a folder of built modules.

# shellcheck source=tests/install/lib.sh
. "${0%/*}/lib.sh"
cd "$CHECKOUT" || exit

MODULES=$1
RELEASE=$(</cache/kernels/stock/release)

# Sets ROOT to a system that has only the kernel's own ib_mthca, and KERNEL to its modules.
new_root() {
	ROOT=$(mktemp -d "$WORK/a root.XXXX")
	KERNEL=$ROOT/lib/modules/$RELEASE
	mkdir -p "$KERNEL"
	(cd /cache/kernels/stock/modules && cp --parents modules.{order,builtin*} kernel/drivers/infiniband/hw/mthca/* "$KERNEL")
	depmod -b "$ROOT" "$RELEASE"
}

target() {
	make O="$MODULES" INSTALL_MOD_PATH="$ROOT" SIGN_FILE=/cache/kernels/stock/build/scripts/sign-file "$@"
}

field() {
	modinfo -b "$ROOT" -k "$RELEASE" -F "$1" ib_mthca
}

install_and_uninstall() {
	local before

	new_root
	before=$(find "$ROOT" ! -type d | sort)
	target install
	expect_eq file "$(field filename)" "$KERNEL/updates/ib_mthca.ko"
	expect_match version "$(field version)" '^[0-9]+\.[0-9]+\.[0-9]+'
	expect_match rule "$(<"$ROOT/usr/local/lib/modprobe.d/ib-rust.conf")" 'then /usr/local/lib/ib-rust/load '
	refuses usage "$ROOT/usr/local/sbin/ib-rust-use"
	expect_match rules "$(<"$ROOT/usr/local/lib/udev/rules.d/95-ib-rust.rules")" ' /usr/local/lib/ib-rust/hotplug-opensm '
	test -f "$ROOT/usr/local/lib/ib-rust/hotplug-opensm"
	target uninstall
	expect_match file "$(field filename)" /kernel/drivers/
	expect_eq files "$(find "$ROOT" ! -type d | sort)" "$before"
}

kbuild_variables() {
	new_root
	target modules_install INSTALL_MOD_DIR=extra INSTALL_MOD_STRIP=1
	test -f "$KERNEL/extra/ib_ehca.ko"
	test ! -e "$ROOT/usr"
}

other_module_stays() {
	new_root
	mkdir "$KERNEL/updates"
	xzcat "$KERNEL"/kernel/drivers/infiniband/hw/mthca/*.xz >"$KERNEL/updates/ib_mthca.ko"
	target uninstall
	test -f "$KERNEL/updates/ib_mthca.ko"
}

signing() {
	new_root
	openssl req -new -x509 -newkey rsa:2048 -nodes -subj /CN=site -keyout "$WORK/key" -out "$WORK/cert"
	expect_failure target modules_install SIGN_KEY="$WORK/cert"
	expect_eq "modules after a failure" "$(ls -A "$KERNEL/updates")" ''
	target modules_install SIGN_KEY="$WORK/key" SIGN_CERT="$WORK/cert" INSTALL_MOD_STRIP=1
	expect_eq signer "$(field signer)" site
}

bad_input() {
	new_root
	refuses "run make first" target install O="$WORK"
	refuses "plain absolute path" target install PREFIX='/opt/a b'
	test ! -e "$ROOT/usr"
	refuses "which is not installed" target modules_install INSTALL_MOD_PATH=
	refuses usage scripts/install modules everything
	refuses "not a kernel module" scripts/doctor Makefile
	refuses "has no run_kselftest.sh" scripts/report /tmp
	refuses usage scripts/package/node/use both
	refuses usage scripts/package/node/use --force
	refuses usage scripts/package/node/use c rust
	refuses usage scripts/swap --help
	refuses usage scripts/swap "$MODULES/ib_mthca.ko" --forse
	refuses "not an ib_mthca module" scripts/swap --force Makefile
	refuses "not an ib_mthca module" scripts/swap "$MODULES/ib_ehca.ko"
	[[ $(uname -r) == "$RELEASE" ]] || refuses "is for Linux ${RELEASE%%+*}" scripts/swap "$MODULES/ib_mthca.ko"
}

doctor_without_a_card() {
	local output

	[[ $(uname -r) != "$RELEASE" ]] || skip "the host runs the lab's own kernel"
	output=$(scripts/doctor "$MODULES/ib_mthca.ko") && fail "no complaint in: $output"
	expect_match doctor "$output" "build: +not with .*load: +no: it was built for Linux ${RELEASE%%+*}"
}

masking() {
	local secret

	for secret in 0x0002c9020024f636 0x2c9020024f636 0002:c902:0024:f636 H-0002C9020024F636 ibx0002c9020024f636 \
		fe80:0000:0000:0000:0002:c902:0024:f637 fe80::202:c902:24:f637 fe80::24:f637 \
		80:00:04:04:fe:80:00:00:00:00:00:00:00:02:c9:02:00:24:f6:37 \
		'Device Serial Number 00-02-c9-02-00-24-f6-36' '[SN] Serial number: MT0f6' 'f6-lab.example HCA-1'; do
		expect_failure grep -i f6 <(scripts/package/node/mask f6-lab.example <<<"port ($secret)")
	done
	secret='[   12.345678] ib_mthca 0000:01:00.0: firmware 1.2.0, 0.1.0-g1a2b3c4d5e6f, 12:34:56, 0x02510a68'
	expect_eq "other text" "$(scripts/package/node/mask '' <<<"$secret")" "$secret"
}

check "make install and uninstall leave nothing behind" install_and_uninstall
check "modules_install follows kbuild's variables" kbuild_variables
check "uninstall keeps someone else's ib_mthca" other_module_stays
check "modules are signed, or not installed at all" signing
check "bad input gets one line" bad_input
check "doctor sees a module for another kernel" doctor_without_a_card
check "the report hides each form of a GUID" masking
run_checks
