# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The servers and clients of Documentation/storage.rst. $NODE is the client, and $OTHER the server.

PAGE=storage
# shellcheck source=tests/selftests/lib/manual.sh
. "$SELFTESTS/lib/manual.sh"
# shellcheck source=tests/selftests/lib/binding.sh
. "$SELFTESTS/lib/binding.sh"
# shellcheck source=tests/selftests/lib/srp.sh
. "$SELFTESTS/lib/srp.sh"

storage_up() {
	require_lab
	require_peer
	require_page
	require_commands fio nvme rpc.nfsd iscsiadm targetcli mkfs.ext4
	ipoib_up
	on_all add_host server "$(address "$OTHER")"
	# The guest's root, an overlay, can hold neither an export nor a namespace.
	on "$OTHER" sh -ec 'mkdir -p /srv; mountpoint -q /srv || mount -t tmpfs -o size=80% srv /srv'
}

# What the services of a Debian machine would have done at boot.
start_nfs_service() {
	modprobe nfsd
	mkdir -p /srv/nfs /run/rpcbind /run/nfs-root
	mount -t tmpfs root /run/nfs-root
	mount --mkdir --bind /srv/nfs /run/nfs-root/srv/nfs
	mount -t nfsd nfsd /proc/fs/nfsd
	rpcbind </dev/null &>/dev/null 3>&-
	rpc.mountd </dev/null &>/dev/null 3>&-
	# Version 4 starts at the root, so that needs a stand-in too.
	exportfs -o ro,fsid=0 '*:/run/nfs-root'
	exportfs -o rw,no_root_squash,fsid=2 '*:/run/nfs-root/srv/nfs'
	rpc.nfsd --grace-time 10 --lease-time 10 4
}

start_system_bus() {
	mkdir -p /run/dbus
	dbus-daemon --system </dev/null &>/dev/null 3>&-
}

start_iscsi_service() {
	modprobe -a ib_iser sd_mod
	mkdir -p /run/lock/iscsi
	[[ -s /etc/iscsi/initiatorname.iscsi ]] && grep -q ^InitiatorName /etc/iscsi/initiatorname.iscsi ||
		echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi
	pgrep -x iscsid >/dev/null || iscsid </dev/null &>/dev/null 3>&-
}

# offer nvme|nfs|iser: starts that server, unless it runs.
offer() {
	on "$OTHER" test -e "/run/ib-selftests/$1-server" && return
	[[ $1 != nfs ]] || on "$OTHER" start_nfs_service
	[[ $1 != iser ]] || on "$OTHER" start_system_bus
	manual "$OTHER" "$1-server"
	on "$OTHER" mkdir -p "/run/ib-selftests/$1-server"
}

# location nvme [NAMESPACE]|nfs|nfs3|iser|srp: prints this node's block device, or a file on its mount.
location() {
	local paths

	case $1 in
	nvme) paths=("$(grep -lsx "${2:-1}" /sys/block/nvme*/nsid | sed -n '/nvme[0-9]*n/s,/nsid,,p')") ;;
	iser) paths=(/sys/class/iscsi_session/session*/device/target*/*/block/*) ;;
	srp) srp_disk && return ;;
	nfs*) grep -q ' /mnt nfs.*proto=rdma' /proc/mounts && echo /mnt/file && return ;;
	esac
	[[ -b /dev/${paths[0]##*/} ]] && echo "/dev/${paths[0]##*/}"
}

# connect PROTOCOL: until the check ends, or `disconnect`.
connect() {
	case $1 in
	srp) srp_connect "$NODE" "$OTHER" 32 ;;
	iser) on "$NODE" start_iscsi_service ;&
	*)
		offer "${1%3}"
		defer disconnect "$1"
		manual "$NODE" "$1-client"
		;;
	esac
	on "$NODE" wait_for location "$1"
}

disconnect() {
	manual "$NODE" "${1%3}-end"
}

# write_and_verify FILE DEPTH: in blocks of 512 bytes to 1 MiB.
write_and_verify() {
	fio --minimal --filename="$1" --iodepth="$2" --ioengine=libaio --direct=1 --rw=randwrite --stonewall \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 \
		--name=least --bs=512 --size=64k \
		--name=mixed --bsrange=512-128k --size=4m \
		--name=most --bs=1m --size=$(($2 < 4 ? 4 : $2))m >/run/ib-selftests/fio
	# Each job's error, and the KiB that it has read back.
	cut -d';' -f5,6 /run/ib-selftests/fio | xargs
}

# start_load FILE: three readers and writers. Prints their process ID.
#
# An SRP host makes SCSI lower the card's DMA segments to 64 KiB, which NVMe ignores. The card takes
# longer ones, but DMA debugging would report them.
start_load() {
	detach fio --name=load --thread --numjobs=3 --filename="$1" --size=4m --direct=1 --rw=randrw \
		--bsrange=4k-64k --time_based --runtime=1h
}
