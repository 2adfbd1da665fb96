// SPDX-License-Identifier: GPL-2.0

//! The control block of `H_MODIFY_QP` and `H_QUERY_QP`.

use std::ops::{Range, RangeInclusive};

use fabric::Context;
use transport::{Attributes, GlobalRoute, Migration, Path, Service, State};

use crate::board::{MTU, MTU_CODE, PKEYS};
use crate::hcall::{Outcome, Refusal, require, status};
use crate::layout::{Block, bit};

/// A field, with its bit of the update mask. Bounds apply to its first 32 bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    name: &'static str,
    at: usize,
    size: usize,
    pub mask: u64,
    least: u32,
    most: u32,
}

const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const BITS_24: RangeInclusive<u32> = 0..=0xff_ffff;

const fn field(name: &'static str, at: usize, mask_bit: u32, bounds: RangeInclusive<u32>) -> Field {
    Field {
        name,
        at,
        size: 4,
        mask: bit(mask_bit),
        least: *bounds.start(),
        most: *bounds.end(),
    }
}

impl Field {
    fn bytes(self) -> Range<usize> {
        self.at..self.at + self.size
    }
}

pub(super) const QKEY: Field = field("Q_Key", 0x00, 0, ANY);
const SEND_PSN: Field = field("send PSN", 0x08, 2, BITS_24);
const RECEIVE_PSN: Field = field("receive PSN", 0x0c, 3, BITS_24);
/// Only "all allowed" is known.
const RDMA_CONTROL: Field = field("RDMA control", 0x20, 8, 3..=3);
pub(super) const STATE: Field = field("state", 0x24, 9, ANY);
const RESPONDER_RESOURCES: Field = field("responder resources", 0x2c, 11, 0..=2);
/// Only the adapter arms a QP.
const MIGRATION: Field = field("migration state", 0x30, 12, 1..=2);
const INITIATOR_DEPTH: Field = field("initiator depth", 0x34, 13, 0..=2);
const DESTINATION_QP: Field = field("destination QP", 0x38, 14, BITS_24);
const MIN_RNR_TIMER: Field = field("RNR timer", 0x3c, 15, 0..=31);
const PATH_MTU: Field = field("path MTU", 0x50, 20, 1..=MTU_CODE as u32);
const NO_CREDITS: Field = field("credit switch", 0xd8, 47, 0..=1);
pub(super) const ENABLE: Field = field("enable", 0xf8, 48, 1..=1);
pub(super) const SRQ_LIMIT: Field = field("SRQ limit", 0xfc, 49, 0..=0xffff);
pub(super) const EVENT_LOG: Field = Field {
    size: 8,
    ..field("event log", 0x100, 50, ANY)
};

/// The fields of the primary or the alternate path.
pub(super) struct PathFields {
    pub port: Field,
    pkey_index: Field,
    sl: Field,
    pub has_grh: Field,
    retry_count: Field,
    timeout: Field,
    delay: Field,
    dlid: Field,
    rnr_retry: Field,
    path_bits: Field,
    traffic_class: Field,
    hop_limit: Field,
    gid_index: Field,
    flow_label: Field,
    dgid: Field,
}

pub(super) const PRIMARY: PathFields = PathFields::new((0x10, 4), (0x40, 16), (0x54, 21));
const ALTERNATE: PathFields = PathFields::new((0x14, 5), (0x88, 31), (0x98, 35));

impl PathFields {
    /// Takes the offset and the mask bit at which each of a path's three runs of fields starts.
    const fn new(local: (usize, u32), head: (usize, u32), tail: (usize, u32)) -> Self {
        const fn nth(
            name: &'static str,
            run: (usize, u32),
            index: u32,
            bounds: RangeInclusive<u32>,
        ) -> Field {
            field(name, run.0 + 4 * index as usize, run.1 + index, bounds)
        }
        Self {
            port: nth("port", local, 0, 1..=2),
            pkey_index: nth("P_Key index", local, 2, 0..=PKEYS as u32 - 1),
            sl: nth("service level", head, 0, 0..=15),
            has_grh: nth("GRH flag", head, 1, 0..=1),
            retry_count: nth("retry count", head, 2, 0..=7),
            timeout: nth("timeout", head, 3, 0..=31),
            delay: nth("inter-packet delay", tail, 0, 0..=255),
            dlid: nth("DLID", tail, 1, 0..=0xffff),
            rnr_retry: nth("RNR retry count", tail, 2, 0..=7),
            path_bits: nth("path bits", tail, 3, 0..=127),
            traffic_class: nth("traffic class", tail, 4, 0..=255),
            hop_limit: nth("hop limit", tail, 5, 0..=255),
            gid_index: nth("source GID index", tail, 6, 0..=254),
            flow_label: nth("flow label", tail, 7, 0..=0xf_ffff),
            dgid: Field {
                // The alternate GID is aligned by a gap that has no mask bit.
                at: (tail.0 + 36).next_multiple_of(8),
                size: 16,
                ..nth("destination GID", tail, 9, ANY)
            },
        }
    }

