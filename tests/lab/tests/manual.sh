#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the manual's examples for the lab and the README's steps by hand, as they stand,
# in one boot. tests/install runs those of Documentation/install.rst.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=tests/install/lib.sh
. tests/install/lib.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# example PAGE REGEX: prints the indented block that starts with a matching line.
example() {
	sed -En "/^ +$2/,/^[^ ]/s/^ +//p" "Documentation/$1.rst" | grep .
}

mkdir "$work/subject"
example fabric 'Switch 8 "left"' >"$work/topology"
example provider 'modprobe rdma_sample' >"$work/provider"
example pma-redirect 'perfquery -dd' >"$work/redirect"
example ehca-model 'lab inject' >"$work/ehca-faults"
example infinihost-model 'lab inject' >"$work/infinihost-faults"
example testing '\. "\$\{0' >"$work/subject/example.sh"
example fabric 'tshark ' >"$work/tshark"
readme_steps >"$work/by-hand"
cp -r tests/selftests/lib{,.sh} "$work"
cp -a --parents scripts/swap scripts/package/node "$work"

cat >"$work/script.sh" <<'END'
. "${0%/*}/lib.sh"

# shows REGEX COMMAND...
shows() {
	local output

	output=$("${@:2}")
	expect_match output "$output" "$1"
}

redirect() {
	eval "$(sed "s/LID/$(on node2 lid)/" redirect)"
}

by_hand() {
	local before output

	cp -r . "$WORK/checkout"
	cd "$WORK/checkout"
	install -D "$(modinfo -n ib_mthca)" build/ib_mthca.ko
	before=$(stat -c %i /sys/module/ib_mthca)
	output=$(bash -e by-hand 2>&1) && fail "the driver was taken from OpenSM"
	expect_match refusal "$output" 'in use; stop opensm \(PID [0-9]+\)$'
	expect_eq "the module's inode" "$(stat -c %i /sys/module/ib_mthca)" "$before"
	sm_stop
	bash -e by-hand
	expect_failure prints "$before" stat -c %i /sys/module/ib_mthca
	prove_driver node1
	fabric_up
}

check "README: the steps by hand" by_hand
check "fabric: the sample topology" shows 'Switch.*Switch' ibnetdiscover
check "pma-redirect: watching it" shows 'redirected to lid' redirect
check "testing: the sample test" shows $'\nok 2 a pulled cable' bash subject/example.sh
check "provider: trying the sample" shows 'sample0/2.*2 roce-v2 0x' bash -e provider
check "ehca-model: faults" bash -e ehca-faults
check "infinihost-model: faults" shows '^[1-9][0-9]*$' bash -e infinihost-faults
run_checks fabric_up
END
scripts/lab run --node mt25204 --node ehca:ports=1 --topology "$work/topology" --capture "$work/ib.pcap" \
	--timeout 600 "$work/script.sh"
scripts/in-tree --ro "$work" /example env -C /example bash -e tshark 2>/dev/null | grep -i perf >/dev/null ||
	{ echo "# fabric: tshark shows no performance MAD" && exit 1; }
