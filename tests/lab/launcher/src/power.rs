// SPDX-License-Identifier: GPL-2.0

//! A big-endian pSeries guest, whose cards have `-power` after their names.
//!
//! The guest takes its own options from its first card:
//! - `cpu=NAME`: the CPU that QEMU emulates, by default `power7`;
//! - `plain`: a kernel without the stand-in, so that calls reach QEMU's own hypervisor;
//! - `trace`: QEMU logs exceptions and hypervisor calls to NODE.trace in the output folder.

mod link;

use crate::options::{Card, Driver, Node, Options};
use crate::qemu::Sockets;
use crate::setup::{OUTPUT, RUN};
use crate::vfio;
use fabric::{AdapterId, Fabric, Slot};
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

/// The end of the name of a card in a POWER guest.
pub const SUFFIX: &str = "-power";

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

/// Leaves a POWER guest's slot with the name and the options that its model knows.
pub fn adapt(card: &Card, slot: &mut Slot) {
    slot.card = card.model().to_owned();
    slot.options.retain(|option| !is_guest_option(option));
    if card.is_infinihost() {
        slot.options.push("big-endian-host".to_owned());
    }
}

/// Puts an eHCA on the fabric, and waits for its guest on files beside the slot's socket.
pub fn attach_ehca(fabric: &Fabric, slot: Slot) -> Result<AdapterId, String> {
    let describe = |error: io::Error| format!("cannot prepare a POWER guest: {error}");
    let listeners = terminals(&slot.socket).map(UnixListener::bind);
    let mut interrupts = listeners
        .collect::<io::Result<Vec<_>>>()
        .map_err(describe)?;
    let link = interrupts.remove(0);
    let memory = File::create_new(slot.socket.with_extension("ram")).map_err(describe)?;
    memory.set_len(MEMORY_MIB << 20).map_err(describe)?;
    let guest = link::Guest::new(memory, MEMORY_MIB << 20, interrupts);

    let model = ehca::add(fabric, &slot, guest.clone())?;
    let (id, handle) = (model.id(), model.with(|model, _| model.handle()));
    fs::write(slot.socket.with_extension("handle"), format!("{handle:#x}")).map_err(describe)?;
    thread::spawn(move || guest.serve(&model, &link));
    Ok(id)
}

/// The node's first card, if it is a POWER guest.
pub fn card(node: &Node) -> Option<&Card> {
    node.cards.first().filter(|card| card.is_on_power())
}

/// Checks that one guest can have all of these cards.
pub fn check_cards(cards: &[Card]) -> Result<(), &'static str> {
    let on_power = || cards.iter().filter(|card| card.is_on_power());
    let infinihosts = on_power().filter(|card| card.is_infinihost()).count();
    if on_power().count() > infinihosts && cards.len() > 1 {
        Err("takes ehca-power only as a node's one card")
    } else if (1..cards.len()).contains(&infinihosts) {
        Err("takes -power after all of a node's cards, or after none")
    } else if infinihosts == 1 {
        // If a host bridge has one VFIO container, QEMU's code for EEH takes it for a kernel's.
        Err("takes two InfiniHost cards or more on POWER, since QEMU's pSeries aborts with one")
    } else {
        Ok(())
    }
}

/// The words of the kernel's command line that tell the guest's init about the driver.
fn driver_words(options: &Options, node: &Node, card: &Card, slot: &Path) -> io::Result<String> {
    let (module, mut words) = match (card.is_infinihost(), node.driver) {
        (true, Driver::C) => ("ib_mthca", "lab_driver=c/ib_mthca".to_owned()),
        (true, _) => ("ib_mthca", "lab_driver=ib_mthca".to_owned()),
        (false, _) => {
            let handle = fs::read_to_string(slot.with_extension("handle"))?;
            ("ib_ehca", format!("lab_driver=ib_ehca lab_handle={handle}"))
        }
    };
    let parameters = options.parameters.iter();
    let parameters: Vec<_> = parameters
        .filter_map(|parameter| parameter.strip_prefix(module)?.strip_prefix('.'))
        .collect();
    words += &format!(" lab_parameters=\"{}\"", parameters.join(" "));
    if !options.no_load {
        words += " lab_load=1";
    }
    Ok(words)
}

/// Describes the guest whose first card is `card`.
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
    let kernel = if has("plain") || card.is_infinihost() {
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
         rcupdate.rcu_cpu_stall_timeout=300 {idle} {}",
        driver_words(options, node, card, slot)?,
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
    let mut lines = vec![sockets.console.clone(), sockets.control.clone()];
    if card.is_infinihost() {
        // Without dynamic DMA windows, a card reaches only the pages that its driver has mapped.
        qemu.args(["-global", "spapr-pci-host-bridge.ddw=off"]);
        // A pSeries takes no PCIe root port, so the cards are on the host bridge's own bus.
        for (number, socket) in (1..).zip(&sockets.cards) {
            let place = format!(r#""addr":"{number:x}""#);
            qemu.args(["-device", &vfio::device(number, &place, socket)]);
        }
    } else {
        lines.extend(terminals(slot));
    }
    for (unit, path) in (FIRST_TERMINAL..).zip(lines) {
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
