# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds what this checkout adds to the guests, and packs it as the top layer of
# their root. A run has its own copy, so a rebuild meanwhile cannot disturb it.

# Builds the selftests' programs for ARCHITECTURE, and sets AGENT to the file of its command `lab`.
build_programs() {
	local target=aarch64-unknown-linux-gnu compiler

	compiler=$(tool_prefix "$ARCHITECTURE")gcc
	logged "$RUN/build.log" in_tree_for "$ARCHITECTURE" \
		make -C /src/tests/selftests -j"$(nproc)" CC="$compiler" OUT="/build/programs-$ARCHITECTURE"
	AGENT=$BUILD/cargo/debug/lab
	[[ $ARCHITECTURE == arm64 ]] || return 0
	logged "$RUN/build.log" in_tree_for arm64 cargo build --manifest-path /src/tests/lab/Cargo.toml -p guest \
		--target-dir /build/cargo-arm64 --target $target --config "target.$target.linker='$compiler'"
	AGENT=$BUILD/cargo-arm64/$target/debug/lab
}

# Builds the modules for KERNEL, and lists their files in MODULES.
build_guest_modules() {
	local goals=(modules) name

	MODULES=()
	if [[ -v LAB_MODULES ]]; then
		goals=()
		for name in $LAB_MODULES; do
			goals+=("$name.ko")
		done
	fi
	MODULE_FOLDER=$BUILD/modules/$KERNEL${DEBUG_INFO:+-gdb}
	if ((${#goals[@]})) && grep -qx CONFIG_RUST=y "$CACHE/kernels/$KERNEL/build/.config"; then
		logged "$RUN/build.log" build_lab_modules "$KERNEL" "${goals[@]}"
		[[ -v LAB_MODULES ]] || mapfile -t goals < <(sed 's/\.o$/.ko/' "$MODULE_FOLDER/modules.order")
		MODULES=("${goals[@]/#/"$MODULE_FOLDER/"}")
	fi
}

# Runs depmod over the kernel's modules and those in the layer, into the cache.
index_modules() {
	local layer=$1 index=$2 release=$3 folder

	folder=$CACHE/$index/lib/modules/$release
	rm -rf "${CACHE:?}/$index"
	mkdir -p "$folder"
	ln -s "/cache/kernels/$KERNEL/root/usr/lib/modules/$release/kernel" "$folder"
	cp "$CACHE/kernels/$KERNEL"/modules/modules.{order,builtin*} "$folder"
	cp -r "$layer/usr/lib/modules/$release/updates" "$folder"
	in_tree depmod -b "/cache/$index" "$release"
	rm -r "$folder"/{kernel,updates}
}

# add_systemd LAYER: what a guest needs to boot with systemd.
add_systemd() {
	local rootfs=$SRC/tests/lab/rootfs words name

	cp "$rootfs"/{systemd-init,lab.service} "$1/lab"
	printf '%s\0' "${SHARED[@]}" >"$1/lab/shares"
	cp -rL "$rootfs/etc" "$1"
	while read -ra words; do
		[[ ${words[0]-#} != '#'* ]] || continue
		mkdir -p "$1/etc/${words[0]}"
		for name in "${words[@]:1}"; do
			ln -s /dev/null "$1/etc/${words[0]}/$name"
		done
	done <"$rootfs/unneeded"
}

# pack_layer rust|c: writes $RUN/layer-KERNEL-DRIVER.erofs.
pack_layer() {
	local driver=$1 layer=$RUN/layer release modules module key

	release=$(<"$CACHE/kernels/$KERNEL/release")
	modules=$layer/usr/lib/modules/$release
	mkdir -p "$modules/updates" "$layer"/{lab/modules,usr/local/bin,usr/sbin,etc/modprobe.d}
	[[ -z $OUTPUT ]] || mkdir "$layer/lab/output"
	cp "$SRC/tests/lab/rootfs/init" "$(busybox_for "$ARCHITECTURE")" "$layer/lab"
	cp -r "$SRC/scripts/package/node" "$layer/lab"
	cp "$AGENT" "$layer/usr/local/bin"
	find "$BUILD/programs-$ARCHITECTURE" -maxdepth 1 -type f -executable -exec cp -t "$layer/usr/local/bin" {} +
	printf '%s\n' "${PARAMETERS[@]}" | sed -En 's/^([^.]+)\./options \1 /p' >"$layer/etc/modprobe.d/lab.conf"
	cp "$RUN"/{nodes,environment} "$layer/lab"
	install "$SRC/tests/lab/rootfs/reboot" "$layer/usr/sbin"
	[[ -z $SYSTEMD ]] || add_systemd "$layer"
	printf '127.0.0.1 localhost\n' >"$layer/etc/hosts"

	[[ -z $PATCHED ]] || cp "$CACHE/$PATCHED"/*.ko "$modules/updates"
	for module in "${MODULES[@]}"; do
		cp "$module" "$layer/lab/modules"
		[[ $driver == c && $module == */ib_mthca.ko ]] || ln -f "$layer/lab/modules/${module##*/}" "$modules/updates"
	done
	if [[ $DEBUG_INFO ]]; then
		cp -rl "$modules/updates" "$RUN/symbols-$KERNEL-$driver"
		((${#MODULES[@]} == 0)) || cp "${MODULES[0]%.ko}.mod.o" "$RUN/symbols-$KERNEL-$driver/types.o"
	fi
	# The index changes only with the modules' names, dependencies and aliases.
	key=$(digest "$(stat -c %y "$CACHE/kernels/$KERNEL/modules.erofs")" \
		"$(cd "$modules" && grep -raoE '(depends|alias|softdep)=[[:print:]]*' updates | LC_ALL=C sort)")
	step "index-$key" "$key" "module index" index_modules "$layer" "kernels/$KERNEL/index/$key" "$release"
	cp "$CACHE/kernels/$KERNEL/index/$key/lib/modules/$release"/modules.* "$modules"

	chmod -R u+w,go-w,a+rX "$layer"
	in_tree --rw "$RUN" /run mkfs.erofs --quiet --all-root "/run/layer-$KERNEL-$driver.erofs" /run/layer
	rm -r "$layer"
}
