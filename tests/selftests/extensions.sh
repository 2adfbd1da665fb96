#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Large pages and completion vectors, which the C driver does not have.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

set_up() {
	require_lab
	require_rust node1 "the C driver has neither"
	sm_stop
	activate
}

# write_to FILE VALUE
write_to() {
	echo "$2" >"$1"
}

# huge_pages LARGE_PAGES LEAST MOST: the region takes that many translation entries.
huge_pages() {
	local entries

	defer write_to /proc/sys/vm/nr_hugepages 0
	write_to /proc/sys/vm/nr_hugepages 6
	defer write_to /sys/module/ib_mthca/parameters/large_pages 1
	write_to /sys/module/ib_mthca/parameters/large_pages "$1"
	verbs_extensions "huge pages"
	entries=$(card_stat newest-region-pages)
	((entries >= $2 && entries <= $3)) || fail "the region has $entries translation entries"
}

one_vector() {
	expect_eq vectors "$(verbs_extensions "completion vectors")" 1
}

four_vectors() {
	defer reload_driver
	reload_driver num_comp_vectors=4
	activate
	expect_eq vectors "$(verbs_extensions "completion vectors")" 4
	expect_eq "vectors that have had an interrupt" \
		"$(grep "ib_mthca-comp.*$(pci_address)" /proc/interrupts | grep -cE '^ *[0-9]+:( +0)* +[1-9][0-9]* ')" 4
}

check "12 MiB in huge pages take six entries at most, and every byte is where it belongs" huge_pages 1 1 6
check "large_pages=0 gives each 4 KiB an entry" huge_pages 0 3060 3060
check "there is one completion vector by default" one_vector
check "num_comp_vectors=4 gives four, each with its own interrupt" four_vectors
run_checks set_up
