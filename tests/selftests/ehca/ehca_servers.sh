#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Storage servers on the eHCA in node2, with node1 as their client. That needs fast registration.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"
# shellcheck source=tests/selftests/lib/ehca.sh
. "$SELFTESTS/lib/ehca.sh"
# shellcheck source=tests/selftests/lib/storage.sh
. "$SELFTESTS/lib/storage.sh"

set_up() {
	require_ehca
	[[ $(</sys/module/ib_mthca/parameters/fast_registration) == 1 ]] ||
		skip "needs --param ib_mthca.fast_registration=1"
	ip neighbour flush all
	ipoib_up
}

export_namespace() {
	local subsystem=/sys/kernel/config/nvmet/subsystems/ehca port=/sys/kernel/config/nvmet/ports/9 setting

	modprobe nvmet-rdma
	modprobe brd rd_nr=1 rd_size=4096
	mkdir -p $subsystem/namespaces/1 $port
	echo 1 >$subsystem/attr_allow_any_host
	echo /dev/ram0 >$subsystem/namespaces/1/device_path
	echo 1 >$subsystem/namespaces/1/enable
	for setting in trtype=rdma adrfam=ipv4 traddr=0.0.0.0 trsvcid=4421; do
		echo "${setting#*=}" >"$port/addr_${setting%=*}"
	done
	ln -s $subsystem $port/subsystems/
}

withdraw_namespace() {
	cd /sys/kernel/config/nvmet
	rm ports/9/subsystems/ehca
	rmdir ports/9 subsystems/ehca{/namespaces/1,}
	rmmod brd
}

delete_controllers() {
	echo 1 | tee /sys/class/nvme/*/delete_controller
}

# The target asks for a send with invalidate in each reply, whatever its adapter can do.
nvme_target() {
	local disk data=$WORK/data

	defer on node2 withdraw_namespace
	on node2 export_namespace
	modprobe nvme-rdma
	defer delete_controllers
	echo "transport=rdma,traddr=$(address node2),trsvcid=4421,nqn=ehca" >/dev/nvme-fabrics 3>&- &
	wait_for location nvme
	disk=$(location nvme)
	head -c 4M /dev/urandom >"$data"
	dd if="$data" of="$disk" bs=1M oflag=direct status=none
	dd if="$disk" bs=60K count=4M iflag=direct,count_bytes status=none | cmp - "$data"
	expect_eq "SHA-256 of the target's disk" "$(on node2 sh -c 'sha256sum </dev/ram0')" "$(sha256sum <"$data")"
}

# Each page of a queue takes a call. ib_srpt asks for 4,096 sends with as many SGEs as are offered.
cheap_channel() {
	local calls

	calls=$(lab stat node2 commands)
	srp_connect node1 node2
	calls=$((($(lab stat node2 commands) - calls) / $(nproc)))
	note "$calls hypervisor calls for an SRP channel"
	((calls < 1024))
}

# The manual's namespace, on a file, has blocks of 4 KiB, and fio also writes 512 bytes.
use_small_blocks() {
	modprobe loop
	cd /sys/kernel/config/nvmet/subsystems/disk/namespaces/1
	echo 0 | tee enable buffered_io
	losetup --find --show /srv/nvme.img >device_path
	echo 1 >enable
}

# verified PROTOCOL: with the commands of Documentation/storage.rst.
verified() {
	storage_up
	if [[ $1 == nvme ]]; then
		offer nvme
		on node2 use_small_blocks
	fi
	connect "$1"
	expect_eq "errors and KiB" "$(write_and_verify "$(location "$1")" 8)" '0;64 0;4096 0;8192'
}

check "an NVMe target gives back what it was sent" nvme_target
check "an SRP target's channel takes less than 4 MiB of queues" cheap_channel
for protocol in nvme nfs nfs3 iser srp; do
	check "fio verifies its data over $protocol" verified $protocol
done
run_checks set_up
