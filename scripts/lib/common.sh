# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Paths, messages and resumable steps, shared by every script on the host.

SRC=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=$(realpath -m -- "${IB_RUST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ib-rust}")
# Each checkout builds in a folder of its own; all else in the cache is shared.
BUILD=$CACHE/build/$(printf %s "$SRC" | sha256sum | cut -c1-12)
export SRC CACHE BUILD

say() {
	printf '%s\n' "$*" >&2
}

die() {
	say "${0##*/}: $*"
	exit 2
}

# A short name for a set of values, so that a step reruns when they change.
digest() {
	printf '%s\n' "$@" | sha256sum | cut -c1-12
}

# Shows a growing log's last line now and then, until its standard input ends.
show_progress() {
	local start=$SECONDS pause=10

	while read -rt $pause || (($? > 128)); do
		say "set-up: ... $((SECONDS - start)) s: $(tail -n 1 "$1" | cut -c1-100)"
		pause=30
	done
}

# Runs a command with its output in a log, and shows the log's end on failure.
logged() {
	local log=$1 status progress

	shift
	mkdir -p "${log%/*}"
	exec {progress}> >(show_progress "$log")
	# Not part of a condition, where bash would ignore `set -e` in the command.
	set +e
	(
		set -e
		"$@"
	) >"$log" 2>&1 </dev/null
	status=$?
	set -e
	exec {progress}>&-
	if ((status)); then
		tail -n 60 "$log" >&2
		die "failed; the whole log is $log"
	fi
}

# step NAME KEY TITLE COMMAND...
#
# Runs the command unless it has already succeeded for this key. The stamp is
# written last, so an interrupted step starts again and finished ones are kept.
step() {
	local name=$1 key=$2 title=$3 stamp=$CACHE/stamps/$1 start=$SECONDS lock

	shift 3
	[[ -f $stamp && $(<"$stamp") == "$key" ]] && return
	mkdir -p "$CACHE/stamps"
	exec {lock}>"$stamp.lock"
	if ! flock -n "$lock"; then
		say "set-up: waiting for another process: $title"
		flock "$lock"
	fi
	if ! [[ -f $stamp && $(<"$stamp") == "$key" ]]; then
		say "set-up: $title"
		rm -f "$stamp"
		logged "$CACHE/logs/$name.log" "$@"
		printf '%s\n' "$key" >"$stamp"
		say "set-up: $name done in $((SECONDS - start)) s"
	fi
	exec {lock}>&-
}

# Runs a command in the toolchain tree.
in_tree() {
	"$SRC/scripts/in-tree" "$@"
}
