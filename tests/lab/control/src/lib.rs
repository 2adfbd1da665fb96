// SPDX-License-Identifier: GPL-2.0

//! The messages between the launcher and the guests' agents.
//!
//! Each guest has one serial line to the launcher. Many calls share it, each on
//! a channel of its own, and the launcher passes frames between a call's two ends.

mod tunnel;

pub use tunnel::Tunnels;

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, Sender};
use std::thread;

/// The largest payload: more than Linux allows a command line.
pub const MAX_PAYLOAD: usize = 8 << 20;

/// What a frame means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The agent has started.
    Ready,
    /// The words of a `lab` command, for the launcher to interpret.
    Request,
    /// The words of a command that the agent is to run.
    Exec,
    /// Input for that command. An empty payload ends it.
    Stdin,
    /// The caller has gone, so the command is to stop.
    Cancel,
    /// Output of the command.
    Stdout,
    /// Error output of the command.
    Stderr,
    /// The exit status, in one byte. It is the channel's last frame.
    Exit,
    /// The agent is to connect to this port of its guest, in two bytes with the low one first.
    Connect,
    /// Bytes of that connection. An empty payload ends them, in that direction.
    Data,
    /// A frame of those has been written to its socket.
    Taken,
    /// The sender is done with the connection. A payload says why it could not be made.
    Close,
}

impl Kind {
    /// Every kind, in the order of their codes.
    const ALL: [Self; 12] = [
        Self::Ready,
        Self::Request,
        Self::Exec,
        Self::Stdin,
        Self::Cancel,
        Self::Stdout,
        Self::Stderr,
        Self::Exit,
        Self::Connect,
        Self::Data,
        Self::Taken,
        Self::Close,
    ];
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The call that it belongs to.
    pub channel: u64,
    /// What it means.
    pub kind: Kind,
    /// Its data.
    pub payload: Vec<u8>,
}

impl Frame {
    /// Makes a frame.
    pub fn new(channel: u64, kind: Kind, payload: impl Into<Vec<u8>>) -> Self {
        let payload = payload.into();
        Self {
            channel,
            kind,
            payload,
        }
    }

    /// Makes a frame that carries a command's words, byte for byte.
    pub fn command(channel: u64, kind: Kind, words: &[impl AsRef<OsStr>]) -> Self {
        let bytes = words
            .iter()
            .flat_map(|word| [word.as_ref().as_bytes(), b"\0"].concat());
        Self::new(channel, kind, bytes.collect::<Vec<_>>())
    }

    /// The words that [`Frame::command`] packed.
    pub fn words(&self) -> Vec<OsString> {
        self.payload
            .split_inclusive(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word.strip_suffix(b"\0").unwrap_or(word)).to_owned())
            .collect()
    }

    /// The status in a frame of [`Kind::Exit`].
    pub fn status(&self) -> u8 {
        self.payload.first().copied().unwrap_or(u8::MAX)
    }

    /// Reads the next frame.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        fn take<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            from.read_exact(&mut bytes).map(|()| bytes)
        }
        let invalid = |what| io::Error::new(io::ErrorKind::InvalidData, what);

        let channel = u64::from_le_bytes(take(from)?);
        let [code] = take(from)?;
        let kind = *Kind::ALL
            .get(usize::from(code))
            .ok_or(invalid("unknown kind of frame"))?;
        let length = u32::from_le_bytes(take(from)?) as usize;
        if length > MAX_PAYLOAD {
            return Err(invalid("oversized frame"));
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload)?;
        Ok(Self::new(channel, kind, payload))
    }

    /// Writes the frame in one piece.
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let length = u32::try_from(self.payload.len()).map_err(io::Error::other)?;
        let parts: [&[u8]; 4] = [
            &self.channel.to_le_bytes(),
            &[self.kind as u8],
            &length.to_le_bytes(),
            &self.payload,
        ];
        to.write_all(&parts.concat())
    }
}

/// Starts a thread that writes the frames it is sent, so that a slow reader holds up nobody else.
pub fn spawn_writer(mut to: impl Write + Send + 'static) -> Sender<Frame> {
    let (sender, frames) = mpsc::channel::<Frame>();
    thread::spawn(move || frames.iter().try_for_each(|frame| frame.write(&mut to)));
    sender
}

/// Passes everything that `from` yields to `send` as [`Kind::Stdin`], and then its end.
pub fn forward_input(mut from: impl Read, channel: u64, mut send: impl FnMut(Frame) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        if !send(Frame::new(channel, Kind::Stdin, &buffer[..length])) || length == 0 {
            return;
        }
    }
}

/// Prints a call's output as this process's own, and returns its status once it has ended.
pub fn show(frame: &Frame) -> io::Result<Option<u8>> {
    match frame.kind {
        Kind::Stdout => {
            io::stdout().write_all(&frame.payload)?;
            io::stdout().flush()?;
        }
        Kind::Stderr => io::stderr().write_all(&frame.payload)?,
        Kind::Exit => return Ok(Some(frame.status())),
        _ => {}
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_line() {
        for kind in Kind::ALL {
            let (frame, mut line) = (Frame::new(1 << 40, kind, *b"data"), Vec::new());
            frame.write(&mut line).unwrap();
            assert_eq!(Frame::read(&mut &line[..]).unwrap(), frame);
            assert!(Frame::read(&mut &line[..line.len() - 1]).is_err());
        }
    }

    #[test]
    fn words_stay_apart_and_unchanged() {
        let words = [&b""[..], b"a b", b"$(x)\n\xff", b""].map(OsStr::from_bytes);
        assert_eq!(Frame::command(0, Kind::Exec, &words).words(), words);
    }

    #[test]
    fn an_oversized_frame_is_refused_before_it_is_read() {
        let header = [&[0; 9][..], &u32::MAX.to_le_bytes()].concat();
        let error = Frame::read(&mut &header[..]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
