// SPDX-License-Identifier: GPL-2.0

//! A big-endian pSeries guest with an eHCA: the card `ehca-power`.
//!
//! Its options are those of `ehca`, and
//! - `cpu=NAME`: the CPU that QEMU emulates, by default `power7`;
//! - `plain`: a kernel without the stand-in, so that calls reach QEMU's own hypervisor;
//! - `trace`: QEMU logs exceptions and hypervisor calls to NODE.trace in the output folder.

mod link;

use crate::options::{Card, Node, Options};
use crate::qemu::Sockets;
use crate::setup::{OUTPUT, RUN};
use fabric::{AdapterId, Fabric, Slot};
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

/// The card's name.
pub const CARD: &str = "ehca-power";

const TREE: &str = "/cache/power-tree/usr";
const KERNEL: &str = "/cache/kernels/power";
const MEMORY_MIB: u64 = 512;
/// The unit address of the console. The agent's line, the link and the interrupts follow it.
const FIRST_TERMINAL: u32 = 0x7100_0010;

fn is_guest_option(option: &str) -> bool {
    option.starts_with("cpu=") || option == "plain" || option == "trace"
}

/// The sockets of the link and then of the interrupts, beside the slot's own path.
fn terminals(slot: &Path) -> impl Iterator<Item = PathBuf> {
    (0..=ehca::SOURCES).map(|index| slot.with_extension(index.to_string()))
}

/// Puts an eHCA on the fabric, and waits for its guest on files beside the slot's socket.
pub fn attach(fabric: &Fabric, mut slot: Slot) -> Result<AdapterId, String> {
    let describe = |error: io::Error| format!("cannot prepare a POWER guest: {error}");
    let listeners = terminals(&slot.socket).map(UnixListener::bind);
    let mut interrupts = listeners
        .collect::<io::Result<Vec<_>>>()
        .map_err(describe)?;
    let link = interrupts.remove(0);
    let memory = File::create_new(slot.socket.with_extension("ram")).map_err(describe)?;
    memory.set_len(MEMORY_MIB << 20).map_err(describe)?;
    let guest = link::Guest::new(memory, MEMORY_MIB << 20, interrupts);

    slot.card = "ehca".to_owned();
    slot.options.retain(|option| !is_guest_option(option));
    let model = ehca::add(fabric, &slot, guest.clone())?;
    let (id, handle) = (model.id(), model.with(|model, _| model.handle()));
    fs::write(slot.socket.with_extension("handle"), format!("{handle:#x}")).map_err(describe)?;
    thread::spawn(move || guest.serve(&model, &link));
    Ok(id)
}

/// The node's card, if it is a POWER guest.
pub fn card(node: &Node) -> Option<&Card> {
    node.cards.iter().find(|card| card.name == CARD)
}

/// Describes the guest that has `card`.
pub fn command(
    options: &Options,
    node: &Node,
    card: &Card,
    sockets: &Sockets,
) -> io::Result<Command> {
    let has = |wanted: &str| card.options.iter().any(|option| option == wanted);
    let slot = &sockets.cards[0];
    let cpu = card
        .options
        .iter()
        .find_map(|option| option.strip_prefix("cpu="));
    let kernel = if has("plain") {
        "vmlinux.plain"
    } else {
        "vmlinux"
    };
    // QEMU's POWER5+ never wakes again if a timer fires just as it cedes, so it must not cede.
    let idle = if cpu.is_some_and(|cpu| cpu.starts_with("power5")) {
        "powersave=off"
    } else {
        ""
    };
    let arguments = format!(
        "console=hvc0 ignore_loglevel printk.devkmsg=on panic=-1 mitigations=off \
         rcupdate.rcu_cpu_stall_timeout=300 {idle} lab_handle={} {}",
        fs::read_to_string(slot.with_extension("handle"))?,
        if options.no_load { "" } else { "lab_load=1" },
    );

    // This QEMU is in the POWER toolchain's tree, with the libraries that only it needs.
    let mut qemu = Command::new(format!("{TREE}/bin/qemu-system-ppc64"));
    qemu.env("LD_LIBRARY_PATH", format!("{TREE}/lib/x86_64-linux-gnu"))
        .args(["-L", &format!("{TREE}/share/qemu")])
        .args([
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-accel",
            "tcg",
        ])
        .args([
            "-cpu",
            cpu.unwrap_or("power7"),
            "-m",
            &MEMORY_MIB.to_string(),
        ])
        .arg("-object")
        .arg(format!(
            "memory-backend-file,id=ram,share=on,size={MEMORY_MIB}M,mem-path={}",
            slot.with_extension("ram").display()
        ))
        // The small firmware boots in a fraction of SLOF's time. An eHCA's machines had XICS.
        .arg("-machine")
        .arg(
            "pseries,memory-backend=ram,x-vof=on,ic-mode=xics,usb=off,cap-cfpc=broken,\
             cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off,cap-htm=off,cap-vsx=off,cap-dfp=off",
        )
        .args([
            "-kernel",
            &format!("{KERNEL}/{kernel}"),
            "-append",
            &arguments,
        ])
        .arg("-initrd")
        .arg(Path::new(RUN).join("power.cpio"));
    let lines = [sockets.console.clone(), sockets.control.clone()];
    for (unit, path) in (FIRST_TERMINAL..).zip(lines.into_iter().chain(terminals(slot))) {
        qemu.args([
            "-chardev",
            &format!("socket,id=t{unit},path={}", path.display()),
        ])
        .args([
            "-device",
            &format!("spapr-vty,chardev=t{unit},reg={unit:#x}"),
        ]);
    }
    if has("trace") {
        let folder = options.output.as_ref().map(|_| Path::new(OUTPUT));
        let folder = folder.ok_or_else(|| io::Error::other("the option trace needs --output"))?;
        qemu.args(["-d", "int", "-D"])
            .arg(folder.join(format!("{}.trace", node.name)));
    }
    qemu.stdin(Stdio::null()).stdout(Stdio::null());
    Ok(qemu)
}
