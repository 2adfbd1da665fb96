#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs several selftests in one boot, and merges their reports into one.
#
#   run.sh [VARIABLE=VALUE | TEST]...
#
# TEST is a script of this folder, with or without ".sh". An assignment holds
# for the tests after it.

# shellcheck source=tests/selftests/lib/merge.sh
. "${0%/*}/lib/merge.sh"

if (($# == 0)); then
	echo "usage: $0 [VARIABLE=VALUE | TEST]..." >&2
	exit 2
fi
echo "KTAP version 1"
for word; do
	case $word in
	*=*) export "${word?}" ;;
	*) merge_report "${word%.sh}: " bash "${0%/*}/${word%.sh}.sh" ;;
	esac
done
end_report
