// SPDX-License-Identifier: GPL-2.0

//! A QEMU plugin that counts what a guest does between markers.
//!
//! `-plugin libcounter.so,samples=PATH,command=OFFSET`. A marker is a no-op instruction; see
//! `tests/modules/ib_bench/markers.h`. Each sample becomes a line of the file: register reads,
//! register writes, commands, then `ADDRESS:INSTRUCTIONS` for each block of code that ran. An empty
//! line ends a series of samples. A command is a write to the register of BAR 0 that lies at the
//! decimal `OFFSET` within its page.
//!
//! A sample holds the work of all CPUs. They must run one at a time, as they do with `-icount`.
//!
//! Instructions are counted singly, because QEMU leaves a block early at a register access.

mod marker;
mod qemu;

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread::sleep;
use std::time::Duration;

use marker::*;
use qemu::*;

/// Long enough, as a rule, for a model to act and for QEMU to raise the interrupt.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// The same for a sample of thousands of commands, which has no median to hide a late interrupt.
const COMMAND_TIME: Duration = Duration::from_millis(5);

const PAGE_SIZE: u64 = 4096;

/// The instructions of every CPU are added to this one's score.
const FIRST_CPU: c_uint = 0;

#[derive(Default)]
struct Sample {
    /// The CPU stands still after each register write, so that the card seems to take no time.
    waits_for_writes: bool,
    /// The same, but only after the write that starts a command.
    waits_for_commands: bool,
    reads: u64,
    writes: u64,
    commands: u64,
    blocks: HashMap<u64, u64>,
    /// The block that is running, and the count of instructions when it began.
    current: Option<(u64, u64)>,
}

static ID: AtomicU64 = AtomicU64::new(0);
static OUTPUT: OnceLock<File> = OnceLock::new();
static COMMAND_REGISTER: AtomicU64 = AtomicU64::new(0);
static EXECUTED: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(null_mut());
/// Instrumented code is several times slower, so the guest asks for it when it needs it.
static INSTRUMENTED: AtomicBool = AtomicBool::new(false);
/// Whether `SAMPLE` is set and not suspended, for the callbacks' quick way out.
static SAMPLING: AtomicBool = AtomicBool::new(false);
static SAMPLE: Mutex<Option<Sample>> = Mutex::new(None);

fn executed() -> Score {
    Score {
        board: EXECUTED.load(Relaxed),
        offset: 0,
    }
}

fn replace_sample(sample: Option<Sample>) -> Option<Sample> {
    SAMPLING.store(sample.is_some(), Relaxed);
    std::mem::replace(&mut SAMPLE.lock().unwrap(), sample)
}

fn update_sample(update: impl FnOnce(&mut Sample)) {
    if SAMPLING.load(Relaxed) {
        SAMPLE.lock().unwrap().as_mut().map(update);
    }
}

fn write_line(line: &str) {
    let mut output = OUTPUT.get().expect("opened at installation");
    output
        .write_all(format!("{line}\n").as_bytes())
        .expect("the samples can be written");
}

extern "C" fn block_begins(_cpu: c_uint, address: u64) {
    update_sample(|sample| {
        // SAFETY: the scoreboard was made at installation, is never freed, and has a `u64` at
        // offset 0 for every CPU.
        let now = unsafe { qemu_plugin_u64_get(executed(), FIRST_CPU) };
        if let Some((previous, since)) = sample.current.replace((address, now)) {
            *sample.blocks.entry(previous).or_default() += now - since;
        }
    });
}

extern "C" fn instruction_begins(_cpu: c_uint, _data: u64) {
    // SAFETY: the scoreboard is valid as in `block_begins`, and only one CPU runs at a time.
    unsafe { qemu_plugin_u64_add(executed(), FIRST_CPU, 1) };
}

extern "C" fn memory_accessed(_cpu: c_uint, access: u32, address: u64, _data: u64) {
    update_sample(|sample| {
        // SAFETY: these describe the access that this callback reports. QEMU keeps the target
        // valid until the callback returns, and a device's name for good.
        let device = unsafe {
            let target = qemu_plugin_get_hwaddr(access, address);
            if target.is_null() || !qemu_plugin_hwaddr_is_io(target) {
                return;
            }
            CStr::from_ptr(qemu_plugin_hwaddr_device_name(target)).to_bytes()
        };
        // BAR 4 is the card's memory.
        if !device.ends_with(b"BAR 0") && !device.ends_with(b"BAR 2") {
            return;
        }
        let write = qemu_plugin_mem_is_store(access);
        let command = write
            && device.ends_with(b"BAR 0")
            && address % PAGE_SIZE == COMMAND_REGISTER.load(Relaxed);
        sample.commands += u64::from(command);
        sample.writes += u64::from(write);
        sample.reads += u64::from(!write);
        if write && sample.waits_for_writes {
            sleep(SETTLING_TIME);
        } else if command && sample.waits_for_commands {
            sleep(COMMAND_TIME);
        }
    });
}

