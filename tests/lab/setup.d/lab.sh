# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# All that a plain run of the lab needs.

# Side by side, since downloading and unpacking leave cores idle.
setup_lab() {
	setup_tree
	printf '%s\n' boot guest launcher | xargs -n 1 -P 0 "$SRC/scripts/setup"
}
