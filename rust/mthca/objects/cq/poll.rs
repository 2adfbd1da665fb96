// SPDX-License-Identifier: GPL-2.0

//! Polling a kernel CQ.

use crate::{
    counters::Counter,
    hw::{
        block::Words,
        completion::*,
        request::{self, opcode},
    },
    objects::{hca::Hca, queue::Consumer, srq::SharedQueue},
    transport::{
        family::Family,
        ring::{give_back, is_filled, Cursor, Report},
    },
};
use kernel::{rbtree::RBTreeNode, sync::Arc};
use rdma::{
    Completion, CompletionOpcode, CompletionStatus, Completions, Lid, QpHandle, Qpn, Received,
};
use support::{dma::Chunks, ratelimited, recent::RecentMap};

/// Where a QP's receives come from, if they complete on this CQ.
pub(crate) enum Receives<F: Family> {
    Elsewhere,
    Own(Consumer),
    Shared(Arc<SharedQueue<F>>, QpHandle),
}

/// The queues of one QP that complete on this CQ.
pub(crate) struct Member<F: Family> {
    pub(in crate::objects) sends: Option<Consumer>,
    pub(in crate::objects) receives: Receives<F>,
    /// The QP has left its SRQ after the card failed, and its owner has yet to hear of it.
    pub(in crate::objects) drained: bool,
    /// The QP has been moved to the Error state, so the card owes a CQE for each receive.
    pub(in crate::objects) flushing: bool,
}

/// The way to tell the card that entries are free again.
pub(crate) struct Outlet<F: Family> {
    pub(super) hca: Arc<Hca<F>>,
    pub(super) number: u32,
    pub(super) record: F::Record,
}

/// What became of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Done,
    /// It has another request to report.
    Again,
    /// It is left for the next poll.
    Stop,
}

/// The reading end of a CQ.
pub(crate) struct Poller<F: Family> {
    cursor: Cursor<32>,
    consumed: u32,
    /// Only these can complete here, whatever number the card reports.
    members: RecentMap<Member<F>>,
    /// Set once the card has failed.
    abandoned: bool,
}

impl<F: Family> Poller<F> {
    pub(super) fn new(cursor: Cursor<32>) -> Self {
        Self {
            cursor,
            consumed: 0,
            members: RecentMap::default(),
            abandoned: false,
        }
    }

    pub(super) fn memory(&self) -> Arc<Chunks> {
        self.cursor.ring().memory.clone()
    }

    pub(in crate::objects) fn join(&mut self, member: RBTreeNode<u32, Member<F>>) {
        self.members.insert(member);
    }

    pub(in crate::objects) fn member(&mut self, qpn: u32) -> Option<&mut Member<F>> {
        self.members.get_mut(qpn)
    }

    /// Takes a QP out, for the caller to drop once the lock is released.
    #[must_use]
    pub(in crate::objects) fn leave(&mut self, qpn: u32) -> Option<RBTreeNode<u32, Member<F>>> {
        self.members.remove(qpn)
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, outlet: &Outlet<F>, completions: &mut Completions<'_>) {
        let start = self.consumed;
        while !completions.is_full() {
            let entry = self.cursor.current();
            if !is_filled(entry) {
                break;
            }
            let member = self.members.get_mut(entry.get(QPN));
            if member
                .and_then(|it| it.succeed(entry, completions))
                .is_none()
            {
                match completions.aside(|completions| self.mishap(outlet, completions, start)) {
                    Step::Done => {}
                    Step::Again => continue,
                    Step::Stop => break,
                }
            }
            self.consume();
        }
        self.free(outlet, start);
        if self.abandoned {
            completions.aside(|completions| self.flush(completions));
        }
    }

    /// Deals with an entry that is not the success of an outstanding request.
    #[cold]
    #[inline(never)]
    fn mishap(
        &mut self,
        outlet: &Outlet<F>,
        completions: &mut Completions<'_>,
        start: u32,
    ) -> Step {
        // A card that fills the queue with nonsense must not keep the CPU for good.
        if self.consumed.wrapping_sub(start) >= self.cursor.ring().shape.entries {
            return Step::Stop;
        }
        let entry = self.cursor.current();
        let step = self.members.get_mut(entry.get(QPN)).and_then(|it| {
            it.catch_up(entry, completions)
                .or_else(|| it.fail(entry, completions))
        });
        step.unwrap_or_else(|| {
            report_stray(outlet, entry);
            Step::Done
        })
    }

