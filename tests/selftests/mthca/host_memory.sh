#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver on a host whose memory is large, or whose free memory is in small pieces.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/infinihost.sh
. "$SELFTESTS/lib/infinihost.sh"

# One more than a power of two, which is the worst size for a buddy allocator.
BUFFER_MIB=257

set_up() {
	require_lab
	require_rust node1 "the C driver's tables have one size, and its probe does not explain itself"
	sm_stop
}

ram_gib() {
	awk '/^MemTotal/ { print int($2 / 1048576) + 1 }' /proc/meminfo
}

registers_twice_the_ram() {
	local registered wanted=$((2 * $(ram_gib)))

	((wanted >= 80)) || skip "needs --memory 40960"
	activate
	registered=$(verbs_repeat $BUFFER_MIB $wanted)
	note "$registered MiB registered"
	expect_eq "translations of a region" "$(card_stat newest-region-pages)" $((BUFFER_MIB * 256))
	if is_mem_free; then
		((registered >= wanted * 1024))
	else
		# The card's 128 MiB hold translations for 64 such buffers, and some are the kernel's.
		((registered >= 59 * BUFFER_MIB))
	fi
}

# probe_in_pieces ORDER: tries to bind the card while no free block is larger.
probe_in_pieces() {
	local address blocks larger

	address=$(pci_address)
	! is_bound || unbind_card
	defer eval 'is_bound || bind_card'
	echo 3 >/proc/sys/vm/drop_caches
	modprobe fragmenter
	defer rmmod fragmenter
	dmesg -C
	# The first pass frees memory as it reclaims. No process runs after the second, since each
	# leaves some larger blocks when it ends.
	echo "$1" >/sys/module/fragmenter/parameters/order
	echo "$1" >/sys/module/fragmenter/parameters/order
	read -rd '' blocks </proc/buddyinfo || :
	echo "$address" >"$PCI_DRIVER/bind" || :
	larger=$(awk -v first=$(($1 + 6)) '{ for (i = first; i <= NF; i++) n += $i } END { print n }' <<<"$blocks")
	expect_eq "larger blocks that were free" "$larger" 0
	! logged 'oom-killer|page allocation failure' || fail "$(dmesg -t | grep -E 'oom-killer|allocation failure')"
}

works_in_32_kib() {
	probe_in_pieces 3
	is_bound || fail "probe fails: $(dmesg -t)"
	works
}

works_or_explains() {
	local lack='ib_mthca[^:]*:[0-9a-f:.]* [^'$'\n'']*(cannot allocate|no memory|out of memory)'

	# IPoIB itself needs 16 KiB in one piece for each port, under any driver.
	(($1 > 1)) || modprobe -r ib_ipoib
	probe_in_pieces "$1"
	if is_bound; then
		works
	else
		shopt -s nocasematch
		expect_logged "$lack"
		note "${BASH_REMATCH[0]}"
		expect_released
	fi
}

check "twice the RAM can be registered in buffers of 257 MiB, or what a card's own memory allows" registers_twice_the_ram
check "probe needs no block above 32 KiB" works_in_32_kib
check "with none above 16 KiB, probe works or says what it lacked" works_or_explains 2
check "with none above 8 KiB, probe works or says what it lacked" works_or_explains 1
run_checks set_up
