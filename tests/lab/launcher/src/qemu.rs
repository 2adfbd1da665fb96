// SPDX-License-Identifier: GPL-2.0

//! The QEMU command line of an x86 or arm64 guest.

mod board;

use crate::options::{Driver, Node, Options};
use crate::setup::{self, Setup};
use crate::{vfio, waker};
use board::{ARM64, Board, X86};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The sockets on which the launcher waits for one guest.
pub struct Sockets {
    /// The kernel's console.
    pub console: PathBuf,
    /// The serial port that serves as the console until that one works.
    pub early_console: PathBuf,
    /// QEMU's monitor.
    pub monitor: PathBuf,
    /// The agent's line.
    pub control: PathBuf,
    /// One for each adapter.
    pub cards: Vec<PathBuf>,
}

fn kernel_command_line(options: &Options, node: &Node, board: &Board) -> String {
    let mut modules = vec!["ib_umad", "ib_uverbs"];
    for card in node.cards.iter().filter(|_| !options.no_load) {
        modules.push(if card.is_infinihost() {
            "ib_mthca"
        } else {
            "ib_ehca"
        });
    }
    let mut words = vec![
        // Every message reaches the launcher, whatever the script does to the log.
        "console=hvc0 ignore_loglevel printk.devkmsg=on panic=0".to_owned(),
        board.parameters.to_owned(),
        // These cost an emulated CPU much time, or misfire when the host is busy.
        "mitigations=off nokaslr watchdog_thresh=60".to_owned(),
        "rcupdate.rcu_cpu_stall_timeout=120 cryptomgr.notests".to_owned(),
        format!("lab_name={} lab_modules={}", node.name, modules.join(",")),
    ];
    if options.cpus > 1 {
        // An emulated CPU can keep its translation of code that another is patching, and oops on
        // the breakpoint in it. Linux patches its busiest code while it boots, so init starts the
        // other CPUs afterwards.
        words.push("maxcpus=1 lab_smp=1".to_owned());
    }
    if options.iommu {
        words.push(board.iommu.1.to_owned());
    }
    if options.suspend.is_some() {
        words.push(format!("lab_suspend={}", board.first_serial));
    }
    if options.systemd {
        // The consoles belong to the launcher and to its shell.
        words.push("lab_systemd=1 systemd.getty_auto=no systemd.show_status=no".to_owned());
        words.push(match options.root_of(node) {
            Some(_) => "lab_root=1".to_owned(),
            // Each of these would cost an emulated CPU time for every process that systemd starts.
            None => "lsm=landlock,lockdown,yama,apparmor audit=0 init_on_alloc=0".to_owned(),
        });
    }
    if node.driver == Driver::C {
        // Debian's default, without which the C driver oopses: see tests/kernel-bugs.
        words.push("init_on_alloc=1".to_owned());
    }
    words.extend_from_slice(&options.append);
    words.extend(setup::built_in_parameters(options, node));
    words.join(" ")
}

/// What every x86 guest has, whatever it boots.
pub fn machine(options: &Options, setup: &Setup) -> Command {
    bare(options, &X86, setup.uses_kvm(options))
}

/// A board with its CPUs and memory.
fn bare(options: &Options, board: &Board, kvm: bool) -> Command {
    let tree = board.tree;
    let mut qemu = Command::new(format!("{tree}/bin/{}", board.emulator));
    qemu.env("LD_LIBRARY_PATH", format!("{tree}/lib/x86_64-linux-gnu"));
    let mut add = |option: &str, value: &str| {
        qemu.args([option, value]);
    };
    // The models reach the guest's memory by mapping it.
    add(
        "-object",
        &format!(
            "memory-backend-memfd,id=ram,share=on,size={}M",
            options.memory_mib()
        ),
    );
    add("-machine", &format!("{},memory-backend=ram", board.machine));
    add("-m", &options.memory_mib().to_string());
    add("-smp", &options.cpus.to_string());
    if kvm {
        add("-accel", "kvm");
        add("-cpu", "host");
    } else {
        add("-accel", "tcg");
        add("-cpu", board.cpu);
    }
    qemu.args(["-display", "none", "-nodefaults"]);
    qemu
}

