// SPDX-License-Identifier: GPL-2.0

//! The adapter's set of EQs, and the interrupts that serve them.

use super::{
    cq_listener::CqListener,
    eq::{EqParams, EventQueue, SPARE_ENTRIES},
    hca::Hca,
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
        card::trace,
        channel::{Channel, Epoch, Undo},
        command::{Input, Output},
        family::Family,
    },
};
use core::iter::zip;
use kernel::{
    fmt, new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use support::{
    irq::{self, Affinity, Handler, IrqReturn},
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
    epoch: Epoch,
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
        // A stopped card cannot write the EQEs that it has counted, so an EQ that was armed would
        // interrupt again at once.
        if hca.card.is_in(self.epoch) {
            hca.family.arm_eqs(&hca.doorbells, served);
        }
        if ours {
            IrqReturn::Handled
        } else {
            IrqReturn::None
        }
    }
}

/// The interrupt handlers and event masks of one epoch. The fields are in the order of teardown.
struct Wiring<F: Family> {
    vectors: KVec<irq::Registration<Vector<F>>>,
    line: Option<irq::Registration<Line<F>>>,
    subscriptions: KVec<Undo>,
}

/// Working EQs. While they live, commands can report their outcome as events.
///
/// The fields are in the order of teardown.
#[pin_data(PinnedDrop)]
pub(crate) struct Interrupts<F: Family> {
    #[pin]
    wiring: Mutex<Option<Wiring<F>>>,
    queues: Queues<F>,
    /// MSI-X stays enabled for as long as an EQ is set to use it.
    #[pin]
    allocation: Mutex<Option<Arc<Vectors>>>,
    /// The CPU affinity that each MSI-X vector had before the last reset.
    #[pin]
    affinities: Mutex<KVec<Affinity>>,
    kind: VectorKind,
    hca: Arc<Hca<F>>,
}

