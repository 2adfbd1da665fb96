// SPDX-License-Identifier: GPL-2.0

//! Firmware commands in the trace.

use packet::Mad;
use packet::mad::class;

use super::{Line, NUMBER, Trace};
use crate::block::{Block, Defined};
use crate::bus::PAGE;
use crate::firmware::Request;
use crate::multicast;

/// The chosen bits of a command's modifier and mailbox. `None` is for a mailbox that is a list.
#[rustfmt::skip]
fn chosen(name: &str, mem_free: bool) -> (u32, Option<&'static Defined>) {
    match name {
        "MAP_FA" | "MAP_ICM" | "MAP_ICM_AUX" | "WRITE_MTT" | "WRITE_MGM" => (!0, None),
        "UNMAP_ICM" | "READ_MGM" => (!0, Some(&[])),
        "SET_IB" => (0, Some(&[(0x08, !0), (0x0c, !0)])),
        "INIT_HCA" | "INIT_IB" | "CLOSE_IB" | "NOP" | "CONF_SPECIAL_QP" | "MGID_HASH" => (0, Some(&[])),
        // The transaction ID.
        "MAD_IFC" => (0, Some(&[(0x08, !0), (0x0c, !0)])),
        // Start and length follow from where a buffer happens to lie.
        "SW2HW_MPT" => (!0, Some(&[
            (0x08, !0), (0x0c, !0), (0x10, !0), (0x14, !0), (0x18, !0), (0x1c, !0),
            (0x2c, !0), (0x30, !0),
        ])),
        "SW2HW_EQ" => (!0, Some(&[(0x0c, NUMBER), (0x10, !0), (0x18, !0), (0x1c, !0)])),
        "SW2HW_CQ" | "RESIZE_CQ" => (!0, Some(&[
            (0x0c, NUMBER), (0x10, !0), (0x14, !0), (0x18, !0), (0x1c, !0), (0x30, !0),
            (0x34, !0), (0x38, !0),
        ])),
        "SW2HW_SRQ" if mem_free => (!0, Some(&[
            (0x00, NUMBER), (0x04, !0), (0x08, !0), (0x0c, NUMBER), (0x18, NUMBER),
        ])),
        "SW2HW_SRQ" => (!0, Some(&[(0x08, NUMBER), (0x0c, !0), (0x10, !0)])),
        // UAR, both QP numbers, LIDs, PD, key, PSNs, CQs, records, responder buffers and SRQ.
        _ if name.ends_with("_QPEE") => (NUMBER, Some(&[
            (0x14, !0), (0x18, !0), (0x1c, !0), (0x2c, 0xffff), (0x4c, 0xffff), (0x6c, !0),
            (0x74, !0), (0x80, !0), (0x84, !0), (0x8c, !0), (0x9c, NUMBER), (0xa0, !0),
            (0xa4, !0), (0xac, !0), (0xb4, NUMBER),
        ])),
        _ => (NUMBER, Some(&[])),
    }
}

/// Describes a list of pages. How the host's memory is cut into runs is its allocator's choice.
fn describe_pages(line: &mut Line, list: &Block) {
    let runs = (0..list.0.len()).step_by(16);
    let runs: Vec<_> = runs
        .map(|at| (list.u64(at), 1u64 << (list.u8(at + 15) & 0x1f)))
        .collect();
    let gaps = runs
        .windows(2)
        .filter(|pair| pair[1].0.wrapping_sub(pair[0].0) != pair[0].1 * PAGE);
    line.field("icm", runs.first().map_or(0, |run| run.0))
        .field("pages", runs.iter().map(|run| run.1).sum::<u64>())
        .field("gaps", gaps.filter(|pair| pair[1].0 != 0).count() as u64);
}

/// Describes an MGM. Of a member only its flag is kept, and of the successor that there is one.
fn describe_group(line: &mut Line, entry: &Block) {
    let members = (multicast::FIRST_MEMBER..entry.0.len()).step_by(4);
    let chosen: Vec<_> = members
        .map(|at| (at, NUMBER))
        .chain([(0, multicast::NEXT)])
        .collect();
    line.field("chained", entry.field(0, multicast::NEXT) != 0)
        .words("", entry, &chosen);
}

/// Clears a directed route beyond its last hop, where OpenSM leaves the contents of its stack.
fn tidy_mad(inbox: &Block) -> Block {
    const HOP_COUNT: usize = 0x07;
    const ROUTE: std::ops::Range<usize> = 0x80..0xc0;

    let mut mad = inbox.clone();
    if Mad(inbox.array(0)).class() == class::SUBNET_DIRECTED {
        let unused = mad.0[ROUTE]
            .iter_mut()
            .skip(1 + usize::from(inbox.u8(HOP_COUNT)));
        unused.for_each(|byte| *byte = 0);
    }
    mad
}

impl Trace {
    /// `buckets` is the size of the multicast hash table.
    pub fn command(&mut self, request: &Request, polled: bool, mem_free: bool, buckets: u16) {
        let (modifier, mailbox) = chosen(request.name, mem_free);
        let mut line = Line::new("commands", request.name);
        if request.name == "MAD_IFC" {
            let mad = Mad(request.inbox.array(0));
            line.0 += &format!(
                ".{:02x}.{:02x}.{:04x}",
                mad.class(),
                mad.method(),
                mad.attribute()
            );
        }
        line.field("polled", polled)
            .field("variant", request.variant)
            .field("modifier", request.modifier & !modifier);
        match request.name {
            "UNMAP_ICM" => line
                .field("icm", request.input)
                .field("pages", request.modifier),
            "READ_MGM" | "WRITE_MGM" if request.modifier < buckets.into() => {
                line.field("bucket", request.modifier)
            }
            "READ_MGM" | "WRITE_MGM" => line.field("overflow", true),
            _ => line.field("input", request.input),
        };
        match (request.name, mailbox) {
            ("MAD_IFC", Some(chosen)) => _ = line.words("", &tidy_mad(&request.inbox), chosen),
            (_, Some(chosen)) => _ = line.words("", &request.inbox, chosen),
            ("WRITE_MGM", _) => describe_group(&mut line, &request.inbox),
            ("WRITE_MTT", _) => {}
            _ => describe_pages(&mut line, &request.inbox),
        }
        self.write(&line);
    }
}
