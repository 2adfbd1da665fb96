// SPDX-License-Identifier: GPL-2.0

//! One running guest: its QEMU process, and the threads that listen to it.

use crate::Event;
use crate::console;
use crate::ipxe;
use crate::line::Line;
use crate::monitor;
use crate::options::Options;
use crate::power;
use crate::qemu::{self, Sockets};
use crate::setup::{RUN, Setup};
use crate::waker::Waker;
use control::{Frame, Kind};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

/// A guest. Dropping it ends its QEMU.
pub struct Guest {
    index: usize,
    events: Sender<Event>,
    qemu: Child,
    /// Ends with QEMU's last message.
    complaint: Option<JoinHandle<String>>,
    /// Each console's socket, and its reader, which ends with the guest's last words.
    consoles: Vec<(PathBuf, JoinHandle<Option<String>>)>,
    control: UnixListener,
    agent: Line,
    has_shell: bool,
    /// It writes to the disk of `--root`.
    has_disk: bool,
}

impl Guest {
    /// Boots node `index`, whose adapters' models listen on `cards`.
    pub fn boot(
        options: &Options,
        setup: &Setup,
        index: usize,
        cards: Vec<PathBuf>,
        events: &Sender<Event>,
    ) -> io::Result<Self> {
        let node = &options.nodes[index];
        let socket = |kind| PathBuf::from(format!("/tmp/{}.{kind}", node.name));
        let sockets = Sockets {
            console: socket("console"),
            early_console: socket("early"),
            monitor: socket("monitor"),
            control: socket("control"),
            cards,
        };
        let log = File::create(Path::new(RUN).join(format!("{}.log", node.name)))?;
        let waker = options.suspend.map(|sleep| Waker::start(node, sleep));
        let mut consoles = Vec::new();
        for (path, waker) in [
            (&sockets.early_console, None),
            (&sockets.console, waker.transpose()?),
        ] {
            let log = log.try_clone()?;
            let reader = watch_console(options, index, path, log, waker, events.clone())?;
            consoles.push((path.clone(), reader));
        }
        monitor::watch(UnixListener::bind(&sockets.monitor)?, index, events.clone());
        let control = UnixListener::bind(&sockets.control)?;
        let agent = Line::open(&control, index, events.clone())?;

        let terminal = index == options.home && setup.terminal.is_some();
        let power = power::card(node);
        let mut qemu = match power {
            Some(card) => power::command(options, node, card, &sockets)?,
            None if node.runs_linux() => qemu::command(options, setup, node, &sockets, terminal),
            None => ipxe::command(options, setup, &sockets),
        };
        let mut qemu = qemu.stderr(Stdio::piped()).spawn()?;
        let mut log = File::create(Path::new(RUN).join(format!("{}-qemu.log", node.name)))?;
        let (stderr, ended) = (qemu.stderr.take(), events.clone());
        let complaint = thread::spawn(move || {
            // QEMU's error output ends when QEMU does.
            let mut last = String::new();
            for line in stderr
                .into_iter()
                .flat_map(|pipe| BufReader::new(pipe).lines())
                .map_while(Result::ok)
            {
                let _ = writeln!(log, "{line}");
                last = line;
            }
            let _ = ended.send(Event::Stopped(index));
            last
        });
        Ok(Self {
            index,
            events: events.clone(),
            qemu,
            complaint: Some(complaint),
            consoles,
            control,
            agent,
            has_shell: power.is_none(),
            has_disk: options.root_of(node).is_some(),
        })
    }

    /// Ends the guest, and says what has become of it, if its log or QEMU tells.
    pub fn stop(&mut self) -> Option<String> {
        // A QEMU that is exiting keeps its status.
        let _ = self.qemu.kill();
        let status = self.qemu.wait().ok()?;
        let last_words = self.consoles.drain(..).filter_map(|(socket, reader)| {
            // The reader of a console that QEMU has never opened is still waiting for it.
            drop(UnixStream::connect(socket));
            reader.join().ok()?
        });
        last_words.reduce(|first, _| first).or_else(|| {
            let complaint = self.complaint.take()?.join().ok()?;
            Some(match status.code()? {
                0 => "has powered off".to_owned(),
                _ => format!("has stopped: {complaint}"),
            })
        })
    }

    /// Drops what is on its way to the agent, and waits for that of the next boot.
    pub fn await_next_boot(&mut self) -> io::Result<()> {
        self.agent = Line::open(&self.control, self.index, self.events.clone())?;
        Ok(())
    }

    /// Has the guest write its disk back, and add [`console::LAST_LINE`] to its kernel's log.
    pub fn end_log(&self, channel: u64) {
        let sync = if self.has_disk { "sync -f /; " } else { "" };
        let echo = format!("{sync}echo '{}' >/dev/kmsg", console::LAST_LINE);
        let words: &[&str] = if self.has_shell {
            &["/lab/busybox", "sh", "-c", &echo]
        } else {
            &["write", "/dev/kmsg", console::LAST_LINE]
        };
        self.send(Frame::command(channel, Kind::Exec, words));
    }

    /// Sends a frame to the guest's agent.
    pub fn send(&self, frame: Frame) {
        self.agent.send(frame);
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn watch_console(
    options: &Options,
    index: usize,
    socket: &Path,
    mut log: File,
    waker: Option<Waker>,
    events: Sender<Event>,
) -> io::Result<JoinHandle<Option<String>>> {
    let listener = UnixListener::bind(socket)?;
    let name = options.nodes[index].name.clone();
    let mut parameters = options.parameters.clone();
    Ok(thread::spawn(move || {
        let (mut expected, mut last_words) = (console::Expected::default(), None);
        let lines = BufReader::new(listener.accept().ok()?.0).split(b'\n');
        for line in lines.map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).trim_end().to_owned();
            // A full disk must not hide an alarm.
            let _ = log.write_all(format!("{line}\n").as_bytes());
            let message = console::message(&line);
            waker.iter().for_each(|waker| waker.notice(message));
            last_words = last_words.or_else(|| console::last_words(message));
            if let Some(at) = parameters.iter().position(|p| console::ignores(message, p)) {
                parameters.remove(at);
                eprintln!("lab: {name}'s kernel: {message}");
            }
            let event = if !expected.excuses(message) && console::is_alarm(message) {
                Event::Alarm(index, message.to_owned())
            } else if message == console::LAST_LINE {
                Event::LogEnd
            } else if message.starts_with(console::END_OF_PANIC) {
                Event::Stopped(index)
            } else {
                continue;
            };
            let _ = events.send(event);
        }
        last_words
    }))
}
