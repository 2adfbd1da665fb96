// SPDX-License-Identifier: GPL-2.0

//! Wakes a guest from s2idle, with a byte on its serial port. QEMU's RTC cannot.

use crate::options::Node;
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

/// Follows one guest's log, to know when it sleeps.
pub struct Waker(Sender<bool>);

/// Where the node's serial port connects.
pub fn socket(node: &Node) -> PathBuf {
    format!("/tmp/{}.serial", node.name).into()
}

impl Waker {
    /// Sends a byte after each `sleep` of a suspend: a slow guest may not be asleep for the first.
    pub fn start(node: &Node, sleep: Duration) -> io::Result<Self> {
        let listener = UnixListener::bind(socket(node))?;
        let (sender, changes) = mpsc::channel();
        thread::spawn(move || -> io::Result<()> {
            let (mut port, mut asleep) = (listener.accept()?.0, false);
            loop {
                match changes.recv_timeout(if asleep { sleep } else { Duration::MAX }) {
                    Ok(state) => asleep = state,
                    Err(RecvTimeoutError::Timeout) => port.write_all(b"\n")?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        });
        Ok(Self(sender))
    }

    /// Takes a message of the guest's kernel.
    pub fn notice(&self, message: &str) {
        let asleep = message.starts_with("PM: suspend entry");
        if asleep || message == "PM: suspend exit" {
            // If the thread has ended, so has the guest.
            let _ = self.0.send(asleep);
        }
    }
}
