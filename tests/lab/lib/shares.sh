# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The host's files that a run of scripts/lab uses. The launcher sees only those in MOUNTS.

check_script() {
	((${#COMMAND[@]})) || die "name a script to run; see scripts/lab --help"
	[[ -e ${COMMAND[0]} ]] || die "no such script: ${COMMAND[0]}"
	[[ ! -d ${COMMAND[0]} ]] || die "${COMMAND[0]} is a folder, not a script"
	[[ -r ${COMMAND[0]} ]] || die "cannot read the script ${COMMAND[0]}"
}

# Shares the script's folder, and makes COMMAND what node1 runs.
share_script() {
	local script=${COMMAND[0]} folder

	if [[ ! -f $script || $script == /dev/fd/* || $script == /dev/stdin ]]; then
		mkdir "$RUN/script"
		cat -- "$script" >"$RUN/script/script.sh"
		script=$RUN/script/script.sh
	elif [[ -L $script ]]; then
		script=$(realpath -- "$script")
	fi
	folder=$(CDPATH='' cd -- "$(dirname -- "$script")" && pwd)
	script=${folder%/}/${script##*/}
	! head -n 1 "$script" | grep -q $'\r$' ||
		die "${COMMAND[0]} has Windows line endings, which bash misreads; convert it with dos2unix"
	SHARES+=("$folder")
	COMMAND=(/usr/bin/env -C "$folder" /usr/bin/bash "$script" "${COMMAND[@]:1}")
}

# A folder that is reached through a link is shared under both its names.
share_folders() {
	local folder paths=() shared=() outer

	for folder in "${SHARES[@]}"; do
		paths+=("$(realpath -- "$folder")" "$(CDPATH='' cd -- "$folder" && pwd)")
		[[ ! ${paths[-2]}/ =~ ^/(proc|sys|dev)/ || ${paths[-2]}/ == /dev/shm/* ]] ||
			die "cannot share $folder: the guests have their own"
	done
	((${#paths[@]})) || return 0
	# Outer folders come first, and hold the inner ones already.
	while IFS='' read -rd '' folder; do
		for outer in "${shared[@]}"; do
			[[ $folder/ != "${outer%/}"/* ]] || continue 2
		done
		shared+=("$folder")
		MOUNTS+=(--ro "$folder" "/share$folder")
	done < <(printf '%s\0' "${paths[@]}" | LC_ALL=C sort -zu)
}

share_files() {
	share_folders
	if [[ $CAPTURE ]]; then
		{ : >"$CAPTURE"; } 2>/dev/null || die "cannot write the capture $CAPTURE"
		MOUNTS+=(--rw "$(realpath -- "$CAPTURE")" /files/capture)
		LAUNCH+=(--capture=/files/capture)
	fi
	if [[ $OUTPUT ]]; then
		mkdir -p -- "$OUTPUT" 2>/dev/null || die "cannot make the folder $OUTPUT"
		MOUNTS+=(--rw "$(realpath -- "$OUTPUT")" /files/output)
		LAUNCH+=(--output=/files/output)
	fi
	if [[ $TOPOLOGY ]]; then
		MOUNTS+=(--ro "$(realpath -- "$TOPOLOGY")" /files/topology)
		LAUNCH+=(--topology=/files/topology "--topology-name=$TOPOLOGY")
	fi
}
