// SPDX-License-Identifier: GPL-2.0

//! One running guest: its QEMU process, and the threads that listen to it.

use crate::Event;
use crate::console;
use crate::ipxe;
use crate::options::Options;
use crate::power;
use crate::qemu::{self, Sockets};
use crate::waker::Waker;
use control::{Frame, Kind};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

/// A guest. Dropping it ends its QEMU.
pub struct Guest {
    qemu: Child,
    agent: Sender<Frame>,
    has_shell: bool,
}

impl Guest {
    /// Boots node `index`, whose adapters' models listen on `cards`.
    pub fn boot(
        options: &Options,
        index: usize,
        cards: Vec<PathBuf>,
        events: &Sender<Event>,
    ) -> io::Result<Self> {
        let node = &options.nodes[index];
        let sockets = Sockets {
            console: format!("/tmp/{}.console", node.name).into(),
            control: format!("/tmp/{}.control", node.name).into(),
            cards,
        };
        let log = File::create(options.logs.join(format!("{}.log", node.name)))?;
        let waker = options.suspend.map(|sleep| Waker::start(node, sleep));
        watch_console(
            UnixListener::bind(&sockets.console)?,
            log,
            waker.transpose()?,
            index,
            events.clone(),
        );
        let agent = connect_agent(UnixListener::bind(&sockets.control)?, index, events.clone());

        let terminal = index == options.home && options.terminal.is_some();
        let power = power::card(node);
        let mut qemu = match (power, &node.ipxe) {
            (Some(card), _) => power::command(options, node, card, &sockets)?,
            (_, Some(image)) => ipxe::command(options, image, &sockets),
            _ => qemu::command(options, node, &sockets, terminal),
        };
        let mut qemu = qemu.stderr(Stdio::piped()).spawn()?;
        let mut log = File::create(options.logs.join(format!("{}-qemu.log", node.name)))?;
        let (stderr, events) = (qemu.stderr.take(), events.clone());
        thread::spawn(move || {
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
            events.send(Event::Stopped(index, last))
        });
        Ok(Self {
            qemu,
            agent,
            has_shell: power.is_none(),
        })
    }

    /// Has the guest add [`console::LAST_LINE`] to its kernel's log.
    pub fn end_log(&self, channel: u64) {
        let echo = format!("echo '{}' >/dev/kmsg", console::LAST_LINE);
        let words: &[&str] = if self.has_shell {
            &["/lab/busybox", "sh", "-c", &echo]
        } else {
            &["write", "/dev/kmsg", console::LAST_LINE]
        };
        self.send(Frame::command(channel, Kind::Exec, words));
    }

    /// Sends a frame to the guest's agent.
    pub fn send(&self, frame: Frame) {
        // If the guest has gone, an event says so.
        let _ = self.agent.send(frame);
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn watch_console(
    listener: UnixListener,
    mut log: File,
    waker: Option<Waker>,
    index: usize,
    events: Sender<Event>,
) {
    thread::spawn(move || -> io::Result<()> {
        let mut expected = console::Expected::default();
        for line in BufReader::new(listener.accept()?.0).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            // A full disk must not hide an alarm.
            let _ = writeln!(log, "{line}");
            let message = console::message(&line);
            waker.iter().for_each(|waker| waker.notice(message));
            if !expected.excuses(message) && console::is_alarm(message) {
                let _ = events.send(Event::Alarm(index, message.to_owned()));
            } else if message == console::LAST_LINE {
                let _ = events.send(Event::LogEnd);
            }
        }
        Ok(())
    });
}

fn connect_agent(listener: UnixListener, index: usize, events: Sender<Event>) -> Sender<Frame> {
    let (agent, frames) = mpsc::channel::<Frame>();
    thread::spawn(move || -> io::Result<()> {
        let line = listener.accept()?.0;
        let mut to_guest = line.try_clone()?;
        thread::spawn(move || {
            frames
                .iter()
                .try_for_each(|frame| frame.write(&mut to_guest))
        });
        let mut line = BufReader::new(line);
        while events
            .send(Event::Frame(index, Frame::read(&mut line)?))
            .is_ok()
        {}
        Ok(())
    });
    agent
}
