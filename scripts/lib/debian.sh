# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds Debian trees and fetches packages, as any user.

export SUITE=trixie

# bootstrap 'BACKPORTED...' PACKAGE...
#
# Writes a Debian system with these packages to standard output, as a tar
# archive. BACKPORTED are apt patterns for those to take from backports. A
# PACKAGE that starts with a slash is a file, and one that starts with two
# hyphens is an option of mmdebstrap.
bootstrap() {
	local backported=$1 mode=unshare package names=() hooks=() files=0

	shift
	((EUID)) || mode=root
	for package; do
		if [[ $package == --* ]]; then
			hooks+=("$package")
		elif [[ $package == /* ]]; then
			# mmdebstrap splits this into words as a shell does, and reads the file as the user.
			hooks+=(--customize-hook="upload '${package//\'/\'\\\'\'}' /tmp/$((++files)).deb")
		else
			names+=("$package")
		fi
	done
	# shellcheck disable=SC2016
	((files == 0)) || hooks+=(--customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get --yes --allow-downgrades \
		--reinstall -o DPkg::Chroot-Directory="$1" install "$1"/tmp/*.deb')
	# The hooks run in mmdebstrap's shell, where $1 is the new tree.
	# shellcheck disable=SC2016
	BACKPORTED=$backported mmdebstrap --mode=$mode --variant=apt --format=tar \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--aptopt='Acquire::Retries "3"' --include="${names[*]}" \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--setup-hook='sed -n "1s/ $SUITE / $SUITE-backports /p" "$1/etc/apt/sources.list" \
			>"$1/etc/apt/sources.list.d/backports.list"' \
		--setup-hook='printf "Package: %s\nPin: release n=$SUITE-backports\nPin-Priority: 500\n" \
			"$BACKPORTED" >"$1/etc/apt/preferences.d/backports"' \
		"${hooks[@]}" \
		--customize-hook='sed -i "s/ \[signed-by=[^]]*\]//" "$1/etc/apt/sources.list" \
			"$1/etc/apt/sources.list.d/backports.list"' \
		"$SUITE" - ${IB_RUST_MIRROR:+"$IB_RUST_MIRROR"}
}

# make_tree NAME 'BACKPORTED...' PACKAGE...
#
# Unpacks such a system into the cache, for `IB_RUST_TREE=NAME scripts/in-tree`.
make_tree() {
	local tree=$CACHE/$1

	shift
	rm -rf "$tree.new"
	mkdir -p "$tree.new"
	bootstrap "$@" | tar -x -C "$tree.new" --no-same-owner --exclude='./dev/*' || return
	# Mount points for the host's own files.
	rm -f "$tree.new/etc/resolv.conf"
	touch "$tree.new"/etc/{resolv.conf,hosts}
	rm -rf "$tree"
	mv "$tree.new" "$tree"
}

# tree_apt COMMAND ARGUMENT...
#
# Runs apt-get or apt-cache in the tree, with its lists in the cache. It knows the packages of
# ARCHITECTURE, by default the host's, and downloads into the cache's folder APT_FOLDER.
tree_apt() {
	local architecture=${ARCHITECTURE:-$HOST_ARCHITECTURE} lists=apt

	[[ $architecture == "$HOST_ARCHITECTURE" ]] || lists+=-$architecture
	mkdir -p "$CACHE/$lists"/{lists,archives}/partial
	in_tree env -C "/cache/${APT_FOLDER-}" "$1" -o Dir::State::Lists="/cache/$lists/lists" \
		-o Dir::Cache="/cache/$lists" -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
		-o APT::Sandbox::User=root -o Acquire::Retries=3 -o Debug::NoLocking=1 "${@:2}"
}

# download_debs FOLDER PACKAGE...: FOLDER is relative to the cache.
download_debs() {
	mkdir -p "$CACHE/$1"
	APT_FOLDER=$1 tree_apt apt-get download "${@:2}"
}

# The newest version of a package that the mirror has, if any.
newest_version() {
	tree_apt apt-cache show "$1" 2>/dev/null | sed -n 's/^Version: //p' | sort -V | tail -n 1 || true
}

# from_archive FOLDER ARGUMENT...: has debsnap fetch from Debian's archive of old packages.
from_archive() {
	step archive-tree "$SUITE" "debsnap, for Debian's archive of old packages" \
		make_tree archive-tree none devscripts libwww-perl liblwp-protocol-https-perl libjson-perl ca-certificates
	mkdir -p "$CACHE/$1"
	printf '%s\n' "${IB_RUST_ARCHIVE:+DEBSNAP_BASE_URL=${IB_RUST_ARCHIVE@Q}}" >"$CACHE/$1/settings"
	IB_RUST_TREE=archive-tree in_tree --ro "$CACHE/$1/settings" /tmp/.devscripts debsnap --force \
		--destdir "/cache/$1" "${@:2}" || true
	rm "$CACHE/$1/settings"
}

# has_sum SUMS NAME VERSION FILE...
#
# Nothing in that archive is signed, so each file must have the SHA-256 that SUMS gives for its name.
has_sum() {
	local sum

	sum=$(awk -v name="$2" '$2 == name { print $1 }' "$1")
	[[ $(cat "${@:4}" | sha256sum) != "$sum  -" ]] || return 0
	say "Debian's archive of old packages has not given $2 $3 with the SHA-256 '$sum'"
	return 1
}

# archived_debs FOLDER SUMS VERSION PACKAGE...
archived_debs() {
	local folder=$1 sums=$2 version=$3 package

	for package in "${@:4}"; do
		from_archive "$folder" --binary -a "${ARCHITECTURE:-$HOST_ARCHITECTURE}" -a all "$package" "$version"
		if ! has_sum "$sums" "$package" "$version" "$CACHE/$folder/$package"_*.deb; then
			rm -f "$CACHE/$folder"/*.deb
			return 1
		fi
	done
}
