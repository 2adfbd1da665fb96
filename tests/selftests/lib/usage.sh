# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What this node and its card have in use, to find leaks.

pinned_pages() {
	echo 1 >/proc/sys/vm/stat_refresh
	awk '/^nr_foll_pin_acquired/ { pins += $2 } /^nr_foll_pin_released/ { pins -= $2 }
		END { print pins + 0 }' /proc/vmstat
}

# Prints the model's live objects, ICM pages and group members; nothing on hardware.
card_usage() {
	in_lab || return 0
	echo "$(lab stat node1 objects) objects, $(lab stat node1 icm-pages) ICM pages," \
		"$(lab stat node1 multicast-members) members"
}

# gives_back COMMAND [ARG...]: fails if it leaves a page pinned or anything on the card.
gives_back() {
	local pins usage

	pins=$(pinned_pages)
	usage=$(card_usage)
	"$@"
	wait_for prints "$usage" card_usage
	wait_for prints "$pins" pinned_pages
}

# Prints "NAME COUNT" for each kmalloc cache, and for the pages that are neither
# free nor held by a process, a file or a cache of objects.
kernel_memory() {
	local cache

	for cache in /sys/kernel/slab/kmalloc-*; do
		echo 1 >"$cache/shrink"
	done
	echo 1 >/proc/sys/vm/stat_refresh
	awk 'FILENAME ~ /slabinfo/ && /^kmalloc-/ { print $1, $2 }
		FILENAME ~ /zoneinfo/ && $1 == "count:" { elsewhere += $2 }
		FILENAME ~ /vmstat/ && /^nr_(free_pages|anon_pages|file_pages|slab_[a-z]*) / { elsewhere += $2 }
		END { print "pages", -elsewhere }' /proc/slabinfo /proc/zoneinfo /proc/vmstat
}

# memory_grew_less_than COUNT FILE: compares with what kernel_memory wrote there.
memory_grew_less_than() {
	kernel_memory | awk -v limit="$1" 'NR == FNR { before[$1] = $2; next }
		$2 - before[$1] >= limit { print $1, "grew by", $2 - before[$1]; grew = 1 }
		END { exit grew }' "$2" -
}
