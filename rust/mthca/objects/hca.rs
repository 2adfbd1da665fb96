// SPDX-License-Identifier: GPL-2.0

//! The running adapter, and the numbers of its objects.

use super::{
    listeners::Listeners,
    numbers::{Allocators, MttBlock, ObjectType, Owner},
};
use crate::{
    hw::{
        command::Opcode,
        firmware::{Board, Firmware, Limits},
        profile::{Profile, Table},
    },
    transport::{
        card::{Card, UAR_BAR},
        channel::{Channel, Epoch, Undo},
        family::{Doorbells, Family, IcmRange},
        setup::Setup,
    },
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex, UniqueArc},
};
use mad::Block;
use rdma::Roster;
use support::{new_irq_lock, ratelimited, sync::IrqLock};

/// An object of the kernel, which outlasts resets of the card.
pub(crate) trait Resident: Send + Sync {
    /// Gives the object to the card, unless the card has had it since its last reset. Creation and
    /// recovery both call this, but never at the same time.
    fn install(&self, channel: Channel<'_>) -> Result;
}

/// While this lives, recovery installs its [`Resident`].
pub(crate) type Enrollment = rdma::Enrollment<dyn Resident>;

/// A [`Resident`] whose own destructor takes it off the card.
pub(crate) struct Enrolled<T> {
    // This field comes first, so that recovery lets go of the object before that is dropped.
    _enrollment: Enrollment,
    pub(crate) object: Arc<T>,
}

impl<T: Resident + 'static> Enrolled<T> {
    pub(crate) fn new<F: Family>(hca: &Hca<F>, object: T) -> Result<Self> {
        let object = Arc::new(object, GFP_KERNEL)?;
        Ok(Self {
            _enrollment: hca.enroll(object.clone())?,
            object,
        })
    }
}

/// A card whose firmware has its tables and is ready for objects.
#[pin_data]
pub(crate) struct Hca<F: Family> {
    pub(crate) card: Arc<Card>,
    pub(crate) limits: Limits,
    pub(crate) profile: KBox<Profile>,
    pub(crate) board: Board,
    pub(crate) firmware: KBox<Firmware>,
    pub(super) kernel_uar: u32,
    pub(super) doorbells: Doorbells,
    roster: Arc<Roster<dyn Resident>>,
    #[pin]
    pub(super) listeners: IrqLock<Listeners>,
    #[pin]
    pub(super) allocators: Mutex<KBox<Allocators>>,
    // This field comes before `family`, so that CLOSE_HCA runs before the tables are freed.
    open: Undo,
    pub(super) family: F,
}

/// Runs INIT_HCA, which `open` undoes.
#[inline(never)]
fn init_hca(channel: Channel<'_>, open: &Undo, limits: &Limits, profile: &Profile) -> Result {
    let mut mailbox = Block::ZERO;
    profile.describe(limits, &mut mailbox);
    open.start(channel, || {
        channel.submit(Opcode::InitHca.into(), &mailbox.0)
    })?;
    channel.card.watch_error_buffer();
    Ok(())
}

impl<F: Family> Hca<F> {
    /// Starts the firmware of a card that has just been reset.
    #[inline(never)]
    pub(crate) fn start(card: &Arc<Card>, epoch: Epoch) -> Result<Arc<Self>> {
        let (family, setup) = F::start(card, epoch)?;
        card.log_capabilities(&setup.limits);
        let hca = Self::assemble(card, epoch, family, setup)?;
        hca.family.install(card.channel(epoch))?;
        Ok(hca)
    }

    #[inline(never)]
    fn assemble(
        card: &Arc<Card>,
        epoch: Epoch,
        family: KBox<F>,
        setup: KBox<Setup>,
    ) -> Result<Arc<Self>> {
        let (channel, open) = (card.channel(epoch), Undo::new(card, Opcode::CloseHca, 0));
        init_hca(channel, &open, &setup.limits, &setup.profile)?;
        let too_large = |error| card.report_no_memory(error, &setup.profile);

        let board = channel.ask(Opcode::QueryAdapter, Board::parse)?;
        let allocators = Allocators::new(&setup).map_err(too_large)?;
        let kernel_uar = setup.kernel_uar();
        let doorbells =
            card.function
                .map(UAR_BAR, u64::from(kernel_uar) * PAGE_SIZE as u64, PAGE_SIZE)?;
        let listeners = Listeners::new(&setup.profile).map_err(too_large)?;
        let roster = Roster::new()?;

        // Nothing between here and the move can fail, so `open` is dropped before `family`.
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let Setup {
            firmware,
            limits,
            profile,
        } = KBox::into_inner(setup);
        let Ok(hca) = memory.pin_init_with(pin_init!(Self {
            card: card.clone(),
            limits,
            profile,
            board,
            firmware,
            kernel_uar,
            doorbells,
            roster,
            listeners <- new_irq_lock!(listeners, "mthca::listeners"),
            allocators <- new_mutex!(allocators, "mthca::allocators"),
            open,
            family: KBox::into_inner(family),
        }));
        Ok(hca.into())
    }

