#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the main tests with one seed of the cards' awkwardness, under both drivers.
#
#   tests/selftests/host/seed.sh SEED [CARD...]      default: all four cards
#
# A test between two nodes counts for both, so each card meets another that has the
# C driver. The tests of node1 alone then run again under that driver.
set -u

here=$(cd "${0%/*}" && pwd)
# shellcheck source=tests/selftests/lib/merge.sh
. "$here/../lib/merge.sh"

declare -A PEER=([mt23108]=mt25204 [mt25208-tavor]=mt23108 [mt25208]=mt25208-tavor [mt25204]=mt25208)
BETWEEN=(subnet IB_TEST_ROUNDS=8 traffic IB_TEST_MIB=1 ipoib)
ALONE=(verbs kverbs reregister)

if (($# == 0)); then
	echo "usage: $0 SEED [CARD...]" >&2
	exit 2
fi
lab=("$here/../../../scripts/lab" run --timeout 1800 --seed "$1")
shift
(($#)) || set -- mt23108 mt25208-tavor mt25208 mt25204

echo "KTAP version 1"
for card; do
	peer=${PEER[$card]-mt25204}
	merge_report "$card rust, $peer c: " "${lab[@]}" --node "$card" --node "$peer" --driver rust,c \
		"$here/../run.sh" "${BETWEEN[@]}" "${ALONE[@]}"
	merge_report "$card c: " "${lab[@]}" --node "$card" --driver c "$here/../run.sh" "${ALONE[@]}"
done
end_report
