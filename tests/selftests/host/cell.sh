#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs one cell of the matrix of cards, drivers and platforms in the lab.
#
#   tests/selftests/host/cell.sh CARD DRIVER,DRIVER [FEATURE,...] [-- TEST...]
#
# A FEATURE is iommu, smp, intx, doorbell or cards. Without TESTs, it runs all
# that apply; with FEATUREs, those that move data.
set -euo pipefail

here=$(cd "${0%/*}" && pwd)
if (($# < 2)); then
	echo "usage: $0 CARD DRIVER,DRIVER [FEATURE,...] [-- TEST...]" >&2
	exit 2
fi
card=$1 drivers=$2 features='' first=$1 options=()
shift 2
if [[ ${1---} != -- ]]; then
	features=$1
	shift
fi
tests=("${@:2}")

for feature in ${features//,/ }; do
	case $feature in
	iommu) options+=(--iommu) ;;
	smp) options+=(--cpus 2) ;;
	intx) options+=(--param ib_mthca.msi_x=0) ;;
	doorbell) options+=(--param ib_mthca.fw_cmd_doorbell=1) ;;
	cards) first=$card+$card ;;
	*) echo "$0: no such feature: $feature" >&2 && exit 2 ;;
	esac
done

if ((${#tests[@]} == 0)); then
	if [[ $features ]]; then
		tests=(traffic verbs IB_TEST_MIB=4 ipoib)
	else
		tests=(subnet lifecycle traffic tools ipoib srp reregister)
		# Those that use node1 alone need not run again beside another peer.
		[[ $drivers == rust,c ]] && tests+=(pyverbs) || tests+=(verbs kverbs leaks tables extensions parameters)
	fi
fi

exec "$here/../../../scripts/lab" run --timeout 5400 --node "$first" --node "$card" --driver "$drivers" \
	"${options[@]}" "$here/../run.sh" ${features:+"IB_TEST_PLATFORM=$features" platform} "${tests[@]}"