    /// Those that a path has even without a GRH.
    fn local(&self) -> impl Iterator<Item = Field> {
        self.all().into_iter().take(10)
    }

    fn all(&self) -> [Field; 15] {
        [
            self.port,
            self.pkey_index,
            self.sl,
            self.has_grh,
            self.retry_count,
            self.timeout,
            self.delay,
            self.dlid,
            self.rnr_retry,
            self.path_bits,
            self.traffic_class,
            self.hop_limit,
            self.gid_index,
            self.flow_label,
            self.dgid,
        ]
    }
}

fn all_fields() -> impl Iterator<Item = Field> {
    [
        QKEY,
        SEND_PSN,
        RECEIVE_PSN,
        RDMA_CONTROL,
        STATE,
        RESPONDER_RESOURCES,
        MIGRATION,
        INITIATOR_DEPTH,
        DESTINATION_QP,
        MIN_RNR_TIMER,
        PATH_MTU,
        NO_CREDITS,
        ENABLE,
        SRQ_LIMIT,
        EVENT_LOG,
    ]
    .into_iter()
    .chain(PRIMARY.all())
    .chain(ALTERNATE.all())
}

const STATES: [(u32, State); 7] = [
    (1, State::Reset),
    (2, State::Init),
    (3, State::Rtr),
    (5, State::Rts),
    (6, State::Sqd),
    (8, State::Sqe),
    (0x80, State::Error),
];

/// Checks that a change of state comes with all that it needs.
pub(super) fn check_complete(mask: u64, service: Service, from: State, to: State) -> Outcome {
    let needed: &[Field] = match (from, to, service) {
        (State::Reset, State::Init, Service::Ud) => &[PRIMARY.pkey_index, QKEY],
        (State::Reset, State::Init, _) => &[PRIMARY.pkey_index, RDMA_CONTROL],
        (State::Init, State::Rtr, Service::Uc) => &[
            PRIMARY.dlid,
            PRIMARY.has_grh,
            PATH_MTU,
            DESTINATION_QP,
            RECEIVE_PSN,
            RESPONDER_RESOURCES,
        ],
        (State::Init, State::Rtr, Service::Rc) => &[
            PRIMARY.dlid,
            PRIMARY.has_grh,
            PATH_MTU,
            DESTINATION_QP,
            RECEIVE_PSN,
            RESPONDER_RESOURCES,
            MIN_RNR_TIMER,
        ],
        (State::Rtr, State::Rts, Service::Rc) => &[
            SEND_PSN,
            PRIMARY.timeout,
            PRIMARY.retry_count,
            PRIMARY.rnr_retry,
            INITIATOR_DEPTH,
        ],
        (State::Rtr, State::Rts, _) => &[SEND_PSN],
        _ => &[],
    };
    for field in needed {
        require!(
            mask & field.mask != 0,
            status::MASK_PARM,
            "the move from {from:?} to {to:?} needs the {}",
            field.name
        );
    }
    Ok(())
}

#[derive(Clone, Debug)]
pub(super) struct QpBlock(pub [u8; 512]);

impl Default for QpBlock {
    fn default() -> Self {
        Self([0; 512])
    }
}

impl QpBlock {
    pub fn get(&self, field: Field) -> u32 {
        self.0.u32(field.at)
    }

    pub fn set(&mut self, field: Field, value: u32) {
        self.0.put_u32(field.at, value);
    }

    pub fn state(&self) -> Outcome<State> {
        let code = self.get(STATE);
        let found = STATES.iter().find(|entry| entry.0 == code);
        found.map(|entry| entry.1).ok_or_else(|| {
            Refusal::misuse(status::PARAMETER, format!("there is no state {code:#x}"))
        })
    }

    pub fn arm_srq_limit(&mut self) {
        self.0.put_u64(EVENT_LOG.at, bit(3));
    }

    /// Takes the fields that `mask` names from `request`.
    pub fn update(&mut self, request: &Self, mask: u64) -> Outcome {
        let mut unknown = mask;
        for field in all_fields().filter(|field| mask & field.mask != 0) {
            let value = request.get(field);
            require!(
                (field.least..=field.most).contains(&value),
                status::PARAMETER,
                "the {} cannot be {value:#x}",
                field.name
            );
            self.0.put(field.at, &request.0[field.bytes()]);
            unknown &= !field.mask;
        }
        require!(
            unknown == 0,
            status::MASK_PARM,
            "the adapter cannot change the fields {unknown:#x}"
        );
        for path in [PRIMARY, ALTERNATE] {
            let names_gid = mask & (path.gid_index.mask | path.dgid.mask) != 0;
            require!(
                !names_gid || self.get(path.has_grh) == 1,
                status::ATTR_PARM,
                "a GID is given without the GRH flag"
            );
        }
        self.check_alternate(mask)
    }

