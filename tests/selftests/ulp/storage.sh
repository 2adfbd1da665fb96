#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the commands of Documentation/storage.rst, with IB_TEST_NODE as the client. Both nodes
# start with fast registration off.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/storage.sh
. "$SELFTESTS/lib/storage.sh"

PROTOCOLS=(nvme nfs nfs3 iser srp)

# switch_on NODE
switch_on() {
	[[ $1 != node1 ]] || sm_stop
	manual "$1" enable
	ipoib_up
	expect_eq "the parameter" "$(on "$1" cat /sys/module/ib_mthca/parameters/fast_registration)" 1
}

refused_while_off() {
	offer nvme
	expect_failure on "$NODE" bash -ec "$(block nvme-client)"
	expect_match "the log" "$(on "$NODE" dmesg)" 'need fast_registration=1.*Memory registrations not supported'
	connect srp
	expect_match "the page's command" "$(manual "$NODE" global-key)" 'unsafe_global_rkey'
}

# nullb0 and nullb1 take 100 ms for each read.
make_slow_disks() {
	modprobe null_blk irqmode=2 completion_nsec=100000000 gb=1 nr_devices=2
}

# The page's namespace, on a file, has blocks of 4 KiB. A second one is slow.
add_disks() {
	modprobe loop
	make_slow_disks
	cd /sys/kernel/config/nvmet/subsystems/disk/namespaces || return
	echo 0 >1/enable
	echo 0 >1/buffered_io
	losetup --find --show /srv/nvme.img >1/device_path
	mkdir 2
	echo /dev/nullb0 >2/device_path
	echo 1 | tee {1,2}/enable
}

add_slow_lun() {
	make_slow_disks
	modprobe target_core_iblock
	cd /sys/kernel/config/target/srpt/0x*/tpgt_1 || return
	local disk=/sys/kernel/config/target/core/iblock_9/slow acl=(acls/*)

	mkdir -p $disk lun/lun_1 "${acl[0]}/lun_1"
	echo udev_path=/dev/nullb1 >$disk/control
	echo 1 >$disk/enable
	ln -s $disk lun/lun_1/disk
	ln -s "$PWD/lun/lun_1" "${acl[0]}/lun_1/disk"
}

remove_slow_lun() {
	cd /sys/kernel/config/target || return
	rm srpt/0x*/tpgt_1/{acls/*,lun}/lun_1/disk
	rmdir srpt/0x*/tpgt_1/{acls/*,lun}/lun_1 core/iblock_9{/slow,}
}

slow_lun() {
	local host=(/sys/class/srp_remote_ports/port-*/device/..) paths

	echo '- - 1' | tee "${host[0]}"/scsi_host/*/scan >/dev/null
	paths=("${host[0]}"/target*/*:1/block/*)
	[[ -b /dev/${paths[0]##*/} ]] && echo "/dev/${paths[0]##*/}"
}

target_needs_no_parameter() {
	defer switch_on "$OTHER"
	on "$OTHER" add_disks
	switch_on "$NODE"
	connect nvme
	expect_eq "errors and KiB" "$(on "$NODE" write_and_verify "$(on "$NODE" location nvme)" 4)" '0;64 0;4096 0;4096'
}

# commands_per_read FILE [OPTION...]: firmware commands for 1024 reads at depth 32, in hundredths.
commands_per_read() {
	local before

	before=$(lab stat "$NODE" commands)
	on "$NODE" fio --name=reads --filename="$1" --size=4m --bs=4k --rw=randread --direct=1 \
		--ioengine=libaio --iodepth=32 "${@:2}" >/dev/null
	echo $((($(lab stat "$NODE" commands) - before) * 100 / 1024))
}

verified() {
	local file singly commands large before

	before=$(lab stat "$NODE" direct-keys)
	connect "$1"
	file=$(on "$NODE" location "$1")
	expect_eq "errors and KiB at depth 1" "$(on "$NODE" write_and_verify "$file" 1)" '0;64 0;4096 0;4096'
	expect_eq "errors and KiB at depth 32" "$(on "$NODE" write_and_verify "$file" 32)" '0;64 0;4096 0;32768'
	exceeds $((before + 100)) lab stat "$NODE" direct-keys
	expect_eq "global keys" "$(manual "$NODE" global-key)" ''
	# An emulated CPU submits more slowly than these targets answer from memory, so that only a
	# few of fio's 32 reads would be in flight. A slow disk keeps them there.
	[[ $1 != @(nvme|srp) ]] || note "$1: $(commands_per_read "$file") firmware commands for 100 reads from memory"
	if [[ $1 == nvme ]]; then
		file=$(on "$NODE" location nvme 2)
	elif [[ $1 == srp ]]; then
		defer on "$OTHER" remove_slow_lun
		on "$OTHER" add_slow_lun
		on "$NODE" wait_for slow_lun
		file=$(on "$NODE" slow_lun)
	fi
	singly=$(commands_per_read "$file")
	commands=$(commands_per_read "$file" --iodepth_batch_submit=32 --iodepth_batch_complete_max=32)
	large=$(commands_per_read "$file" --bs=256k --size=32m --loops=8)
	note "$1: $singly firmware commands for 100 reads at depth 32; $commands in batches; $large for 256 KiB"
	((singly <= 25 && commands <= 25 && large <= 25))
}

