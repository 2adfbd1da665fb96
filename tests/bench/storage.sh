# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The storage rows of guest.sh. The guest is both client and server, so a figure holds both ends.

# disk_series ROW FILE BYTES DEPTH: also gives the firmware commands for 100 reads.
disk_series() {
	local before reads

	before=$(commands)
	reads=$(counted workload read "${@:2}")
	echo "series $1 $4"
	echo "value $1.commands $((($(commands) - before) * 100 / reads))"
}

# measure_reads ROW DEPTH PATTERN: of the disk whose folder in sysfs matches.
measure_reads() {
	local disk

	await compgen -G "$3"
	disk=$(compgen -G "$3")
	disk=/dev/${disk##*/}
	await test -b "$disk"
	disk_series "$1.4k" "$disk" 4096 "$2"
	disk_series "$1.256k" "$disk" $((256 << 10)) "$2"
}

# gid PORT
gid() {
	tr -d : <"/sys/class/infiniband/mthca0/ports/$1/gids/0"
}

# measure_srp ROW DEPTH: the first port reads a RAM disk behind the second.
measure_srp() {
	local target=/sys/kernel/config/target disk portal acl

	disk=$target/core/rd_mcp_0/disk
	portal=$target/srpt/0x$(gid 2)/tpgt_1
	acl=$portal/acls/0x0000000000000000$(gid 1 | cut -c17-)
	mkdir -p $disk "$portal/lun/lun_0" "$acl/lun_0"
	echo rd_pages=4096 >$disk/control
	echo 1 >$disk/enable
	ln -s $disk "$portal/lun/lun_0/disk"
	ln -s "$portal/lun/lun_0" "$acl/lun_0/disk"
	echo 1 >"$portal/enable"
	ibsrpdm -c | grep "dgid=$(gid 2),pkey=ffff" >/sys/class/infiniband_srp/srp-mthca0-1/add_target

	measure_reads "$1" "$2" '/sys/class/srp_remote_ports/port-*/device/../target*/*/block/*'

	echo 1 | tee /sys/class/srp_remote_ports/port-*/delete >/dev/null
	await test ! -e /sys/class/srp_remote_ports/port-*
	echo 0 >"$portal/enable"
	rm "$acl/lun_0/disk" "$portal/lun/lun_0/disk"
	rmdir "$acl"{/lun_0,} "$portal"{/lun/lun_0,} "${portal%/*}" $disk "${disk%/*}"
}

measure_nvme() {
	local home=/sys/kernel/config/nvmet

	truncate -s 16M /srv/nvme.img
	mkdir $home/subsystems/disk{,/namespaces/1} $home/ports/1
	echo /srv/nvme.img >$home/subsystems/disk/namespaces/1/device_path
	echo 1 | tee $home/subsystems/disk/{attr_allow_any_host,namespaces/1/{buffered_io,enable}} >/dev/null
	echo rdma >$home/ports/1/addr_trtype
	echo ipv4 >$home/ports/1/addr_adrfam
	echo 192.0.2.1 >$home/ports/1/addr_traddr
	echo 4420 >$home/ports/1/addr_trsvcid
	ln -s $home/subsystems/disk $home/ports/1/subsystems/
	echo transport=rdma,traddr=192.0.2.1,trsvcid=4420,nqn=disk >/dev/nvme-fabrics

	measure_reads nvme 32 '/sys/class/nvme-subsystem/*/nvme*n1'

	echo 1 >/sys/class/nvme/nvme0/delete_controller
	rm $home/ports/1/subsystems/disk
}

measure_nfs() {
	head -c 16M /dev/zero >/srv/file
	mount -t nfsd nfsd /proc/fs/nfsd
	echo $((1 << 20)) >/proc/fs/nfsd/max_block_size
	exportfs -o ro,fsid=0,insecure 192.0.2.1:/srv
	rpc.mountd --no-nfs-version 3 &>/dev/null
	rpc.nfsd --no-nfs-version 3 --rdma=20049 --grace-time 10 --lease-time 3600 4
	mount -t nfs -o ro,vers=4.2,proto=rdma,port=20049 192.0.2.1:/ /mnt

	disk_series nfs.4k /mnt/file 4096 32
	disk_series nfs.256k /mnt/file $((256 << 10)) 32

	umount /mnt
	rpc.nfsd 0
}

# The modules are loaded before any symbols are read.
prepare_storage() {
	modprobe -a ib_srp ib_srpt sd_mod nvme-rdma nvmet-rdma rpcrdma nfsd nfsv4
	mount -t tmpfs srv /srv
}
