// SPDX-License-Identifier: GPL-2.0

//! Boots the guests, wires their adapters to the fabric, runs one command and judges the run.

mod calls;
mod clock;
mod console;
mod guest;
mod hardware;
mod ipxe;
mod line;
mod monitor;
mod options;
mod power;
mod qemu;
mod request;
mod run;
mod waker;

use control::Frame;
use options::Options;
use std::process::{self, ExitCode};

/// The exit status of a run in which a kernel, a model or the lab itself found fault.
const FAILED: u8 = 125;
/// The exit status of a run that took too long, as timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// Something that the run must act on. A number is the index of a node.
enum Event {
    /// A guest's agent sent a frame.
    Frame(usize, Frame),
    /// The user typed, or piped, input for the command.
    Input(Frame),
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

    let options = Options::parse().map_err(|error| error.to_string());
    ExitCode::from(
        options
            .and_then(|options| {
                if options.check {
                    hardware::list_cables(&options).map(|()| 0)
                } else {
                    run::run(&options)
                }
            })
            .unwrap_or_else(|error| {
                eprintln!("lab: {error}");
                2
            }),
    )
}
