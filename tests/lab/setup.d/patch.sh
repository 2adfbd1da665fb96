# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The modules of a named kernel that a series of patches affects.
#
# $CACHE/patched/VERSION for the stock source, and $CACHE/patched/KERNEL-VERSION for another, holds
#   source/          the source, with the last patches
#   objects/KERNEL/  what kbuild has made of it so far
#   KEY/             the modules for one kernel and series, and their Module.symvers

# Prints where a kernel's build tree finds its source, in the toolchain tree.
kernel_source() {
	readlink "$CACHE/kernels/$1/build/source"
}

# build_patched_modules HOME KERNEL KEY PLAN
build_patched_modules() {
	local home=$1 kernel=$2 result=$CACHE/$1/$3 source folder modules objects

	source=$(kernel_source "$kernel")
	rm -rf "$result.new"
	mkdir -p "$result.new"
	: >"$result.new/Module.symvers"
	while read -r folder modules; do
		objects=$home/objects/$kernel/$folder
		mkdir -p "$CACHE/$objects"
		# shellcheck disable=SC2086 # One word for each module.
		IB_RUST_TREE=$TREE in_tree --ro "$CACHE/$home/source" "$source" \
			make -C "/cache/kernels/$kernel/build" -j"$(nproc)" M="$source/$folder" MO="/cache/$objects" \
			KBUILD_EXTRA_SYMBOLS="/cache/$home/$3.new/Module.symvers" "${PATCH_FLAGS[@]}" $modules </dev/null
		# shellcheck disable=SC2086
		(cd "$CACHE/$objects" && cp $modules "$result.new" && cat Module.symvers >>"$result.new/Module.symvers")
	done <<<"$4"
	mv "$result.new" "$result"
}

# setup_patch KERNEL FILE...
#
# Sets PATCHED to the folder, relative to the cache, that has the modules.
setup_patch() {
	local kernel=$1 source home key='' lock plan file copies arguments=()

	shift
	source=$(kernel_source "$kernel")
	home=patched/$(<"$CACHE/kernels/stock/version")
	[[ $source == /cache/linux ]] || home=patched/$kernel-$(kernel_field "$kernel" version)
	PATCH_FLAGS=(KCFLAGS=-g0 CONFIG_DEBUG_INFO_BTF_MODULES=)
	[[ -z $DEBUG_INFO ]] || PATCH_FLAGS[0]=KCFLAGS=-g
	choose_tools "$CACHE/kernels/$kernel/build/.config"
	PATCH_FLAGS+=("${TOOLS[@]}")

	# A patch may come through a pipe, and can then be read only once.
	copies=$RUN/patches
	mkdir -p "$copies"
	for file; do
		[[ -f $copies/${#arguments[@]} ]] || cat -- "$file" >"$copies/${#arguments[@]}"
		key+=$(sha256sum <"$copies/${#arguments[@]}")
		arguments+=("$file" "/patches/${#arguments[@]}")
	done
	key=$(digest "$key" "${PATCH_FLAGS[@]}" "$(<"$CACHE/kernels/$kernel/build/.config")")
	PATCHED=$home/$key
	[[ ! -d $CACHE/$PATCHED ]] || return 0

	mkdir -p "$CACHE/$home"
	exec {lock}>"$CACHE/$home/lock"
	flock "$lock"
	if [[ ! -d $CACHE/$PATCHED ]]; then
		plan=$(in_tree --ro "$copies" /patches /src/tests/lab/lib/patch_kernel.py "$source" "/cache/$home/source" \
			"/cache/kernels/$kernel" "${arguments[@]}") || exit 2
		say "set-up: patched modules: $(cut -d' ' -f2- <<<"$plan" | xargs)"
		logged "$RUN/build.log" build_patched_modules "$home" "$kernel" "$key" "$plan"
	fi
	exec {lock}>&-
}
