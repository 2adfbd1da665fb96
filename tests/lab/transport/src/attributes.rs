// SPDX-License-Identifier: GPL-2.0

//! What software sets on a queue pair.

use packet::Service;

/// State of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Empty and idle.
    Reset,
    /// Receives may be posted.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// The send queue is draining or drained.
    Sqd,
    /// A send failed on a UC or UD QP, which still receives.
    Sqe,
    /// Everything is flushed.
    Error,
}

impl State {
    /// Whether software may move a QP from this state to `next`.
    pub fn may_become(self, next: State) -> bool {
        use State::*;
        matches!(
            (self, next),
            (_, Reset | Error)
                | (Reset | Init, Init)
                | (Init, Rtr)
                | (Rtr | Rts | Sqd | Sqe, Rts)
                | (Rts | Sqd, Sqd)
        )
    }
}

/// State of automatic path migration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migration {
    /// There is no alternate path. Setting this while armed migrates.
    #[default]
    Migrated,
    /// An alternate path is loaded; the peer has not yet said that it has one.
    Rearm,
    /// Both ends can migrate.
    Armed,
}

/// The part of an address that goes into a GRH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// Our GID. The adapter looks it up in its table.
    pub source: [u8; 16],
    /// The peer's or the group's GID.
    pub destination: [u8; 16],
    /// Traffic class.
    pub traffic_class: u8,
    /// Flow label.
    pub flow_label: u32,
    /// Hop limit.
    pub hop_limit: u8,
}

/// A way to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The local port, from 1.
    pub port: u8,
    /// Index into that port's P_Key table.
    pub pkey_index: u16,
    /// The peer's LID.
    pub dlid: u16,
    /// Low bits of our LID; those beyond the port's LMC are ignored.
    pub path_bits: u8,
    /// Service level.
    pub sl: u8,
    /// Present if packets carry a GRH.
    pub global: Option<GlobalRoute>,
    /// RC: acknowledgements are awaited for 4.096 us * 2^`timeout`; 0 is for ever.
    pub timeout: u8,
}

/// Everything that a modify may change, besides the state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// The path in use. A UD QP uses only its port and P_Key index.
    pub path: Path,
    /// The path to migrate to.
    pub alternate: Path,
    /// State of path migration.
    pub migration: Migration,
    /// The most payload in a packet, in bytes. Values under 256 count as 256.
    pub mtu: u32,
    /// The peer's QP.
    pub remote_qp: u32,
    /// UD: the Q_Key.
    pub qkey: u32,
    /// Next PSN to send. Taken on the move from RTR to RTS.
    pub send_psn: u32,
    /// Next PSN expected. Taken on the move from INIT to RTR.
    pub receive_psn: u32,
    /// Retries after a timeout or a sequence error.
    pub retry_count: u8,
    /// Retries after an RNR NAK; 7 is for ever.
    pub rnr_retry: u8,
    /// The delay code that our RNR NAKs carry.
    pub min_rnr_timer: u8,
    /// Reads and atomics that we may have outstanding.
    pub initiator_depth: u8,
    /// Reads and atomics that the peer may have outstanding.
    pub responder_resources: u8,
    /// The peer may read.
    pub remote_read: bool,
    /// The peer may write.
    pub remote_write: bool,
    /// The peer may use atomics.
    pub remote_atomic: bool,
    /// Raise [`crate::Event::SendQueueDrained`] when a drain ends.
    pub notify_drained: bool,
}

/// What is fixed when a queue pair is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The number on the wire. QP0 checks neither P_Key nor Q_Key and sends on
    /// VL15; QP1 admits every P_Key of its port.
    pub number: u32,
    /// Transport service.
    pub service: Service,
    /// Receives come from an SRQ, which an error does not flush.
    pub shared_receives: bool,
    /// In error, entries not yet begun are fetched and flushed. If not, only
    /// those already fetched complete, and the rest is left to the driver.
    pub flushes_queues: bool,
}

impl Config {
    /// A QP with its own receive queue that flushes both queues.
    pub fn new(number: u32, service: Service) -> Self {
        Self {
            number,
            service,
            shared_receives: false,
            flushes_queues: true,
        }
    }
}