    #[inline(always)]
    fn consume(&mut self) {
        give_back(self.cursor.current());
        self.cursor.advance();
        self.consumed = self.consumed.wrapping_add(1);
    }

    /// Tells the card of the entries that have been consumed since `consumed` was `start`.
    #[inline(always)]
    fn free(&self, outlet: &Outlet<F>, start: u32) {
        let count = self.consumed.wrapping_sub(start);
        if count > 0 {
            F::free_completions(
                &outlet.hca.doorbells,
                &outlet.record,
                outlet.number,
                count,
                self.consumed,
            );
        }
    }

    /// A QP that is owed the event that ends its use of an SRQ.
    pub(super) fn next_drained(&mut self) -> Option<QpHandle> {
        self.members
            .values_mut()
            .find_map(|member| match &member.receives {
                Receives::Shared(_, qp) if core::mem::take(&mut member.drained) => Some(qp.clone()),
                _ => None,
            })
    }

    pub(super) fn is_owed(&mut self) -> bool {
        self.members.values_mut().any(|member| {
            let receives = match &member.receives {
                Receives::Own(consumer) if member.flushing => Some(consumer),
                _ => None,
            };
            let mut due = member.sends.iter().chain(receives);
            due.any(Consumer::has_outstanding)
        })
    }

    /// Starts to flush in the card's place. Returns whether a poll would find anything.
    pub(super) fn abandon(&mut self) -> bool {
        self.abandoned = true;
        is_filled(self.cursor.current())
            || self
                .members
                .values_mut()
                .flat_map(Member::consumers)
                .any(|it| it.has_outstanding())
    }

    #[cold]
    #[inline(never)]
    fn flush(&mut self, completions: &mut Completions<'_>) {
        for consumer in self.members.values_mut().flat_map(Member::consumers) {
            while !completions.is_full() {
                let Some(id) = consumer.retire_oldest() else {
                    break;
                };
                if let Some(completion) = completions.push(id) {
                    completion.failed(CompletionStatus::Flushed, 0);
                }
            }
        }
    }

    /// Removes the entries of a QP that the card has reset. The others keep their order.
    pub(in crate::objects) fn purge(&mut self, outlet: &Outlet<F>, qpn: u32) {
        let (ring, start) = (self.cursor.ring(), self.cursor.index());
        let entry = |distance: u32| {
            ring.head::<32>((start + distance) % ring.shape.entries)
                .ok()
        };
        let filled = (0..ring.shape.entries)
            .take_while(|&at| entry(at).is_some_and(is_filled))
            .count();

        // Older entries move up over the removed ones, so that the gap ends up at the front.
        let mut removed = 0;
        for distance in (0..filled as u32).rev() {
            let Some(source) = entry(distance) else {
                continue;
            };
            if source.get(QPN) == qpn {
                if let Some(Member {
                    receives: Receives::Shared(srq, _),
                    ..
                }) = self.members.get_mut(qpn)
                {
                    if !is_send(source.word_of(OPCODE)) {
                        srq.retire(source.get(REQUEST));
                    }
                }
                removed += 1;
            } else if let Some(target) = entry(distance + removed).filter(|_| removed > 0) {
                target.write(0x00, source.read::<u64>(0x00));
                target.write(0x08, source.read::<u64>(0x08));
                target.write(0x10, source.read::<u64>(0x10));
                target.write(0x18, source.read::<u64>(0x18));
            }
        }
        let start = self.consumed;
        (0..removed).for_each(|_| self.consume());
        self.free(outlet, start);
    }
}

impl<F: Family> Member<F> {
    fn consumers(&mut self) -> impl Iterator<Item = &mut Consumer> {
        let receives = match &mut self.receives {
            Receives::Own(consumer) => Some(consumer),
            _ => None,
        };
        self.sends.as_mut().into_iter().chain(receives)
    }

    /// Reports the request that `entry` is about, if that is outstanding and has succeeded. A QP
    /// that is being destroyed reports nothing.
    #[inline(always)]
    fn succeed(&mut self, entry: Report<'_>, completions: &mut Completions<'_>) -> Option<()> {
        let (code, offset) = (entry.get(OPCODE), entry.get(REQUEST));
        if code >= RECV_FAILED {
            return None;
        }
        if entry.test(IS_SEND) {
            let sends = self.sends.as_mut()?;
            let id = sends.retire(sends.ring.index(offset))?;
            if let Some(completion) = completions.push(id) {
                describe_send(completion, entry, code);
            }
        } else if let Receives::Own(receives) = &mut self.receives {
            let id = receives.retire(receives.ring.index(offset))?;
            if let Some(completion) = completions.push(id) {
                describe_receive::<F>(completion, entry, code);
            }
        } else {
            let Receives::Shared(srq, qp) = &self.receives else {
                return None;
            };
            if let Some(completion) = completions.push_shared(qp, srq.retire(offset)?) {
                describe_receive::<F>(completion, entry, code);
            }
        }
        Some(())
    }

