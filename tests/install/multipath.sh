# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The check of storage.sh for the SRP target's and multipath's steps in Documentation/install.rst.
# It leaves udev running on the client, so it comes last.

# start_target INITIATOR_GUID...
start_target() {
	local port guid

	port=ib.$(hex_gid)
	[[ -S /run/dbus/system_bus_socket ]] || start_system_bus
	{
		echo "/backstores/fileio create srp /srv/srp.img 32M"
		echo "/srpt create $port"
		echo "/srpt/$port/luns create /backstores/fileio/srp"
		for guid; do
			echo "/srpt/$port/acls create ib.0000000000000000${guid#0x}"
		done
	} | targetcli
}

# What the services of a Debian machine would have done at boot.
start_multipath() {
	modprobe -a ib_srp sd_mod dm-multipath dm-service-time scsi_dh_alua
	printf 'defaults {\n\tfind_multipaths on\n\tuser_friendly_names yes\n}\n' >/etc/multipath.conf
	/usr/lib/systemd/systemd-udevd --daemon </dev/null &>/dev/null 3>&-
	detach multipathd -d
	wait_for multipathd show daemon
}

working_paths() {
	multipathd show paths raw format '%m %t %T' | grep -c '^mpatha active ready'
}

# Appends numbered lines, each of which has reached the disk before the next is written.
# shellcheck disable=SC2016 # The inner shell expands it.
start_writer() {
	wait_for test -b /dev/mapper/mpatha
	mkfs.ext4 -qF /dev/mapper/mpatha
	mount -o errors=remount-ro /dev/mapper/mpatha /mnt
	detach bash -ec 'until [[ -e /run/enough ]]; do
		echo $((++n)) >>/mnt/log; sync /mnt/log; echo $n >/run/count.new; mv /run/count{.new,}; sleep 0.2
		done; touch /run/finished'
}

keeps_writing() {
	wait_for prints 2 working_paths
	wait_for test -e /run/count
	wait_for exceeds $(($(</run/count) + 2)) cat /run/count
}

nothing_is_lost() {
	touch /run/enough
	wait_for test -e /run/finished
	umount /mnt
	fsck.ext4 -fn /dev/mapper/mpatha
	mount /dev/mapper/mpatha /mnt
	seq "$(</run/count)" | cmp - /mnt/log
	umount /mnt
}

multipath_survives() {
	# shellcheck disable=SC2034 # `manual` reads it.
	PAGE=$CHECKOUT/Documentation/install.rst
	fabric_up
	on "$OTHER" start_target "$(on "$NODE" port_guid 1)" "$(on "$NODE" port_guid 2)"
	on "$NODE" start_multipath
	manual "$NODE" srp-log-in
	on "$NODE" wait_for prints 2 working_paths
	on "$NODE" start_writer
	on "$NODE" keeps_writing

	swaps "$NODE" manual "$NODE" multipath-swap
	wait_active
	manual "$NODE" srp-log-in
	on "$NODE" keeps_writing

	swaps "$OTHER" manual "$OTHER" target-swap
	wait_active
	manual "$OTHER" target-restore
	on "$NODE" keeps_writing
	on "$NODE" nothing_is_lost
}
