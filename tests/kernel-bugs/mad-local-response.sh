#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Sends the local port a directed-route response for each of the first MAD agents.
#
# Options: --node mt25204 --append oops=panic
# Symptom: kernel: (BUG: |Oops)
set -eu

python3 - <<'END'
import fcntl, os, struct

REGISTER_AGENT, PERMISSIVE, GET_RESP, NODE_INFO = 0xC01C1B01, 0xFFFF, 0x81, 0x11
umad = os.open("/dev/infiniband/umad0", os.O_RDWR)
request = bytearray(28)
fcntl.ioctl(umad, REGISTER_AGENT, request)
address = request[:4] + struct.pack(">24xH26x", PERMISSIVE)
for agent in range(32):
    smp = struct.pack(">4B4xIIH14xHH220x", 1, 0x81, 1, GET_RESP, agent, 0, NODE_INFO, PERMISSIVE, PERMISSIVE)
    os.write(umad, address + smp)
END
# One worker handles them all, and then this.
smpquery -t 20000 -D nodeinfo 0 >/dev/null
