# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # scripts/lab reads what this sets.
#
# What a command line of scripts/lab needs from the host. The launcher parses it, and
# tests/lab/launcher/src/plan.rs fills these variables. A plural names an array.

NODES=() DRIVERS=() PATCHES=() PACKAGES=() PARAMETERS=() VARIABLES=() SHARES=() OPERANDS=()
HELP='' KERNEL='' TOPOLOGY='' CAPTURE='' OUTPUT='' SEED='' SYSTEMD='' ROOT_DISK='' LISTEN=''

# read_plan ARGUMENT...
read_plan() {
	local name value

	launcher plan -- "$@" >"$RUN/plan" </dev/null
	while IFS='' read -rd '' name && IFS='' read -rd '' value; do
		local -n variable=$name
		case $name in
		*S) variable+=("$value") ;;
		*) printf -v variable %s "$value" ;;
		esac
	done <"$RUN/plan"
}

# Turns the value of --kernel into KERNELS, which has a name or a folder for each node.
choose_kernels() {
	local kernel

	KERNELS=("$KERNEL")
	[[ -d $KERNEL ]] || mapfile -td, KERNELS < <(printf %s, "$KERNEL")
	for kernel in "${KERNELS[@]}"; do
		if ! is_named_kernel "$kernel"; then
			[[ -d $kernel ]] || die "--kernel takes $(kernel_names | sed 's/ /, /g') or a build folder, not '$kernel'"
			((${#PATCHES[@]} == 0)) || die "--patch is for the lab's own kernels; apply it in $kernel, and build there"
		elif ! kernel_boots "$kernel"; then
			[[ $MODE == module ]] || die "Linux $kernel is only prepared for building modules, and cannot boot"
			((${#PATCHES[@]} == 0)) || die "Linux $kernel is only prepared, and has no modules for --patch to change"
		fi
	done
	if ((${#KERNELS[@]} == 1)); then
		while ((${#KERNELS[@]} < ${#NODES[@]})); do
			KERNELS+=("$KERNEL")
		done
	elif [[ $MODE == module ]]; then
		die "module builds for one kernel, not for '$KERNEL'"
	elif ((${#KERNELS[@]} != ${#NODES[@]})); then
		die "--kernel lists ${#KERNELS[@]} kernels for ${#NODES[@]} node(s)"
	fi
}

# Refuses what an arm64 guest cannot do.
check_arm64() {
	local index kernel

	for index in "${!NODES[@]}"; do
		kernel=${KERNELS[index]}
		[[ $(kernel_architecture "$kernel") == arm64 ]] || continue
		[[ ${DRIVERS[index]} != ipxe && ${NODES[index]} != *-power* ]] ||
			die "node$((index + 1)) is no arm64 machine, so it cannot have the kernel $kernel"
		[[ -z $DEBUG_INFO ]] || die "the lab's gdb knows only x86-64, and not the kernel $kernel"
		[[ -z $SYSTEMD ]] || die "--systemd needs installed packages, and those of the kernel $kernel's guests are only unpacked"
		[[ " ${PACKAGES[*]} " != *".deb "* ]] ||
			die "a package's file must be installed, and the guests of the kernel $kernel only unpack Debian's; use --share"
	done
}

# Refuses what the host does not have, before anything slow begins.
check_inputs() {
	local index file

	choose_kernels
	check_arm64
	for file in "${PATCHES[@]}"; do
		[[ -r $file && ! -d $file ]] || die "cannot read the patch $file"
	done
	for index in "${!PACKAGES[@]}"; do
		file=${PACKAGES[index]}
		[[ $file == *.deb ]] || continue
		[[ -f $file && -r $file ]] || die "cannot read the package $file"
		dpkg-deb --info -- "$file" control &>/dev/null || die "$file is not a Debian package"
		PACKAGES[index]=$(realpath -- "$file")
	done
}

# Prints the name and the value of each --env, with a NUL after both.
guest_environment() {
	local word value

	for word in "${VARIABLES[@]}"; do
		value=${word#*=}
		# From the environment that this script was given, since it has variables of its own.
		[[ $word == *=* ]] || IFS='' read -rd '' value < <(sed -zn "s/^$word=//p" /proc/$$/environ) ||
			die "--env $word: that variable is not set"
		printf '%s\0' "${word%%=*}" "$value"
	done
}
