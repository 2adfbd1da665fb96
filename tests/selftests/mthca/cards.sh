#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# That the lab's InfiniHost cards show the figures which owners of real ones have
# published. It checks every card of node1, with default module parameters.

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

COMMON=(max_qp=64512 max_cq=65408 max_cqe=131071 max_mr=131056 max_srq=960 page_size_cap=0xfffff000
	max_qp_rd_atom=4 max_qp_init_rd_atom=128 max_res_rd_atom=258048
	atomic_cap=ATOMIC_HCA max_mcast_grp=8192 max_mcast_qp_attach=56 max_pkeys=64 local_ca_ack_delay=15
	max_mtu=2048 active_mtu=512 port_lid=0 max_msg_sz=0x80000000 port_cap_flags=0x02510a68
	pkey_tbl_len=64 gid_tbl_len=32 active_width=4X)
TAVOR=(device_cap_flags=0x00001c76 max_qp_wr=65535 max_sge=59 max_srq_wr=65535 max_srq_sge=31 max_pd=32768
	active_speed=5.0)
MEM_FREE=(device_cap_flags=0x00001c76 max_qp_wr=16384 max_sge=27 max_srq_wr=16384 max_srq_sge=27 max_pd=32764
	active_speed=5.0)
EXPRESS='\[40\] Power.*\[48\] Vital.*\[90\] MSI:.*\[84\] MSI-X.*\[60\] Express'
PCI_X='\[40\] MSI-X.*\[50\] Vital.*\[60\] MSI:.*\[70\] PCI-X'

# figures PCI_DEVICE BAR_SIZES CAPABILITIES NAME=VALUE...
figures() {
	local path='' name report figure

	require_lab
	for name in $(adapters); do
		[[ $(<"/sys/class/infiniband/$name/device/device") != "0x$1" ]] || path=/sys/class/infiniband/$name
	done
	[[ $path ]] || skip "node1 has no such card"

	report=$(lspci -v -d ":$1")
	expect_eq BARs "$(sed -En 's/.*Memory at.*64-bit.*size=(.*)\]/\1/p' <<<"$report" | xargs)" "$2"
	expect_match capabilities "$report" "$3"
	report=$(ibv_devinfo -v -d "${path##*/}" | awk '{ print $1 $2 }')
	for figure in "${COMMON[@]}" "${@:4}"; do
		expect_eq "${figure%=*}" "$(sed -n "s/^${figure%=*}://p" <<<"$report" | sort -u)" "${figure#*=}"
	done
}

# Loading the driver has reset the chip, which the card's figures have shown it to survive.
own_bridge() {
	require_lab
	[[ ${CARD[node1]} == *mt23108* ]] || skip "node1 has no such card"
	(($(</sys/module/tavor_bridge/parameters/resets) > 0)) || fail "the bridge has not been reset"
	expect_eq "split transaction control" "$(setpci -d :5a46 CAP_PCIX+8.l CAP_PCIX+c.l | xargs)" "00200020 00200020"
}

check MT23108 figures 5a44 "1M 8M 128M" "$PCI_X" vendor_part_id=23108 hw_ver=0xA1 phys_port_cnt=2 \
	device_cap_flags=0x00001c76 active_speed=2.5
check "MT25208 in Tavor mode" figures 6278 "1M 8M 128M" "$EXPRESS" "${TAVOR[@]}" \
	vendor_part_id=25208 board_id=MT_00B0010001 max_vl_num=8 phys_port_cnt=2
check "MT25208, mem-free" figures 6282 "1M 8M" "$EXPRESS" "${MEM_FREE[@]}" \
	vendor_part_id=25218 board_id=MT_0370130002 phys_port_cnt=2
check MT25204 figures 6274 "1M 8M" "$EXPRESS" "${MEM_FREE[@]}" \
	vendor_part_id=25204 board_id=MT_03B0120001 max_vl_num=4 phys_port_cnt=1
check "the MT23108's bridge is restored after a reset" own_bridge
run_checks
