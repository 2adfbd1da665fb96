# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Finds the processes and kernel clients that a change of driver would cut off. Needs lib.sh.

# What an admin calls the kernel's clients. Any other is shown by its module's name.
declare -A CLIENT_NAMES=(
	[ib_srp]='the SRP initiator' [ib_srpt]='the SRP target'
	[ib_iser]='the iSER initiator' [ib_isert]='the iSER target'
	[nvme_rdma]='the NVMe host' [nvmet_rdma]='the NVMe target'
	[rpcrdma]=NFS [rds_rdma]=RDS
)

# Prints the ID of each process that has one of the cards open.
holders() {
	local card numbers number path

	numbers=$(for card in $(cards); do cat "$card"/infiniband_{mad,verbs}/*/dev 2>/dev/null || :; done)
	# By number, since a container has device nodes of its own.
	while read -r number path; do
		[[ $'\n'$numbers$'\n' != *$'\n'$number$'\n'* ]] || cut -d / -f 3 <<<"$path"
	done < <(find /proc/[0-9]*/fd -lname '*/infiniband/*[0-9]' -exec stat -Lc '%Hr:%Lr %n' {} + 2>/dev/null) | sort -nu
}

# Prints a line for each of those that would not get its card back.
unmanaged_holders() {
	local pid unit name

	for pid in $(holders); do
		unit=$(service_of "$pid")
		if ! opensm_port "$unit" >/dev/null && read -r name 2>/dev/null <"/proc/$pid/comm"; then
			echo "$name (PID $pid${unit:+, $unit})"
		fi
	done
}

# connected_qps DEVICE: prints MODULE PORT [PEER] for each connected QP of the kernel but IPoIB's.
#
# A QP that rdma_cm has made bears that name, and its cm_id the client's. Listeners have no QP.
# This fails unless QP1 is listed. QP1 comes last, so it is missing if a query that the card
# refused has cut the list short.
connected_qps() {
	local ids qps

	ids=$(rdma resource show cm_id link "$1") && qps=$(rdma resource show qp link "$1") || return
	awk '
		function field(name, i) {
			for (i = 1; i < NF; i += 2)
				if ($i == name)
					return $(i + 1)
		}
		field("pid") || field("comm") !~ /^\[.*\]$/ { next }
		{
			qpn = field("lqpn")
			module = field("comm")
			gsub(/[][]/, "", module)
		}
		field("ps") {
			owner[qpn] = module
			peer[qpn] = field("dst-addr")
			sub(/:[0-9]+$/, "", peer[qpn])
			next
		}
		field("type") == "GSI" { complete = 1 }
		field("type") !~ /^(SMI|GSI|UD)$/ && module != "ib_ipoib" {
			print (qpn in owner ? owner[qpn] : module), field("link"), peer[qpn]
		}
		END { exit !complete }' <<<"$ids"$'\n'"$qps"
}

cannot_tell() {
	die "nothing was changed, because the card's storage connections cannot be listed; $*, or use --force"
}

# Prints a line for each kernel client, port and peer that has a connection on one of the cards.
kernel_connections() {
	local card device qps module port peer

	for card in $(cards); do
		[[ -d $card/infiniband ]] || continue
		command -v rdma >/dev/null || cannot_tell "install iproute2"
		for device in "$card"/infiniband/*; do
			[[ -e $device ]] || cannot_tell "bring ${card##*/} back from its network namespace"
			qps=$(connected_qps "${device##*/}" 2>/dev/null) ||
				cannot_tell "see why 'rdma resource show qp' fails for ${device##*/}"
			sort -u <<<"$qps" | while read -r module port peer; do
				[[ -z $module ]] || echo "${CLIENT_NAMES[$module]-$module} ($port${peer:+ to $peer})"
			done
		done
	done
}

# Dies, with their names, if a change of driver would cut off a kernel client or a process.
refuse_if_in_use() {
	local clients processes steps=''

	clients=$(kernel_connections) || exit
	processes=$(unmanaged_holders)
	[[ -z $clients ]] || steps+="; disconnect ${clients//$'\n'/, }, or use --force"
	[[ -z $processes ]] || steps+="; stop ${processes//$'\n'/, }"
	[[ -z $steps ]] || die "nothing was changed, because the card is in use$steps"
}

# take_force ARG...: sets FORCE if --force is among them, and OPERANDS to the others.
# Fails at any other option.
# shellcheck disable=SC2034
take_force() {
	local word

	FORCE='' OPERANDS=()
	for word; do
		case $word in
		--force) FORCE=$word ;;
		-*) return 1 ;;
		*) OPERANDS+=("$word") ;;
		esac
	done
}
