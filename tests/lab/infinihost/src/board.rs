// SPDX-License-Identifier: GPL-2.0

//! What differs between the cards, and the options that make a faulty or unusual board.
//!
//! Figures come from the logs of real cards unless they are marked as assumed.

use std::path::PathBuf;

use fabric::{AdapterSpec, Help, Identity, Link, PortSpec};
use pci::{Bar, Capability, Description};

use crate::faults::Loss;
use crate::number;
use crate::tpt::Caching;

/// The cards, as `--node` names them.
pub const CARDS: &[&str] = &["mt23108", "mt25208-tavor", "mt25208", "mt25204"];

/// Builds a table of [`Help`] from rows of name, arguments and text.
macro_rules! help {
    ($($name:literal $arguments:literal $help:literal;)*) => {
        &[$(fabric::Help { name: $name, arguments: $arguments, help: $help }),*]
    };
}
pub(crate) use help;

/// The board options, as in `--node CARD:OPTION=VALUE`.
pub const OPTIONS: &[Help] = help! {
    "seed" "N" "the seed of its delays, junk and multicast hash, in place of the run's";
    "ideal" "" "commands take no time, and unused bits are 0";
    "lenient" "" "rules that are only habits of the Linux drivers are off, as iPXE needs";
    "tpt-cache" "all|entries|none" "cache MPT entries and translations, entries alone, or nothing; else the seed picks one of the first two";
    "sdr" "" "links of 10 Gb/s, as the MT23108 always has";
    "fast-registration" "" "the host may write MPT entries itself; --param ib_mthca.fast_registration=1 implies it";
    "checksum" "" "mem-free firmware with checksum offload, which no real card is known to have";
    "no-checksum" "" "mem-free firmware without it, as by default";
    "hidden-memory" "" "Tavor mode: the card's memory has no BAR";
    "local-memory" "" "mt25208: the card has memory of its own, so ENABLE_LAM succeeds";
    "vendor" "topspin" "vendor ID 1867, and Topspin's form of the board ID";
    "device" "5e8c" "mt25204: the early device ID";
    "firmware" "X.Y.Z" "the firmware version to report";
    "no-srq" "" "firmware without shared receive queues";
    "srq-off" "" "Tavor mode: no shared receive queues until MOD_STAT_CFG switches them on";
    "wrong-reregister-bit" "" "ClientReregister is inverted in every reply with a PortInfo";
    "no-reregister" "" "firmware without the ClientReregister capability or event 0x16";
    "refuse-reregister-mask" "" "MAP_EQ fails if its mask has event 0x16";
    "bar0" "BYTES" "another size for BAR0";
    "no-bar2" "" "no doorbell BAR";
    "huge-bar4" "" "Tavor mode: 4 GiB of memory, which puts BARs above 4 GiB";
    "big-endian-host" "" "INIT_HCA must say that the host is big-endian; else it must not";
    "no-msix" "" "no MSI-X capability";
    "lose-interrupts" "msix|intx|all" "as the fault, from power-on";
    "lose-doorbells" "" "as the fault, from power-on";
    "trace" "FILE" "write commands, register accesses and the kernel's work requests to a file";
};

pub const DOORBELL_BAR_SIZE: u64 = 8 << 20;
pub const GIDS: u8 = 32;
pub const PKEYS: u16 = 64;
pub const MTU_2048: u8 = 4;
const CAPABILITY_REREGISTER: u32 = 1 << 25;
const PORT_CAPABILITIES: u32 = 0x0251_0a68;
const MELLANOX: u16 = 0x15b3;
const TOPSPIN: u16 = 0x1867;
const MELLANOX_OUI: u32 = 0x02c9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    Mt23108,
    Mt25208Tavor,
    Mt25208,
    Mt25204,
}

/// Whether firmware has shared receive queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Srqs {
    On,
    /// The settings in its flash memory turn them off, which MOD_STAT_CFG overrides until a reset.
    Off,
    Absent,
}

#[derive(Clone, Debug)]
pub struct Board {
    pub model: Model,
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    pub firmware: [u16; 3],
    pub board_id: &'static str,
    pub seed: u64,
    pub is_ideal: bool,
    /// It also accepts what iPXE asks of real cards, and no Linux driver does.
    pub is_lenient: bool,
    /// If not given, the seed decides.
    pub caching: Option<Caching>,
    /// The host may change an MPT entry after SW2HW_MPT.
    pub shares_mpt: bool,
    pub has_checksums: bool,
    pub memory_size: u64,
    pub hidden_memory: bool,
    pub local_memory: bool,
    pub srqs: Srqs,
    pub inverts_reregister_bit: bool,
    pub reregisters: bool,
    pub refuses_reregister_mask: bool,
    pub lost_interrupts: Loss,
    pub loses_doorbells: bool,
    pub trace: Option<PathBuf>,
    register_bar_size: u64,
    has_doorbell_bar: bool,
    has_msix: bool,
    pub has_big_endian_host: bool,
    link: Link,
}