    /// Starts the firmware again after another reset, with empty tables in the same memory.
    #[inline(never)]
    pub(crate) fn restart(&self, channel: Channel<'_>) -> Result {
        let (limits, profile) = (&self.limits, &self.profile);
        self.family
            .restart(channel, &self.firmware, limits, profile)?;
        init_hca(channel, &self.open, limits, profile)?;
        let pin = channel.ask(Opcode::QueryAdapter, |reply| {
            Board::parse(reply).interrupt_pin
        })?;
        self.card
            .expect_same("interrupt wiring", pin == self.board.interrupt_pin)?;
        self.family.install(channel)
    }

    /// Gives `object` to the card if that is ready, and has every recovery do so from now on.
    pub(crate) fn enroll(&self, object: Arc<dyn Resident>) -> Result<Enrollment> {
        Roster::enroll(&self.roster, object, |object| {
            let channel = self.card.ready_channel();
            channel.excuse(channel.check().and_then(|()| object.install(channel)))
        })
    }

    /// Installs every object that has been enrolled, and lets the verbs use the card.
    pub(crate) fn install_residents(&self, channel: Channel<'_>) -> Result {
        self.roster
            .replay(|object| object.install(channel), || channel.set_ready())
    }

    /// Has the card forget kernel QP `qpn`, whose requests are then flushed in software.
    pub(super) fn evict(&self, qpn: u32) {
        let qp = self.listeners.lock().qps.get(qpn).map(|it| it.qp.clone());
        if let Some(qp) = qp {
            qp.evict();
        }
    }

    /// Raises LAST_WQE_REACHED for the kernel's QPs on SRQs that the card has lost.
    pub(crate) fn raise_last_wqes(&self) {
        self.listeners.lock().raise_last_wqes(&self.card);
    }

    /// Reports that `table` has no room, with the parameter that would give it more.
    #[cold]
    fn exhausted(&self, table: Option<Table>) -> Error {
        if let Some((table, name)) = table.and_then(|it| Some((it, it.parameter()?))) {
            let count = self.profile[table].count;
            ratelimited!(dev_warn!(
                self.card.device(),
                "{name}={count} is too small: its table has no room for a request\n"
            ));
        }
        ENOMEM
    }

    /// Calls `visit` with the table entries that an object occupies, if it has any.
    #[inline(always)]
    fn with_icm_ranges<R>(
        &self,
        kind: ObjectType,
        number: u32,
        block: Option<MttBlock>,
        visit: impl FnOnce(&[IcmRange]) -> R,
    ) -> Option<R> {
        let range = |table| {
            let index = self.index(table, number);
            (table, index..index.wrapping_add(1))
        };
        let ranges: &[IcmRange] = match (kind, block) {
            (ObjectType::Qp, _) => &[range(Table::Qp), range(Table::Eqp), range(Table::Rdb)],
            (ObjectType::Cq, _) => &[range(Table::Cq)],
            (ObjectType::Srq, _) => &[range(Table::Srq)],
            (ObjectType::Mpt, None) => &[range(Table::Mpt)],
            (ObjectType::Mpt, Some(block)) => &[segments(block), range(Table::Mpt)],
            (ObjectType::Pd | ObjectType::Uar | ObjectType::Eq | ObjectType::Mgm, _) => {
                return None
            }
        };
        Some(visit(ranges))
    }

    /// The entry of `table` that belongs to the object with this number.
    pub(super) fn index(&self, table: Table, number: u32) -> u32 {
        number & self.profile[table].count.wrapping_sub(1)
    }

    /// The bit of [`Allocators::special_qps`] for this number, if it has one.
    fn special_bit(&self, kind: ObjectType, number: u32) -> Option<u32> {
        let rank = number.wrapping_sub(self.profile.first_special_qp);
        (kind == ObjectType::Qp && rank < 4).then(|| 1 << rank)
    }

