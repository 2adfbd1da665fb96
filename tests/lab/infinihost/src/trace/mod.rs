// SPDX-License-Identifier: GPL-2.0

//! A trace of what a card sees, in which two drivers can be compared.
//!
//! Each line has an area (`commands`, `work` or `registers`), a name, and `field=value` for all
//! that is not zero. Words of a structure are named by their offset. What an allocator chooses
//! (bus addresses, keys and the numbers of objects) is left out, since the model checks those as it
//! uses them.

mod commands;
mod work;

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{LineWriter, Write};
use std::path::Path;

use crate::block::{Block, Defined};

const NUMBER: u32 = 0xff_ffff;

pub struct Line(String);

impl Line {
    fn new(area: &str, name: impl Display) -> Self {
        Self(format!("{area} {name}"))
    }

    pub fn field(&mut self, name: impl Display, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        if value != 0 {
            self.0 += &format!(" {name}={value:#x}");
        }
        self
    }

    /// Adds each word of a structure, less the bits in `chosen`.
    pub fn words(&mut self, prefix: &str, block: &Block, chosen: &Defined) -> &mut Self {
        for (at, word) in block.words_without(chosen) {
            self.field(format_args!("{prefix}{at:#04x}"), word);
        }
        self
    }
}

pub struct Trace {
    file: LineWriter<File>,
    /// The lines about work in this section, each of which is written once.
    seen: HashSet<String>,
}

impl Trace {
    pub fn create(path: &Path) -> Result<Self, String> {
        let file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self {
            file: LineWriter::new(file),
            seen: HashSet::new(),
        })
    }

    fn write(&mut self, line: &Line) {
        let is_new = !line.0.starts_with("work ") || self.seen.insert(line.0.clone());
        if let Some(Err(error)) = is_new.then(|| writeln!(self.file, "{}", line.0)) {
            eprintln!("the card's trace is incomplete: {error}");
        }
    }

    pub fn mark(&mut self, text: &str) {
        self.seen.clear();
        self.write(&Line::new("#", text.escape_debug()));
    }

    /// Notes an access to `space`, which is `config` or `bar0`. Only a write has a value.
    pub fn access(&mut self, space: &str, offset: u64, size: usize, written: Option<u32>) {
        let kind = if written.is_some() { "write" } else { "read" };
        let mut line = Line::new(
            "registers",
            format!("{space}-{kind}{}@{offset:#04x}", 8 * size),
        );
        self.write(line.field("value", written.unwrap_or(0)));
    }
}
