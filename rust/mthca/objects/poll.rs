// SPDX-License-Identifier: GPL-2.0

//! Polling a kernel CQ.

use super::{
    hca::Hca,
    kernel_srq::KernelSrq,
    wc::{describe_receive, describe_send, is_plain_receive, status},
    work_queue::WorkQueue,
};
use crate::{
    hw::{cqe::*, wqe},
    transport::{
        card::Card,
        channel::Epoch,
        family::Family,
        ring::{Cqe, RingReader},
    },
};
use kernel::{rbtree::RBTreeNode, sync::Arc};
use mad::Words;
use rdma::{CompletionStatus, Completions, QpHandle};
use support::{ratelimited, table::NumberMap};

/// Where a QP's receives come from, if they complete on this CQ. A plain tag is quicker to test
/// than the niche that the compiler would pick.
#[repr(u8)]
pub(super) enum RecvSource<F: Family> {
    Elsewhere,
    Own(WorkQueue),
    Shared(Arc<KernelSrq<F>>, QpHandle),
}

impl<F: Family> RecvSource<F> {
    fn own(&mut self) -> Option<&mut WorkQueue> {
        match self {
            Self::Own(wq) => Some(wq),
            _ => None,
        }
    }
}

/// The queues of one QP that complete on this CQ.
pub(super) struct Member<F: Family> {
    pub(super) sends: Option<WorkQueue>,
    pub(super) receives: RecvSource<F>,
}

/// The way to tell the card the CQ's consumer index.
pub(super) struct CqDoorbell<F: Family> {
    pub(super) hca: Arc<Hca<F>>,
    pub(super) cqn: u32,
    pub(super) record: F::DbRecord,
}

/// What became of a CQE.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Done,
    /// It has another WQE to report.
    Again,
    /// It is left for the next poll.
    Stop,
}

/// The reading end of a CQ.
pub(super) struct Poller<F: Family> {
    pub(super) reader: RingReader,
    /// The QPs that use this CQ. A CQE that names any other is a stray.
    members: NumberMap<Member<F>>,
    /// The epoch in which the card was given the CQ. In any other, the CQEs and the doorbells are
    /// left alone.
    pub(super) epoch: Epoch,
    /// Set if a member may have requests that the card will never complete, though it has the CQ.
    pub(super) may_have_flushes: bool,
    /// Set once the consumer has armed the CQ.
    pub(super) wants_events: bool,
}

impl<F: Family> Poller<F> {
    pub(super) fn new(reader: RingReader) -> Self {
        Self {
            reader,
            members: NumberMap::default(),
            epoch: Epoch::NEVER,
            may_have_flushes: false,
            wants_events: false,
        }
    }

    pub(super) fn join(&mut self, member: RBTreeNode<u32, Member<F>>) {
        self.members.insert(member);
    }

    /// The send queue of QP `qpn`, if that completes here.
    pub(super) fn sends(&mut self, qpn: u32) -> Option<&mut WorkQueue> {
        self.members.get_mut(qpn)?.sends.as_mut()
    }

    /// Its receive queue, likewise.
    pub(super) fn receives(&mut self, qpn: u32) -> Option<&mut WorkQueue> {
        self.members.get_mut(qpn)?.receives.own()
    }

    /// The least number of a member that is not below `qpn`.
    pub(super) fn member_from(&self, qpn: u32) -> Option<u32> {
        self.members.key_from(qpn)
    }

    /// Takes a QP out, for the caller to drop once the lock is released.
    #[must_use]
    pub(super) fn leave(&mut self, qpn: u32) -> Option<RBTreeNode<u32, Member<F>>> {
        self.members.remove(qpn)
    }

    pub(super) fn poll(&mut self, doorbell: &CqDoorbell<F>, completions: &mut Completions<'_>) {
        let card = &doorbell.hca.card;
        if self.needs_a_look(card) && !completions.aside(|it| self.flush(card, it)) {
            return;
        }
        let start = self.reader.consumed();
        while !completions.is_full() {
            let cqe = self.reader.current();
            if !cqe.is_sw_owned() {
                break;
            }
            let member = self.members.get_mut(cqe.get(QPN));
            if member.and_then(|it| it.succeed(cqe, completions)).is_none() {
                match completions.aside(|it| self.poll_error(doorbell, it, start)) {
                    Step::Done => {}
                    Step::Again => continue,
                    Step::Stop => break,
                }
            }
            self.reader.consume();
        }
        self.free(doorbell, start);
    }

    /// Deals with a CQE that is not the success of an outstanding WQE.
    #[cold]
    #[inline(never)]
    fn poll_error(
        &mut self,
        doorbell: &CqDoorbell<F>,
        completions: &mut Completions<'_>,
        start: u32,
    ) -> Step {
        // Stop after one round of the ring, so that a card which writes only bad CQEs cannot keep
        // the CPU.
        if self.reader.consumed().wrapping_sub(start) >= self.reader.ring().layout.entries {
            return Step::Stop;
        }
        let cqe = self.reader.current();
        let step = self.members.get_mut(cqe.get(QPN)).and_then(|it| {
            it.catch_up(cqe, completions)
                .or_else(|| it.fail(cqe, completions))
        });
        step.unwrap_or_else(|| {
            report_stray(doorbell, cqe);
            Step::Done
        })
    }