impl<F: Family> Interrupts<F> {
    /// Sets up MSI-X if it is wanted and works, else INTx. The queues belong to PD `pd`.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        ports: &Arc<Ports>,
        channel: Channel<'_>,
        pd: u32,
    ) -> Result<Pin<KBox<Self>>> {
        let card = &hca.card;
        let is_silent = |result: &Result<_>| matches!(result, Err(ETIMEDOUT)) && channel.is_live();

        if params::MSI_X.get() != 0 {
            let wanted = BASIC_QUEUES + params::completion_vectors() - 1;
            let most = wanted.min(EQS - hca.limits.reserved.eqs);
            if let Ok(vectors) = Vectors::new(&card.function, VectorKind::MsiX, BASIC_QUEUES, most)
            {
                let result = Self::with_vectors(hca, ports, channel, pd, &vectors);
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
        let result = Self::with_vectors(hca, ports, channel, pd, &vectors);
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
        channel: Channel<'_>,
        pd: u32,
        vectors: &Arc<Vectors>,
    ) -> Result<Pin<KBox<Self>>> {
        let (mut queues, mut affinities) = (KVec::new(), KVec::new());
        for position in 0..vectors.count().max(BASIC_QUEUES) as usize {
            let interrupt = match vectors.kind() {
                VectorKind::MsiX => msix_interrupt(position as u8),
                VectorKind::Intx => hca.board.interrupt_pin,
            };
            let (name, entries, cqs) = match position {
                ASYNCHRONOUS => ("async", (BURST + SPARE_ENTRIES).next_power_of_two(), 0),
                COMMANDS => ("cmd", COMMAND_ENTRIES, 0),
                // A CQ raises no second event until it is armed again, so one EQE for each CQ is
                // enough.
                _ => {
                    let cqs = hca.profile[Table::Cq].count;
                    let events = cqs - hca.limits.reserved.cqs + SPARE_ENTRIES;
                    ("comp", events.next_power_of_two(), cqs)
                }
            };
            let params = EqParams {
                name,
                entries,
                cqs,
                interrupt,
            };
            let queue = EventQueue::new(hca, ports, channel, pd, params)?;
            queues.push(queue, GFP_KERNEL)?;
            affinities.push(Affinity::new()?, GFP_KERNEL)?;
        }
        let this = pin_init!(Self {
            wiring <- new_mutex!(None, "mthca::Interrupts::wiring"),
            queues,
            allocation <- new_mutex!(Some(vectors.clone()), "mthca::Interrupts::allocation"),
            affinities <- new_mutex!(affinities, "mthca::Interrupts::affinities"),
            kind: vectors.kind(),
            hca: hca.clone(),
        });
        let this = KBox::pin_init(this, GFP_KERNEL)?;
        this.connect(channel, vectors).map(|()| this)
    }

    /// Frees the interrupts of a card that has been stopped. A reset wipes its MSI-X table.
    pub(crate) fn disconnect(&self) {
        if let Some(wiring) = self.wiring.lock().take() {
            zip(self.affinities.lock().iter_mut(), &wiring.vectors)
                .for_each(|(it, irq)| it.record(irq));
        }
        *self.allocation.lock() = None;
    }

    /// Gives a card that has been reset the same queues again, with the same kind of interrupt.
    pub(crate) fn install(&self, channel: Channel<'_>) -> Result {
        let card = &self.hca.card;
        let count = match self.kind {
            VectorKind::MsiX => self.queues.len() as u32,
            VectorKind::Intx => 1,
        };
        let vectors = match Vectors::new(&card.function, self.kind, count, count) {
            Err(ENOSPC) => card
                .expect_same("interrupt vectors", false)
                .and(Err(ENOSPC)),
            vectors => vectors,
        }?;
        *self.allocation.lock() = Some(vectors.clone());
        self.queues.iter().try_for_each(|it| it.install(channel))?;
        self.connect(channel, &vectors)
    }

    /// Attaches the handlers, has the events sent to the queues, and tests the interrupt.
    fn connect(&self, channel: Channel<'_>, vectors: &Arc<Vectors>) -> Result {
        let hca = &self.hca;
        let mut wiring = self.wiring.lock();
        let wiring = wiring.insert(Wiring {
            vectors: KVec::new(),
            line: None,
            subscriptions: KVec::with_capacity(2, GFP_KERNEL)?,
        });
        self.attach(wiring, channel.epoch, vectors)?;

        // Only some firmware knows the reregister event, and the rest may refuse its bit.
        let mask = asynchronous_mask(hca.limits.has(Feature::Srq));
        let with_reregister = mask | EventType::Reregister.mask();
        if !self.subscribe(wiring, channel, ASYNCHRONOUS, with_reregister, true)? {
            trace!(hca.card, "the firmware has no client reregister event\n");
            self.subscribe(wiring, channel, ASYNCHRONOUS, mask, false)?;
        }
        self.subscribe(wiring, channel, COMMANDS, EventType::Command.mask(), false)?;
        for queue in &self.queues {
            hca.family.arm_eq(&hca.doorbells, queue.number());
        }

        // A new EQ is armed already, so only a second interrupt shows that the driver can arm it.
        hca.card.use_events(true);
        channel.test_interrupt()?;
        channel.test_interrupt()
    }

    fn attach(&self, wiring: &mut Wiring<F>, epoch: Epoch, vectors: &Arc<Vectors>) -> Result {
        let hca = &self.hca;
        let address = support::device_name(hca.card.device());
        if vectors.kind() == VectorKind::Intx {
            let mut queues = KVec::new();
            queues.extend_from_slice(&self.queues, GFP_KERNEL)?;
            let handler = Line {
                hca: hca.clone(),
                queues,
                epoch,
            };
            wiring.line = Some(irq::Registration::new(
                vectors.line(0)?,
                fmt!("ib_mthca@pci:{}", address),
                handler,
            )?);
            return Ok(());
        }
        for ((queue, affinity), index) in zip(&self.queues, self.affinities.lock().iter()).zip(0..)
        {
            let (line, handler) = (vectors.line(index)?, Vector(queue.clone()));
            let request = |name: fmt::Arguments<'_>| irq::Registration::new(line, name, handler);
            let registration = match index.checked_sub(BASIC_QUEUES) {
                None => request(fmt!("ib_mthca-{}@pci:{}", queue.name, address)),
                Some(extra) => request(fmt!("ib_mthca-comp{}@pci:{}", extra + 1, address)),
            }?;
            affinity.apply(&registration);
            wiring.vectors.push(registration, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Sends the events in `mask` to a queue, and returns whether the firmware has agreed.
    ///
    /// As under the C driver, a refusal is only logged, and the test of the interrupt decides
    /// whether the card is usable. A refusal that `is_expected` is not logged either.
    fn subscribe(
        &self,
        wiring: &mut Wiring<F>,
        channel: Channel<'_>,
        position: usize,
        mask: u64,
        is_expected: bool,
    ) -> Result<bool> {
        let number = self.queues[position].number();
        let command = Opcode::MapEq.on(number);
        let outcome =
            (channel.command_slot()?).exchange(command, Input::Value(mask), Output::Value)?;
        if outcome.status != Status::OK && is_expected {
            return Ok(false);
        }
        let undo = Undo::lenient(&self.hca.card, Opcode::MapEq.on(UNMAP | number), mask);
        let agreed = undo.start(channel, || channel.card.check_status(command, outcome));
        wiring.subscriptions.push(undo, GFP_KERNEL)?;
        Ok(agreed.is_ok())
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
        for queue in &self.queues {
            let rescue = || queue.is_stalled().then(|| queue.serve()).is_some();
            if queue.channel().while_live(rescue) == Ok(true) {
                let card = &self.hca.card;
                card.counters.lost_interrupts.bump();
                ratelimited!(dev_warn!(
                    card.device(),
                    "EQ {}: an interrupt was lost\n",
                    queue.number()
                ));
                any = true;
            }
        }
        any
    }

    /// Calls `visit`, which may sleep, for each CQ.
    pub(crate) fn for_each_cq(&self, mut visit: impl FnMut(&CqListener<F>)) {
        self.queues.iter().for_each(|it| it.for_each_cq(&mut visit));
    }

    /// How many completion events have come.
    pub(crate) fn completions(&self) -> u64 {
        self.queues
            .iter()
            .fold(0, |sum, queue| sum.wrapping_add(queue.completions()))
    }

    /// Describes the queues.
    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            VectorKind::Intx => writeln!(f, "interrupts INTx"),
            VectorKind::MsiX => writeln!(f, "interrupts MSI-X"),
        }?;
        self.queues.iter().try_for_each(|queue| queue.show(f))
    }
}

#[pinned_drop]
impl<F: Family> PinnedDrop for Interrupts<F> {
    fn drop(self: Pin<&mut Self>) {
        self.hca.card.use_events(false);
    }
}
