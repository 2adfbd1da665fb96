# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The host's files that a run of scripts/lab uses. The launcher sees only those in MOUNTS,
# where tests/lab/launcher/src/setup.rs expects them.

MOUNTS=() SHARED=()

# share_script FILE: shares its folder, and sets SCRIPT to its path in the guests.
share_script() {
	local script=$1 folder

	[[ -e $script ]] || die "no such script: $script"
	[[ ! -d $script ]] || die "$script is a folder, not a script"
	[[ -r $script ]] || die "cannot read the script $script"
	if [[ ! -f $script || $script == /dev/fd/* || $script == /dev/stdin ]]; then
		mkdir "$RUN/script"
		cat -- "$script" >"$RUN/script/script.sh"
		script=$RUN/script/script.sh
	elif [[ -L $script ]]; then
		script=$(realpath -- "$script")
	fi
	folder=$(CDPATH='' cd -- "$(dirname -- "$script")" && pwd)
	SCRIPT=${folder%/}/${script##*/}
	! head -n 1 "$SCRIPT" | grep -q $'\r$' ||
		die "$1 has Windows line endings, which bash misreads; convert it with dos2unix"
	SHARES+=("$folder")
}

# A folder that is reached through a link is shared under both its names.
share_folders() {
	local folder paths=() outer

	for folder in "${SHARES[@]}"; do
		[[ -d $folder && -r $folder && -x $folder ]] || die "--share takes a folder that you can read, not '$folder'"
		paths+=("$(realpath -- "$folder")" "$(CDPATH='' cd -- "$folder" && pwd)")
		[[ ! ${paths[-2]}/ =~ ^/(proc|sys|dev)/ || ${paths[-2]}/ == /dev/shm/* ]] ||
			die "cannot share $folder: the guests have their own"
	done
	((${#paths[@]})) || return 0
	# Outer folders come first, and hold the inner ones already.
	while IFS='' read -rd '' folder; do
		for outer in "${SHARED[@]}"; do
			[[ $folder/ != "${outer%/}"/* ]] || continue 2
		done
		SHARED+=("$folder")
		MOUNTS+=(--ro "$folder" "/share$folder")
	done < <(printf '%s\0' "${paths[@]}" | LC_ALL=C sort -zu)
}

share_files() {
	share_folders
	if [[ $CAPTURE ]]; then
		{ : >"$CAPTURE"; } 2>/dev/null || die "cannot write the capture $CAPTURE"
		MOUNTS+=(--rw "$(realpath -- "$CAPTURE")" /files/capture)
	fi
	if [[ $OUTPUT ]]; then
		mkdir -p -- "$OUTPUT" 2>/dev/null || die "cannot make the folder $OUTPUT"
		MOUNTS+=(--rw "$(realpath -- "$OUTPUT")" /files/output)
	fi
	if [[ $ROOT_DISK ]]; then
		[[ -f $ROOT_DISK && -r $ROOT_DISK && -w $ROOT_DISK ]] || die "cannot read and write the disk $ROOT_DISK"
		MOUNTS+=(--rw "$(realpath -- "$ROOT_DISK")" /files/root)
	fi
	if [[ $TOPOLOGY ]]; then
		[[ -f $TOPOLOGY && -r $TOPOLOGY ]] || die "cannot read the topology $TOPOLOGY"
		MOUNTS+=(--ro "$(realpath -- "$TOPOLOGY")" /files/topology)
	fi
}
