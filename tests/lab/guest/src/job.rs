// SPDX-License-Identifier: GPL-2.0

//! One command that the agent runs for a caller elsewhere.

use control::{Frame, Kind};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

/// A running command.
pub struct Job {
    group: Pid,
    input: Sender<Vec<u8>>,
    watcher: JoinHandle<()>,
}

impl Job {
    /// Starts the command. Its output and status go to `launcher`, as does a failure to start.
    pub fn start(
        channel: u64,
        words: &[OsString],
        variables: &[(&OsStr, &OsStr)],
        launcher: Sender<Frame>,
    ) -> Option<Self> {
        let send = move |kind, data: &[u8]| drop(launcher.send(Frame::new(channel, kind, data)));
        let (program, arguments) = words.split_first()?;
        let started = Command::new(program)
            .args(arguments)
            .envs(variables.iter().copied())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = match started {
            Ok(child) => child,
            Err(error) => {
                let message = format!("lab: {}: {error}\n", program.to_string_lossy());
                send(Kind::Stderr, message.as_bytes());
                let missing = error.kind() == io::ErrorKind::NotFound;
                send(Kind::Exit, &[if missing { 127 } else { 126 }]);
                return None;
            }
        };

        let (input, chunks) = mpsc::channel::<Vec<u8>>();
        let mut stdin = child.stdin.take()?;
        thread::spawn(move || {
            let mut chunks = chunks.iter().take_while(|chunk| !chunk.is_empty());
            chunks.try_for_each(|chunk| stdin.write_all(&chunk))
        });
        let group = Pid::from_child(&child);
        let watcher = thread::spawn(move || {
            let status = watch(child, &send).unwrap_or_else(|error| {
                send(Kind::Stderr, format!("lab: {error}\n").as_bytes());
                125
            });
            send(Kind::Exit, &[status]);
        });
        Some(Self {
            group,
            input,
            watcher,
        })
    }

    /// Whether the command has yet to exit.
    pub fn is_running(&self) -> bool {
        !self.watcher.is_finished()
    }

    /// Gives the command input. An empty chunk ends it.
    pub fn feed(&self, chunk: &[u8]) {
        let _ = self.input.send(chunk.to_vec());
    }

    /// Asks the command and its children to stop.
    pub fn cancel(self) {
        if self.is_running() {
            let _ = kill_process_group(self.group, Signal::TERM);
        }
    }
}

/// Sends the child's output until it exits, and returns its status as a shell would.
///
/// The end of a pipe cannot be the cue, since a daemon that the child left behind keeps it open.
fn watch(mut child: Child, send: &impl Fn(Kind, &[u8])) -> io::Result<u8> {
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let stdout = child
        .stdout
        .take()
        .map(|pipe| (Kind::Stdout, File::from(OwnedFd::from(pipe))));
    let stderr = child
        .stderr
        .take()
        .map(|pipe| (Kind::Stderr, File::from(OwnedFd::from(pipe))));
    let mut pipes: Vec<_> = stdout.into_iter().chain(stderr).collect();
    let mut buffer = vec![0; 1 << 15];

    loop {
        let mut waits: Vec<_> = pipes
            .iter()
            .map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN))
            .collect();
        waits.push(PollFd::new(&exit, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        let mut ready: Vec<_> = waits
            .iter()
            .map(|wait| !wait.revents().is_empty())
            .collect();
        if ready.pop() == Some(true) {
            break;
        }
        let mut ready = ready.into_iter();
        pipes.retain_mut(|(kind, pipe)| {
            if ready.next() != Some(true) {
                return true;
            }
            let length = pipe.read(&mut buffer).unwrap_or(0);
            send(*kind, &buffer[..length]);
            length > 0
        });
    }

    for (kind, mut pipe) in pipes {
        let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe)? as usize];
        pipe.read_exact(&mut rest)?;
        send(kind, &rest);
        // A daemon that writes on must neither block nor get SIGPIPE.
        thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
    }
    let status = child.wait()?;
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(125) as u8)
}