    #[inline(always)]
    fn release_number(&self, kind: ObjectType, number: u32, block: Option<MttBlock>) {
        let mut allocators = self.allocators.lock();
        if let Some(block) = block {
            allocators.release_segments(block);
        }
        match self.special_bit(kind, number) {
            Some(bit) => allocators.special_qps &= !bit,
            None => allocators.release(kind, number),
        }
    }

    /// Takes a number, with memory behind its contexts.
    #[inline(never)]
    fn take_number(&self, kind: ObjectType, owner: Owner) -> Result<u32> {
        let number = self.allocators.lock().take(kind, owner);
        let number = number.ok_or_else(|| self.exhausted(kind.table()))?;
        self.back(kind, number).map(|()| number)
    }

    /// Puts memory behind the contexts of a number that has just been taken, or else releases it.
    #[inline(always)]
    fn back(&self, kind: ObjectType, number: u32) -> Result {
        let backed = self.with_icm_ranges(kind, number, None, |it| self.family.get_icm(it));
        (backed.unwrap_or(Ok(()))).inspect_err(|_| self.release_number(kind, number, None))
    }
}

/// The entries of the MTT that `block` covers.
fn segments(MttBlock { first, order }: MttBlock) -> IcmRange {
    (Table::Mtt, first..first + (1 << order))
}

/// The number of an object, with memory behind its contexts. An object that a reset has destroyed
/// on the card keeps its number, so that no stale key or packet can reach a successor.
pub(crate) struct Number<F: Family> {
    pub(super) hca: Arc<Hca<F>>,
    value: u32,
    kind: ObjectType,
    /// The translations of an MPT entry.
    block: Option<MttBlock>,
}

impl<F: Family> Number<F> {
    #[inline]
    pub(super) fn new(hca: &Arc<Hca<F>>, kind: ObjectType, owner: Owner) -> Result<Self> {
        Ok(Self::owning(hca, kind, hca.take_number(kind, owner)?))
    }

    /// An even MPT number, and the one after it.
    pub(super) fn mpt_pair(hca: &Arc<Hca<F>>, owner: Owner) -> Result<[Self; 2]> {
        let even = hca.allocators.lock().take_mpt_pair(owner);
        let even = even.ok_or_else(|| hca.exhausted(Some(Table::Mpt)))?;
        let [even, odd] = [even, even + 1].map(|it| Self::backed(hca, ObjectType::Mpt, it));
        Ok([even?, odd?])
    }

    /// The number of QP0 or QP1 of `port`, unless that QP exists.
    pub(super) fn special(hca: &Arc<Hca<F>>, general_services: bool, port: u8) -> Result<Self> {
        let value = hca.profile.special_qp(general_services, port);
        let bit = hca.special_bit(ObjectType::Qp, value).ok_or(EINVAL)?;
        let mut allocators = hca.allocators.lock();
        if allocators.special_qps & bit != 0 {
            return Err(EBUSY);
        }
        allocators.special_qps |= bit;
        drop(allocators);
        Self::backed(hca, ObjectType::Qp, value)
    }

    #[inline(never)]
    fn backed(hca: &Arc<Hca<F>>, kind: ObjectType, value: u32) -> Result<Self> {
        (hca.back(kind, value)).map(|()| Self::owning(hca, kind, value))
    }

    #[inline]
    fn owning(hca: &Arc<Hca<F>>, kind: ObjectType, value: u32) -> Self {
        Self {
            hca: hca.clone(),
            value,
            kind,
            block: None,
        }
    }

    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// Gives an MPT entry that has none 2^`order` MTT segments, and returns the first.
    pub(super) fn take_segments(&mut self, order: u32, owner: Owner) -> Result<u32> {
        let hca = &self.hca;
        let first = hca.allocators.lock().take_segments(order, owner);
        let first = first.ok_or_else(|| hca.exhausted(Some(Table::Mtt)))?;
        let block = MttBlock { first, order };
        (hca.family.get_icm(&[segments(block)]))
            .inspect_err(|_| hca.allocators.lock().release_segments(block))?;
        self.block = Some(block);
        Ok(first)
    }

    /// The result of [`Self::take_segments`].
    pub(super) fn first_segment(&self) -> Option<u32> {
        self.block.map(|it| it.first)
    }
}

impl<F: Family> Drop for Number<F> {
    #[inline(never)]
    fn drop(&mut self) {
        let (hca, kind, value) = (&self.hca, self.kind, self.value);
        hca.with_icm_ranges(kind, value, self.block, |it| hca.family.put_icm(it));
        hca.release_number(kind, value, self.block);
    }
}