impl Board {
    pub fn new(card: &str, options: &[String]) -> Result<Self, String> {
        // The MT23108's board ID is assumed.
        let (model, device, revision, firmware, board_id) = match card {
            "mt23108" => (Model::Mt23108, 0x5a44, 0xa1, [3, 5, 0], "MT_0030000001"),
            "mt25208-tavor" => (
                Model::Mt25208Tavor,
                0x6278,
                0xa0,
                [4, 8, 200],
                "MT_00B0010001",
            ),
            "mt25208" => (Model::Mt25208, 0x6282, 0xa0, [5, 3, 0], "MT_0370130002"),
            "mt25204" => (Model::Mt25204, 0x6274, 0xa0, [1, 2, 0], "MT_03B0120001"),
            _ => return Err(format!("no such card: {card}")),
        };
        let mut board = Self {
            model,
            vendor: MELLANOX,
            device,
            revision,
            firmware,
            board_id,
            seed: 1,
            is_ideal: false,
            is_lenient: false,
            caching: None,
            shares_mpt: false,
            has_checksums: false,
            memory_size: 128 << 20,
            hidden_memory: false,
            local_memory: false,
            srqs: Srqs::On,
            inverts_reregister_bit: false,
            reregisters: true,
            refuses_reregister_mask: false,
            lost_interrupts: Loss::Next(0),
            loses_doorbells: false,
            trace: None,
            register_bar_size: 1 << 20,
            has_doorbell_bar: true,
            has_msix: true,
            has_big_endian_host: false,
            link: match model {
                Model::Mt23108 => Link::SDR_4X,
                _ => Link::DDR_4X,
            },
        };
        for option in options {
            board
                .apply(option)
                .map_err(|cause| format!("{card}:{option}: {cause}"))?;
        }
        Ok(board)
    }

    fn apply(&mut self, option: &str) -> Result<(), String> {
        match option.split_once('=').unwrap_or((option, "")) {
            ("seed", seed) => self.seed = number(seed)?,
            ("ideal", "") => self.is_ideal = true,
            ("lenient", "") if self.is_mem_free() => self.is_lenient = true,
            ("tpt-cache", which) => self.caching = Some(which.parse()?),
            ("sdr", "") => self.link = Link::SDR_4X,
            ("fast-registration", "") => self.shares_mpt = true,
            ("checksum", "") if self.is_mem_free() => self.has_checksums = true,
            ("no-checksum", "") if self.is_mem_free() => self.has_checksums = false,
            ("hidden-memory", "") if !self.is_mem_free() => self.hidden_memory = true,
            ("huge-bar4", "") if !self.is_mem_free() => self.memory_size = 4 << 30,
            ("local-memory", "") if self.model == Model::Mt25208 => self.local_memory = true,
            ("vendor", "topspin" | "1867") => self.vendor = TOPSPIN,
            ("device", "5e8c") if self.model == Model::Mt25204 => self.device = 0x5e8c,
            ("firmware", version) => {
                let parts = version
                    .split('.')
                    .map(number)
                    .collect::<Result<Vec<_>, _>>();
                self.firmware = parts?.try_into().map_err(|_| "a version has three parts")?;
            }
            ("no-srq", "") => self.srqs = Srqs::Absent,
            ("srq-off", "") if !self.is_mem_free() => self.srqs = Srqs::Off,
            ("wrong-reregister-bit", "") => self.inverts_reregister_bit = true,
            ("no-reregister", "") => self.reregisters = false,
            ("refuse-reregister-mask", "") => self.refuses_reregister_mask = true,
            ("bar0", size) => {
                self.register_bar_size = number(size)?;
                if !self.register_bar_size.is_power_of_two() || self.register_bar_size < 4096 {
                    return Err("a BAR's size is a power of two, from 4096".into());
                }
            }
            ("no-bar2", "") => self.has_doorbell_bar = false,
            ("big-endian-host", "") => self.has_big_endian_host = true,
            ("no-msix", "") => self.has_msix = false,
            ("lose-interrupts", which) => self.lost_interrupts = which.parse()?,
            ("lose-doorbells", "") => self.loses_doorbells = true,
            ("trace", path) if !path.is_empty() => self.trace = Some(path.into()),
            _ => return Err("this card has no such option".into()),
        }
        Ok(())
    }

