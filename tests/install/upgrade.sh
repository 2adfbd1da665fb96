#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# One boot of the machine in the test of an upgrade: upgrade.sh RELEASE
#
# The machine's fstab has a mount from node2, which this script makes an NFS server. It does
# nothing for the mount itself.

# shellcheck source=tests/install/lib.sh
. /root/ib-rust/tests/install/lib.sh
# shellcheck source=tests/selftests/lib/nodes.sh
. "$CHECKOUT/tests/selftests/lib/nodes.sh"
PATIENCE=300
strict

expect_eq kernel "$(uname -r)" "$1"
wait_for prints rust mthca_language
expect_match "the module" "$(modinfo -n ib_mthca)" /updates/dkms/

# node2's root is an overlay, which cannot be exported.
# shellcheck disable=SC2016 # For the shell there.
lab on node2 bash -ec '
	systemctl start opensm
	until interface=$(basename /sys/class/infiniband/*/device/net/*) && ip link set "$interface" up; do sleep 1; done
	ip address add 10.0.0.2/24 dev "$interface"
	mount -t tmpfs srv /srv
	head -c 4M /dev/urandom >/srv/data
	systemctl start nfs-server
	exportfs -o rw,no_root_squash,fsid=0 "*:/srv"
	modprobe rpcrdma
	grep -q rdma /proc/fs/nfsd/portlist || echo "rdma 20049" >/proc/fs/nfsd/portlist'

wait_for ping -c 1 10.0.0.2
cp /srv/data /srv/copy
grep ' /srv nfs4 .*proto=rdma' /proc/mounts
sync /srv/copy
lab on node2 cmp /srv/data /srv/copy
umount /srv
