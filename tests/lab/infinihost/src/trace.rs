// SPDX-License-Identifier: GPL-2.0

//! A trace of firmware commands in which two drivers can be compared.
//!
//! Each command is a line: its name, then `field=value` for all that is not zero. Fields of the
//! mailbox are named by their offset. What an allocator chooses (addresses, keys and the numbers of
//! objects) is left out, since the model checks those as it uses them.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{LineWriter, Write};
use std::path::Path;

use packet::Mad;
use packet::mad::method;

use crate::block::Defined;
use crate::firmware::Request;

const NUMBER: u32 = 0xff_ffff;

pub struct Trace(LineWriter<File>);

/// The chosen bits of a command's modifier and mailbox. `None` leaves out the whole mailbox.
#[rustfmt::skip]
fn chosen(name: &str, mem_free: bool) -> (u32, Option<&'static Defined>) {
    match name {
        "MAP_FA" | "MAP_ICM" | "MAP_ICM_AUX" | "UNMAP_ICM" | "WRITE_MTT" => (!0, None),
        "MGID_HASH" => (0, None),
        "INIT_HCA" => (0, Some(&[
            (0x30, !0), (0x34, !0xff), (0x40, !0), (0x44, !0xff), (0x48, !0), (0x4c, !0xff),
            (0x50, !0), (0x54, !0xff), (0x60, !0), (0x64, !0), (0x70, !0), (0x74, !0),
            (0x80, !0), (0x84, !0xff), (0x90, !0), (0x94, !0), (0xc0, !0), (0xc4, !0),
            (0xf0, !0), (0xf4, !0), (0x100, !0), (0x104, !0), (0x130, !0), (0x134, !0),
            (0x138, !0), (0x13c, !0),
        ])),
        "SET_IB" => (0, Some(&[(0x08, !0), (0x0c, !0)])),
        "INIT_IB" | "CLOSE_IB" | "NOP" | "CONF_SPECIAL_QP" => (0, Some(&[])),
        "MAD_IFC" => (0xffff_0000, None),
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
        "WRITE_MGM" => (!0, None),
        // UAR, both QP numbers, LIDs, PD, key, PSNs, CQs, records, responder buffers and SRQ.
        _ if name.ends_with("_QPEE") => (NUMBER, Some(&[
            (0x14, !0), (0x18, !0), (0x1c, !0), (0x2c, 0xffff), (0x4c, 0xffff), (0x6c, !0),
            (0x74, !0), (0x80, !0), (0x84, !0), (0x8c, !0), (0x9c, NUMBER), (0xa0, !0),
            (0xa4, !0), (0xac, !0), (0xb4, NUMBER),
        ])),
        _ => (NUMBER, Some(&[])),
    }
}

impl Trace {
    pub fn create(path: &Path) -> Result<Self, String> {
        let file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self(LineWriter::new(file)))
    }

    fn line(&mut self, line: &str) {
        if let Err(error) = writeln!(self.0, "{line}") {
            eprintln!("the trace of firmware commands is incomplete: {error}");
        }
    }

    pub fn mark(&mut self, text: &str) {
        self.line(&format!("# {}", text.escape_debug()));
    }

    pub fn command(&mut self, request: &Request, polled: bool, mem_free: bool) {
        let (modifier, mailbox) = chosen(request.name, mem_free);
        let mut line = request.name.to_owned();
        let mut field = |name: &dyn std::fmt::Display, value: u64| {
            if value != 0 {
                // Writing to a string cannot fail.
                let _ = write!(line, " {name}={value:#x}");
            }
        };
        field(&"polled", polled.into());
        field(&"variant", request.variant.into());
        field(&"modifier", (request.modifier & !modifier).into());
        if request.name != "UNMAP_ICM" {
            field(&"input", request.input);
        }
        if let Some(mad) = (request.name == "MAD_IFC").then(|| Mad(request.inbox.array(0))) {
            field(&"class", mad.class().into());
            field(&"set", (mad.method() == method::SET).into());
            field(&"attribute", mad.attribute().into());
        }
        for (at, word) in mailbox
            .into_iter()
            .flat_map(|chosen| request.inbox.words_without(chosen))
        {
            field(&format_args!("{at:#04x}"), word.into());
        }
        self.line(&line);
    }
}
