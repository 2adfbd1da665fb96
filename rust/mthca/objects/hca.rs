// SPDX-License-Identifier: GPL-2.0

//! The running adapter, and the numbers of its objects.

use super::{cq::Signal, directory::Directory};
use crate::{
    hw::{
        allocator::{Buddy, Numbers},
        command::Opcode,
        firmware::{Board, Limits, Version},
        profile::{Profile, Table, EQS, PDS},
    },
    transport::{
        card::{Card, UAR_BAR},
        command::Undo,
        evidence::Query,
        family::{Claim, Doorbells, Family, Setup},
        numbers, Bitmap,
    },
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex, UniqueArc},
};
use rdma::{QpHandle, SrqHandle};
use support::{new_irq_lock, ratelimited, sync::IrqLock};

/// What a [`Number`] names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Pd,
    Uar,
    Eq,
    Cq,
    Qp,
    Srq,
    Region,
    /// An overflow entry of the multicast table.
    Group,
}

impl Kind {
    /// The table with an entry for each number, if the administrator chooses its size.
    fn table(self) -> Option<Table> {
        match self {
            Self::Cq => Some(Table::Cq),
            Self::Qp => Some(Table::Qp),
            Self::Region => Some(Table::Regions),
            Self::Group => Some(Table::Groups),
            Self::Pd | Self::Uar | Self::Eq | Self::Srq => None,
        }
    }
}

struct Allocators {
    /// In the order of [`Kind`].
    numbers: [Numbers<Bitmap>; 8],
    /// A bit for each of the four special QPs that exists.
    special_qps: u32,
    segments: Buddy<VVec<u64>>,
}

impl Allocators {
    #[inline(never)]
    fn new(setup: &Setup) -> Result<KBox<Self>> {
        let (reserved, profile) = (&setup.limits.reserved, &setup.profile);
        let count = |table| profile[table].count;
        let shapes = [
            (PDS, reserved.pds, 23),
            (count(Table::UarScratch), setup.kernel_uar() + 1, 0),
            (EQS, reserved.eqs, 0),
            (count(Table::Cq), reserved.cqs, 24),
            (count(Table::Qp), profile.first_special_qp + 4, 24),
            (count(Table::Srq), reserved.srqs, 0),
            (count(Table::Regions), reserved.regions, 32),
            (count(Table::Groups), profile.group_buckets(), 0),
        ];
        // The bitmap is just over a power of two, which kmalloc would double.
        let words = Buddy::<VVec<u64>>::words(count(Table::Translations));
        let bitmap = VVec::from_elem(0, words, GFP_KERNEL | __GFP_NOWARN)?;
        let allocators = try_init!(Self {
            numbers <- pin_init::init_array_from_fn(|kind| {
                let (count, reserved, bits) = shapes[kind];
                numbers(count, reserved, bits)
            }),
            special_qps: 0,
            segments: Buddy::new(bitmap, count(Table::Translations)),
        });
        let mut allocators = KBox::init(allocators, GFP_KERNEL)?;
        let order = profile
            .reserved_segments
            .next_power_of_two()
            .trailing_zeros();
        allocators.segments.take(order).ok_or(ENOMEM)?;
        Ok(allocators)
    }
}

/// Who wants to hear of asynchronous events.
pub(super) struct Listeners<F: Family> {
    pub(super) cqs: Directory<Arc<Signal<F>>>,
    pub(super) qps: Directory<QpHandle>,
    pub(super) srqs: Directory<SrqHandle>,
}

/// A card whose firmware has its tables and is ready for objects.
#[pin_data]
pub(crate) struct Hca<F: Family> {
    pub(crate) card: Arc<Card>,
    pub(crate) limits: Limits,
    pub(crate) profile: KBox<Profile>,
    pub(crate) board: Board,
    pub(crate) firmware_version: Version,
    pub(super) kernel_uar: u32,
    pub(super) doorbells: Doorbells,
    #[pin]
    pub(super) listeners: IrqLock<Listeners<F>>,
    #[pin]
    allocators: Mutex<KBox<Allocators>>,
    // The card closes before `family` takes its tables away.
    _open: Undo,
    pub(super) family: F,
}

impl<F: Family> Hca<F> {
    /// Starts the firmware of a card that has just been reset.
    #[inline(never)]
    pub(crate) fn start(card: &Arc<Card>) -> Result<Arc<Self>> {
        let (family, setup) = F::start(card)?;
        card.log_capabilities(&setup.limits);
        {
            let mut session = card.session()?;
            let mut mailbox = session.staging();
            setup.profile.describe(&setup.limits, &mut mailbox);
            session.submit(Opcode::InitHca.into(), &mailbox.0)?;
        }
        card.watch_error_buffer();
        Self::assemble(card, family, setup)
    }

