#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The wrappers of rust/support that need no device, through the module support_test.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

LOADS_DRIVER=1
PARAMETERS=/sys/module/support_test/parameters

load() {
	in_lab || skip "needs the lab's test modules"
	modprobe support_test number=0x15 flag name=eth0
}

passed() {
	expect_match "the module's log" "$(dmesg | grep support_test:)" "support_test: ok $1"
}

parameters() {
	expect_eq values "$(cat "$PARAMETERS"/{number,flag} | xargs)" "42 N"
	expect_eq modes "$(stat -c %a "$PARAMETERS"/{number,flag} | xargs)" "644 444"
	expect_match "the log" "$(dmesg)" "support_test: name eth0"
	echo -3 >"$PARAMETERS"/number
	expect_failure tee "$PARAMETERS"/number <<<many
	expect_eq number "$(<"$PARAMETERS"/number)" -3
	expect_match modinfo "$(modinfo -p support_test)" 'number:a number, which loading doubles \(int\)'
	expect_eq version "$(</sys/module/support_test/version)" "$(modinfo -F version support_test)"
}

for name in windows locks timeouts permits_exclude periodic_work_stops work_is_flushed \
	removal_waits_for_readers rate_limit; do
	check "${name//_/ }" passed $name
done
check "parameters in sysfs" parameters
check "unloading" rmmod support_test
run_checks load