    /// Tells the card of the CQEs that have been consumed since their count was `start`.
    fn free(&self, doorbell: &CqDoorbell<F>, start: u32) {
        let CqDoorbell { hca, cqn, record } = doorbell;
        let count = self.reader.consumed().wrapping_sub(start);
        if count > 0 {
            F::set_cq_ci(&hca.doorbells, record, *cqn, count, self.reader.consumed());
        }
    }

    /// Whether any member can have requests to flush.
    fn needs_a_look(&self, card: &Card) -> bool {
        self.may_have_flushes || !card.is_in(self.epoch)
    }

    fn work_queues(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        self.members.values_mut().flat_map(Member::work_queues)
    }

    /// Whether a poll would flush anything.
    pub(super) fn has_flushes(&mut self, card: &Card) -> bool {
        self.needs_a_look(card) && self.look_for_flushes(card)
    }

    #[cold]
    #[inline(never)]
    fn look_for_flushes(&mut self, card: &Card) -> bool {
        let has_flushes = self.work_queues().any(|wq| wq.has_flushes(card));
        self.may_have_flushes = has_flushes;
        has_flushes
    }

    /// Completes the requests that the card never will. Returns whether polling goes on with the
    /// card's CQEs.
    #[cold]
    #[inline(never)]
    fn flush(&mut self, card: &Card, completions: &mut Completions<'_>) -> bool {
        self.work_queues()
            .for_each(|wq| wq.flush(card, completions));
        !self.look_for_flushes(card) && card.is_in(self.epoch)
    }

    /// Whether a CQE waits for a consumer that relies on events.
    pub(super) fn has_unread(&self, card: &Card) -> bool {
        self.wants_events && card.is_in(self.epoch) && self.reader.current().is_sw_owned()
    }

    /// Whether member `qpn` has a queue that [is stuck](WorkQueue::is_stuck), and not merely left
    /// unpolled.
    pub(super) fn is_stuck(&mut self, card: &Card, qpn: u32, patience_ms: u32) -> bool {
        let member = self.members.get_mut(qpn);
        let mut queues = member.into_iter().flat_map(Member::work_queues);
        queues.any(|wq| wq.is_stuck(card, patience_ms)) && !self.reader.current().is_sw_owned()
    }

    /// Removes the CQEs of a QP that the card has reset. The others keep their order.
    pub(super) fn purge(&mut self, doorbell: &CqDoorbell<F>, qpn: u32) {
        if !doorbell.hca.card.is_in(self.epoch) {
            return;
        }
        let (reader, start) = (&self.reader, self.reader.consumed());
        let ring = reader.ring();
        let cqe = |distance| {
            ring.head::<32>(reader.index(start.wrapping_add(distance)))
                .ok()
        };
        let filled = (0..ring.layout.entries)
            .take_while(|&at| cqe(at).is_some_and(Cqe::is_sw_owned))
            .count();

        // Older CQEs move up over the removed ones, so that the gap ends up at the front.
        let mut removed = 0;
        for distance in (0..filled as u32).rev() {
            let Some(source) = cqe(distance) else {
                continue;
            };
            if source.get(QPN) == qpn {
                let receives = self.members.get_mut(qpn).map(|it| &it.receives);
                if let (Some(RecvSource::Shared(srq, _)), false) = (receives, is_send(&source)) {
                    srq.retire(source.get(WQE));
                }
                removed += 1;
            } else if let Some(target) = cqe(distance + removed).filter(|_| removed > 0) {
                target.write(0x00, source.read::<u64>(0x00));
                target.write(0x08, source.read::<u64>(0x08));
                target.write(0x10, source.read::<u64>(0x10));
                target.write(0x18, source.read::<u64>(0x18));
            }
        }
        (0..removed).for_each(|_| self.reader.consume());
        self.free(doorbell, start);
    }
}

impl<F: Family> Member<F> {
    fn work_queues(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        self.sends.as_mut().into_iter().chain(self.receives.own())
    }

    /// Reports the WQE that `cqe` is about, if that is outstanding and has succeeded. A QP
    /// that is being destroyed reports nothing.
    fn succeed(&mut self, cqe: Cqe<'_>, completions: &mut Completions<'_>) -> Option<()> {
        // The commonest kinds get code of their own, which tests the opcode only once.
        match (cqe.test(IS_SEND), cqe.get(OPCODE)) {
            (true, wqe::opcode::SEND) => self.sent(cqe, wqe::opcode::SEND, completions),
            (false, code) if is_plain_receive::<F>(cqe, code) => {
                self.received(cqe, None, completions)
            }
            (is_send, code) => {
                support::uncommon();
                match is_send {
                    _ if code >= RECV_FAILED => None,
                    true => self.sent(cqe, code, completions),
                    false => self.received(cqe, Some(code), completions),
                }
            }
        }
    }

