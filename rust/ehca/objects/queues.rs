// SPDX-License-Identifier: GPL-2.0

//! What a QP shares with the CQs on which it completes.

use super::{srq::Srq, wq::WorkQueue};
use crate::hw::wqe::{Operation, ReadKeepAlive, SendOptions, WqeHeader};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{PortNumber, Qkey, QpHandle};
use support::{sync::IrqLock, work::Work};

pub(super) type Locked<T> = Pin<KBox<IrqLock<T>>>;

/// The work queues of one QP.
#[pin_data]
pub(super) struct Queues {
    pub(super) send: Locked<SendQueue>,
    /// There is either this or `srq`.
    pub(super) receive: Option<Locked<WorkQueue>>,
    pub(super) srq: Option<Arc<Srq>>,
    pub(super) consumer: QpHandle,
    pub(super) is_datagram: bool,
    /// The number of the port, or 0.
    pub(super) port: Atomic<u32>,
    /// Finds out whether the adapter has stopped the QP.
    #[pin]
    pub(super) error_work: Work,
}

impl Queues {
    /// The port that the QP was last given, or 0.
    pub(super) fn port(&self) -> PortNumber {
        PortNumber(self.port.load(Relaxed) as u8)
    }

    /// Has a work item ask firmware for the QP's state, after a sign of trouble. Works in any
    /// context.
    pub(super) fn suspect(&self) {
        self.error_work.queue();
    }
}

/// A send queue, and the attributes of its QP that go into its entries.
pub(super) struct SendQueue {
    pub(super) queue: WorkQueue,
    pub(super) signal_all: bool,
    pub(super) qkey: Qkey,
    /// In bytes.
    pub(super) mtu: u32,
    pub(super) keep_alive: ReadKeepAlive,
    /// The serial number of the last read that `keep_alive` asked for.
    own_read: Option<u64>,
}

impl SendQueue {
    pub(super) fn new(queue: WorkQueue, signal_all: bool) -> Self {
        Self {
            queue,
            signal_all,
            qkey: Qkey::default(),
            mtu: 0,
            keep_alive: ReadKeepAlive::default(),
            own_read: None,
        }
    }

    /// How many of the consumer's requests are outstanding.
    pub(super) fn occupancy(&self) -> u64 {
        let all = self.queue.outstanding();
        all.end - all.start - u64::from(self.own_read.is_some_and(|it| all.contains(&it)))
    }

    /// Notes a message on a reliable connection, and adds an empty read if one is due.
    pub(super) fn keep_reads_alive(&mut self, operation: Operation, length: u64, depth: u32) {
        if operation == Operation::RdmaRead {
            return self.keep_alive.note_read();
        }
        self.keep_alive.note_message(length, self.mtu);
        let read = WqeHeader::send(Operation::RdmaRead, SendOptions::default());
        if self.keep_alive.is_due(depth) && self.queue.write(read, &[]).is_ok() {
            let serial = self.queue.commit(|head, slot| {
                head.accept_own(slot);
                Ok(())
            });
            self.own_read = serial.ok();
            self.keep_alive.note_read();
        }
    }
}
