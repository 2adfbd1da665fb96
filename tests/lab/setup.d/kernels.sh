# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernels that the lab knows by name. Each becomes a folder of $CACHE/kernels, in the shape
# that scripts/setup.d/kernel.sh describes.

# A row has the name, the kind, the version of Debian's package, the flavour, about the minutes that
# set-up takes on two idle cores, the gigabytes that it keeps, and a description.
#
# A kind has a function `tree_KIND NAME`, which makes build/. If such a kernel can boot, it also has
# `image_KIND NAME`, which makes the rest. The flavour ends the release: it is Debian's, which names
# the architecture, or for a kernel that the lab builds the name of a file in tests/lab/config.
# scripts/setup.d/kernels.sha256 has the sums of what each row fetches.
kernel_catalogue() {
	cat <<-END
		stock     stock    $TESTED_VERSION  amd64      4 4 Debian's, and the default
		rt        debian   $TESTED_VERSION  rt-amd64   3 3 Debian's, with PREEMPT_RT
		debug     debug    $TESTED_VERSION  debug     25 1 small, with lockdep, KASAN and fault injection
		cfi       small    $TESTED_VERSION  cfi       13 1 small, built by clang with control-flow integrity
		7.2       debian   7.2.12-1~bpo13+1 amd64      3 4 Debian's
		7.1       prepared 7.1.13-1~bpo13+1 small      2 2 only builds modules, and does not boot
		7.0       small    7.0.13-1~bpo13+1 small     10 2 small, since Debian's binaries are gone
		arm64     debian   $TESTED_VERSION  arm64      7 7 Debian's, with pages of 4 KiB
		arm64-16k debian   $TESTED_VERSION  arm64-16k  7 7 Debian's, with pages of 16 KiB
		arm64-64k small    $TESTED_VERSION  arm64-64k 16 3 small, with pages of 64 KiB
	END
}

# kernel_field NAME kind|version|flavour: fails if no kernel has that name.
kernel_field() {
	local name kind version flavour

	# shellcheck disable=SC2034 # Read by name.
	while read -r name kind version flavour _; do
		[[ $name != "$1" ]] || { echo "${!2}" && return; }
	done <<<"$(kernel_catalogue)"
	return 1
}

is_named_kernel() {
	kernel_field "$1" kind >/dev/null
}

kernel_names() {
	kernel_catalogue | cut -d' ' -f1 | xargs
}

# Prints Debian's name for it. A kernel that the user has built is one for x86-64.
kernel_architecture() {
	architecture_of "$(kernel_field "$1" flavour)"
}

kernel_boots() {
	declare -F "image_$(kernel_field "$1" kind)" >/dev/null
}

# Whether the kernel is one of Debian's binaries, and so has no vmlinux.
is_debian_kernel() {
	[[ $(kernel_field "$1" kind) == @(stock|debian) ]]
}

list_kernels() {
	local name version minutes gigabytes text state format='%-9s %-7s %-13s %-6s %s\n'

	# shellcheck disable=SC2059
	printf "$format" NAME LINUX SET-UP CACHED WHAT
	kernel_catalogue | while read -r name _ version _ minutes gigabytes text; do
		state=no
		[[ ! -f $CACHE/stamps/boot-$name ]] || state=yes
		kernel_boots "$name" || [[ ! -f $CACHE/stamps/$name-prepared ]] || state=yes
		# shellcheck disable=SC2059
		printf "$format" "$name" "${version%%-*}" "$minutes min, $gigabytes GB" $state "$text"
	done
}

# kernel_tree NAME: sets up as much as it takes to build modules.
kernel_tree() {
	is_named_kernel "$1" || die "the lab has no kernel '$1'; there are: $(kernel_names)"
	setup_tree
	"tree_$(kernel_field "$1" kind)" "$1"
}

# whole_kernel NAME: sets up all that there is of it.
whole_kernel() {
	kernel_tree "$1"
	kernel_boots "$1" || return 0
	"image_$(kernel_field "$1" kind)" "$1"
	setup_boot "$1"
	[[ $(kernel_architecture "$1") != amd64 ]] || ! is_debian_kernel "$1" || setup_unpacked "$1"
}

tree_stock() {
	setup_kernel
}

image_stock() {
	:
}

# Prints what `uname -r` does under a kernel of the kind `debian`.
debian_release() {
	local version

	version=$(kernel_field "$1" version)
	[[ $version =~ ^(.*)-[0-9]+~bpo([0-9]+) ]]
	echo "${BASH_REMATCH[1]}+deb${BASH_REMATCH[2]}-$(kernel_field "$1" flavour)"
}

# The tree is the one that `make DEBIAN_KERNEL=RELEASE` uses.
tree_debian() {
	local build

	prepare_named "$(debian_release "$1")" "$(kernel_field "$1" version)"
	build=../../named-kernels/$(debian_release "$1")/build
	mkdir -p "$CACHE/kernels/$1"
	[[ $(readlink "$CACHE/kernels/$1/build") == "$build" ]] || ln -sfn "$build" "$CACHE/kernels/$1/build"
}

# fetch_debian_kernel NAME RELEASE VERSION
fetch_debian_kernel() {
	local out=$CACHE/kernels/$1 deb ARCHITECTURE

	# shellcheck disable=SC2034 # tree_apt reads it.
	ARCHITECTURE=$(architecture_of "$2")
	rm -rf "$out"/{debs,modules}
	tree_apt apt-get update
	kernel_debs "kernels/$1/debs" "$3" linux-{base,binary,modules}-"$2"
	for deb in "$out"/debs/*.deb; do
		dpkg-deb -x "$deb" "$out/debs/root"
	done
	take_debian_kernel "$out/debs/root" "$2" "$3" "$out"
	rm -r "$out/debs"
}

image_debian() {
	local release version

	release=$(debian_release "$1") version=$(kernel_field "$1" version)
	step "$1-kernel" "$release $version" "Debian's Linux $release (about 1 minute)" \
		fetch_debian_kernel "$1" "$release" "$version"
}
