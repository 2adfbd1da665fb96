# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Taking either driver off the only adapter of the node IB_TEST_NODE, and putting it back.

NODE=${IB_TEST_NODE:-node1}
# The node at the other end of its traffic.
OTHER=$PEER
[[ $NODE == node1 ]] || OTHER=node1
MODULE=ib_mthca
[[ ${CARD[$NODE]} != ehca* ]] || MODULE=ib_ehca

# Prints the bus address of this node's adapter, bound or not.
bus_address() {
	local path

	for path in /sys/bus/pci/devices/*; do
		if [[ $(<"$path/class") == 0x0c0600 || $(<"$path/device") == 0xeca0 ]]; then
			echo "${path##*/}"
			return
		fi
	done
	return 1
}

# let_go unbind|rmmod MODULE [COMMAND...]: the command runs just before.
let_go() {
	local address

	address=$(bus_address)
	"${@:3}"
	case $1 in
	unbind) echo "$address" >"/sys/bus/pci/devices/$address/driver/unbind" ;;
	rmmod) rmmod "$2" ;;
	esac
}

# take_back MODULE
take_back() {
	modprobe "$1"
	bus_address >/sys/bus/pci/drivers_probe
	wait_for adapter
}

bus_is_free() {
	local address

	address=$(bus_address)
	expect_eq "the enable count without a driver" "$(<"/sys/bus/pci/devices/$address/enable")" 0
	expect_eq "claimed BARs" "$(grep -cE 'ib_(mthca|ehca)' /proc/iomem || :)" 0
	expect_eq "interrupt handlers" "$(grep -cE 'mthca|ehca' /proc/interrupts || :)" 0
	expect_eq "bus mastering" $((0x$(setpci -s "$address" COMMAND) & 4)) 0
}

# release unbind|rmmod [COMMAND...]: afterwards the driver must hold nothing of the bus or of the
# adapter.
release() {
	on "$NODE" let_go "$1" "$MODULE" "${@:2}" 3>&- &
	wait_for process_ended $!
	wait $! || fail "$1 fails"
	holds_nothing
}

# unbind_within SECONDS: the same, with a promised time.
unbind_within() {
	within "$1" unbind on "$NODE" let_go unbind "$MODULE"
	holds_nothing
}

holds_nothing() {
	local objects=objects

	[[ $MODULE == ib_mthca ]] || objects=resources
	on "$NODE" bus_is_free
	expect_eq "what the adapter still has" "$(lab stat "$NODE" $objects)" 0
}

expect_no_sm() {
	! sm_running
}

# Binds the driver again. If that is on node1, OpenSM has lost its port, and starts afresh.
rebind() {
	on "$NODE" take_back "$MODULE"
	if [[ $NODE == node1 ]] && sm_running; then
		# Without its port it may never finish a clean exit.
		kill -KILL "$(</run/ib-selftests/opensm.pid)"
		wait_for expect_no_sm
	fi
	sm_look_again
	fabric_up
}

# Identifies the present registration: sysfs never uses an inode number twice.
registration() {
	stat -Lc %i "/sys/class/infiniband/$(adapter)"
}

is_newer_than() {
	local now

	now=$(registration) && [[ $now != "$1" ]]
}

# ipoib_mode datagram|connected ADDRESS
ipoib_mode() {
	local interface

	[[ -d /sys/module/ib_ipoib ]] || modprobe ib_ipoib
	interface=$(ipoib_interface)
	ip link set "$interface" down
	echo "$1" >"/sys/class/net/$interface/mode"
	ipoib_configure "$2"
}

# Waits until the other node answers the one under test.
pings() {
	on "$NODE" wait_for ping -c 1 -W 2 -s 1500 "$(address "$OTHER")"
}

# use_ipoib datagram|connected
use_ipoib() {
	on "$OTHER" ipoib_mode "$1" "$(address "$OTHER")" &
	on "$NODE" ipoib_mode "$1" "$(address "$NODE")"
	wait $!
	on "$NODE" ip neighbour flush all
	on "$OTHER" ip neighbour flush all
	pings
}