    /// Fails the oldest request if `entry` is about a later one, although the card has not reported
    /// it and its consumer waits for that.
    fn catch_up(&mut self, entry: Report<'_>, completions: &mut Completions<'_>) -> Option<Step> {
        let consumer = match (is_send(entry.word_of(OPCODE)), &mut self.receives) {
            (true, _) => self.sends.as_mut()?,
            (false, Receives::Own(consumer)) => consumer,
            _ => return None,
        };
        let index = entry_index(consumer, entry.get(OPCODE), entry.get(REQUEST));
        if !consumer.is_overtaken_by(index) {
            return None;
        }
        if let Some(completion) = completions.push(consumer.retire_oldest()?) {
            completion.failed(CompletionStatus::General, 0);
        }
        Some(Step::Again)
    }

    /// Reports the request that `entry` is about, if that is outstanding and has failed.
    fn fail(&mut self, entry: Report<'_>, completions: &mut Completions<'_>) -> Option<Step> {
        let (status, vendor) = (status(entry.get(SYNDROME)), entry.get(VENDOR_SYNDROME));
        let (code, offset) = (entry.get(OPCODE), entry.get(REQUEST));

        let (step, completion) = match (code, &mut self.sends, &mut self.receives) {
            (RECV_FAILED, _, Receives::Shared(srq, qp)) => {
                (Step::Done, completions.push_shared(qp, srq.retire(offset)?))
            }
            (RECV_FAILED, _, Receives::Own(consumer)) | (SEND_FAILED, Some(consumer), _) => {
                let index = entry_index(consumer, code, offset);
                // The link is read first: once the request is retired, it may be overwritten.
                let step = match F::CHAINS_ERRORS {
                    true => follow_chain(consumer, index, entry),
                    false => Step::Done,
                };
                (step, completions.push(consumer.retire(index)?))
            }
            _ => return None,
        };
        if let Some(completion) = completion {
            completion.failed(status, vendor);
        }
        Some(step)
    }
}

/// The WQE that a CQE with this opcode names by `offset`.
fn entry_index(consumer: &Consumer, code: u32, offset: u32) -> u32 {
    // Some firmware names the last receive as the one before the first.
    match code == RECV_FAILED && (offset as i32) < 0 {
        true => consumer.ring.shape.entries.wrapping_sub(1),
        false => consumer.ring.index(offset),
    }
}

/// Rewrites `entry` to flush the request after entry `index`, if the card has left that to us.
///
/// It has for each request that it had been told of: those that needed no doorbell, and as many
/// of the others as the entry counts.
fn follow_chain(consumer: &Consumer, index: u32, entry: Report<'_>) -> Step {
    let Ok(failed) = consumer.ring.head::<16>(index) else {
        return Step::Done;
    };
    let link_size = failed.word(request::LINK_SIZE);
    let needs_doorbell = u32::from(link_size & request::NEXT_NEEDS_DOORBELL != 0);
    let doorbells = entry.get(DOORBELLS).checked_sub(needs_doorbell);
    match doorbells.filter(|_| request::NEXT_SIZE.extract(link_size) != 0) {
        Some(left) => {
            let vendor = VENDOR_SYNDROME.place(entry.get(VENDOR_SYNDROME));
            entry.write(
                SYNDROME.offset(),
                SYNDROME.place(FLUSHED) | vendor | DOORBELLS.place(left),
            );
            entry.write(
                REQUEST.offset(),
                failed.word(request::LINK) & request::NEXT_OFFSET,
            );
            Step::Again
        }
        None => Step::Done,
    }
}

#[inline(always)]
fn describe_send(completion: Completion<'_>, entry: Report<'_>, code: u32) {
    match code {
        opcode::SEND => completion.sent(CompletionOpcode::Send, 0),
        opcode::WRITE => completion.sent(CompletionOpcode::Write, 0),
        _ => describe_other_send(completion, entry, code),
    }
}

