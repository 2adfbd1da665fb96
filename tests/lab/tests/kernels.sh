#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Tests the kernels that the lab knows by name.
#
#   kernels.sh build NAME|oldest    both drivers build for it
#   kernels.sh demo NAME            `make run` works on it
#   kernels.sh packages NAME        the packages of `make deb` hold modules and programs that run on it
#   kernels.sh options NAME...      so do a list of kernels, --patch, --package and `module`

# shellcheck source=scripts/lib/setup.sh
. "${0%/*}/../../../scripts/lib/setup.sh"
# shellcheck source=tests/lab/tests/lib.sh
. "${0%/*}/lib.sh"

KERNELS=("${@:2}")
[[ ${2-} != oldest ]] || KERNELS=("${SUPPORTED[0]}")

# release_of NAME
release_of() {
	sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' "$CACHE/kernels/$1/build/include/generated/utsrelease.h"
}

builds() {
	local kernel=${KERNELS[0]} module symbols

	make -C "$SRC" lab-modules KERNEL="$kernel" ONLY='ib_mthca ib_ehca'
	for module in ib_mthca ib_ehca; do
		module=/build/modules/$kernel/$module.ko
		expect_match vermagic "$(in_tree modinfo -F vermagic "$module")" "^$(release_of "$kernel" | sed 's/+/./') "
		# A failed build_assert! is only an unknown symbol, and in a prepared tree all are unknown.
		symbols=$(in_tree nm -u "$module")
		expect_failure grep build_error <<<"$symbols"
	done
}

demonstration() {
	out=$(make -C "$SRC" run KERNEL="${KERNELS[0]}")
	expect_match "make run" "$out" "Linux $(release_of "${KERNELS[0]}" | sed 's/+/./') on .*$DEMONSTRATION"
}

# One node for each kernel, which loads the module that was built for it.
own_code() {
	local kernel nodes=() expected='' file=drivers/infiniband/core/user_mad.c

	cd "$WORK"
	sed '/^MODULE_LICENSE/a MODULE_VERSION("patched");' "$CACHE/linux/$file" >new.c
	diff -u --label "a/$file" --label "b/$file" "$CACHE/linux/$file" new.c >version.patch || (($? == 1))
	for kernel in "${KERNELS[@]}"; do
		mkdir "$kernel"
		echo 'obj-m := mine.o' >"$kernel/Kbuild"
		printf '#include <linux/module.h>\nMODULE_DESCRIPTION("Empty");\nMODULE_LICENSE("GPL");\n' >"$kernel/mine.c"
		"$LAB" module --kernel "$kernel" "$kernel"
		mv "$kernel" "$(release_of "$kernel")"
		nodes+=(--node mt25204)
		expected+="$(release_of "$kernel") patched mine Hello, world!|"
	done
	LAB_MODULES='' guest --driver c "${nodes[@]}" --kernel "$(IFS=, && echo "${KERNELS[*]}")" \
		--patch version.patch --package hello <<-'END'
			for node in $(cut -d' ' -f1 /run/lab/nodes); do
				lab on "$node" sh -ec 'insmod "$0/$(uname -r)/mine.ko"
					echo $(uname -r; cat /sys/module/ib_umad/version; lsmod | grep -o ^mine; hello)' "$PWD"
			done
		END
	expect_eq output "$status ${out//$'\n'/|}|" "0 $expected"
}

packages() {
	local kernel=${KERNELS[0]} architecture package

	architecture=$(kernel_architecture "$kernel")
	make -C "$SRC" deb O="$WORK/out" DEBIAN_KERNEL="$(debian_release "$kernel")"
	for package in "$WORK"/out/ib-rust-{modules-*,selftests}_*.deb; do
		expect_eq architecture "$(dpkg-deb --field "$package" Architecture)" "$architecture"
		dpkg-deb -x "$package" "$WORK/root"
	done
	LAB_MODULES='' guest --kernel "$kernel" --driver c --no-load --node mt25204 <<-'END'
		insmod "$(find root -name ib_mthca.ko)"
		grep -m 1 -c ' _R.*\[ib_mthca\]$' /proc/kallsyms
		root/usr/lib/ib-rust/kselftest/ib-rust/mthca_commands truncated
	END
	expect_eq "status, and whether the driver is in Rust" "$status ${out%%$'\n'*}" '0 1'
}

case $#:${1-} in
2:build) check "both drivers build for the kernel ${KERNELS[0]}" builds ;;
2:demo) check "make run shows both drivers at work on the kernel $2" demonstration ;;
2:packages) check "make deb makes packages that work on the kernel $2" packages ;;
[2-9]:options) check "each node has its kernel, with a patch, a package and a module" own_code ;;
*) die "usage: $0 build NAME|oldest, demo NAME, packages NAME, or options NAME..." ;;
esac
run_checks setup_tree
