// SPDX-License-Identifier: GPL-2.0

//! The adapter's set of EQs, and the interrupts that serve them.

use super::{
    eq::{EqParams, EventQueue, SPARE_ENTRIES},
    hca::Hca,
    kernel_cq::CqListener,
    port::Ports,
};
use crate::{
    hw::{
        command::{Opcode, Status},
        context::msix_interrupt,
        eqe::{asynchronous_mask, EventType},
        firmware::Feature,
        profile::{Table, EQS},
    },
    params,
    transport::{
        card::{trace, Card},
        command::{Input, Output, Undo},
        family::Family,
    },
};
use kernel::{fmt, prelude::*, sync::Arc};
use support::{
    irq::{self, Handler, IrqReturn},
    pci::{VectorKind, Vectors},
    ratelimited,
};

// Positions among the queues, which are also their MSI-X vectors. Further completion vectors
// follow these three.
const COMPLETIONS: usize = 0;
const ASYNCHRONOUS: usize = 1;
const COMMANDS: usize = 2;
const BASIC_QUEUES: u32 = 3;

/// The asynchronous events that may come together. A port that goes down can fail every QP.
const BURST: u32 = 4096;
/// The size of the command EQ.
const COMMAND_ENTRIES: u32 = 256;
/// In the input modifier of MAP_EQ.
const UNMAP: u32 = 1 << 31;

type Queues<F> = KVec<Arc<EventQueue<F>>>;

/// Serves one queue from its MSI-X vector.
struct Vector<F: Family>(Arc<EventQueue<F>>);

impl<F: Family> Handler for Vector<F> {
    fn handle(&self) -> IrqReturn {
        self.0.serve();
        IrqReturn::Handled
    }
}

/// Serves every queue from the INTx line, which may be shared.
struct Line<F: Family> {
    hca: Arc<Hca<F>>,
    queues: Queues<F>,
}

impl<F: Family> Handler for Line<F> {
    fn handle(&self) -> IrqReturn {
        let hca = &self.hca;
        let cause = hca.family.acknowledge(hca.board.interrupt_pin);
        let (mut served, mut ours) = (0, cause.is_some_and(|cause| cause != 0));
        for queue in &self.queues {
            let bit = 1 << (queue.number() % EQS);
            if cause.is_none_or(|cause| cause & bit != 0) {
                ours |= queue.drain();
                served |= bit;
            }
        }
        // A stopped card cannot write the EQEs that it has counted, so it would fire at once.
        if !hca.card.has_failed() {
            hca.family.arm_eqs(&hca.doorbells, served);
        }
        if ours {
            IrqReturn::Handled
        } else {
            IrqReturn::None
        }
    }
}

/// Working EQs. While they live, commands can report their outcome as events.
///
/// The fields are in the order of teardown.
pub(crate) struct Interrupts<F: Family> {
    vectors: KVec<irq::Registration<Vector<F>>>,
    line: Option<irq::Registration<Line<F>>>,
    subscriptions: KVec<Undo>,
    queues: Queues<F>,
    /// MSI-X stays enabled for as long as an EQ is set to use it.
    _allocation: Arc<Vectors>,
    card: Arc<Card>,
}

impl<F: Family> Interrupts<F> {
    /// Sets up MSI-X if it is wanted and works, else INTx. The queues belong to PD `pd`.
    pub(crate) fn new(hca: &Arc<Hca<F>>, ports: &Arc<Ports>, pd: u32) -> Result<Self> {
        let card = &hca.card;
        let is_silent =
            |result: &Result<Self>| matches!(result, Err(ETIMEDOUT)) && !card.has_failed();

        if params::MSI_X.get() != 0 {
            let wanted = BASIC_QUEUES + params::completion_vectors() - 1;
            let most = wanted.min(EQS - hca.limits.reserved.eqs);
            if let Ok(vectors) = Vectors::new(&card.function, VectorKind::MsiX, BASIC_QUEUES, most)
            {
                let result = Self::with_vectors(hca, ports, pd, &vectors);
                if !is_silent(&result) {
                    return result;
                }
                dev_warn!(
                    card.device(),
                    "MSI-X interrupts do not arrive; falling back to INTx\n"
                );
            }
        }

        let vectors = Vectors::new(&card.function, VectorKind::Intx, 1, 1)
            .inspect_err(|_| dev_err!(card.device(), "the adapter has no INTx line\n"))?;
        let result = Self::with_vectors(hca, ports, pd, &vectors);
        if is_silent(&result) {
            dev_err!(
                card.device(),
                "no interrupt arrives for a NOP command: check the interrupt routing, \
                 and the bridge window for BAR2\n"
            );
        }
        result
    }

