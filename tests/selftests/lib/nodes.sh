# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The machines under test, their adapters and their drivers.
#
# node1 runs the test. In the lab the others are its guests; elsewhere node2 is
# the host that IB_TEST_PEER names, reached by ssh.

NODES=()
# These take no commands, so they are not among the NODES.
IPXE_NODES=()
declare -A CARD DRIVER

in_lab() {
	[[ -f /run/lab/nodes ]]
}

find_nodes() {
	local node cards driver

	if in_lab; then
		while read -r node cards driver; do
			if [[ $driver == ipxe ]]; then
				IPXE_NODES+=("$node")
			else
				NODES+=("$node")
			fi
			CARD[$node]=$cards
			DRIVER[$node]=$driver
		done </run/lab/nodes
	else
		for node in node1 ${IB_TEST_PEER:+node2}; do
			NODES+=("$node")
			CARD[$node]=hardware
			DRIVER[$node]=${IB_TEST_DRIVER:-any}
		done
	fi
}
find_nodes

# The other end for traffic. With a single node, traffic loops back.
PEER=${NODES[1]:-node1}
if in_lab; then
	PEER=${IB_TEST_PEER:-$PEER}
fi

# Notes in NAMED the functions that each function's text names, or "*" if it may put a name together.
index_functions() {
	local name others

	((${#NODES[@]} > 1)) || return 0
	declare -gA NAMED
	HAS_INDEX=y
	while read -r name others; do
		NAMED[$name]=$others
	done < <(declare -f | awk '
		/^[^ ]+ \(\) $/ { name = $1; next }
		{ text[name] = text[name] " " $0 }
		END {
			for (name in text) {
				others = text[name] ~ /[a-z]_"?\$|(\$[0-9]|[}"])_[a-z]/ ? "*" : ""
				for (i = split(text[name], words, /[^A-Za-z0-9_]+/); i; i--)
					if (words[i] in text && !seen[name, words[i]]++)
						others = others " " words[i]
				print name, others
			}
		}')
}

# functions_for FUNCTION [ARG...]: prints the functions that this call can reach, or else all.
#
# An emulated CPU takes 0.1 s to send and parse them all.
functions_for() {
	local -A needed
	local IFS=$' \t\n'

	[[ ${HAS_INDEX-} && ${NAMED[$1]+known} ]] || { declare -f && return; }
	# shellcheck disable=SC2048,SC2086 # An argument may be a piece of a script.
	set -- strictly command_not_found_handle ${*//[^[:alnum:]_]/ }
	while (($#)); do
		if [[ ${NAMED[$1]+known} && ! ${needed[$1]-} ]]; then
			[[ ${NAMED[$1]} != '*'* ]] || { declare -f && return; }
			needed[$1]=y
			# shellcheck disable=SC2086 # A list of names.
			set -- "$@" ${NAMED[$1]}
		fi
		shift
	done
	declare -f "${!needed[@]}"
}

# on NODE COMMAND [ARG...]
#
# COMMAND may be a shell function. On another node it finds the functions that it
# or its arguments name, and those that they name, but no variable.
on() {
	local node=$1

	shift
	if [[ $node == node1 ]]; then
		"$@"
		return
	fi
	local command=$1 status=0

	if declare -F "$1" >/dev/null; then
		set -- bash -c "$(functions_for "$@")"$'\nstrictly "$@"' "$node" "$@"
	fi
	if in_lab; then
		lab on "$node" "$@" || status=$?
	else
		ssh -n -o BatchMode=yes -- "$IB_TEST_PEER" "PATH=${SELFTESTS@Q}:\$PATH:/usr/sbin ${*@Q}" || status=$?
	fi
	[[ $status != 12[67] ]] || record_unseen "could not be run: $command, or a command in it, on $node"
	return "$status"
}

# on_all COMMAND [ARG...]: on every node at once.
on_all() {
	local node job jobs=() status=0

	for node in "${NODES[@]}"; do
		on "$node" "$@" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job" || status=$?
	done
	return "$status"
}

# spawn NODE COMMAND [ARG...]
#
# Starts a program that runs until the check ends. Its output is in
# /run/ib-selftests/COMMAND.out on that node.
spawn() {
	local node=$1 pid

	shift
	pid=$(on "$node" detach "$@")
	defer on "$node" end_process "$pid"
}

detach() {
	mkdir -p /run/ib-selftests
	setsid "$@" >"/run/ib-selftests/$1.out" 2>&1 </dev/null 3>&- &
	echo $!
}

process_ended() {
	local state

	! read -r _ _ state _ 2>/dev/null <"/proc/$1/stat" || [[ $state == Z ]]
}

end_process() {
	process_ended "$1" || kill "$1"
	wait_for process_ended "$1"
}

require_lab() {
	in_lab || skip "needs the lab's adapter models"
}

require_iommu() {
	compgen -G '/sys/class/iommu/*' >/dev/null || skip "needs --iommu"
}

require_peer() {
	((${#NODES[@]} > 1)) || skip "needs a second node (IB_TEST_PEER)"
}

may_disturb() {
	in_lab || [[ ${IB_TEST_DISTURB-} == 1 ]]
}

require_disturb() {
	may_disturb || skip "disturbs the fabric; set IB_TEST_DISTURB=1 to allow that"
}

# require_rust NODE REASON: for what the C driver does not do.
require_rust() {
	[[ $(on "$1" mthca_language) == rust ]] || skip "$2"
}

# require_module NAME: loads it on every node.
require_module() {
	on_all modprobe "$1" && return
	in_lab && fail "cannot load $1"
	skip "cannot load $1"
}

# Prints the names of this node's InfiniHost and eHCA devices.
adapters() {
	local path

	for path in /sys/class/infiniband/*; do
		if [[ $path/device/driver/module -ef /sys/module/ib_mthca ||
			$path/device/driver/module -ef /sys/module/ib_ehca ]]; then
			echo "${path##*/}"
		fi
	done
}

# Prints the name of this node's first adapter.
adapter() {
	local names

	names=$(adapters)
	[[ $names ]] && echo "${names%%$'\n'*}"
}

rename_to() {
	rdma dev set "$(adapter)" name "$1"
}

# Prints which ib_mthca runs here: rust, c or none.
#
# The evidence is the running code's symbols, which Rust mangles. Reading them
# is slow under emulation, so the answer is kept for that build ID.
mthca_language() {
	local id=/sys/module/ib_mthca/notes/.note.gnu.build-id known=/run/ib-selftests language

	if [[ ! -d /sys/module/ib_mthca ]]; then
		echo none
		return
	fi
	for language in rust c; do
		if [[ -f $known/$language ]] && cmp -s "$id" "$known/$language"; then
			echo "$language"
			return
		fi
	done
	language=c
	if LC_ALL=C grep -q ' _R.*\[ib_mthca\]$' /proc/kallsyms; then
		language=rust
	fi
	{ mkdir -p "$known" && cat "$id" >"$known/$language"; } 2>/dev/null || :
	echo "$language"
}

# prove_driver NODE: fails unless the driver that was asked for runs there.
prove_driver() {
	local node=$1 found

	if [[ ${CARD[$node]} == ehca* ]]; then
		[[ $(on "$node" cat /sys/module/ib_ehca/initstate) == live ]] || fail "$node: ib_ehca is not loaded"
		note "$node: ${CARD[$node]}, ib_ehca"
		return
	fi
	found=$(on "$node" mthca_language)
	if ! in_lab && [[ ! $(on "$node" adapters) ]]; then
		skip "$node has no InfiniHost adapter with a driver"
	fi
	[[ ${DRIVER[$node]} == any ]] || expect_eq "ib_mthca on $node" "$found" "${DRIVER[$node]}"
	note "$node: ${CARD[$node]}, ib_mthca in $found"
}

# A test that starts with no driver sets LOADS_DRIVER=1 and calls prove_driver.
prove_drivers() {
	local node job jobs=()

	[[ ${LOADS_DRIVER-} ]] && return
	for node in "${NODES[@]}"; do
		prove_driver "$node" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job" || exit
	done
}

# reload_driver [PARAMETER=VALUE...]: reloads this node's ib_mthca.
reload_driver() {
	[[ ! -d /sys/module/ib_mthca ]] || rmmod ib_mthca
	modprobe ib_mthca "$@"
	wait_for adapter
}

is_mem_free() {
	[[ $(<"/sys/class/infiniband/$(adapter)/hca_type") != *MT23108* ]]
}

# needs_only_the_core MODULE|FILE: that is ib_core, and ib_uverbs where it has the umem functions,
# as on Linux 7.0.
needs_only_the_core() {
	local expected=ib_core

	! grep -q '\sib_umem_release\s\[ib_uverbs\]$' /proc/kallsyms || expected+=' ib_uverbs'
	expect_eq dependencies "$(modinfo -F depends "$1" | tr , '\n' | sort | xargs)" "$expected"
}
