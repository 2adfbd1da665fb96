// SPDX-License-Identifier: GPL-2.0

//! Shares the guest's line to the launcher between local callers and the commands run here.

use crate::job::Job;
use control::{Frame, Kind, Tunnels};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::iter;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// The variables of `--env`: each name and then its value, with a NUL after both.
const ENVIRONMENT: &str = "/lab/environment";

/// The local `lab` commands that await an answer, by channel.
type Callers = Arc<Mutex<HashMap<u64, Sender<Frame>>>>;

/// Opens the line, which the host names a moment after the guest has found it.
fn open_line() -> io::Result<File> {
    for _ in 0..1200 {
        for port in fs::read_dir("/sys/class/virtio-ports")?.flatten() {
            if fs::read(port.path().join("name")).is_ok_and(|name| name == b"lab\n") {
                let device = Path::new("/dev").join(port.file_name());
                return File::options().read(true).write(true).open(device);
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
    Err(io::Error::other("there is no line to the launcher"))
}

/// Passes one caller's frames on, under its channel, until it goes.
fn serve_caller(caller: UnixStream, channel: u64, callers: &Callers, launcher: &Sender<Frame>) {
    let Ok(answers) = caller.try_clone() else {
        return;
    };
    callers
        .lock()
        .unwrap()
        .insert(channel, control::spawn_writer(answers));
    let mut caller = BufReader::new(caller);
    while let Ok(frame) = Frame::read(&mut caller) {
        let _ = launcher.send(Frame { channel, ..frame });
    }
    if callers.lock().unwrap().remove(&channel).is_some() {
        let _ = launcher.send(Frame::new(channel, Kind::Cancel, []));
    }
}

/// Connects to the port that a frame names, at either of the guest's loopback addresses.
fn connect(request: &Frame) -> io::Result<TcpStream> {
    let port = request.payload[..].try_into().map_err(io::Error::other)?;
    let try_at = |address: IpAddr| TcpStream::connect((address, u16::from_le_bytes(port)));
    let second = |error| try_at(Ipv6Addr::LOCALHOST.into()).map_err(|_| error);
    try_at(Ipv4Addr::LOCALHOST.into()).or_else(second)
}

/// Runs the agent until the launcher hangs up.
pub fn serve() -> io::Result<()> {
    let environment = fs::read(ENVIRONMENT)?;
    let mut words = environment.split(|&byte| byte == 0).map(OsStr::from_bytes);
    let variables: Vec<_> = iter::from_fn(|| words.next().zip(words.next())).collect();
    let line = open_line()?;
    let launcher = control::spawn_writer(line.try_clone()?);
    let callers = Callers::default();

    let _ = fs::remove_file(crate::SOCKET);
    let listener = UnixListener::bind(crate::SOCKET)?;
    fs::set_permissions(crate::SOCKET, PermissionsExt::from_mode(0o600))?;
    let shared = (callers.clone(), launcher.clone());
    thread::spawn(move || {
        for (channel, caller) in (0..).zip(listener.incoming().flatten()) {
            let (callers, launcher) = shared.clone();
            thread::spawn(move || serve_caller(caller, channel, &callers, &launcher));
        }
    });
    let _ = launcher.send(Frame::new(0, Kind::Ready, []));

    let mut jobs = HashMap::<u64, Job>::new();
    let mut tunnels = Tunnels::default();
    let mut line = BufReader::with_capacity(1 << 16, line);
    loop {
        let frame = Frame::read(&mut line)?;
        let channel = frame.channel;
        match frame.kind {
            Kind::Exec => {
                jobs.retain(|_, job| job.is_running());
                let job = Job::start(channel, &frame.words(), &variables, launcher.clone());
                jobs.extend(job.map(|job| (channel, job)));
            }
            Kind::Stdin => jobs
                .get(&channel)
                .into_iter()
                .for_each(|job| job.feed(&frame.payload)),
            Kind::Cancel => jobs.remove(&channel).into_iter().for_each(Job::cancel),
            Kind::Stdout | Kind::Stderr | Kind::Exit => {
                let mut callers = callers.lock().unwrap();
                let last = frame.kind == Kind::Exit;
                if let Some(caller) = callers.get(&channel) {
                    let _ = caller.send(frame);
                }
                if last {
                    callers.remove(&channel);
                }
            }
            Kind::Connect => {
                let launcher = launcher.clone();
                let send = move |frame| _ = launcher.send(frame);
                tunnels.open(channel, move || connect(&frame), send);
            }
            Kind::Data | Kind::Taken | Kind::Close => tunnels.take(frame),
            Kind::Ready | Kind::Request => {}
        }
    }
}
