# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Ports, the subnet manager, asynchronous events and IPoIB.
#
# A function acts on the node where it runs (see `on`), unless it says otherwise.

# port_attribute NAME [PORT]: a sysfs file of the first adapter's port.
port_attribute() {
	echo "$(<"/sys/class/infiniband/$(adapter)/ports/${2:-1}/$1")"
}

# lid [PORT], in decimal
# shellcheck disable=SC2120
lid() {
	local value

	value=$(port_attribute lid "${1:-1}")
	echo $((value))
}

# port_guid [PORT], as 0x and 16 digits
# shellcheck disable=SC2120
port_guid() {
	local gid

	gid=$(port_attribute gids/0 "${1:-1}")
	gid=${gid//:/}
	echo "0x${gid:16}"
}

port_count() {
	local ports=("/sys/class/infiniband/$(adapter)"/ports/*)

	echo ${#ports[@]}
}

# port_is DOWN|INIT|ARMED|ACTIVE [PORT]
port_is() {
	[[ $(port_attribute state "${2:-1}") == *": $1" ]]
}

all_ports_active() {
	local path

	adapter >/dev/null || return
	for path in /sys/class/infiniband/*/ports/*/state; do
		[[ $(<"$path") == *ACTIVE ]] || return
	done
}

# Waits for every port of every node; on hardware, for the first port of each.
wait_active() {
	if in_lab; then
		on_all wait_for all_ports_active
	else
		on_all wait_for port_is ACTIVE
	fi
}

sm_running() {
	[[ -s /run/ib-selftests/opensm.pid ]] && ! process_ended "$(</run/ib-selftests/opensm.pid)"
}

sm_log() {
	cat /run/ib-selftests/opensm.log
}

# Prints how many heavy sweeps OpenSM has finished.
sm_sweeps() {
	grep -c 'SUBNET UP' /run/ib-selftests/opensm.log || :
}

# sm_start ['OPTION VALUE'...]: starts OpenSM afresh and waits for its first sweep.
#
# The arguments are lines of opensm.conf. Its files are in /run/ib-selftests;
# partitions.conf and guid2lid there are read if they exist. By default every
# port is in a second partition, 0x8123.
# shellcheck disable=SC2120
sm_start() {
	local home=/run/ib-selftests

	sm_stop
	mkdir -p $home
	: >$home/opensm.log
	# The long timeout is for emulated guests on a busy host.
	printf '%s\n' "log_file $home/opensm.log" "dump_files_dir $home" 'force_log_flush TRUE' \
		"partition_config_file $home/partitions.conf" 'transaction_timeout 3000' \
		'max_msg_fifo_timeout 0' "$@" >$home/opensm.conf
	[[ -f $home/partitions.conf ]] ||
		printf '%s, ipoib : ALL=full;\n' Default=0x7fff Second=0x0123 >$home/partitions.conf
	OSM_CACHE_DIR=$home detach opensm -F $home/opensm.conf >$home/opensm.pid
	(wait_for exceeds 0 sm_sweeps) || fail "$(tail -n 15 $home/opensm.{out,log})"
}

# Stops the OpenSM that sm_start started, if any.
sm_stop() {
	sm_running || return 0
	end_process "$(</run/ib-selftests/opensm.pid)"
	rm /run/ib-selftests/opensm.pid
}

# Stops OpenSM before a driver is unloaded, from node1. IPoIB leaves its groups first, since
# without an answer that would hold up the unloading for 15 s.
fabric_down() {
	! sm_running || on_all ipoib_down
	sm_stop
}

# Keeps OpenSM from answering until the check ends.
sm_pause() {
	local pid

	pid=$(</run/ib-selftests/opensm.pid)
	defer kill -CONT "$pid"
	kill -STOP "$pid"
}

# Has OpenSM, if it runs, look for ports that a driver has just brought up. It ignores a switch's
# traps after ten in a row, and then misses for good a link that comes up during a heavy sweep.
sm_look_again() {
	! sm_running || kill -HUP "$(</run/ib-selftests/opensm.pid)"
}

# Sends SIGHUP, and waits for the heavy sweep that it causes.
sm_sweep() {
	local before

	before=$(sm_sweeps)
	kill -HUP "$(</run/ib-selftests/opensm.pid)"
	wait_for exceeds "$before" sm_sweeps
}

# traps_from LID: how many traps OpenSM has had from there.
traps_from() {
	sm_log | grep -c "Received Generic Notice .* from LID:$1\\b" || :
}

# Makes sure of a working subnet, from node1. Hardware must bring its own SM.
fabric_up() {
	if ! in_lab; then
		port_is ACTIVE || skip "the first port is not active; start a subnet manager"
	elif ! sm_running; then
		sm_start
	fi
	wait_active
}

# Starts recording asynchronous events, and forgets earlier ones.
events_clear() {
	[[ -e /proc/ib_listener ]] || modprobe ib_listener
	echo >/proc/ib_listener
}

# Prints a line for each recorded event: DEVICE PORT NAME.
events() {
	cat /proc/ib_listener
}

# event_count NAME [PORT], where NAME is such as CLIENT_REREGISTER
event_count() {
	grep -c " ${2:-[0-9]*} $1\$" /proc/ib_listener || :
}

# settle_events NODE: returns once its driver has seen all that the card has posted.
#
# The card posts one more event, "port 1 down", which queues behind the others.
# The port itself stays as it is.
settle_events() {
	local before

	before=$(on "$1" event_count PORT_ERR 1)
	lab inject "$1" event 0x09 1 0 0 $((1 << 28))
	on "$1" wait_for prints $((before + 1)) event_count PORT_ERR 1
}

# Prints the IPoIB interface of the first adapter's first port.
ipoib_interface() {
	local path

	for path in "/sys/class/infiniband/$(adapter)"/device/net/*; do
		if [[ -e $path/create_child && $(<"$path/dev_port") == 0 ]]; then
			echo "${path##*/}"
			return
		fi
	done
	return 1
}

# Prints the IPoIB interface's first IPv4 address, as ADDRESS/LENGTH.
ipoib_prefix() {
	local interface prefix

	interface=$(ipoib_interface) || return
	read -r _ _ prefix _ < <(ip -4 -brief address show dev "$interface") || return
	echo "$prefix"
}

ipoib_address() {
	local prefix

	prefix=$(ipoib_prefix) && echo "${prefix%/*}"
}

# ipoib_configure ADDRESS [LENGTH]
ipoib_configure() {
	local interface

	if [[ ! -d /sys/module/ib_ipoib ]]; then
		modprobe ib_ipoib
	fi
	interface=$(ipoib_interface)
	ip -batch - <<-END
		address replace $1/${2:-24} dev $interface
		link set $interface up
	END
	wait_for prints 1 cat "/sys/class/net/$interface/carrier"
}

ipoib_down() {
	local path

	for path in /sys/class/net/*/pkey; do
		path=${path%/pkey}
		[[ ! -e $path ]] || ip link set "${path##*/}" down
	done
}

