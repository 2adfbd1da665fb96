# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# This checkout's modules, as the lab's guests load them.

# --gdb sets this.
DEBUG_INFO=''

# build_lab_modules KERNEL [MAKE ARGUMENT...]
#
# They differ from a user's build only in the eHCA mailbox and, unless DEBUG_INFO
# is set, in having no debugging information, which is slow to make and to load.
build_lab_modules() {
	local kernel=$1 output=$BUILD/modules/$1${DEBUG_INFO:+-gdb} flags=(KRUSTFLAGS=-Cdebuginfo=0 KCFLAGS=-g0)

	shift
	[[ -z $DEBUG_INFO ]] || flags=(KRUSTFLAGS=-Cdebuginfo=2 KCFLAGS=-g)
	# Clippy's objects must not displace those that the guests run.
	[[ " $* " != *" CLIPPY=1 "* ]] || output+=-clippy
	"$SRC/scripts/build-modules" "$CACHE/kernels/$kernel/build" "$output" \
		EHCA_MAILBOX=y TEST_MODULES=y "${flags[@]}" CONFIG_DEBUG_INFO_BTF_MODULES= "$@"
}
