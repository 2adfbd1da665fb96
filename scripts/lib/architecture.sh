# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Chooses the tools for an architecture, which has Debian's name here: amd64 or arm64. An x86-64
# host builds for arm64 in a toolchain tree of its own, which scripts/setup.d/tree.sh makes.

case $(uname -m) in
x86_64) HOST_ARCHITECTURE=amd64 ;;
aarch64) HOST_ARCHITECTURE=arm64 ;;
*) HOST_ARCHITECTURE=$(uname -m) ;;
esac

# architecture_of RELEASE|FLAVOUR: of a kernel of Debian's or the lab's.
architecture_of() {
	if [[ $1 == *arm64* ]]; then echo arm64; else echo amd64; fi
}

# tree_for ARCHITECTURE: prints the name of the tree whose GCC builds for it.
tree_for() {
	if [[ $1 == "$HOST_ARCHITECTURE" ]]; then echo tree; else echo "$1-tree"; fi
}

# tool_prefix ARCHITECTURE: prints what comes before `gcc` in the name of its compiler.
tool_prefix() {
	[[ $1 == "$HOST_ARCHITECTURE" ]] || echo aarch64-linux-gnu-
}

# in_tree_for ARCHITECTURE COMMAND...
in_tree_for() {
	IB_RUST_TREE=$(tree_for "$1") in_tree "${@:2}"
}

# choose_tools CONFIG: sets TOOLS to kbuild's arguments for the kernel of that .config, and TREE to
# the toolchain tree that has those tools.
# shellcheck disable=SC2034
choose_tools() {
	TOOLS=() TREE=${IB_RUST_TREE:-tree}
	! grep -qx CONFIG_ARM64=y "$1" || TOOLS+=(ARCH=arm64)
	if grep -qx CONFIG_CC_IS_CLANG=y "$1"; then
		TOOLS+=(LLVM=1)
	elif grep -qx CONFIG_ARM64=y "$1"; then
		TOOLS+=(CROSS_COMPILE="$(tool_prefix arm64)") TREE=$(tree_for arm64)
	fi
}