    fn with_vectors(
        hca: &Arc<Hca<F>>,
        ports: &Arc<Ports>,
        pd: u32,
        vectors: &Arc<Vectors>,
    ) -> Result<Self> {
        let mut this = Self {
            vectors: KVec::new(),
            line: None,
            subscriptions: KVec::with_capacity(2, GFP_KERNEL)?,
            queues: KVec::new(),
            _allocation: vectors.clone(),
            card: hca.card.clone(),
        };

        for position in 0..vectors.count().max(BASIC_QUEUES) as usize {
            let interrupt = match vectors.kind() {
                VectorKind::MsiX => msix_interrupt(position as u8),
                VectorKind::Intx => hca.board.interrupt_pin,
            };
            let (name, entries, cqs) = match position {
                ASYNCHRONOUS => ("async", (BURST + SPARE_ENTRIES).next_power_of_two(), 0),
                COMMANDS => ("cmd", COMMAND_ENTRIES, 0),
                // A CQ has no second event until it is armed again.
                _ => {
                    let cqs = hca.profile[Table::Cq].count;
                    let events = cqs - hca.limits.reserved.cqs + SPARE_ENTRIES;
                    ("comp", events.next_power_of_two(), cqs)
                }
            };
            let queue = EventQueue::new(
                hca,
                ports,
                pd,
                EqParams {
                    name,
                    entries,
                    cqs,
                    interrupt,
                },
            )?;
            this.queues.push(queue, GFP_KERNEL)?;
        }
        this.attach(hca, vectors)?;

        // Only some firmware knows the reregister event, and the rest may refuse its bit.
        let mask = asynchronous_mask(hca.limits.has(Feature::Srq));
        if !this.try_subscribe(ASYNCHRONOUS, mask | EventType::Reregister.mask())? {
            trace!(hca.card, "the firmware has no client reregister event\n");
            this.subscribe(ASYNCHRONOUS, mask)?;
        }
        this.subscribe(COMMANDS, EventType::Command.mask())?;
        for queue in &this.queues {
            hca.family.arm_eq(&hca.doorbells, queue.number());
        }

        // An EQ is born armed. Only a second interrupt shows that the driver can arm it.
        hca.card.use_events(true);
        hca.card.test_interrupt()?;
        hca.card.test_interrupt()?;
        Ok(this)
    }

    fn attach(&mut self, hca: &Arc<Hca<F>>, vectors: &Arc<Vectors>) -> Result {
        let address = hca.card.device().name();
        if vectors.kind() == VectorKind::Intx {
            let mut queues = KVec::new();
            queues.extend_from_slice(&self.queues, GFP_KERNEL)?;
            let handler = Line {
                hca: hca.clone(),
                queues,
            };
            self.line = Some(irq::Registration::new(
                vectors.line(0)?,
                fmt!("ib_mthca@pci:{}", address),
                handler,
            )?);
            return Ok(());
        }
        for (queue, index) in self.queues.iter().zip(0..) {
            let (line, handler) = (vectors.line(index)?, Vector(queue.clone()));
            let registration = match index.checked_sub(BASIC_QUEUES) {
                None => irq::Registration::new(
                    line,
                    fmt!("ib_mthca-{}@pci:{}", queue.name, address),
                    handler,
                ),
                Some(extra) => irq::Registration::new(
                    line,
                    fmt!("ib_mthca-comp{}@pci:{}", extra + 1, address),
                    handler,
                ),
            };
            self.vectors.push(registration?, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Sends the events in `mask` to a queue. As under the C driver, a refusal is only logged,
    /// and the test of the interrupt decides whether the card is usable.
    fn subscribe(&mut self, position: usize, mask: u64) -> Result {
        let command = Opcode::MapEq.on(self.queues[position].number());
        match self.card.run(command, mask) {
            Ok(_) => self.remember(position, mask),
            Err(error) if self.card.has_failed() => Err(error),
            Err(_) => Ok(()),
        }
    }

    /// Like [`Self::subscribe`], but a refusal is only an answer.
    fn try_subscribe(&mut self, position: usize, mask: u64) -> Result<bool> {
        let command = Opcode::MapEq.on(self.queues[position].number());
        let outcome =
            self.card
                .command_slot()?
                .exchange(command, Input::Value(mask), Output::Value)?;
        match outcome.status {
            Status::OK => self.remember(position, mask).map(|()| true),
            _ => Ok(false),
        }
    }

    fn remember(&mut self, position: usize, mask: u64) -> Result {
        let command = Opcode::MapEq.on(UNMAP | self.queues[position].number());
        Ok(self
            .subscriptions
            .push(Undo::lenient(&self.card, command, mask), GFP_KERNEL)?)
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        self.queues.len() as u32 - BASIC_QUEUES + 1
    }

    /// The queue of completion vector `vector`.
    pub(super) fn completion_queue(&self, vector: u32) -> Result<&Arc<EventQueue<F>>> {
        let position = match vector {
            0 => COMPLETIONS,
            _ => COMMANDS + vector as usize,
        };
        self.queues.get(position).ok_or(EINVAL)
    }

    /// The number of the EQ that hears of errors.
    pub(super) fn asynchronous_queue(&self) -> u32 {
        self.queues[ASYNCHRONOUS].number()
    }

    /// Serves each queue in which an event has been waiting since the last call. Returns whether
    /// there was one.
    pub(crate) fn poll_stalled(&self) -> bool {
        let mut any = false;
        for queue in self.queues.iter().filter(|queue| queue.is_stalled()) {
            self.card.counters.lost_interrupts.bump();
            ratelimited!(dev_warn!(
                self.card.device(),
                "EQ {}: an interrupt was lost\n",
                queue.number()
            ));
            queue.serve();
            any = true;
        }
        any
    }

    /// Does for the kernel's CQs what a failed card no longer does. Returns whether any has work.
    pub(crate) fn flush_in_software(&self) -> bool {
        self.queues.iter().fold(false, |any, queue| {
            queue.visit_cqs(CqListener::flush_in_software) | any
        })
    }

    /// Whether any kernel QP has a send outstanding, or a receive that the card should flush.
    pub(crate) fn has_pending(&self) -> bool {
        self.queues
            .iter()
            .any(|queue| queue.visit_cqs(CqListener::has_pending))
    }

    /// How many completion events have come.
    pub(crate) fn completions(&self) -> u64 {
        self.queues
            .iter()
            .fold(0, |sum, queue| sum.wrapping_add(queue.completions()))
    }

    /// Describes the queues.
    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "interrupts {}",
            if self.line.is_some() { "INTx" } else { "MSI-X" }
        )?;
        self.queues.iter().try_for_each(|queue| queue.show(f))
    }
}

impl<F: Family> Drop for Interrupts<F> {
    fn drop(&mut self) {
        self.card.use_events(false);
    }
}
