// SPDX-License-Identifier: GPL-2.0

//! The `lab` command inside a guest. It hands its words to the launcher, through the agent.

mod agent;
mod job;

use control::{Frame, Kind};
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{env, thread};

/// Where the agent listens. It is outside /run, which a guest's init may mount over.
const SOCKET: &str = "/lab/agent.socket";

fn request(mut words: Vec<OsString>) -> io::Result<u8> {
    let with_input = matches!(&words[..], [on, flag, ..] if on == "on" && flag == "-i");
    if with_input {
        words.remove(1);
    }

    let agent = UnixStream::connect(SOCKET)?;
    let mut to_agent = agent.try_clone()?;
    Frame::command(0, Kind::Request, &words).write(&mut to_agent)?;
    let send = move |frame: Frame| frame.write(&mut to_agent).is_ok();
    if with_input {
        thread::spawn(|| control::forward_input(io::stdin(), 0, send));
    } else {
        control::forward_input(io::empty(), 0, send);
    }

    let mut from_agent = BufReader::new(agent);
    loop {
        if let Some(status) = control::show(&Frame::read(&mut from_agent)?)? {
            return Ok(status);
        }
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let result = match &words[..] {
        [flag] if flag == "--agent" => agent::serve().map(|()| 0),
        _ => request(words),
    };
    ExitCode::from(match result {
        Ok(status) => status,
        // As if ended by SIGPIPE, which Rust programs ignore.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => 141,
        Err(error) => {
            eprintln!("lab: {error}");
            125
        }
    })
}
