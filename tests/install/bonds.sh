# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The checks of services.sh for a bond of ifupdown. Its slaves are the first card's second port
# and the second card's port, which have other roles in the other checks.

# slave_stanzas bond-slaves|bond-master: prints the end of the bond's stanza, and those of its slaves.
slave_stanzas() {
	if [[ $1 == bond-slaves ]]; then
		printf '%s\n' "  bond-slaves $NETWORKD $HOTPLUG" "  bond-primary $HOTPLUG"
	else
		printf '%s\n' '  bond-slaves none' "auto $NETWORKD" "allow-hotplug $HOTPLUG"
		printf "iface %s inet manual\n  bond-master bond0\n  bond-primary $HOTPLUG\n" "$NETWORKD" "$HOTPLUG"
	fi
}

helpers_running() {
	pgrep -cf 'hotplug-ifupdown redo' || :
}

remove_bond() {
	wait_for prints 0 helpers_running
	ifdown --ignore-errors bond0:1 bond0
	rm /etc/network/interfaces.d/bond
	configure_others
	wait_for in_service
}

# make_bond bond-slaves|bond-master: until the check ends.
make_bond() {
	systemctl stop "ifup@$HOTPLUG" systemd-networkd{.socket,}
	rm /etc/network/interfaces.d/hotplug
	ip address flush dev "$NETWORKD"
	cat >/etc/network/interfaces.d/bond <<-EOT
		auto bond0 bond0:1
		iface bond0:1 inet static
		  address 10.0.7.1/24
		iface bond0 inet static
		  address 10.0.6.1/24
		  bond-mode active-backup
		  bond-miimon 100
		$(slave_stanzas "$1")
	EOT
	defer remove_bond
	ifup bond0 bond0:1
	[[ $1 == bond-slaves ]] || ifup "$NETWORKD" "$HOTPLUG"
	# shellcheck disable=SC2034 # ping_across reads it.
	FAR_END=bond0
	ADDRESSES=$({ grep "^${AUTO}[ .]" <<<"$ADDRESSES" && printf 'bond0 10.0.%d.1/24\n' 6 7; } | sort)
	bond_is_whole
	wait_for in_service
}

slaves() {
	xargs -n 1 </sys/class/net/bond0/bonding/slaves | sort | xargs
}

bond_is_whole() {
	wait_for prints "$NETWORKD $HOTPLUG" slaves
	wait_for prints "$HOTPLUG" cat /sys/class/net/bond0/bonding/primary
	wait_for prints "$HOTPLUG" cat /sys/class/net/bond0/bonding/active_slave
	wait_for ping_across
}

# bond_comes_back bond-slaves|bond-master
bond_comes_back() {
	local index

	make_bond "$1"
	defer diagnose
	index=$(</sys/class/net/bond0/ifindex)
	comes_back rust "$CHECKOUT/scripts/swap"
	bond_is_whole
	expect_failure prints "$index" cat /sys/class/net/bond0/ifindex

	# The bond outlives one of its cards, and must not be made afresh when that returns.
	index=$(</sys/class/net/bond0/ifindex)
	unbind_card 2
	expect_eq slaves "$(slaves)" "$NETWORKD"
	comes_back rust bind_card 2
	bond_is_whole
	expect_eq "the bond's index" "$(</sys/class/net/bond0/ifindex)" "$index"

	stays_in_service 2
	bond_is_whole
}
