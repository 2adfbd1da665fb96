// SPDX-License-Identifier: GPL-2.0

//! What differs between the machines that boot Debian.

/// One of QEMU's machines.
pub struct Board {
    /// The toolchain tree's `usr` that has its emulator, and the libraries that only that needs.
    pub tree: &'static str,
    pub emulator: &'static str,
    pub machine: &'static str,
    /// The CPU to emulate.
    pub cpu: &'static str,
    /// The device of `--iommu`, and the kernel's parameters for it.
    pub iommu: (&'static str, &'static str),
    /// Linux's name for the first serial port, which wakes a guest that sleeps.
    pub first_serial: &'static str,
    /// What `-serial` takes if that port is not needed. arm64 has no second port without a first.
    pub unused_serial: &'static str,
    /// What the kernel's command line needs here. The early console is the second serial port.
    pub parameters: &'static str,
}

pub const X86: Board = Board {
    tree: "/usr",
    emulator: "qemu-system-x86_64",
    machine: "q35,sata=off,smbus=off,i8042=off,vmport=off",
    cpu: "Nehalem,+rdrand",
    iommu: (
        "intel-iommu,caching-mode=on,intremap=off",
        "intel_iommu=on iommu.strict=1",
    ),
    first_serial: "ttyS0",
    unused_serial: "none",
    // The checks of the timers misfire when the host is busy.
    parameters: "earlycon=uart8250,io,0x2f8 no_timer_check tsc=reliable",
};

pub const ARM64: Board = Board {
    tree: "/cache/arm64-tree/usr",
    emulator: "qemu-system-aarch64",
    machine: "virt,gic-version=3",
    // This CPU has all three page sizes, and no pointer authentication, which is slow to emulate.
    cpu: "neoverse-n1",
    // QEMU's SMMU refuses the cards.
    iommu: ("virtio-iommu-pci,granule=4k", "iommu.strict=1"),
    first_serial: "ttyAMA0",
    unused_serial: "null",
    parameters: "earlycon=pl011,0x9040000",
};
