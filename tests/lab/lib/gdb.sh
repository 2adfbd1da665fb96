# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Attaches gdb to a guest of a run with --gdb. The run's folder has
#   NODE.gdb          QEMU's socket
#   kernel            the kernel's name in the cache
#   symbols-DRIVER/   the modules that the layer adds, and the kernel's types

# attach_gdb RUN/NODE [GDB ARGUMENT...]
attach_gdb() {
	local run node kernel driver build types=() symbols mounts

	[[ -S ${1-}.gdb ]] || die "no guest waits for gdb at '${1-}'; a run with --gdb prints the command"
	run=$(realpath -- "$(dirname -- "$1")") node=${1##*/}
	kernel=$(<"$run/kernel")
	driver=$(awk -v node="$node" '$1 == node { print $3 }' "$run/nodes")
	build=$(realpath -- "$CACHE/kernels/$kernel/build")
	symbols=/cache/kernels/$kernel/build/vmlinux
	mounts=(--rw "$run" /run)
	case $kernel in
	stock) symbols+=.symbols ;;
	custom-*)
		mounts+=(--ro "$build" "$build")
		[[ ! -d $build/source ]] || mounts+=(--ro "$build/source/" "$(realpath -- "$build/source")")
		;;
	esac
	[[ ! -f $run/symbols-$driver/types.o ]] || types=(-ex "add-symbol-file /run/symbols-$driver/types.o")
	[[ ! -f $run/patched ]] || mounts+=(--ro "$CACHE/$(<"$run/patched")/../source" /cache/linux)

	LAB_MODULE_PATH=/run/symbols-$driver:/cache/kernels/$kernel/root IB_RUST_TREE=gdb-tree \
		exec "$SRC/scripts/in-tree" --offline --interactive "${mounts[@]}" gdb -q -nx -iex 'set auto-load off' \
		-ex 'set confirm off' -ex 'set breakpoint pending on' "${types[@]}" -ex "target remote /run/$node.gdb" \
		-x /src/tests/lab/lib/gdb_modules.py -ex 'set confirm on' "${@:2}" "$symbols"
}