#[inline(never)]
fn describe_other_send(completion: Completion<'_>, entry: Report<'_>, code: u32) {
    const ATOMIC_BYTES: u32 = 8;
    match code {
        opcode::READ => completion.sent(CompletionOpcode::Read, entry.get(BYTES)),
        opcode::SEND_WITH_IMMEDIATE => completion.sent_with_immediate(CompletionOpcode::Send),
        opcode::WRITE_WITH_IMMEDIATE => completion.sent_with_immediate(CompletionOpcode::Write),
        opcode::COMPARE_AND_SWAP => completion.sent(CompletionOpcode::CompareSwap, ATOMIC_BYTES),
        opcode::FETCH_AND_ADD => completion.sent(CompletionOpcode::FetchAdd, ATOMIC_BYTES),
        _ => completion.failed(CompletionStatus::General, code),
    }
}

/// What every successful receive reports.
#[inline(always)]
fn plain_receive(entry: Report<'_>) -> Received {
    Received {
        opcode: CompletionOpcode::Receive,
        length: entry.get(BYTES),
        immediate: None,
        source_qpn: Qpn(entry.get(SOURCE_QPN)),
        source_lid: Lid(entry.get16(SLID)),
        sl: entry.get8(SL),
        path_bits: entry.get8(PATH_BITS),
        pkey_index: entry.get16(PKEY_INDEX),
        has_grh: entry.test(HAS_GRH),
        checksum_ok: false,
    }
}

// A bit for the opcode of each last or only packet with immediate data, for any service.
const SEND_WITH_IMMEDIATE: u32 = (1 << 0x03) | (1 << 0x05);
const WRITE_WITH_IMMEDIATE: u32 = (1 << 0x09) | (1 << 0x0b);

#[inline(always)]
fn describe_receive<F: Family>(completion: Completion<'_>, entry: Report<'_>, code: u32) {
    let packet = 1 << (code % 32);
    if packet & (SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE) != 0
        || (F::CHECKSUMS && entry.test(IP_OK))
    {
        describe_other_receive::<F>(completion, entry, packet);
    } else {
        completion.received(plain_receive(entry));
    }
}

#[inline(never)]
fn describe_other_receive<F: Family>(completion: Completion<'_>, entry: Report<'_>, packet: u32) {
    let mut message = plain_receive(entry);
    if packet & (SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE) != 0 {
        message.immediate = Some(entry.get(IMMEDIATE).to_be_bytes());
    }
    if packet & WRITE_WITH_IMMEDIATE != 0 {
        message.opcode = CompletionOpcode::ReceiveWriteImmediate;
    }
    message.checksum_ok = F::CHECKSUMS
        && entry.test(IP_OK)
        && entry.get(CHECKSUM_LOW) & entry.get(CHECKSUM_HIGH) == 0xff;
    completion.received(message);
}

fn status(syndrome: u32) -> CompletionStatus {
    match syndrome {
        0x01 => CompletionStatus::LocalLength,
        0x02 => CompletionStatus::LocalQpOperation,
        0x03 => CompletionStatus::LocalEecOperation,
        0x04 => CompletionStatus::LocalProtection,
        FLUSHED => CompletionStatus::Flushed,
        0x06 => CompletionStatus::WindowBind,
        0x10 => CompletionStatus::BadResponse,
        0x11 => CompletionStatus::LocalAccess,
        0x12 => CompletionStatus::RemoteInvalidRequest,
        0x13 => CompletionStatus::RemoteAccess,
        0x14 => CompletionStatus::RemoteOperation,
        0x15 => CompletionStatus::RetryExceeded,
        0x16 => CompletionStatus::RnrRetryExceeded,
        0x20 => CompletionStatus::LocalRddViolation,
        0x21 => CompletionStatus::RemoteInvalidRdRequest,
        0x22 => CompletionStatus::RemoteAborted,
        0x23 => CompletionStatus::InvalidEecNumber,
        0x24 => CompletionStatus::InvalidEecState,
        _ => CompletionStatus::General,
    }
}

fn report_stray<F: Family>(outlet: &Outlet<F>, entry: Report<'_>) {
    let card = &outlet.hca.card;
    card.counters.count(Counter::StrayCompletions);
    ratelimited!(kernel::dev_warn!(
        card.device(),
        "CQ {:#x}: QP {:#x} has no outstanding request at {:#x}\n",
        outlet.number,
        entry.get(QPN),
        entry.get(REQUEST)
    ));
}
