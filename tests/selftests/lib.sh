# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What every selftest sources. Documentation/testing.rst shows its use.

SELFTESTS=$(cd "${BASH_SOURCE[0]%/*}" && pwd)
# An installed collection keeps its programs beside the scripts.
PATH=$SELFTESTS:$PATH:/usr/sbin:/sbin

# shellcheck source=tests/selftests/lib/ktap.sh
. "$SELFTESTS/lib/ktap.sh"
# shellcheck source=tests/selftests/lib/nodes.sh
. "$SELFTESTS/lib/nodes.sh"
# shellcheck source=tests/selftests/lib/fabric.sh
. "$SELFTESTS/lib/fabric.sh"
# shellcheck source=tests/selftests/lib/mad.sh
. "$SELFTESTS/lib/mad.sh"
# shellcheck source=tests/selftests/lib/pair.sh
. "$SELFTESTS/lib/pair.sh"
# shellcheck source=tests/selftests/lib/usage.sh
. "$SELFTESTS/lib/usage.sh"
# shellcheck source=tests/selftests/lib/checkers.sh
. "$SELFTESTS/lib/checkers.sh"
# shellcheck source=tests/selftests/lib/timing.sh
. "$SELFTESTS/lib/timing.sh"
