# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # scripts/lab reads what this sets.
#
# The command line of scripts/lab.

CARDS=(mt23108 mt25208-tavor mt25208 mt25204 ehca ehca-power)
MAX_NODES=16
MAX_CARDS=8

usage() {
	cat <<EOT
usage: scripts/lab run   [OPTIONS] SCRIPT [ARG...]   run SCRIPT with bash, as root, on node1
       scripts/lab shell [OPTIONS]                   open a shell on node1
       scripts/lab module [OPTIONS] FOLDER           build your module there, for that --kernel
       scripts/lab check FILE                        print the cables of a topology

  --node CARD[+CARD]      one guest, named node1, node2, ... (default: one mt25204)
                          CARD: ${CARDS[*]}
                          CARD:OPTION[=VALUE] changes the board
  --driver DRIVER[,...]   rust (default) or c: which ib_mthca the guests load, or one for each
                          ipxe: that guest boots iPXE, and the script runs on the first Linux one
  --kernel KERNEL         stock (default), debug, or a folder in which a kernel was built
  --patch FILE            apply it to the stock or debug kernel's source, and rebuild its modules
  --topology FILE         the fabric, as ibnetdiscover prints it (default: one switch)
  --place NODE=HOST       which host of that file a guest replaces (default: the first ones)
  --package NAME|FILE.deb one more Debian package in the guests
  --share FOLDER          the guests can read it, at its path on the host
  --env NAME[=VALUE]      a variable for every command in the guests (default: its value here)
  --gdb                   print the command that attaches gdb; a script waits for that
  --param MODULE.NAME=V   a module parameter
  --no-load               leave the adapters' drivers unloaded
  --seed N                of the InfiniHost cards' delays and junk (default: \$LAB_SEED, or 1)
  --iommu                 DMA goes through a strict guest IOMMU (not with an eHCA)
  --icount                the guests' clocks count instructions
  --suspend SECONDS       guests can suspend, and are woken from s2idle after this time
  --cpus N                virtual CPUs in each guest (default: 1)
  --memory MIB            memory in each guest (default: 1024; 2048 with the debug kernel)
  --capture FILE          write every packet to a pcap file
  --output FOLDER         a host folder that the guests can write, as /lab/output
  --timeout SECONDS       fail this long after the boot begins (default: no limit)
  --append WORD           one more word on the kernel command line
  --qemu ARG              one more argument for QEMU

No subnet manager runs until you start one. In a guest, \`lab --help\` lists the
commands that reach other nodes, pull cables and inject faults.

Examples:
  scripts/lab shell --node mt25204 --node ehca      then: opensm -B; ibnetdiscover
  scripts/lab run --node mt25204 --node mt23108 --driver rust,c --capture ib.pcap my-test.sh
  scripts/lab shell --node mt25208 --node mt25204 --driver rust,ipxe
  scripts/lab run --patch 0001-my-fix.patch --driver c my-test.sh
  scripts/lab run --kernel ~/linux/build --driver c my-test.sh
EOT
}

# number OPTION VALUE LEAST MOST
number() {
	if ! [[ $2 =~ ^[1-9][0-9]{0,6}$ ]] || (($2 < $3 || $2 > $4)); then
		die "$1 takes a whole number from $3 to $4, not '$2'"
	fi
}

check_node() {
	local cards card

	[[ $1 =~ ^[[:graph:]]+$ && +$1+ != *++* ]] || die "--node takes CARD[+CARD], not '$1'"
	IFS=+ read -ra cards <<<"$1"
	[[ $1 != *ehca-power* ]] || ((${#cards[@]} == 1 && ${#NODES[@]})) ||
		die "ehca-power must be its node's only card, and that node has no shell, so it cannot be node1"
	((${#cards[@]} <= MAX_CARDS)) || die "a node has at most $MAX_CARDS cards"
	for card in "${cards[@]}"; do
		[[ " ${CARDS[*]} " == *" ${card%%:*} "* ]] || die "unknown card '${card%%:*}'; there are: ${CARDS[*]}"
	done
}

NODES=() DRIVERS=(rust) PACKAGES=() PARAMETERS=() LAUNCH=() MOUNTS=()
PATCHES=() SHARES=() VARIABLES=()
KERNEL=stock CAPTURE='' OUTPUT='' TOPOLOGY='' MEMORY='' SEED=${LAB_SEED:-1}

take_variable() {
	local name=${1%%=*} value=${1#*=}

	[[ $name =~ ^[[:alpha:]_][[:alnum:]_]*$ ]] || die "--env takes NAME or NAME=VALUE, not '$1'"
	# From the environment that this script was given, since it has variables of its own.
	[[ $1 == *=* ]] || IFS='' read -rd '' value < <(sed -zn "s/^$name=//p" /proc/$$/environ) ||
		die "--env $name: that variable is not set"
	VARIABLES+=("$name" "$value")
}

take_option() {
	case $1 in
	--node) check_node "$2" && NODES+=("$2") ;;
	--driver)
		[[ $2 =~ ^(rust|c|ipxe)(,(rust|c|ipxe))*$ ]] || die "--driver takes rust, c, ipxe or a list of them, not '$2'"
		IFS=, read -ra DRIVERS <<<"$2"
		;;
	--kernel)
		[[ $2 == stock || $2 == debug || -d $2 ]] || die "--kernel takes stock, debug or a build folder, not '$2'"
		KERNEL=$2
		;;
	--package)
		if [[ $2 == *.deb ]]; then
			[[ -f $2 && -r $2 ]] || die "cannot read the package $2"
			dpkg-deb --info -- "$2" control &>/dev/null || die "$2 is not a Debian package"
			PACKAGES+=("$(realpath -- "$2")")
		else
			[[ $2 =~ ^[a-z0-9][a-z0-9+.-]+$ ]] || die "'$2' is not the name of a Debian package, or a .deb file"
			PACKAGES+=("$2")
		fi
		;;
	--patch)
		[[ -r $2 && ! -d $2 ]] || die "cannot read the patch $2"
		PATCHES+=("$2")
		;;
	--share)
		[[ -d $2 && -r $2 && -x $2 ]] || die "--share takes a folder that you can read, not '$2'"
		SHARES+=("$2")
		;;
	--env) take_variable "$2" ;;
	--param)
		[[ $2 =~ ^[[:alnum:]_-]+\.[[:alnum:]_]+=[[:graph:]]*$ ]] || die "--param takes MODULE.NAME=VALUE, not '$2'"
		PARAMETERS+=("$2") LAUNCH+=("$1=$2")
		;;
	--topology)
		[[ -f $2 && -r $2 ]] || die "cannot read the topology $2"
		TOPOLOGY=$2
		;;
	--place)
		[[ $2 =~ ^node[1-9][0-9]*=. ]] || die "--place takes NODE=HOST, not '$2'"
		LAUNCH+=("$1=$2")
		;;
	--capture) CAPTURE=$2 ;;
	--output) OUTPUT=$2 ;;
	--seed) SEED=$2 ;;
	--memory) number "$1" "$2" 128 65536 && MEMORY=$2 ;;
	--cpus) number "$1" "$2" 1 16 && LAUNCH+=("$1=$2") ;;
	--timeout | --suspend) number "$1" "$2" 1 1000000 && LAUNCH+=("$1=$2") ;;
	--append | --qemu) LAUNCH+=("$1=$2") ;;
	esac
}

# Gives each node its driver, and adds a node for the script if none runs Linux.
assign_drivers() {
	local index home=''

	((${#DRIVERS[@]} == 1 || ${#DRIVERS[@]} == ${#NODES[@]})) ||
		die "--driver lists ${#DRIVERS[@]} drivers for ${#NODES[@]} node(s)"
	for index in "${!NODES[@]}"; do
		DRIVERS[index]=${DRIVERS[index]-${DRIVERS[0]}}
		if [[ ${DRIVERS[index]} != ipxe ]]; then
			: "${home:=${NODES[index]}}"
		elif [[ ${NODES[index]} =~ ^mt2520[48](:[^+]*)?$ ]]; then
			NODES[index]+=:lenient
		else
			die "iPXE needs one mt25204 or mt25208, but node$((index + 1)) has ${NODES[index]}"
		fi
	done
	[[ $home != *ehca-power* ]] || die "ehca-power has no shell, so it cannot be the first Linux node"
	[[ $home ]] || { NODES+=(mt25204) && DRIVERS+=(rust); }
}

# Leaves SCRIPT and its arguments in COMMAND.
parse_options() {
	local valued='@(--node|--driver|--kernel|--patch|--share|--env|--package|--param|--topology|--place|--capture|--output|--memory|--cpus|--timeout|--suspend|--seed|--append|--qemu)'

	while [[ ${1-} == -* ]]; do
		# shellcheck disable=SC2053 # $valued is a pattern.
		if [[ ${1%%=*} == $valued ]]; then
			[[ $1 != *=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
			[[ ${2-} ]] || die "$1 needs a value"
			take_option "$1" "$2"
			shift
		else
			case $1 in
			--iommu | --icount | --no-load) LAUNCH+=("$1") ;;
			--gdb) DEBUG_INFO=y ;;
			-h | --help) usage && exit ;;
			--) shift && break ;;
			*) die "unknown option $1; see scripts/lab --help" ;;
			esac
		fi
		shift
	done
	COMMAND=("$@")

	number "--seed or LAB_SEED" "$SEED" 1 9999999
	((${#NODES[@]})) || NODES=(mt25204)
	[[ ${#PATCHES[@]} == 0 || $KERNEL == stock || $KERNEL == debug ]] ||
		die "--patch is for the stock and the debug kernel; apply it in $KERNEL, and build there"
	assign_drivers
	((${#NODES[@]} <= MAX_NODES)) || die "at most $MAX_NODES nodes"
	[[ " ${LAUNCH[*]} " != *' --iommu '* || ${NODES[*]} != *ehca* ]] ||
		die "--iommu cannot go with an eHCA, which is given physical addresses"
}
