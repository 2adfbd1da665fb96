// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! Lock order: a CQ, then a work queue or a shared receive queue.

use crate::{
    abi::{
        bit,
        cqe::{self, Cqe, Failure},
        hcall::{Call, Handle, QueueType},
    },
    adapter::Adapter,
    hypervisor::RegisterPage,
    logic::ledger::RequestId,
    notifier::Notifier,
    qp::QueuePair,
    registry::{Published, Token},
    resource::{Kind, Resource, Ring},
    work_queue::Posted,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};
use rdma::{
    Completion, CompletionOpcode, CompletionStatus, Completions, CqHandle, Notify, Received,
};
use support::{new_irq_lock, ratelimited, sync::IrqLock};

/// Entries that the adapter needs beyond those that a consumer can count on.
pub(crate) const SPARE_ENTRIES: u32 = 20;

/// The offsets in a CQ's register page.
mod register {
    pub(super) const ENTRIES_FREED: usize = 0x38;
    pub(super) const EVENT_PENDING: usize = 0x40;
    pub(super) const ARM_SOLICITED: usize = 0x58;
    pub(super) const ARM_NEXT: usize = 0x60;
}

struct Consumer {
    ring: Ring,
    /// The QPs that complete here, by token.
    members: RBTree<u32, Arc<QueuePair>>,
}

#[pin_data(PinnedDrop)]
pub(crate) struct CompletionQueue {
    // Unmapped before the resource is freed.
    registers: RegisterPage,
    resource: Resource,
    pub(crate) notifier: Arc<Notifier>,
    #[pin]
    consumer: IrqLock<Consumer>,
}

impl CompletionQueue {
    /// Creates a queue, and says how many entries it holds.
    pub(crate) fn create(
        adapter: &Adapter,
        entries: u32,
        handle: CqHandle,
    ) -> Result<(Published<Self>, u32)> {
        if entries > adapter.max_cq_entries() {
            return Err(EINVAL);
        }
        let firmware = &adapter.firmware;
        let token = Token::reserve(&adapter.cqs, firmware)?;
        let wanted = entries + SPARE_ENTRIES;
        let call = Call::alloc_cq(adapter.eq.handle(), token.number, wanted);
        let (mut resource, outputs) = Resource::new(firmware, Kind::Cq, call)?;
        let granted = outputs.ring();
        let ring = resource.add_ring(QueueType::Default, (wanted, granted), cqe::SIZE, true)?;
        let held = granted.entries.min(ring.entries().try_into()?).max(wanted) - SPARE_ENTRIES;
        let registers = resource.map_registers(outputs.cq_registers())?;

        let members = RBTree::new();
        let cq = try_pin_init!(Self {
            registers,
            resource,
            consumer <- new_irq_lock!(Consumer { ring, members }, "ehca::cq"),
            notifier: Notifier::start(handle)?,
        });
        Ok((token.publish(Arc::pin_init(cq, GFP_KERNEL)?)?, held))
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle
    }

    /// Lets the completions of `qp` through, until [`Self::remove_member`].
    #[inline(never)]
    pub(crate) fn add_member(&self, qp: &Arc<QueuePair>) -> Result {
        let node = RBTreeNode::new(qp.token, qp.clone(), GFP_KERNEL)?;
        self.consumer.lock().members.insert(node);
        Ok(())
    }

    pub(crate) fn remove_member(&self, qp: &QueuePair) {
        self.consumer.lock().members.remove(&qp.token);
    }

    /// Handles a completion event. May sleep.
    pub(crate) fn completed(&self) {
        // The CQ raises no further event until this write has arrived.
        self.registers.write_be64(register::EVENT_PENDING, 0);
        self.registers.read_be64(register::EVENT_PENDING);
        self.notifier.completed();
    }

    /// Handles an error event. May sleep.
    pub(crate) fn failed(&self) {
        let device = self.resource.firmware.device();
        ratelimited!(dev_err!(
            device,
            "{} has failed or overrun\n",
            self.resource
        ));
        self.resource.log_error_data();
        self.notifier.failed();
    }

    /// Asks for an event, and says whether completions are waiting already.
    pub(crate) fn arm(&self, notify: Notify) -> bool {
        let flush_due = self.notifier.arm();
        // Reading back ensures that an entry which the check below misses raises an event.
        match notify {
            Notify::Solicited => {
                self.registers.write_be64(register::ARM_SOLICITED, bit(0));
                self.registers.read_be64(register::ARM_SOLICITED)
            }
            Notify::Next => {
                self.registers.write_be64(register::ARM_NEXT, bit(0));
                self.registers.read_be64(register::ARM_NEXT)
            }
        };
        flush_due || self.consumer.lock().ring.is_ready(cqe::TOGGLE_AT)
    }