    /// Whether contexts live in host memory. If not, the card runs in Tavor mode.
    pub fn is_mem_free(&self) -> bool {
        matches!(self.model, Model::Mt25208 | Model::Mt25204)
    }

    pub fn is_topspin(&self) -> bool {
        self.vendor == TOPSPIN
    }

    /// `mem_free` on a mem-free card, and `tavor` in Tavor mode.
    pub fn by_mode<T>(&self, tavor: T, mem_free: T) -> T {
        if self.is_mem_free() { mem_free } else { tavor }
    }

    /// `lenient` on a lenient card, and otherwise what the Linux drivers are held to.
    pub fn by_rules<T>(&self, strict: T, lenient: T) -> T {
        if self.is_lenient { lenient } else { strict }
    }

    pub fn ports(&self) -> u8 {
        if self.model == Model::Mt25204 { 1 } else { 2 }
    }

    /// PortInfo's code for the number of data lanes: four on the MT25204, else eight.
    pub fn vl_cap(&self) -> u8 {
        if self.model == Model::Mt25204 { 3 } else { 4 }
    }

    /// The bit of the clear-interrupt register that belongs to INTA. Assumed: one in each half.
    pub fn inta_pin(&self) -> u8 {
        self.by_mode(47, 15)
    }

    pub fn log_commands_in_flight(&self) -> u8 {
        self.by_mode(6, 4)
    }

    /// The largest work queue entry, in bytes.
    pub fn descriptor_size(&self) -> u16 {
        self.by_mode(1008, 496)
    }

    pub fn port_capabilities(&self) -> u32 {
        match self.reregisters {
            true => PORT_CAPABILITIES,
            false => PORT_CAPABILITIES & !CAPABILITY_REREGISTER,
        }
    }

    fn name(&self) -> &'static str {
        match self.model {
            Model::Mt23108 => "MT23108 InfiniHost Mellanox Technologies",
            Model::Mt25208Tavor => "MT25208 InfiniHostEx Mellanox Technologies",
            Model::Mt25208 => "MT25218 InfiniHostEx Mellanox Technologies",
            Model::Mt25204 => "MT25204 InfiniHostLx Mellanox Technologies",
        }
    }

    pub fn pci(&self) -> Description {
        let has_memory_bar = !self.is_mem_free() && !self.hidden_memory;
        let bars = [
            (true, 0, self.register_bar_size),
            (self.has_doorbell_bar, 2, DOORBELL_BAR_SIZE),
            (has_memory_bar, 4, self.memory_size),
        ];
        let bars = bars.into_iter().filter(|&(present, ..)| present);
        let bars = bars.map(|(_, index, size)| Bar {
            index,
            size,
            prefetchable: index != 0,
        });

        let table = (0x82000 % self.register_bar_size) as u32;
        let msix = Capability::MsiX {
            vectors: 32,
            bar: 0,
            table,
            pending: table + 0x200,
        };
        let vpd = Capability::VitalProductData(self.name());
        let mut capabilities = match self.model {
            Model::Mt23108 => {
                vec![
                    (0x40, msix),
                    (0x50, vpd),
                    (0x60, Capability::Msi),
                    (0x70, Capability::PciX),
                ]
            }
            _ => vec![
                (0x40, Capability::PowerManagement),
                (0x48, vpd),
                (0x90, Capability::Msi),
                (0x84, msix),
                (0x60, Capability::Express),
            ],
        };
        capabilities.retain(|entry| self.has_msix || !matches!(entry.1, Capability::MsiX { .. }));
        Description {
            vendor: self.vendor,
            device: self.device,
            revision: self.revision,
            class: 0x0c_0600,
            bars: bars.collect(),
            capabilities,
        }
    }

    /// The card as the subnet sees it. `index` makes its GUIDs unique.
    pub fn adapter(&self, index: usize) -> AdapterSpec {
        let node_guid = (u64::from(MELLANOX_OUI) << 40) + 0x02_0020_0000 + 0x10 * index as u64;
        AdapterSpec {
            identity: Identity {
                node_guid,
                system_image_guid: node_guid + 3,
                vendor_id: MELLANOX_OUI,
                device_id: match self.model {
                    Model::Mt25204 => 0x6274,
                    _ => self.device,
                },
                revision: self.revision.into(),
                description: self.name().into(),
            },
            ports: self.ports(),
            port: PortSpec {
                capability_mask: self.port_capabilities(),
                mtu_cap: MTU_2048,
                vl_cap: self.vl_cap(),
                pkeys: PKEYS,
                guids: GIDS,
                link: self.link,
                ..PortSpec::default()
            },
            autonomous_sma: false,
        }
    }
}
