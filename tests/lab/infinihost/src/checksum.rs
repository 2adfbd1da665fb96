// SPDX-License-Identifier: GPL-2.0

//! Checksum offload for IPoIB datagrams, which a mem-free card does for TCP and UDP over IPv4.

use std::ops::Range;

use crate::card::Card;

/// IPoIB's header, which starts with the EtherType, comes first.
const IP: usize = 4;
const IPV4: [u8; 2] = [0x08, 0x00];
const IP_CHECKSUM: usize = IP + 10;
const TCP: u8 = 6;
const UDP: u8 = 17;
const GOOD: u16 = 0xffff;

/// The ones' complement sum of 16-bit words.
fn sum(start: u32, bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| (u32::from(pair[0]) << 8) | u32::from(*pair.get(1).unwrap_or(&0));
    let mut total = start + bytes.chunks(2).map(word).sum::<u32>();
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    total as u16
}

/// Where the parts of an IPv4 packet lie in a datagram.
struct Ipv4 {
    header: Range<usize>,
    segment: Range<usize>,
    protocol: u8,
    /// The place of the TCP or UDP checksum, if the whole segment is here.
    checksum: Option<usize>,
}

impl Ipv4 {
    fn find(datagram: &[u8]) -> Option<Self> {
        let fixed = datagram.get(IP..IP + 20)?;
        let start = IP + 4 * usize::from(fixed[0] & 0xf);
        let end = IP + usize::from(u16::from_be_bytes([fixed[2], fixed[3]]));
        let is_sound = fixed[0] >> 4 == 4 && (IP + 20..=end).contains(&start);
        let is_fragment = u16::from_be_bytes([fixed[6], fixed[7]]) & 0x3fff != 0;
        let checksum = match fixed[9] {
            TCP => Some(start + 16),
            UDP => Some(start + 6),
            _ => None,
        };
        (datagram[..2] == IPV4 && is_sound && end <= datagram.len()).then(|| Self {
            header: IP..start,
            segment: start..end,
            protocol: fixed[9],
            checksum: checksum.filter(|at| !is_fragment && at + 2 <= end),
        })
    }

    /// The sum of the segment and its pseudo-header.
    fn segment_sum(&self, datagram: &[u8]) -> u16 {
        let rest = u32::from(self.protocol) + self.segment.len() as u32;
        let pseudo_header = sum(rest, &datagram[IP + 12..IP + 20]);
        sum(pseudo_header.into(), &datagram[self.segment.clone()])
    }
}

impl Card {
    /// Fills in the checksum of the IP header, that of the segment, or both.
    pub fn make_checksums(&mut self, datagram: &mut [u8], of_header: bool, of_segment: bool) {
        let Some(packet) = Ipv4::find(datagram) else {
            return;
        };
        let put = |datagram: &mut [u8], at: usize, value: u16| {
            datagram[at..at + 2].copy_from_slice(&value.to_be_bytes());
        };
        if of_header {
            put(datagram, IP_CHECKSUM, 0);
            put(
                datagram,
                IP_CHECKSUM,
                !sum(0, &datagram[packet.header.clone()]),
            );
        }
        if let Some(at) = packet.checksum.filter(|_| of_segment) {
            put(datagram, at, 0);
            let mut value = !packet.segment_sum(datagram);
            if packet.protocol == TCP && self.faults.bad_checksums != 0 {
                self.faults.bad_checksums -= 1;
                value ^= 0x0100;
            }
            // To UDP, 0 means that there is no checksum.
            put(datagram, at, if value == 0 { GOOD } else { value });
            self.counters.checksums_made += 1;
        }
    }

    /// The sum that the CQE reports, if the IP header is good and a whole segment follows.
    pub fn received_checksum(&mut self, datagram: &[u8]) -> Option<u16> {
        let packet = Ipv4::find(datagram).filter(|_| self.chip.layout.checksums)?;
        packet
            .checksum
            .filter(|_| sum(0, &datagram[packet.header.clone()]) == GOOD)?;
        let found = packet.segment_sum(datagram);
        self.counters.bad_checksums += u64::from(found != GOOD);
        Some(if self.faults.passes_checksums {
            GOOD
        } else {
            found
        })
    }
}