    #[inline(always)]
    fn sent(&mut self, cqe: Cqe<'_>, code: u32, completions: &mut Completions<'_>) -> Option<()> {
        let sends = self.sends.as_mut()?;
        let id = sends.tail.retire(sends.ring.index(cqe.get(WQE)))?;
        if let Some(completion) = completions.push(id) {
            describe_send(completion, cqe, code);
        }
        Some(())
    }

    /// `code` is the CQE's opcode, unless the receive [is plain](is_plain_receive).
    #[inline(always)]
    fn received(
        &mut self,
        cqe: Cqe<'_>,
        code: Option<u32>,
        completions: &mut Completions<'_>,
    ) -> Option<()> {
        if let RecvSource::Own(receives) = &mut self.receives {
            let id = receives.tail.retire(receives.ring.index(cqe.get(WQE)))?;
            if let Some(completion) = completions.push(id) {
                describe_receive::<F>(completion, cqe, code);
            }
        } else {
            let RecvSource::Shared(srq, qp) = &self.receives else {
                return None;
            };
            if let Some(completion) = completions.push_shared(qp, srq.retire(cqe.get(WQE))?) {
                describe_receive::<F>(completion, cqe, code);
            }
        }
        Some(())
    }

    /// Fails a WQE that the card has skipped in writing `cqe`, since its consumer waits for a
    /// completion.
    fn catch_up(&mut self, cqe: Cqe<'_>, completions: &mut Completions<'_>) -> Option<Step> {
        let wq = match is_send(&cqe) {
            true => self.sends.as_mut()?,
            false => self.receives.own()?,
        };
        let index = entry_index(wq, cqe.get(OPCODE), cqe.get(WQE));
        let overtaken = wq.tail.overtaken(index)?;
        if let Some(completion) = completions.push(wq.tail.retire(overtaken)?) {
            completion.failed(CompletionStatus::General, 0);
        }
        Some(Step::Again)
    }

    /// Reports the WQE that `cqe` is about, if that is outstanding and has failed.
    fn fail(&mut self, cqe: Cqe<'_>, completions: &mut Completions<'_>) -> Option<Step> {
        let (status, vendor) = (status(cqe.get(SYNDROME)), cqe.get(VENDOR_SYNDROME));
        let (code, offset) = (cqe.get(OPCODE), cqe.get(WQE));

        let (step, completion) = match (code, &mut self.sends, &mut self.receives) {
            (RECV_FAILED, _, RecvSource::Shared(srq, qp)) => {
                (Step::Done, completions.push_shared(qp, srq.retire(offset)?))
            }
            (RECV_FAILED, _, RecvSource::Own(wq)) | (SEND_FAILED, Some(wq), _) => {
                let index = entry_index(wq, code, offset);
                // The link is read first: once the WQE is retired, it may be overwritten.
                let step = match F::CHAINS_ERRORS {
                    true => follow_chain(wq, index, cqe),
                    false => Step::Done,
                };
                (step, completions.push(wq.tail.retire(index)?))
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
fn entry_index(wq: &WorkQueue, code: u32, offset: u32) -> u32 {
    // Some firmware gives the last receive WQE an offset that lies before the first.
    match code == RECV_FAILED && (offset as i32) < 0 {
        true => wq.ring.layout.entries.wrapping_sub(1),
        false => wq.ring.index(offset),
    }
}

/// Rewrites `cqe` to flush the WQE after WQE `index`, if the card has left that to us.
///
/// In Tavor mode one error CQE stands for a chain of WQEs. The chain takes in each following WQE
/// that needed no doorbell, and as many of the others as the CQE's doorbell count says.
fn follow_chain(wq: &WorkQueue, index: u32, cqe: Cqe<'_>) -> Step {
    let Ok(failed) = wq.ring.head::<16>(index) else {
        return Step::Done;
    };
    let link_size = failed.word(wqe::EE_NDS);
    let needs_doorbell = u32::from(link_size & wqe::NEXT_DBD != 0);
    let doorbells = cqe.get(DB_COUNT).checked_sub(needs_doorbell);
    match doorbells.filter(|_| wqe::NEXT_SIZE.extract(link_size) != 0) {
        Some(left) => {
            let vendor = VENDOR_SYNDROME.place(cqe.get(VENDOR_SYNDROME));
            cqe.write(
                SYNDROME.offset(),
                SYNDROME.place(FLUSHED) | vendor | DB_COUNT.place(left),
            );
            cqe.write(WQE.offset(), failed.word(wqe::NDA_OP) & wqe::NEXT_OFFSET);
            Step::Again
        }
        None => Step::Done,
    }
}

fn report_stray<F: Family>(doorbell: &CqDoorbell<F>, cqe: Cqe<'_>) {
    let card = &doorbell.hca.card;
    card.counters.stray_completions.bump();
    ratelimited!(kernel::dev_warn!(
        card.device(),
        "CQ {:#x}: QP {:#x} has no outstanding request at {:#x}\n",
        doorbell.cqn,
        cqe.get(QPN),
        cqe.get(WQE)
    ));
}