/// Gives each card a slot of its own.
pub fn plug_cards(qemu: &mut Command, sockets: &Sockets) {
    let mut add = |option: &str, value: &str| {
        qemu.args([option, value]);
    };
    // The slots are as slow as the cards. After a bus reset Linux would wait for a faster link to
    // report that it is up, which QEMU's never does.
    for (slot, socket) in (1..).zip(&sockets.cards) {
        add(
            "-device",
            &format!(
                "pcie-root-port,id=slot{slot},chassis={slot},addr={:x},x-speed=2_5,x-width=8",
                0x10 + slot
            ),
        );
        let place = format!(r#""bus":"slot{slot}""#);
        add("-device", &vfio::device(slot, &place, socket));
    }
}

/// Describes a Linux guest. With `terminal`, its second console is the launcher's terminal.
pub fn command(
    options: &Options,
    setup: &Setup,
    node: &Node,
    sockets: &Sockets,
    terminal: bool,
) -> Command {
    let (board, kvm) = if setup.is_arm64(node) {
        (&ARM64, false)
    } else {
        (&X86, setup.uses_kvm(options))
    };
    let mut qemu = bare(options, board, kvm);
    let mut add = |option: &str, value: &str| {
        qemu.args([option, value]);
    };
    let kernel = |file: &str| setup::kernel(node).join(file).display().to_string();
    let unix = |socket: &Path| format!("unix:{}", socket.display());

    if options.icount {
        add("-icount", "shift=0");
    }
    if options.iommu {
        add("-device", board.iommu.0);
    }
    add("-kernel", &setup::image(node).display().to_string());
    add("-initrd", &kernel("initramfs.cpio"));
    add("-append", &kernel_command_line(options, node, board));
    add("-qmp", &unix(&sockets.monitor));
    match options.suspend {
        Some(_) => add("-serial", &unix(&waker::socket(node))),
        None => add("-serial", board.unused_serial),
    }
    add("-serial", &unix(&sockets.early_console));
    if options.gdb {
        let socket = Path::new(setup::RUN).join(&node.name).with_extension("gdb");
        add(
            "-gdb",
            &format!("unix:{},server=on,wait=off", socket.display()),
        );
    }

    // Linux resets a virtio device on resume, which ends a 9p mount, unless the device says that
    // it keeps its state. QEMU's can say so only behind a port.
    let mut functions = 0..;
    let mut virtio = |device: &str| match options.suspend.and(functions.next()) {
        Some(function) => format!(
            "{device},bus=virtio,addr=0.{function},multifunction=on,x-pcie-pm-no-soft-reset=on"
        ),
        None => device.to_owned(),
    };
    if options.suspend.is_some() {
        add(
            "-device",
            "pcie-root-port,id=virtio,chassis=64,addr=1e,hotplug=off",
        );
    }

    add("-device", &virtio("virtio-serial-pci,max_ports=4"));
    add(
        "-chardev",
        &format!("socket,id=console,path={}", sockets.console.display()),
    );
    add("-device", "virtconsole,chardev=console");
    add(
        "-chardev",
        &format!(
            "socket,id=control,reconnect-ms=100,path={}",
            sockets.control.display()
        ),
    );
    add("-device", "virtserialport,chardev=control,name=lab");
    if terminal {
        add("-chardev", "stdio,id=terminal,signal=off");
        add("-device", "virtconsole,chardev=terminal");
    }

    // The guest finds each disk by its serial number.
    let mut disk = |id| virtio(&format!("virtio-blk-pci,drive={id},serial={id}"));
    for (id, image) in [
        ("system", &setup::system(node)),
        ("modules", &setup::kernel(node).join("modules.erofs")),
        ("layer", &setup::layer(node)),
    ] {
        let image = image.display();
        add(
            "-drive",
            &format!("if=none,id={id},format=raw,readonly=on,file={image}"),
        );
        add("-device", &disk(id));
    }
    if options.root_of(node).is_some() {
        add(
            "-drive",
            &format!("if=none,id=root,format=raw,file={}", setup::ROOT),
        );
        add("-device", &disk("root"));
    }
    let output = options
        .output
        .iter()
        .map(|_| ("output", "off", setup::OUTPUT));
    for (id, read_only, path) in [("script", "on", setup::SHARE)].into_iter().chain(output) {
        let share = "local,security_model=none,multidevs=remap";
        add(
            "-fsdev",
            &format!("{share},id={id},readonly={read_only},path={path}"),
        );
        add(
            "-device",
            &virtio(&format!("virtio-9p-pci,fsdev={id},mount_tag={id}")),
        );
    }

    plug_cards(&mut qemu, sockets);
    qemu.args(
        options
            .qemu
            .iter()
            .map(|word| word.replace("{node}", &node.name)),
    );
    if !terminal {
        qemu.stdin(Stdio::null()).stdout(Stdio::null());
    }
    qemu
}
