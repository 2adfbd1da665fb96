#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unloads IPoIB while a connection has sends for a peer whose cable is pulled.
#
# Options: --node mt25204 --node mt25204
# Symptom: kernel: WARNING: .*ib_ipoib
set -eu

# With this packet lifetime the sends stay outstanding for half a minute.
echo 'subnet_timeout 22' >/tmp/opensm.conf
opensm -B -F /tmp/opensm.conf >/dev/null
for number in 1 2; do
	lab on node$number sh -ec "modprobe ib_ipoib; echo connected >/sys/class/net/ib0/mode
		ip address add 192.0.2.$number/24 dev ib0; ip link set ib0 up"
done
until ping -c 1 -W 1 192.0.2.2 >/dev/null; do :; done

lab link node2/1 down
ping -c 3 -i 0.01 -W 0.01 192.0.2.2 >/dev/null || :
rmmod ib_ipoib
dmesg | grep 'sends not completed'
! rdma resource show cq | grep -v ib_core
