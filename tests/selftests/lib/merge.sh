# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Joins KTAP reports into one without nesting, so that every skip stays in view.

merged_results=0
merged_failures=0

merge_result() {
	merged_results=$((merged_results + 1))
	[[ $1 == ok ]] || merged_failures=$((merged_failures + 1))
	echo "$1 $merged_results $2"
}

# merge_report PREFIX COMMAND [ARG...]: runs it, and relays its results.
merge_report() {
	local prefix=$1 first=$merged_results failures=$merged_failures start=$SECONDS
	local planned=no line status=0

	shift
	while IFS= read -r line; do
		if [[ $line =~ ^(ok|not\ ok)\ [0-9]+\ (.*) ]]; then
			merge_result "${BASH_REMATCH[1]}" "$prefix${BASH_REMATCH[2]}"
		elif [[ $line =~ ^1\.\.([0-9]+) ]]; then
			planned=${BASH_REMATCH[1]}
		elif [[ $line != *"TAP version "* ]]; then
			echo "# ${line#\# }"
		fi
	done < <("$@" 2>&1 </dev/null)
	wait $! || status=$?

	if [[ $planned != $((merged_results - first)) ]]; then
		merge_result "not ok" "${prefix}planned $planned checks, ran $((merged_results - first))"
	elif ((status != 0 && status != 4 && merged_failures == failures)); then
		merge_result "not ok" "${prefix}exit status $status"
	fi
	echo "# ${prefix}took $((SECONDS - start)) s"
}

end_report() {
	echo "1..$merged_results"
	((merged_failures == 0))
}
