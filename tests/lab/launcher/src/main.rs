// SPDX-License-Identifier: GPL-2.0

//! Boots the guests, wires their adapters to the fabric, runs one command and judges the run.

mod calls;
mod clock;
mod console;
mod forward;
mod guest;
mod hardware;
mod ipxe;
mod line;
mod monitor;
mod options;
mod plan;
mod power;
mod qemu;
mod request;
mod run;
mod setup;
mod vfio;
mod waker;

use clap::Parser;
use control::Frame;
use options::{Forward, Request};
use setup::Setup;
use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::{self, ExitCode};

/// The exit status of a run in which a kernel, a model or the lab itself found fault.
const FAILED: u8 = 125;
/// The exit status of a run that took too long, as timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// The steps in which `scripts/lab` calls the launcher. `words` are the user's own arguments.
#[derive(Parser)]
enum Step {
    /// Checks the words, and prints what the host must prepare.
    Plan {
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    /// Prints the cables of the topology.
    Cables { name: OsString },
    /// Opens the host's ports of `--forward`, and keeps them until the guests boot.
    Listen {
        #[arg(last = true)]
        words: Vec<OsString>,
    },
    /// Boots the guests.
    Boot {
        #[command(flatten)]
        setup: Setup,
        #[arg(last = true)]
        words: Vec<OsString>,
    },
}

/// Something that the run must act on. A number is the index of a node.
enum Event {
    /// A guest's agent sent a frame.
    Frame(usize, Frame),
    /// Something on the host has a frame for a guest: the user's input, or a connection's.
    Input(usize, Frame),
    /// A program on the host has connected to a port of `--forward`.
    Connection(Forward, TcpStream),
    /// A guest's kernel reported a fault of its own.
    Alarm(usize, String),
    /// A guest's kernel log has arrived in full.
    LogEnd,
    /// A guest's QEMU has ended, or its kernel has panicked.
    Stopped(usize),
    /// A guest's machine has been reset.
    Reset(usize),
    /// A debugger has let a guest go on.
    Resumed,
    /// A model saw its protocol broken.
    Violation(String),
}

fn main() -> ExitCode {
    // A model that panics in a thread of its own must not leave its guest waiting for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(FAILED.into());
    }));

    ExitCode::from(take(Step::parse()).unwrap_or_else(|error| {
        eprintln!("lab: {error}");
        2
    }))
}

/// Does one step, and returns its exit status.
fn take(step: Step) -> Result<u8, String> {
    let read = |words| Request::read(words, env::var("LAB_SEED").ok().as_deref());
    match &step {
        Step::Plan { words } => io::stdout()
            .write_all(&plan::write(&read(words)?))
            .and_then(|()| io::stdout().flush())
            .map(|()| 0)
            .map_err(|error| format!("cannot write the plan: {error}")),
        Step::Cables { name } => hardware::list_cables(name).map(|()| 0),
        Step::Listen { words } => match read(words)? {
            Request::Run(options) | Request::Shell(options) => {
                forward::listen(&options.forwards).map(|()| 0)
            }
            _ => Err("only run and shell boot guests".into()),
        },
        Step::Boot { setup, words } => match read(words)? {
            Request::Run(mut options) | Request::Shell(mut options) => {
                if !setup.uses_kvm(&options) && !options.icount {
                    options.append.insert(0, clock::parameter());
                }
                run::run(&options, setup)
            }
            _ => Err("only run and shell boot guests".into()),
        },
    }
}