    /// Takes over a card that has accepted INIT_HCA.
    #[inline(never)]
    fn assemble(card: &Arc<Card>, family: KBox<F>, setup: KBox<Setup>) -> Result<Arc<Self>> {
        let open = Undo::new(card, Opcode::CloseHca, 0);
        let too_large = |error| card.blame_profile(error, &setup.profile);

        let board = card.ask(Query::Adapter, Board::parse)?;
        let allocators = Allocators::new(&setup).map_err(too_large)?;
        let kernel_uar = setup.kernel_uar();
        let doorbells =
            card.function
                .map(UAR_BAR, u64::from(kernel_uar) * PAGE_SIZE as u64, PAGE_SIZE)?;
        let listeners = Listeners {
            cqs: Directory::new(setup.profile[Table::Cq].count).map_err(too_large)?,
            qps: Directory::new(setup.profile[Table::Qp].count).map_err(too_large)?,
            srqs: Directory::new(setup.profile[Table::Srq].count)?,
        };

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
            firmware_version: firmware.version,
            kernel_uar,
            doorbells,
            listeners <- new_irq_lock!(listeners, "mthca::listeners"),
            allocators <- new_mutex!(allocators, "mthca::allocators"),
            _open: open,
            family: KBox::into_inner(family),
        }));
        Ok(hca.into())
    }

    /// Tells the firmware which QPs are QP0 and QP1, until the result is dropped.
    pub(crate) fn configure_special_qps(&self) -> Result<[Undo; 2]> {
        let configure = |general_services: bool| {
            let command = |qpn| {
                Opcode::ConfSpecialQp
                    .on(qpn)
                    .variant(general_services.into())
            };
            self.card
                .run(command(self.profile.special_qp(general_services, 1)), 0)?;
            Ok::<_, Error>(Undo::lenient(&self.card, command(0), 0))
        };
        Ok([configure(false)?, configure(true)?])
    }

    /// Takes 2^`order` translation segments, and returns the first.
    #[inline(always)]
    pub(super) fn take_segments(&self, order: u32) -> Result<u32> {
        let first = self.allocators.lock().segments.take(order);
        let first = first.ok_or_else(|| self.exhausted(Some(Table::Translations)))?;
        self.family
            .hold(&[(Table::Translations, first..first + (1 << order))])
            .inspect_err(|_| self.allocators.lock().segments.release(first, order))?;
        Ok(first)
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

    pub(super) fn release_segments(&self, first: u32, order: u32) {
        self.family
            .release(&[(Table::Translations, first..first + (1 << order))]);
        self.allocators.lock().segments.release(first, order);
    }

    /// Calls `visit` with the table entries that the object with this number occupies.
    #[inline(always)]
    fn with_claims<R>(
        &self,
        kind: Kind,
        number: u32,
        visit: impl FnOnce(&[Claim]) -> R,
    ) -> Option<R> {
        let claim = |table| {
            let index = self.index(table, number);
            (table, index..index + 1)
        };
        let table = match kind {
            Kind::Pd | Kind::Uar | Kind::Eq | Kind::Group => return None,
            Kind::Qp => {
                return Some(visit(
                    &[Table::Qp, Table::ExtendedQp, Table::Responses].map(claim),
                ))
            }
            Kind::Cq => Table::Cq,
            Kind::Srq => Table::Srq,
            Kind::Region => Table::Regions,
        };
        Some(visit(&[claim(table)]))
    }

    /// The entry of `table` that belongs to the object with this number.
    #[inline(always)]
    pub(super) fn index(&self, table: Table, number: u32) -> u32 {
        number & self.profile[table].count.wrapping_sub(1)
    }

    /// The bit of [`Allocators::special_qps`] for this number, if it has one.
    #[inline(always)]
    fn special_bit(&self, kind: Kind, number: u32) -> Option<u32> {
        let rank = number.wrapping_sub(self.profile.first_special_qp);
        (kind == Kind::Qp && rank < 4).then(|| 1 << rank)
    }

    fn release_number(&self, kind: Kind, number: u32) {
        let mut allocators = self.allocators.lock();
        match self.special_bit(kind, number) {
            Some(bit) => allocators.special_qps &= !bit,
            None => allocators.numbers[kind as usize].release(number),
        }
    }
}

/// The number of an object, with memory behind its contexts.
pub(crate) struct Number<F: Family> {
    pub(super) hca: Arc<Hca<F>>,
    value: u32,
    kind: Kind,
}

impl<F: Family> Number<F> {
    #[inline(always)]
    pub(super) fn new(hca: &Arc<Hca<F>>, kind: Kind) -> Result<Self> {
        let value = hca.allocators.lock().numbers[kind as usize].take();
        let value = value.ok_or_else(|| hca.exhausted(kind.table()))?;
        Self::backed(hca, kind, value)
    }

    /// The number of QP0 or QP1 of `port`, unless that QP exists.
    pub(super) fn special(hca: &Arc<Hca<F>>, general_services: bool, port: u8) -> Result<Self> {
        let value = hca.profile.special_qp(general_services, port);
        let bit = hca.special_bit(Kind::Qp, value).ok_or(EINVAL)?;
        let mut allocators = hca.allocators.lock();
        if allocators.special_qps & bit != 0 {
            return Err(EBUSY);
        }
        allocators.special_qps |= bit;
        drop(allocators);
        Self::backed(hca, Kind::Qp, value)
    }

    #[inline(always)]
    fn backed(hca: &Arc<Hca<F>>, kind: Kind, value: u32) -> Result<Self> {
        if let Some(Err(error)) = hca.with_claims(kind, value, |claims| hca.family.hold(claims)) {
            hca.release_number(kind, value);
            return Err(error);
        }
        Ok(Self {
            hca: hca.clone(),
            value,
            kind,
        })
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> u32 {
        self.value
    }
}

impl<F: Family> Drop for Number<F> {
    fn drop(&mut self) {
        let hca = &self.hca;
        hca.with_claims(self.kind, self.value, |claims| hca.family.release(claims));
        hca.release_number(self.kind, self.value);
    }
}
