#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Writes and reads over NVMe, iSER and NFS from a server whose card stands in for a modern one: it sends with
# invalidate whenever its server asks for that.
#
# Options: --driver rust --param ib_mthca.fast_registration=1 --node mt25204 --node mt25208 --share tests/selftests --share Documentation --package fio --package nvme-cli --package nfs-kernel-server --package open-iscsi --package targetcli-fb --package dbus --package e2fsprogs
# Symptom: nvme: the server has sent with invalidate.*iser: the server has sent with invalidate.*nfs: the server has sent with invalidate

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
# shellcheck source=tests/selftests/lib/storage.sh
. "$SELFTESTS/lib/storage.sh"

set_up() {
	storage_up
	on node2 modprobe ib_invalidator
}

# has_ended PROCESS COUNT: it has, or more sends with invalidate than that have arrived.
has_ended() {
	process_ended "$1" || exceeds "$2" lab stat node1 sends-with-invalidate
}

# The client would try again for ever, so the stand-in stops at the first such reply.
carries_data() {
	local before file

	connect "$1"
	file=$(location "$1")
	head -c 4M /dev/urandom >"$WORK/data"
	before=$(lab stat node1 sends-with-invalidate)
	lab inject node2 immediate-invalidates on
	{ dd if="$WORK/data" of="$file" bs=256K oflag=direct &&
		dd if="$file" of="$WORK/copy" bs=64K count=64 iflag=direct; } 3>&- &
	PATIENCE=600 wait_for has_ended $! "$before"
	lab inject node2 immediate-invalidates off
	wait $! || :
	(($(lab stat node1 sends-with-invalidate) == before)) || fail "$1: the server has sent with invalidate"
	cmp "$WORK/data" "$WORK/copy"
}

for protocol in nvme iser nfs; do
	check "$protocol works against a modern server" carries_data $protocol
done
run_checks set_up
