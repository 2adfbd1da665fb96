// SPDX-License-Identifier: GPL-2.0

//! The host's side of `--forward`.
//!
//! The launcher and QEMU have no network. So a process of its own opens the host's ports, and
//! hands the listening sockets over.

use crate::Event;
use crate::options::{Forward, Options};
use control::{Frame, Kind, Tunnels};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::collections::{HashMap, HashSet};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

/// Where the sockets are handed over, in the run's folder.
const HANDOVER: &str = "/run/forward.socket";
const ONE_SOCKET: usize = rustix::cmsg_space!(ScmRights(1));

/// Opens the host's ports, prints a line, and waits for the launcher to take them.
pub fn listen(forwards: &[Forward]) -> Result<(), String> {
    let open = |forward: &Forward| {
        let port = forward.host_port;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => format!("--forward: the host's port {port} is in use"),
            _ => format!("--forward: cannot listen on the host's port {port}: {error}"),
        })
    };
    let listeners: Vec<_> = forwards.iter().map(open).collect::<Result<_, _>>()?;
    hand_over(&listeners).map_err(|error| format!("--forward: {error}"))
}

fn hand_over(listeners: &[TcpListener]) -> io::Result<()> {
    let handover = UnixListener::bind(HANDOVER)?;
    println!("listening");
    let (launcher, _) = handover.accept()?;
    for listener in listeners {
        let (sockets, mut space) = ([listener.as_fd()], [MaybeUninit::uninit(); ONE_SOCKET]);
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(&sockets));
        sendmsg(
            &launcher,
            &[IoSlice::new(&[0])],
            &mut rights,
            SendFlags::empty(),
        )?;
    }
    Ok(())
}

fn take_over(from: &UnixStream) -> io::Result<TcpListener> {
    let mut space = [MaybeUninit::uninit(); ONE_SOCKET];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(
        from,
        &mut [IoSliceMut::new(&mut [0])],
        &mut rights,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let socket = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    socket
        .map(Into::into)
        .ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// The connections from the host to the guests.
pub struct Forwarder {
    events: Sender<Event>,
    tunnels: Tunnels,
    /// What each channel leads to.
    open: HashMap<u64, Forward>,
    /// The host's ports for which a failure has been reported.
    reported: HashSet<u16>,
}

impl Forwarder {
    /// Takes the host's ports over, and reports each connection as an event.
    pub fn start(options: &Options, events: Sender<Event>) -> io::Result<Self> {
        if !options.forwards.is_empty() {
            let handover = UnixStream::connect(HANDOVER)?;
            for &forward in &options.forwards {
                let (listener, events) = (take_over(&handover)?, events.clone());
                thread::spawn(move || {
                    for socket in listener.incoming() {
                        match socket {
                            Ok(socket) => _ = events.send(Event::Connection(forward, socket)),
                            // Most likely there are too many open files, until some are closed.
                            Err(_) => thread::sleep(Duration::from_millis(100)),
                        }
                    }
                });
            }
        }
        Ok(Self {
            events,
            tunnels: Tunnels::default(),
            open: HashMap::new(),
            reported: HashSet::new(),
        })
    }

    /// Carries a new connection on an unused channel. Returns the first frame for the guest.
    pub fn open(&mut self, channel: u64, forward: Forward, socket: TcpStream) -> Frame {
        let events = self.events.clone();
        let send = move |frame| _ = events.send(Event::Input(forward.node, frame));
        self.tunnels.open(channel, || Ok(socket), send);
        self.open.insert(channel, forward);
        Frame::new(channel, Kind::Connect, forward.port.to_le_bytes())
    }

    /// Takes a guest's frame for one of its connections.
    pub fn take(&mut self, frame: Frame) {
        let closed = (frame.kind == Kind::Close).then(|| self.open.remove(&frame.channel));
        // A client that polls would repeat the line without end.
        if let (Some(Some(forward)), false) = (closed, frame.payload.is_empty()) {
            if self.reported.insert(forward.host_port) {
                let cause = String::from_utf8_lossy(&frame.payload);
                let (port, node) = (forward.port, forward.node + 1);
                eprintln!("lab: --forward: cannot reach port {port} of node{node}: {cause}");
            }
        }
        self.tunnels.take(frame);
    }

    /// Closes the connections to a guest that has been reset.
    pub fn cut_off(&mut self, node: usize) {
        self.open.retain(|&channel, forward| {
            if forward.node == node {
                self.tunnels.take(Frame::new(channel, Kind::Close, []));
            }
            forward.node != node
        });
    }
}
