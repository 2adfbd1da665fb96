// SPDX-License-Identifier: GPL-2.0

//! What a queue pair needs from the adapter that it lives in.

use std::time::Instant;

use packet::Packet;

use crate::{ReceiveCompletion, ReceiveRequest, SendCompletion, SendRequest};

/// The right that an access to memory needs. Local ones use an L_Key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Gathering data to send.
    LocalRead,
    /// Scattering data received.
    LocalWrite,
    /// The peer's RDMA read.
    RemoteRead,
    /// The peer's RDMA write.
    RemoteWrite,
    /// The peer's atomic, which is a read and then a write.
    RemoteAtomic,
}

/// The key, its protection domain, the range or the right does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied;

/// An asynchronous event of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first packet has arrived in RTR.
    Established,
    /// A drain has ended.
    SendQueueDrained,
    /// The alternate path is now the primary one.
    PathMigrated,
    /// The peer migrated to a path other than our alternate.
    MigrationFailed,
    /// The peer sent an invalid request. The QP is in error.
    InvalidRequest,
    /// The peer asked for an access that it may not make. The QP is in error.
    AccessViolation,
    /// A QP with an SRQ is in error and will take no more receives from it.
    LastReceiveReached,
}

/// Why a packet was dropped, where the port has a counter for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// Wrong partition, or two limited members.
    Pkey,
    /// Wrong Q_Key.
    Qkey,
}

/// The adapter, as one queue pair sees it for the length of one call.
pub trait Host {
    /// Takes the next entry that software has posted to the send queue.
    fn next_send(&mut self) -> Option<SendRequest>;

    /// Takes the next entry of the receive queue, or of the SRQ.
    fn next_receive(&mut self) -> Option<ReceiveRequest>;

    /// Checks an access without making it. `length` is never 0.
    fn check(&mut self, key: u32, address: u64, length: u64, access: Access) -> Result<(), Denied>;

    /// Reads a range that has just passed [`Host::check`].
    fn read(&mut self, key: u32, address: u64, buffer: &mut [u8]) -> Result<(), Denied>;

    /// Writes a range that has just passed [`Host::check`].
    fn write(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Denied>;

    /// Whether the operands and results of atomics are big-endian in memory.
    fn is_big_endian(&self) -> bool {
        false
    }

    /// A send queue entry has ended. They end in the order of posting.
    fn send_done(&mut self, completion: SendCompletion);

    /// A receive queue entry has ended.
    fn receive_done(&mut self, completion: ReceiveCompletion);

    /// Reports an asynchronous event.
    fn event(&mut self, event: Event);

    /// Puts a packet on the wire. Loopback is the adapter's business, and must
    /// not call back into the QP: queue the packet.
    fn transmit(&mut self, port: u8, packet: Packet);

    /// The port's base LID and LMC.
    fn lid(&self, port: u8) -> (u16, u8);

    /// The port's P_Key table; empty if there is no such port.
    fn pkeys(&self, port: u8) -> Vec<u16>;

    /// Counts a dropped packet.
    fn rejected(&mut self, port: u8, why: Rejection, packet: &Packet);

    /// The time. Tests replace it.
    fn now(&self) -> Instant {
        Instant::now()
    }
}
