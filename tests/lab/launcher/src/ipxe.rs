// SPDX-License-Identifier: GPL-2.0

//! A guest that boots iPXE in place of Linux. It has no agent, and runs no command.

use crate::options::Options;
use crate::qemu::{self, Sockets};
use crate::setup::{IPXE, Setup};
use std::process::{Command, Stdio};

/// iPXE runs its command line as a script. A failed `dhcp` stops the card, and the next
/// `iflinkwait` starts it again. The port stays up for as long as there is no subnet manager.
const SCRIPT: &str = "\
:again
iflinkwait --timeout 0 net0 && dhcp net0 || goto rest
isset ${filename} && chain --autofree ${filename} ||
:rest
sleep 3
goto again
";

/// Describes such a guest.
pub fn command(options: &Options, setup: &Setup, sockets: &Sockets) -> Command {
    let mut qemu = qemu::machine(options, setup);
    // Without graphics, the BIOS sends its screen to the serial port.
    qemu.args(["-no-reboot", "-machine", "graphics=off", "-serial"])
        .arg(format!("unix:{}", sockets.console.display()))
        .args(["-kernel", IPXE])
        .args(["-append", SCRIPT]);
    qemu::plug_cards(&mut qemu, sockets);
    qemu.stdin(Stdio::null()).stdout(Stdio::null());
    qemu
}