    /// An alternate path comes whole, and with the QP's retry counts.
    fn check_alternate(&self, mask: u64) -> Outcome {
        if ALTERNATE.all().iter().all(|field| mask & field.mask == 0) {
            return Ok(());
        }
        for field in ALTERNATE.local() {
            require!(
                mask & field.mask != 0,
                status::MASK_PARM,
                "the alternate path needs its {}",
                field.name
            );
        }
        for (own, primary) in [
            (ALTERNATE.retry_count, PRIMARY.retry_count),
            (ALTERNATE.rnr_retry, PRIMARY.rnr_retry),
        ] {
            require!(
                self.get(own) == self.get(primary),
                status::PARAMETER,
                "the alternate path's {} is not the primary one's",
                own.name
            );
        }
        Ok(())
    }

    /// Makes the alternate path the primary one. Retry counts belong to the QP, and stay.
    pub fn migrate(&mut self) {
        for (primary, alternate) in PRIMARY.all().into_iter().zip(ALTERNATE.all()) {
            if ![PRIMARY.retry_count.at, PRIMARY.rnr_retry.at].contains(&primary.at) {
                self.0.copy_within(alternate.bytes(), primary.at);
            }
        }
    }

    /// Brings up to date what the transport layer changes by itself.
    pub fn refresh(&mut self, engine: &transport::Qp) {
        let attributes = engine.attributes();
        self.set(
            STATE,
            STATES
                .iter()
                .find(|entry| entry.1 == engine.state())
                .map_or(0, |entry| entry.0),
        );
        self.set(SEND_PSN, attributes.send_psn);
        self.set(RECEIVE_PSN, attributes.receive_psn);
        self.set(
            MIGRATION,
            match attributes.migration {
                Migration::Migrated => 1,
                Migration::Rearm => 2,
                Migration::Armed => 3,
            },
        );
    }

    fn path(&self, cx: &Context<'_>, fields: &PathFields) -> Outcome<Path> {
        let byte = |field| self.get(field) as u8;
        let port = byte(fields.port);
        let global = if self.get(fields.has_grh) == 1 {
            let source = cx
                .port(port)
                .and_then(|port| port.gid(byte(fields.gid_index).into()));
            Some(GlobalRoute {
                source: source.ok_or(status::ATTR_PARM)?,
                destination: self.0.array(fields.dgid.at),
                traffic_class: byte(fields.traffic_class),
                flow_label: self.get(fields.flow_label),
                hop_limit: byte(fields.hop_limit),
            })
        } else {
            None
        };
        Ok(Path {
            port,
            pkey_index: self.get(fields.pkey_index) as u16,
            dlid: self.get(fields.dlid) as u16,
            path_bits: byte(fields.path_bits),
            sl: byte(fields.sl),
            global,
            timeout: byte(fields.timeout),
        })
    }

    pub fn attributes(&self, cx: &Context<'_>, service: Service) -> Outcome<Attributes> {
        let byte = |field| self.get(field) as u8;
        let remote_access = self.get(RDMA_CONTROL) != 0;
        Ok(Attributes {
            path: self.path(cx, &PRIMARY)?,
            alternate: self.path(cx, &ALTERNATE)?,
            migration: match self.get(MIGRATION) {
                2 => Migration::Rearm,
                3 => Migration::Armed,
                _ => Migration::Migrated,
            },
            mtu: if service == Service::Ud {
                MTU
            } else {
                128 << self.get(PATH_MTU)
            },
            remote_qp: self.get(DESTINATION_QP),
            qkey: self.get(QKEY),
            send_psn: self.get(SEND_PSN),
            receive_psn: self.get(RECEIVE_PSN),
            retry_count: byte(PRIMARY.retry_count),
            rnr_retry: byte(PRIMARY.rnr_retry),
            min_rnr_timer: byte(MIN_RNR_TIMER),
            initiator_depth: byte(INITIATOR_DEPTH),
            // A QP has four responder slots, and no driver has asked for more than 2.
            responder_resources: match byte(RESPONDER_RESOURCES) {
                2 => 4,
                fewer => fewer,
            },
            remote_read: remote_access,
            remote_write: remote_access,
            remote_atomic: false,
            notify_drained: true,
        })
    }
}
