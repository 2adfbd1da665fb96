#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# IPoIB's checksum offload, in both directions between two mem-free cards with the option "checksum".

# shellcheck source=tests/selftests/lib.sh
. "${0%/*}/../lib.sh"

set_up() {
	require_lab
	require_peer
	on_all offers_checksums || skip "needs a card with the option checksum at each end"
	ipoib_up
	on_all use_datagrams
	wait_for ping -c 1 -W 2 "$(address "$PEER")"
}

offers_checksums() {
	[[ $(ibv_devinfo -v -d "$(adapter)") == *UD_IP_CSUM* ]]
}

use_datagrams() {
	echo datagram >"/sys/class/net/$(ipoib_interface)/mode"
}

checksum_errors() {
	nstat -saz TcpInCsumErrors | awk '/^Tcp/ { print $2 }'
}

digest_of_stream() {
	timeout 300 nc -l -d 18701 | sha256sum
}

# send_stream ADDRESS: an odd number of bytes, whose digest it prints.
send_stream() {
	head -c 300001 /dev/urandom >/tmp/stream
	timeout 300 nc -N "$1" 18701 </tmp/stream
	sha256sum </tmp/stream
}

# transfer SENDER RECEIVER SPOILED DROPPED: the sender's card gets so many checksums wrong.
transfer() {
	local made bad errors sent

	made=$(lab stat "$1" checksums-made)
	bad=$(lab stat "$2" bad-checksums)
	errors=$(on "$2" checksum_errors)
	on "$2" digest_of_stream >"$WORK/received" &
	on "$2" wait_for tcp_listening 18701
	lab inject "$1" bad-checksums "$3"
	sent=$(on "$1" send_stream "$(address "$2")")
	wait $!
	expect_eq SHA-256 "$(<"$WORK/received")" "$sent"
	(($(lab stat "$1" checksums-made) - made >= 300001 / 2044)) || fail "the card has not made the checksums"
	expect_eq "bad checksums at the card" $(($(lab stat "$2" bad-checksums) - bad)) "$3"
	expect_eq "segments that TCP dropped" $(($(on "$2" checksum_errors) - errors)) "$4"
}

# Were the verdict of the card not passed on, TCP would check for itself, and drop the segment.
trusts_the_card() {
	defer lab inject "$2" pass-checksums off
	lab inject "$2" pass-checksums on
	transfer "$1" "$2" 1 0
}

for pair in "node1 $PEER" "$PEER node1"; do
	read -r from to <<<"$pair"
	check "$from to $to: data arrives, and a bad TCP checksum is dropped" transfer "$from" "$to" 1 1
	check "$from to $to: TCP relies on the card's verdict" trusts_the_card "$from" "$to"
done
run_checks set_up
