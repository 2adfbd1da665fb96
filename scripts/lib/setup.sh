# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Defines every set-up step: setup.d/NAME.sh holds `setup_NAME`. Those of scripts/ make the
# toolchain, and those of tests/lab/ what the guests boot.

# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=scripts/lib/architecture.sh
. "$SRC/scripts/lib/architecture.sh"
# shellcheck source=scripts/lib/debian.sh
. "$SRC/scripts/lib/debian.sh"
# shellcheck source=scripts/package/node/releases.sh
. "$SRC/scripts/package/node/releases.sh"
for file in "$SRC"/{scripts,tests/lab}/setup.d/*.sh; do
	# shellcheck source=/dev/null
	. "$file"
done