    pub(crate) fn poll(&self, adapter: &Adapter, completions: &mut Completions<'_>) {
        let mut consumer = self.consumer.lock();
        let Consumer { ring, members } = &mut *consumer;

        let mut consumed = 0;
        // The bound holds even if the adapter writes nothing but entries to discard.
        while !completions.is_full() && consumed < ring.entries() {
            let Some(cqe) = ring.consume(cqe::TOGGLE_AT).map(Cqe) else {
                break;
            };
            consumed += 1;
            let qp = members.get(&cqe.qp_token());
            let id = RequestId::decode(cqe.request_id());
            if qp.zip(id).is_some_and(|(qp, id)| !qp.reports(id, self)) {
                // Its request cannot be reported here, so it must stay outstanding.
                adapter.firmware.counters.stray_completions.bump();
                continue;
            }
            let delivered = qp.and_then(|qp| deliver(adapter, qp, &cqe, completions));
            if delivered.is_none() {
                discard(adapter, &cqe);
            }
        }
        if consumed != 0 {
            self.registers
                .write_be64(register::ENTRIES_FREED, consumed as u64);
        }

        self.notifier.flush_if_due(|| {
            // What the adapter completed before it stopped comes first.
            let drained = || !ring.is_ready(cqe::TOGGLE_AT);
            members
                .values()
                .all(|qp| qp.flush(self, completions, drained))
        });
    }

    /// Gives back the requests of shared receive queues whose completions nobody will poll.
    pub(crate) fn retire(&self, adapter: &Adapter) {
        let ring = &mut self.consumer.lock().ring;
        for _ in 0..ring.entries() {
            match ring.consume(cqe::TOGGLE_AT) {
                Some(entry) => discard(adapter, &Cqe(entry)),
                None => break,
            }
        }
    }
}

#[pinned_drop]
impl PinnedDrop for CompletionQueue {
    fn drop(self: Pin<&mut Self>) {
        self.notifier.stop();
    }
}

/// Reports an entry to the consumer, unless it names no outstanding request of `qp`.
fn deliver(
    adapter: &Adapter,
    qp: &QueuePair,
    cqe: &Cqe,
    completions: &mut Completions<'_>,
) -> Option<()> {
    match RequestId::decode(cqe.request_id())? {
        RequestId::Send(serial) => {
            let mut send = qp.send.lock();
            let (posted, id) = send.queue.complete(serial)?;
            if let Some(completion) = id.and_then(|id| completions.push(id)) {
                report_send(completion, cqe, &posted);
            }
        }
        RequestId::Receive(serial) => {
            let mut queue = qp.receive.as_ref()?.lock();
            let (_, id) = queue.complete(serial)?;
            if let Some(completion) = id.and_then(|id| completions.push(id)) {
                report_receive(completion, cqe, adapter, qp);
            }
        }
        RequestId::Shared { srq, ticket } => {
            let queue = qp.srq.as_ref().filter(|queue| queue.token == srq)?;
            queue.complete(ticket, |id| {
                if let Some(completion) = completions.push_shared(&qp.consumer, id) {
                    report_receive(completion, cqe, adapter, qp);
                }
            })?;
        }
    }
    if cqe.failure().is_some() {
        qp.suspect();
    }
    Some(())
}

/// Drops an entry of a QP that was destroyed or reset, or that is nonsense.
fn discard(adapter: &Adapter, cqe: &Cqe) {
    adapter.firmware.counters.stray_completions.bump();
    if let Some(RequestId::Shared { srq, ticket }) = RequestId::decode(cqe.request_id()) {
        adapter.srqs.with(srq, |srq| srq.complete(ticket, |_| {}));
    }
}

fn report_send(completion: Completion<'_>, cqe: &Cqe, posted: &Posted) {
    match cqe.failure() {
        Some(failure) => completion.failed(status(failure), cqe.status()),
        None if posted.has_immediate => completion.sent_with_immediate(posted.opcode),
        None => completion.sent(posted.opcode, posted.length),
    }
}

fn report_receive(completion: Completion<'_>, cqe: &Cqe, adapter: &Adapter, qp: &QueuePair) {
    let is_write = cqe.is_rdma_write() && !qp.is_datagram();
    if let Some(failure) = cqe.failure() {
        return completion.failed(status(failure), cqe.status());
    }
    completion.received(Received {
        opcode: if is_write {
            CompletionOpcode::ReceiveWriteImmediate
        } else {
            CompletionOpcode::Receive
        },
        length: cqe.byte_count(),
        immediate: cqe.immediate(),
        source_qpn: cqe.source_qp(),
        source_lid: cqe.source_lid(),
        sl: cqe.sl(),
        path_bits: cqe.path_bits(adapter.lmc(qp.port())),
        pkey_index: cqe.pkey_index(),
        has_grh: cqe.has_grh(),
        checksum_ok: false,
    });
}

fn status(failure: Failure) -> CompletionStatus {
    match failure {
        Failure::LocalLength => CompletionStatus::LocalLength,
        Failure::LocalQpOperation => CompletionStatus::LocalQpOperation,
        Failure::LocalProtection => CompletionStatus::LocalProtection,
        Failure::Flushed => CompletionStatus::Flushed,
        Failure::WindowBind => CompletionStatus::WindowBind,
        Failure::RemoteInvalidRequest => CompletionStatus::RemoteInvalidRequest,
        Failure::RemoteAccess => CompletionStatus::RemoteAccess,
        Failure::RemoteOperation => CompletionStatus::RemoteOperation,
        Failure::RemoteAbort => CompletionStatus::RemoteAborted,
        Failure::RetriesExceeded => CompletionStatus::RetryExceeded,
        Failure::RnrRetriesExceeded => CompletionStatus::RnrRetryExceeded,
        Failure::BadResponse => CompletionStatus::BadResponse,
        Failure::General => CompletionStatus::General,
        Failure::Fatal => CompletionStatus::Fatal,
    }
}
