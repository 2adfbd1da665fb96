#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unbinding the adapter of IB_TEST_NODE under an SRP disk: it waits for a healthy card's I/O,
# and for nothing that will never end.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/binding.sh
. "$SELFTESTS/lib/binding.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

# Far longer than unbinding may take when no I/O is outstanding, and below SCSI's timeout.
SLOW_SECONDS=12

set_up() {
	require_lab
	require_peer
	fabric_up
}

# connect: afterwards the driver is bound again, whatever has happened.
connect() {
	defer rebind
	srp_connect "$NODE" "$OTHER"
}

# Puts the target's file on a file system that can be frozen, which then holds each write up.
make_freezer() {
	local home=/run/ib-selftests

	modprobe loop
	mkdir -p $home/freezer
	truncate -s 16M $home/freezer.img
	mkfs.ext4 -qF $home/freezer.img
	mount -o loop $home/freezer.img $home/freezer
	ln -s freezer/disk $home/disk
}

# Prints the process ID of one write, which leaves its status in the file "written".
# shellcheck disable=SC2016 # The inner shell expands it.
start_write() {
	head -c 64K /dev/urandom >/run/ib-selftests/data
	detach sh -c 'cd /run/ib-selftests; dd if=data of="$0" bs=64K oflag=direct; echo $? >written' "$(srp_disk)"
}

write_is_in_flight() {
	local disk writes

	disk=$(srp_disk)
	read -r _ writes <"/sys/block/${disk##*/}/inflight"
	((writes > 0))
}

slow_disk() {
	local freezer=/run/ib-selftests/freezer writer

	require_commands mkfs.ext4 fsfreeze
	on "$OTHER" make_freezer
	defer on "$OTHER" umount $freezer
	connect
	on "$OTHER" fsfreeze --freeze $freezer
	defer on "$OTHER" fsfreeze --unfreeze $freezer
	writer=$(on "$NODE" start_write)
	on "$NODE" wait_for write_is_in_flight
	# The disk's speed is what is under test.
	(sleep $SLOW_SECONDS && on "$OTHER" fsfreeze --unfreeze $freezer) 3>&- &
	release unbind
	wait $!
	on "$NODE" wait_for process_ended "$writer"
	[[ $(on "$NODE" cat /run/ib-selftests/written) == 0 ]] || fail "the write has failed"
	expect_eq "what the disk holds" "$(on "$OTHER" sh -c "head -c 64K $freezer/disk | sha256sum")" \
		"$(on "$NODE" sh -c 'sha256sum </run/ib-selftests/data')"
}

require_infinihost() {
	[[ $MODULE == ib_mthca ]] || skip "needs an InfiniHost card's faults"
}

# The newest CQ is one of the connection's. Each query of the counters is a command and a completion.
monitored() {
	require_infinihost
	connect
	spawn "$OTHER" sh -c "while :; do perfquery $(on "$NODE" lid) 1; sleep 1; done"
	on "$OTHER" wait_for grep -q PortXmitData /run/ib-selftests/sh.out
	lab inject "$NODE" cq-overrun newest
	unbind_within 5
}

idle() {
	connect
	unbind_within 5
}

check "Unbind while a write to an SRP disk takes $SLOW_SECONDS s" slow_disk
check "Unbind under an idle SRP disk" idle
check "Unbind after an SRP connection's CQ has failed, while the port is polled" monitored
run_checks set_up
