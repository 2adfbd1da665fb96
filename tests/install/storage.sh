#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A change of driver on a node that has storage connections.
#
# node2 is the client, and node3 the server. node1 runs OpenSM, so that no process holds a card
# that is under test.

IB_TEST_NODE=node2
# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../selftests/lib.sh"
# shellcheck source=tests/selftests/lib/storage.sh
. "$SELFTESTS/lib/storage.sh"
# shellcheck source=tests/install/multipath.sh
. "${0%/*}/multipath.sh"

OTHER=node3
SWAP=$CHECKOUT/scripts/swap
USE=/usr/local/sbin/ib-rust-use
CLIENT=$(address "$NODE") SERVER=$(address "$OTHER")

set_up() {
	storage_up
	require_commands multipathd
	on "$NODE" "$CHECKOUT/scripts/install" tools
	on "$OTHER" "$CHECKOUT/scripts/install" tools
}

# Identifies the loaded module and the recorded choice. sysfs never uses an inode number twice.
driver_state() {
	stat -c %i /sys/module/ib_mthca
	[[ ! -e /etc/ib-rust/use-c ]] || echo use-c
}

# refused NODE REASON COMMAND...: it gives that reason, and changes nothing.
refused() {
	local before output status=0

	before=$(on "$1" driver_state)
	output=$(on "$1" "${@:3}" 2>&1) || status=$?
	expect_eq "the message of ${*:3}" "${output#*: }" "nothing was changed, because $2, or use --force"
	expect_eq "its status" $status 2
	expect_eq "the driver" "$(on "$1" driver_state)" "$before"
}

# names NODE CLIENTS [DRIVER]: both commands name these, and nothing else.
names() {
	refused "$1" "the card is in use; disconnect $2" "$SWAP"
	refused "$1" "the card is in use; disconnect $2" $USE "${3:-c}"
}

# swaps NODE COMMAND...: afterwards another module runs there.
swaps() {
	local before

	before=$(on "$1" stat -c %i /sys/module/ib_mthca)
	"${@:2}"
	expect_failure prints "$before" on "$1" stat -c %i /sys/module/ib_mthca
}

# goes_ahead NODE COMMAND...
goes_ahead() {
	swaps "$1" on "$@"
}

round_trip() {
	head -c 256K /dev/urandom >/run/written
	dd if=/run/written of="$1" bs=64K oflag=direct status=none
	dd if="$1" bs=64K count=4 iflag=direct status=none | cmp - /run/written
}

kernel_rc_qps() {
	rdma resource show qp | grep -v ib_ipoib | grep -c 'type RC' || :
}

# A swap in an earlier check loses the addresses, and a server lets go of a connection a little
# after its client.
start_afresh() {
	ipoib_up
	on "$NODE" wait_for prints 0 kernel_rc_qps
	on "$OTHER" wait_for prints 0 kernel_rc_qps
}

# both_ends_refuse PROTOCOL CLIENT SERVER
both_ends_refuse() {
	start_afresh
	connect "$1"
	names "$NODE" "$2"
	names "$OTHER" "$3"
	on "$NODE" round_trip "$(on "$NODE" location "$1")"
}

connections_unseen() {
	local why="the card's storage connections cannot be listed" card

	lab inject "$NODE" fail-command QUERY_QPEE
	refused "$NODE" "$why; see why 'rdma resource show qp' fails for mthca0" "$SWAP"
	card=$(on "$NODE" bus_address)
	on "$NODE" rdma system set netns exclusive
	on "$NODE" ip netns add elsewhere
	defer on "$NODE" ip netns delete elsewhere
	on "$NODE" rdma dev set mthca0 netns elsewhere
	refused "$NODE" "$why; bring $card back from its network namespace" "$SWAP"
}

# The servers of the earlier checks are listening too.
idle_server() {
	start_afresh
	offer nvme
	on "$NODE" ipoib_mode connected "$CLIENT"
	on "$OTHER" ipoib_mode connected "$SERVER"
	on "$OTHER" wait_for ping -c 2 -W 2 -s 8000 "$CLIENT"
	expect_match QPs "$(on "$OTHER" rdma resource show qp)" 'type RC[^[]*\[ib_ipoib\]'
	expect_match listeners "$(on "$OTHER" rdma resource show cm_id)" 'LISTEN[^[]*\[nvmet_rdma\]'
	goes_ahead "$OTHER" "$SWAP"
}

# A message to port 0 is a ping, which the peer's kernel answers.
rds_connect() {
	python3 -c 'import socket, sys
rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
rds.bind((sys.argv[1], 0))
rds.settimeout(60)
rds.sendto(b"", (sys.argv[2], 0))
rds.recv(1)' "$@"
}

# An RDS connection outlasts its sockets.
rds_and_force() {
	start_afresh
	on "$NODE" modprobe rds_rdma
	on "$OTHER" modprobe rds_rdma
	on "$NODE" rds_connect "$CLIENT" "$SERVER"
	names "$NODE" "RDS (mthca0/1 to $SERVER)"
	names "$OTHER" "RDS (mthca0/1 to $CLIENT)"
	goes_ahead "$OTHER" "$SWAP" --force
}

under_c() {
	start_afresh
	connect srp
	goes_ahead "$NODE" $USE --force c
	expect_eq "the driver" "$(on "$NODE" mthca_language)" c
	fabric_up
	on "$NODE" log_in "$(srp_target "$(on "$OTHER" hex_gid)")"
	names "$NODE" "the SRP initiator (mthca0/1)" rust
	goes_ahead "$NODE" $USE rust --force
	expect_eq "the driver" "$(on "$NODE" mthca_language)" rust
}

check "NVMe: both ends refuse" both_ends_refuse nvme \
	"the NVMe host (mthca0/1 to $SERVER)" "the NVMe target (mthca0/1 to $CLIENT)"
check "NFS: both ends refuse" both_ends_refuse nfs "NFS (mthca0/1 to $SERVER)" "NFS (mthca0/1 to $CLIENT)"
check "iSER: both ends refuse" both_ends_refuse iser \
	"the iSER initiator (mthca0/1 to $SERVER)" "the iSER target (mthca0/1 to $CLIENT)"
check "SRP: both ends refuse" both_ends_refuse srp "the SRP initiator (mthca0/1)" "the SRP target (mthca0/1)"
check "listeners and IPoIB's connections are no obstacle" idle_server
check "ib-rust-use --force goes ahead, and a connection counts under the C driver too" under_c
check "a card that does not list its QPs, or is in another namespace, is refused" connections_unseen
check "RDS: both ends refuse, and swap --force goes ahead" rds_and_force
check "the manual's steps take ext4 on multipath through a swap at each end" multipath_survives
run_checks set_up
