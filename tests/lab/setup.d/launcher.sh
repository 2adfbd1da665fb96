# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# This checkout's launcher, with the models, and the guests' agent.

# setup_launcher [LOG]
setup_launcher() {
	setup_tree
	logged "${1:-$BUILD/launcher.log}" \
		in_tree cargo build --manifest-path /src/tests/lab/Cargo.toml -p launcher -p guest
}
