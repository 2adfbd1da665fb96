// SPDX-License-Identifier: GPL-2.0

//! Listens to QEMU's monitor, for what a guest's console does not show.

use crate::Event;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::mpsc::Sender;
use std::thread;

/// Reports node `index`'s resets, and each time that a debugger lets it go on.
pub fn watch(listener: UnixListener, index: usize, events: Sender<Event>) {
    thread::spawn(move || -> io::Result<()> {
        let mut monitor = listener.accept()?.0;
        writeln!(monitor, r#"{{"execute": "qmp_capabilities"}}"#)?;
        let mut stopped = false;
        for line in BufReader::new(monitor).lines() {
            let line = line?;
            let is = |name| line.contains(&format!(r#""event": "{name}""#));
            stopped |= is("STOP");
            if is("RESET") {
                let _ = events.send(Event::Reset(index));
            } else if stopped && is("RESUME") {
                let _ = events.send(Event::Resumed);
            }
        }
        Ok(())
    });
}
