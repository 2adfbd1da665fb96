#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs several selftests in one boot, and merges their reports into one.
#
#   run.sh [VARIABLE=VALUE | TEST]...
#
# TEST is the name of a script in a subject's folder, with or without ".sh". An
# assignment holds for the tests after it.

# shellcheck source=tests/selftests/lib/merge.sh
. "${0%/*}/lib/merge.sh"

# run_test NAME. An installed collection has no subjects' folders.
run_test() {
	local file

	for file in "${0%/*}"/{,*/}"$1.sh"; do
		[[ -f $file && ${file%/*} != "${0%/*}"/@(lib|host) ]] || continue
		bash "$file"
		return
	done
	echo "there is no selftest '$1'"
	return 2
}

if (($# == 0)); then
	echo "usage: $0 [VARIABLE=VALUE | TEST]..." >&2
	exit 2
fi
echo "KTAP version 1"
for word; do
	case $word in
	*=*) export "${word?}" ;;
	*) merge_report "${word%.sh}: " run_test "${word%.sh}" ;;
	esac
done
end_report