# shellcheck disable=SC2016 # The inner shell expands it.
fill_file_system() {
	head -c 12M /dev/urandom >/run/ib-selftests/data
	detach bash -ec 'until [[ -e /run/ib-selftests/enough ]]; do
		dd if=/run/ib-selftests/data of=/mnt/copy bs=1M conv=fsync; touch /mnt/$((++n)); done; touch /mnt/done'
}

logs() {
	dmesg | grep -E "$1"
}

survives_a_cable_pull() {
	local disk writer

	connect nvme
	disk=$(on "$NODE" location nvme)
	on "$NODE" dmesg -C
	on "$NODE" mkfs.ext4 -qF "$disk"
	on "$NODE" mount "$disk" /mnt
	defer on "$NODE" umount /mnt
	defer lab link "$NODE/1" up
	writer=$(on "$NODE" fill_file_system)
	on "$NODE" wait_for test -e /mnt/1
	lab link "$NODE/1" down
	on "$NODE" wait_for logs 'nvme.*Reconnecting'
	lab link "$NODE/1" up
	on "$NODE" wait_for logs 'nvme.*Successfully reconnected'
	on "$NODE" touch /run/ib-selftests/enough
	on "$NODE" wait_for process_ended "$writer"
	on "$NODE" umount /mnt
	on "$NODE" fsck.ext4 -fn "$disk"
	on "$NODE" mount "$disk" /mnt
	on "$NODE" test -e /mnt/done
	on "$NODE" cmp /mnt/copy /run/ib-selftests/data
}

reclaimed() {
	awk '/^pgscan_(kswapd|direct) / { n += $2 } END { print n }' /proc/vmstat
}

# Leaves 96 MiB, half of which may be dirty, and writes three times as much.
write_with_memory_full() {
	local spare before

	mkdir -p /run/hog
	mount -t tmpfs -o size=100% hog /run/hog
	echo 3 >/proc/sys/vm/drop_caches
	spare=$(awk '/^MemAvailable/ { print $2 }' /proc/meminfo)
	fallocate -l $((spare - 96 * 1024))K /run/hog/file
	sysctl -q vm.dirty_ratio=50
	before=$(reclaimed)
	yes | dd of=/mnt/big bs=1M count=288 iflag=fullblock conv=fsync status=none || [[ ${PIPESTATUS[1]} == 0 ]]
	exceeds $((before + 10000)) reclaimed
}

writeback_makes_progress() {
	connect nfs
	defer on "$OTHER" rm /srv/nfs/big
	defer on "$NODE" sysctl -q vm.dirty_ratio=20
	defer on "$NODE" umount /run/hog
	on "$NODE" pgrep -f 'kworker/R-mthca_tpt'
	on "$NODE" write_with_memory_full &
	PATIENCE=600 wait_for process_ended $!
	wait $!
	on "$OTHER" bash -c 'cmp /srv/nfs/big <(yes | head -c 288M)'
}

# A message to port 0 is a ping, which the peer's kernel answers.
rds_ping() {
	python3 - "$@" <<-'END'
		import socket, sys
		rds = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
		rds.bind((sys.argv[1], 0))
		rds.settimeout(60)
		rds.sendto(b"", (sys.argv[2], 0))
		rds.recv(1)
	END
}

rds_answers() {
	# It stays loaded: RDS runs its own code after rmmod.
	on_all modprobe rds_rdma
	on "$NODE" rds_ping "$(address "$NODE")" "$(address "$OTHER")"
	on "$NODE" logs 'RDS/IB: .* conn connected'
}

a_modern_server_fails() {
	local before disk

	connect nvme
	disk=$(on "$NODE" location nvme)
	before=$(lab stat "$NODE" sends-with-invalidate)
	on "$NODE" dmesg -C
	lab inject "$OTHER" send-with-invalidate 1
	on "$NODE" dd if="$disk" of=/dev/null bs=4k count=1 iflag=direct
	exceeds "$before" lab stat "$NODE" sends-with-invalidate
	on "$NODE" logs 'nvme.*starting error recovery'
}

check "while it is off, NVMe is refused with a hint, and SRP has a global key" refused_while_off
check "an NVMe target needs no parameter" target_needs_no_parameter
for protocol in "${PROTOCOLS[@]}"; do
	check "$protocol: fio verifies its data at depths 1 and 32, with few commands" verified "$protocol"
done
check "ext4 on NVMe passes fsck after a cable pull under writes" survives_a_cable_pull
check "writeback over NFS makes progress with memory full" writeback_makes_progress
check "an RDS ping is answered" rds_answers
check "a reply that invalidates remotely breaks the connection" a_modern_server_fails
[[ ${IB_TEST_ONLY-} ]] || check "every command of the page has run" no_block_is_left_out
run_checks storage_up
