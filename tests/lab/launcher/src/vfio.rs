// SPDX-License-Identifier: GPL-2.0

//! How QEMU attaches a modelled PCI card.

use std::path::Path;

/// How long QEMU waits for a model, in milliseconds. A busy host must not look like a dead card.
const MODEL_TIMEOUT: u32 = 120_000;

/// The value of `-device` for a guest's card. `place` is the JSON member that names its slot.
pub fn device(number: u32, place: &str, socket: &Path) -> String {
    format!(
        r#"{{"driver":"vfio-user-pci","id":"card{number}",{place},
            "x-msg-timeout":{MODEL_TIMEOUT},"socket":{{"type":"unix","path":"{}"}}}}"#,
        socket.display()
    )
}
