# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Management datagrams as strings of hexadecimal digits. Offsets count bytes.

# zeros BYTES
zeros() {
	printf "%0$((2 * $1))d" 0
}

# bytes HEX OFFSET LENGTH
bytes() {
	echo "${1:2*$2:2*$3}"
}

# patch_bytes VARIABLE OFFSET HEX [OFFSET HEX]...
patch_bytes() {
	local -n patched=$1

	shift
	while (($#)); do
		patched=${patched:0:2*$1}$2${patched:2*$1+${#2}}
		shift 2
	done
}

# local_smp PORT METHOD ATTRIBUTE [DATA]
#
# Sends a subnet management packet to this node's own port, and prints the 64
# bytes of data in its reply.
local_smp() {
	local mad reply

	mad=$(zeros 256)
	patch_bytes mad 0 "018101$2" 16 "$3" 32 ffffffff 64 "${4-}"
	reply=$(mad_send -C "$(adapter)" -P "$1" 0xffff "$mad")
	expect_match "status of the reply" "${reply:8:4}" '^[08]000$'
	bytes "$reply" 64 64
}

# set_port_info PORT [OFFSET HEX]...: a Set(PortInfo) that changes nothing else.
set_port_info() {
	local port=$1 info

	shift
	info=$(local_smp "$port" 01 0015)
	# Zero asks for no change of the enabled width, the states and the enabled speed.
	patch_bytes info 29 00 32 "${info:64:1}000" 35 "${info:70:1}0" "$@"
	local_smp "$port" 02 0015 "$info" >/dev/null
}

# request_reregister PORT [OFFSET HEX]...: such a Set, with ClientReregister.
request_reregister() {
	set_port_info "$1" 51 92 "${@:2}"
}

# performance_mad VERSION METHOD ATTRIBUTE
#
# Every byte that a request may choose is distinct and not zero, so that a
# reply shows which of them were kept.
performance_mad() {
	local mad

	printf -v mad %02x {255..0}
	patch_bytes mad 0 "0104$1${2}0000" 16 "$3"
	echo "$mad"
}

# pkey_index PKEY: where the first port has it, if it does. PKEY is such as 0x8123.
pkey_index() {
	local path

	for path in "/sys/class/infiniband/$(adapter)"/ports/1/pkeys/*; do
		if [[ $(<"$path") == "$1" ]]; then
			echo "${path##*/}"
			return
		fi
	done
	return 1
}

# The real perfquery, run again if it has lost this race, and only then.
#
# It follows a redirect with the same transaction ID. ib_umad hands the reply over before it
# forgets the request, and in between refuses that ID as a duplicate.
perfquery() {
	local output status _

	for _ in 1 2 3 4 5; do
		output=$(command perfquery "$@" 2>&1) && status=0 || status=$?
		[[ $status != 0 && $output == *'send failed; Invalid argument'* ]] || break
	done
	echo "$output" >&$((status ? 2 : 1))
	return "$status"
}

# field NAME COMMAND...: the value in a "Name:....value" line of infiniband-diags.
field() {
	local output

	output=$'\n'$("${@:2}") || return
	[[ $output =~ $'\n'[[:space:]]*$1:?\.+([^$'\n']*) ]] || fail "no $1 in: $output"
	echo "${BASH_REMATCH[1]}"
}