extern "C" fn marker_reached(_cpu: c_uint, code: u64) {
    match code as u8 {
        code @ (INSTRUMENT | RUN_FREE) => {
            INSTRUMENTED.store(code == INSTRUMENT, Relaxed);
            // This discards all translated code, and every callback.
            qemu_plugin_reset(ID.load(Relaxed), watch_translation, 0);
        }
        code @ (BEGIN | BEGIN_WAITING | BEGIN_COMMANDS) => {
            _ = replace_sample(Some(Sample {
                waits_for_writes: code == BEGIN_WAITING,
                waits_for_commands: code == BEGIN_COMMANDS,
                ..Sample::default()
            }))
        }
        END => {
            if let Some(sample) = replace_sample(None) {
                let mut line = format!("{} {} {}", sample.reads, sample.writes, sample.commands);
                for (address, count) in sample.blocks {
                    _ = write!(line, " {address:x}:{count}");
                }
                write_line(&line);
            }
        }
        SUSPEND => {
            update_sample(|sample| sample.current = None);
            SAMPLING.store(false, Relaxed);
        }
        RESUME => SAMPLING.store(SAMPLE.lock().unwrap().is_some(), Relaxed),
        DISCARD => _ = replace_sample(None),
        END_SERIES => write_line(""),
        PAUSE => sleep(SETTLING_TIME),
        _ => {}
    }
}

/// # Safety
///
/// `block` must be the block that QEMU is translating.
unsafe extern "C" fn translate(block: Opaque, _data: u64) {
    let instrumented = INSTRUMENTED.load(Relaxed);
    // SAFETY: the block and its instructions are valid during this call, the indices are below
    // their count, and `bytes` has the size that is given for it.
    unsafe {
        if instrumented {
            qemu_plugin_register_vcpu_tb_exec_cb(
                block,
                block_begins,
                NO_REGISTERS,
                qemu_plugin_tb_vaddr(block),
            );
        }
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let instruction = qemu_plugin_tb_get_insn(block, index);
            let mut bytes = [0; LONGEST];
            let length = qemu_plugin_insn_data(instruction, bytes.as_mut_ptr(), bytes.len());
            if let Some(code) = decode(&bytes[..length]) {
                qemu_plugin_register_vcpu_insn_exec_cb(
                    instruction,
                    marker_reached,
                    NO_REGISTERS,
                    code.into(),
                );
            } else if instrumented {
                // An inline addition is faster, but crashes QEMU 11.1 if CPUs share a thread.
                if qemu_plugin_num_vcpus() == 1 {
                    qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                        instruction,
                        INLINE_ADD,
                        executed(),
                        1,
                    );
                } else {
                    qemu_plugin_register_vcpu_insn_exec_cb(
                        instruction,
                        instruction_begins,
                        NO_REGISTERS,
                        0,
                    );
                }
                qemu_plugin_register_vcpu_mem_cb(
                    instruction,
                    memory_accessed,
                    NO_REGISTERS,
                    READS_AND_WRITES,
                    0,
                );
            }
        }
    }
}

extern "C" fn watch_translation(_data: u64) {
    qemu_plugin_register_vcpu_tb_trans_cb(ID.load(Relaxed), translate, 0);
}

fn configure(arguments: &[&str]) -> Result<(), String> {
    let value = |name| arguments.iter().find_map(|it| it.strip_prefix(name));
    let offset = value("command=").and_then(|offset| offset.parse().ok());
    let (2, Some(path), Some(offset @ ..PAGE_SIZE)) = (arguments.len(), value("samples="), offset)
    else {
        return Err("give two arguments, samples=PATH and command=OFFSET".into());
    };
    let file = File::create(path).map_err(|error| format!("cannot create {path}: {error}"))?;
    _ = OUTPUT.set(file);
    COMMAND_REGISTER.store(offset, Relaxed);
    Ok(())
}

/// The version of the interface that this plugin was written for.
#[unsafe(no_mangle)]
pub static qemu_plugin_version: c_int = VERSION;

/// Called by QEMU once, before the guest runs.
///
/// # Safety
///
/// `arguments` must point to `count` C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: Opaque,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    let arguments: Vec<_> = (0..count as usize)
        // SAFETY: there are `count` strings, by the caller's promise.
        .map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) })
        .map(|argument| argument.to_str().unwrap_or_default())
        .collect();
    if let Err(error) = configure(&arguments) {
        eprintln!("counter: {error}");
        return 1;
    }
    ID.store(id, Relaxed);
    EXECUTED.store(qemu_plugin_scoreboard_new(size_of::<u64>()), Relaxed);
    watch_translation(0);
    0
}
