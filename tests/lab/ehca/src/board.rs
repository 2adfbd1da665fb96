// SPDX-License-Identifier: GPL-2.0

//! What the adapter is and what it can hold.

use fabric::{AdapterSpec, Context, Identity, Link, PortSpec, Slot};

use crate::hcall::{Call, Kind, Outcome, require, status};
use crate::layout::{Block, bit};
use crate::{Ehca, SOURCES, multicast};

pub(crate) const MAX_QUEUE_ENTRIES: u64 = 16384;
pub(crate) const MAX_CQ_ENTRIES: u64 = 1 << 17;
pub(crate) const MAX_SEGMENTS: u64 = 252;
const MAX_REGION_SIZE: u64 = 1 << 40;
pub(crate) const PKEYS: u16 = 16;
/// The ports' MTU, as a code and in bytes.
pub(crate) const MTU_CODE: u8 = 4;
pub(crate) const MTU: u32 = 128 << MTU_CODE;

const IBM: u32 = 0x00_0255;
const PART: u16 = 0x0eca;
/// Traps, SL mapping, LED, system image GUID, vendor class, capability notices, reregistration.
const PORT_CAPABILITIES: u32 = 0x0250_0a68;

const AH_PORT_CHECK: u64 = bit(0);
const PATH_MIGRATION: u64 = bit(2);
const BAD_PKEY_COUNTER: u64 = bit(3);
const PORT_ACTIVE_EVENT: u64 = bit(7);
const QKEY_VIOLATION_COUNTER: u64 = bit(8);
const SHARED_RECEIVE_QUEUES: u64 = bit(13);
const CONCURRENT_CALLS: u64 = bit(19);

/// The board options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Board {
    pub index: u64,
    pub ports: u8,
    /// The first generation has no SRQs, no large pages and no word of its physical ports.
    pub first_generation: bool,
}

impl Board {
    pub fn new(slot: &Slot) -> Result<Self, String> {
        let mut board = Self {
            index: slot.index as u64,
            ports: 2,
            first_generation: false,
        };
        for option in &slot.options {
            match option.as_str() {
                "ports=1" => board.ports = 1,
                "ports=2" => board.ports = 2,
                "generation=1" => board.first_generation = true,
                "generation=2" => board.first_generation = false,
                _ => {
                    return Err(format!(
                        "ehca has no option '{option}'; it has ports=1|2 and generation=1|2"
                    ));
                }
            }
        }
        Ok(board)
    }

    fn hardware_version(self) -> u32 {
        if self.first_generation {
            0x0100_0003
        } else {
            0x0200_0020
        }
    }

    pub fn spec(self, name: &str) -> AdapterSpec {
        let node_guid = (u64::from(IBM) << 40) | ((self.index + 1) << 8);
        AdapterSpec {
            identity: Identity {
                node_guid,
                system_image_guid: node_guid,
                vendor_id: IBM,
                device_id: PART,
                revision: self.hardware_version(),
                description: format!("{name} eHCA"),
            },
            ports: self.ports,
            port: PortSpec {
                capability_mask: PORT_CAPABILITIES,
                mtu_cap: MTU_CODE,
                pkeys: PKEYS,
                guids: 8,
                link: if self.first_generation {
                    Link::SDR_4X
                } else {
                    Link::DDR_4X
                },
                ..PortSpec::default()
            },
            autonomous_sma: true,
        }
    }
}

impl Ehca {
    pub(crate) fn in_use(&self, kind: Kind) -> u32 {
        (match kind {
            Kind::Qp => self.qps.len(),
            Kind::Cq => self.cqs.len(),
            Kind::Eq => self.eqs.len(),
            Kind::Mr => self.regions.len(),
            Kind::Window => self.windows.len(),
        }) as u32
    }

    fn quota(&self, kind: Kind) -> u32 {
        let built_in = match kind {
            Kind::Qp | Kind::Cq => 1024,
            Kind::Eq => SOURCES.into(),
            Kind::Mr | Kind::Window => 4096,
        };
        self.faults
            .quotas
            .get(&kind)
            .map_or(built_in, |&quota| built_in.min(quota))
    }

    pub(crate) fn max_region_size(&self) -> u64 {
        MAX_REGION_SIZE.min(self.faults.region_limit.unwrap_or(u64::MAX))
    }

    pub(crate) fn check_quota(&self, kind: Kind) -> Outcome {
        require!(
            self.in_use(kind) < self.quota(kind),
            status::NOT_ENOUGH_RESOURCES
        );
        Ok(())
    }

    pub(crate) fn query_adapter(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let limit = |value: u32| {
            if self.faults.huge_limits {
                u32::MAX
            } else {
                value
            }
        };
        let second = |value: u32| {
            if self.board.first_generation {
                0
            } else {
                value
            }
        };
        let mut block = [0; 0xf0];

        for (kind, used_at, limit_at) in [
            (Kind::Qp, 0x04, 0x44),
            (Kind::Cq, 0x08, 0x48),
            (Kind::Eq, 0x0c, 0x4c),
            (Kind::Mr, 0x10, 0x50),
            (Kind::Window, 0x14, 0x58),
        ] {
            block.put_u32(used_at, self.in_use(kind));
            block.put_u32(limit_at, limit(self.quota(kind)));
        }
        let fields = [
            (0x1c, self.groups.len() as u32),
            (
                0x20,
                self.groups
                    .values()
                    .map(|members| members.len() as u32)
                    .sum(),
            ),
            (0x68, limit(multicast::MAX_GROUPS)),
            (0x6c, limit(multicast::MAX_GROUPS * multicast::MAX_MEMBERS)),
            (0x70, limit(multicast::MAX_MEMBERS)),
            (0x80, limit(1 << 16)), // Protection domains.
            (0x84, limit(1 << 16)), // Address handles.
            (0x88, limit(MAX_CQ_ENTRIES as u32)),
            (0x8c, limit(MAX_QUEUE_ENTRIES as u32)),
            (0x90, PKEYS.into()),
            (0x98, 4),           // Reads that a QP answers at once,
            (0x9c, limit(4096)), // that the adapter does,
            (0xa4, 4),           // and that a QP may have outstanding.
            (0xa8, MAX_SEGMENTS as u32),
            (0xb0, 0x8000_0000 | second(0x7000_0000)), // Page sizes.
            (0xbc, second(12)),                        // Acknowledgement delay.
            (0xc0, self.board.ports.into()),
            (0xc4, IBM << 8),
            (0xc8, u32::from(PART) << 16),
            (0xcc, self.board.hardware_version()),
            (0xe0, 32), // Width of the data counters.
            (0xe4, 0),  // SRQs. Each takes a QP's place, and no driver has relied on this field.
            (0xe8, 1),  // Interrupt sources of an event queue.
            (0xec, 1),  // Notification queues.
        ];
        for (at, value) in fields {
            block.put_u32(at, value);
        }

        let mut capabilities = AH_PORT_CHECK
            | PATH_MIGRATION
            | BAD_PKEY_COUNTER
            | PORT_ACTIVE_EVENT
            | QKEY_VIOLATION_COUNTER;
        if !self.board.first_generation {
            capabilities |= SHARED_RECEIVE_QUEUES | CONCURRENT_CALLS;
        }
        block.put_u64(0xb4, self.max_region_size());
        block.put_u64(0xd0, cx.identity().node_guid);
        block.put_u64(0xd8, capabilities);
        call.reply_with(5, &block)
    }
}
