// SPDX-License-Identifier: GPL-2.0

//! The line to a guest's agent. Each boot has a connection of its own, since a reset can cut a
//! frame in two.

use crate::Event;
use control::Frame;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// The launcher's end of one boot's line. Dropping it hangs up, and QEMU then connects anew.
pub struct Line(Sender<Frame>);

impl Line {
    /// Waits, in the background, for the agent of node `index`.
    pub fn open(listener: &UnixListener, index: usize, events: Sender<Event>) -> io::Result<Self> {
        let (sender, frames) = mpsc::channel();
        let listener = listener.try_clone()?;
        thread::spawn(move || serve(listener.accept()?.0, frames, index, &events));
        Ok(Self(sender))
    }

    /// Sends a frame, as soon as the agent is there to take it.
    pub fn send(&self, frame: Frame) {
        // If the guest has gone, an event says so.
        let _ = self.0.send(frame);
    }
}

fn serve(
    mut stream: UnixStream,
    frames: Receiver<Frame>,
    index: usize,
    events: &Sender<Event>,
) -> io::Result<()> {
    let mut from_guest = BufReader::new(stream.try_clone()?);
    // The guest's kernel discards what comes before the agent's first frame.
    let mut frame = Frame::read(&mut from_guest)?;
    thread::spawn(move || {
        let _ = frames.iter().try_for_each(|frame| frame.write(&mut stream));
        stream.shutdown(Shutdown::Both)
    });
    while events.send(Event::Frame(index, frame)).is_ok() {
        frame = Frame::read(&mut from_guest)?;
    }
    Ok(())
}