# ipoib_restore ADDRESS LENGTH: gives IPoIB this address, unless the interface has one.
ipoib_restore() {
	[[ $(ipoib_prefix) ]] || { wait_for ipoib_interface && ipoib_configure "$@"; }
}

# Reloading or unbinding a driver removes IPoIB's address, which on hardware only the admin knows.
restoring_commands() {
	local node prefix

	! in_lab && may_disturb || return 0
	for node in "${NODES[@]}"; do
		! prefix=$(on "$node" ipoib_prefix) || printf 'on %q ipoib_restore %q %q\n' "$node" "${prefix%/*}" "${prefix#*/}"
	done 2>/dev/null
}

# address NODE: its IPoIB address, once ipoib_up has run.
address() {
	if in_lab; then
		echo "192.0.2.${1#node}"
	else
		on "$1" ipoib_address
	fi
}

# A working subnet with IPoIB between all nodes. Hardware keeps its addresses.
ipoib_up() {
	local node

	fabric_up
	for node in "${NODES[@]}"; do
		if in_lab; then
			on "$node" ipoib_configure "$(address "$node")"
		else
			address "$node" || skip "$node has no IPv4 address on its first IPoIB interface"
		fi
	done
	wait_for ping -c 1 -W 2 "$(address "$PEER")"
}
