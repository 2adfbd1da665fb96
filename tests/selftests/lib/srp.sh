# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# An SRP target with a disk of 4 MiB or more, and its initiator.

hex_gid() {
	local gid

	gid=$(port_attribute gids/0)
	echo "${gid//:/}"
}

# export_disk INITIATOR_GUID [MIB]
export_disk() {
	local disk=/sys/kernel/config/target/core/fileio_9/selftest portal acl

	modprobe -a ib_srpt target_core_file
	mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
	mkdir -p /run/ib-selftests $disk
	echo "fd_dev_name=/run/ib-selftests/disk,fd_dev_size=$((${2:-4} << 20))" >$disk/control
	truncate -s "${2:-4}M" /run/ib-selftests/disk
	echo 1 >$disk/enable

	portal=/sys/kernel/config/target/srpt/0x$(hex_gid)/tpgt_1
	acl=$portal/acls/0x0000000000000000${1#0x}
	mkdir -p "$portal/lun/lun_0" "$acl/lun_0"
	ln -s $disk "$portal/lun/lun_0/disk"
	ln -s "$portal/lun/lun_0" "$acl/lun_0/disk"
	echo 1 >"$portal/enable"
}

withdraw_disk() {
	local target=/sys/kernel/config/target portal

	portal=$target/srpt/0x$(hex_gid)/tpgt_1
	echo 0 >"$portal/enable"
	rm "$portal"/acls/*/lun_0/disk "$portal/lun/lun_0/disk"
	rmdir "$portal"/acls/*/lun_0 "$portal"/acls/* "$portal/lun/lun_0" "$portal" "${portal%/*}" \
		$target/srpt $target/core/fileio_9{/selftest,}
	rm /run/ib-selftests/disk
	rmmod ib_srpt
}

srp_disk() {
	local paths=(/sys/class/srp_remote_ports/port-*/device/../target*/*/block/*)

	[[ -b /dev/${paths[0]##*/} ]] && echo "/dev/${paths[0]##*/}"
}

disk_reads() {
	local disk reads

	disk=$(srp_disk)
	read -r reads _ <"/sys/block/${disk##*/}/stat"
	echo "$reads"
}

# log_in TARGET
log_in() {
	modprobe -a ib_srp sd_mod
	echo "$1" >"/sys/class/infiniband_srp/srp-$(adapter)-1/add_target"
	wait_for srp_disk
}

# Prints the SHA-256 of what it wrote.
write_and_read() {
	local disk data=/run/ib-selftests/written

	disk=$(srp_disk)
	mkdir -p /run/ib-selftests
	head -c 4M /dev/urandom >$data
	dd if=$data of="$disk" bs=256K oflag=direct status=none
	dd if="$disk" bs=60K count=4M iflag=direct,count_bytes status=none | cmp - $data
	sha256sum <$data
	rm $data
}

disk_sum() {
	head -c 4M /run/ib-selftests/disk | sha256sum
}

# srp_target GID: the line for add_target. ibsrpdm needs user verbs, so this runs on node1.
srp_target() {
	# It wants the class scsi_host.
	modprobe scsi_mod
	ibsrpdm -c | grep "dgid=$1,pkey=ffff"
}

# srp_connect INITIATOR TARGET [MIB]: until the check ends.
srp_connect() {
	local target

	defer on "$2" withdraw_disk
	on "$2" export_disk "$(on "$1" port_guid)" "${3-}"
	defer on "$1" rmmod ib_srp
	target=$(srp_target "$(on "$2" hex_gid)")
	on "$1" log_in "$target"
}

# srp_carries_data INITIATOR TARGET
srp_carries_data() {
	local written

	written=$(on "$1" write_and_read)
	expect_eq "SHA-256 of the target's file" "$(on "$2" disk_sum)" "$written"
}

# Prints the key to all of this node's memory that the initiator has given its targets, if any.
srp_global_key() {
	rdma resource show pd | grep -F '[ib_srp]' | sed -n 's/.*unsafe_global_rkey \([^ ]*\).*/\1/p'
}
