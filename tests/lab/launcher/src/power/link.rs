// SPDX-License-Identifier: GPL-2.0

//! Joins the eHCA model to the stand-in in a POWER guest's kernel, tests/lab/power/ehca_standin.c.
//!
//! A request is two big-endian words: its kind in the top byte of an address, and a value. A call
//! names a block of guest memory that holds r3 to r12. All but writes are answered with one word.

use ehca::{AccessError, Ehca, Partition, Registers};
use fabric::Handle;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

const CALL: u64 = 0;
const READ: u64 = 1;
const WRITE: u64 = 2;

/// A guest's memory and interrupts.
#[derive(Clone)]
pub struct Guest {
    /// The file that QEMU maps as the guest's memory.
    memory: Arc<File>,
    size: u64,
    interrupts: Vec<SyncSender<()>>,
}

impl Guest {
    /// A byte on one of `terminals` raises the interrupt source of the same index.
    pub fn new(memory: File, size: u64, terminals: Vec<UnixListener>) -> Self {
        let forward = |terminal: UnixListener| {
            // One waiting interrupt stands for any number, so the model never blocks.
            let (sender, raised) = mpsc::sync_channel(1);
            thread::spawn(move || {
                let mut line = terminal.accept()?.0;
                raised.iter().try_for_each(|()| line.write_all(b"!"))
            });
            sender
        };
        Self {
            memory: Arc::new(memory),
            size,
            interrupts: terminals.into_iter().map(forward).collect(),
        }
    }

    fn access(
        &self,
        address: u64,
        length: usize,
        access: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<(), AccessError> {
        let end = address.checked_add(length as u64);
        if end.is_none_or(|end| end > self.size) {
            return Err(AccessError::NoMemory);
        }
        access(&self.memory).map_err(|_| AccessError::NoMemory)
    }

    fn call(&self, model: &Handle<Ehca>, address: u64) -> Result<(), AccessError> {
        let mut block = Registers::default().map(u64::to_be_bytes);
        self.read(address, block.as_flattened_mut())?;
        let mut registers = block.map(u64::from_be_bytes);
        model.with(|model, cx| model.call(cx, &mut registers));
        self.write(address, registers.map(u64::to_be_bytes).as_flattened())
    }

    /// Answers the requests that come on `terminal`, until QEMU closes it.
    pub fn serve(&self, model: &Handle<Ehca>, terminal: &UnixListener) -> io::Result<()> {
        let mut line = terminal.accept()?.0;
        loop {
            let mut request = [[0; 8]; 2];
            line.read_exact(request.as_flattened_mut())?;
            let [first, value] = request.map(u64::from_be_bytes);
            let (kind, address) = (first >> 56, first & (u64::MAX >> 8));
            let answer = match kind {
                CALL => self.call(model, address).ok().map(|()| 0),
                READ => Some(model.with(|model, cx| model.read_register(cx, address))),
                WRITE => {
                    model.with(|model, cx| model.write_register(cx, address, value));
                    continue;
                }
                _ => None,
            };
            if answer.is_none() {
                model.with(|_, cx| cx.violation(format_args!("the stand-in sent {first:#x}")));
            }
            line.write_all(&answer.unwrap_or(u64::MAX).to_be_bytes())?;
        }
    }
}

impl Partition for Guest {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), AccessError> {
        self.access(address, data.len(), |memory| {
            memory.read_exact_at(data, address)
        })
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        self.access(address, data.len(), |memory| {
            memory.write_all_at(data, address)
        })
    }

    fn interrupt(&self, source: u16) {
        if let Some(interrupt) = self.interrupts.get(usize::from(source)) {
            let _ = interrupt.try_send(());
        }
    }
}
