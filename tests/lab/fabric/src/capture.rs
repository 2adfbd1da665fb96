// SPDX-License-Identifier: GPL-2.0

//! A pcap file of ERF records, the form in which Wireshark takes native InfiniBand.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::SystemTime;

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const PCAP_VERSION_2_4: u32 = 0x0004_0002;
const LINKTYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARIABLE_LENGTH: u8 = 4;
const ERF_HEADER_LEN: u16 = 16;

pub(crate) struct Capture {
    path: PathBuf,
    file: BufWriter<File>,
    /// The first write error that has not been reported.
    error: Option<io::Error>,
}

impl Capture {
    pub fn create(path: PathBuf) -> Result<Self, String> {
        let file = File::create(&path)
            .map_err(|error| format!("cannot create {}: {error}", path.display()))?;
        let mut capture = Self {
            path,
            file: BufWriter::new(file),
            error: None,
        };
        for word in [PCAP_MAGIC, PCAP_VERSION_2_4, 0, 0, 0xffff, LINKTYPE_ERF] {
            capture.write(&word.to_le_bytes());
        }
        capture.flush()?;
        Ok(capture)
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.error = self.file.write_all(bytes).err();
        }
    }

    pub fn record(&mut self, packet: &[u8]) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let length = packet.len() as u16;
        let record = ERF_HEADER_LEN + length;
        for word in [
            now.as_secs() as u32,
            now.subsec_micros(),
            record.into(),
            record.into(),
        ] {
            self.write(&word.to_le_bytes());
        }
        let fraction = (u64::from(now.subsec_nanos()) << 32) / 1_000_000_000;
        self.write(&((now.as_secs() << 32) | fraction).to_le_bytes());
        self.write(&[ERF_INFINIBAND, ERF_VARIABLE_LENGTH]);
        for field in [record, 0, length] {
            self.write(&field.to_be_bytes());
        }
        self.write(packet);
    }

    pub fn flush(&mut self) -> Result<(), String> {
        let result = self.error.take().map_or_else(|| self.file.flush(), Err);
        result.map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }
}
