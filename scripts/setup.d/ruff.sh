# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The one linter that Debian does not ship.

RUFF=0.12.0

setup_ruff() {
	setup_tree
	step ruff "$RUFF" "ruff, the Python linter" \
		in_tree pip install --cert /etc/ssl/certs/ca-certificates.crt --upgrade \
		--target /cache/tools "ruff==$RUFF"
}
