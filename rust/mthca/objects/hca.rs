// SPDX-License-Identifier: GPL-2.0

//! The running adapter, and the numbers of its objects.

use super::table::ObjectTable;
use crate::{
    hw::{
        allocator::{Buddy, NumberAllocator},
        command::Opcode,
        firmware::{Board, Limits, Version},
        profile::{Profile, Table, EQS, PDS},
    },
    transport::{
        card::{Card, UAR_BAR},
        command::Undo,
        dump::Query,
        family::{Doorbells, Family, IcmRange, Setup},
        numbers, Bitmap,
    },
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex, UniqueArc},
};
use rdma::{CqHandle, QpHandle, SrqHandle};
use support::{new_irq_lock, ratelimited, sync::IrqLock};

/// What a [`Number`] names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ObjectType {
    Pd,
    Uar,
    Eq,
    Cq,
    Qp,
    Srq,
    Mpt,
    /// An overflow entry of the multicast table.
    Mgm,
}

impl ObjectType {
    /// The table with an entry for each number, if the administrator chooses its size.
    fn table(self) -> Option<Table> {
        match self {
            Self::Cq => Some(Table::Cq),
            Self::Qp => Some(Table::Qp),
            Self::Mpt => Some(Table::Mpt),
            Self::Mgm => Some(Table::Mgm),
            Self::Pd | Self::Uar | Self::Eq | Self::Srq => None,
        }
    }
}

struct Allocators {
    /// In the order of [`ObjectType`].
    numbers: [NumberAllocator<Bitmap>; 8],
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
            (count(Table::Mpt), reserved.mpts, 32),
            (count(Table::Mgm), profile.group_buckets(), 0),
        ];
        // The bitmap is just over a power of two, which kmalloc would double.
        let words = Buddy::<VVec<u64>>::words(count(Table::Mtt));
        let bitmap = VVec::from_elem(0, words, GFP_KERNEL | __GFP_NOWARN)?;
        let allocators = try_init!(Self {
            numbers <- pin_init::init_array_from_fn(|kind| {
                let (count, reserved, bits) = shapes[kind];
                numbers(count, reserved, bits)
            }),
            special_qps: 0,
            segments: Buddy::new(bitmap, count(Table::Mtt)),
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
pub(super) struct Listeners {
    pub(super) cqs: ObjectTable<CqHandle>,
    pub(super) qps: ObjectTable<QpHandle>,
    pub(super) srqs: ObjectTable<SrqHandle>,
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
    pub(super) listeners: IrqLock<Listeners>,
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
            let mut cmd = card.command_slot()?;
            let mut mailbox = cmd.staging();
            setup.profile.describe(&setup.limits, &mut mailbox);
            cmd.submit(Opcode::InitHca.into(), &mailbox.0)?;
        }
        card.watch_error_buffer();
        Self::assemble(card, family, setup)
    }

    /// Takes over a card that has accepted INIT_HCA.
    #[inline(never)]
    fn assemble(card: &Arc<Card>, family: KBox<F>, setup: KBox<Setup>) -> Result<Arc<Self>> {
        let open = Undo::new(card, Opcode::CloseHca, 0);
        let too_large = |error| card.report_no_memory(error, &setup.profile);

        let board = card.ask(Query::Adapter, Board::parse)?;
        let allocators = Allocators::new(&setup).map_err(too_large)?;
        let kernel_uar = setup.kernel_uar();
        let doorbells =
            card.function
                .map(UAR_BAR, u64::from(kernel_uar) * PAGE_SIZE as u64, PAGE_SIZE)?;
        let listeners = Listeners {
            cqs: ObjectTable::new(setup.profile[Table::Cq].count).map_err(too_large)?,
            qps: ObjectTable::new(setup.profile[Table::Qp].count).map_err(too_large)?,
            srqs: ObjectTable::new(setup.profile[Table::Srq].count)?,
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
                    .op_modifier(general_services.into())
            };
            self.card
                .run(command(self.profile.special_qp(general_services, 1)), 0)?;
            Ok::<_, Error>(Undo::lenient(&self.card, command(0), 0))
        };
        Ok([configure(false)?, configure(true)?])
    }

    /// Takes 2^`order` MTT segments, and returns the first.
    pub(super) fn alloc_mtt(&self, order: u32) -> Result<u32> {
        let first = self.allocators.lock().segments.take(order);
        let first = first.ok_or_else(|| self.exhausted(Some(Table::Mtt)))?;
        self.family
            .get_icm(&[(Table::Mtt, first..first + (1 << order))])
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

    pub(super) fn free_mtt(&self, first: u32, order: u32) {
        self.family
            .put_icm(&[(Table::Mtt, first..first + (1 << order))]);
        self.allocators.lock().segments.release(first, order);
    }

    /// Calls `visit` with the table entries that the object with this number occupies.
    fn with_icm_ranges<R>(
        &self,
        kind: ObjectType,
        number: u32,
        visit: impl FnOnce(&[IcmRange]) -> R,
    ) -> Option<R> {
        let range = |table| {
            let index = self.index(table, number);
            (table, index..index + 1)
        };
        let table = match kind {
            ObjectType::Pd | ObjectType::Uar | ObjectType::Eq | ObjectType::Mgm => return None,
            ObjectType::Qp => return Some(visit(&[Table::Qp, Table::Eqp, Table::Rdb].map(range))),
            ObjectType::Cq => Table::Cq,
            ObjectType::Srq => Table::Srq,
            ObjectType::Mpt => Table::Mpt,
        };
        Some(visit(&[range(table)]))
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

    fn release_number(&self, kind: ObjectType, number: u32) {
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
    kind: ObjectType,
}

impl<F: Family> Number<F> {
    pub(super) fn new(hca: &Arc<Hca<F>>, kind: ObjectType) -> Result<Self> {
        let value = hca.allocators.lock().numbers[kind as usize].take();
        let value = value.ok_or_else(|| hca.exhausted(kind.table()))?;
        Self::backed(hca, kind, value)
    }

    /// An even MPT number, and the one after it.
    pub(super) fn mpt_pair(hca: &Arc<Hca<F>>) -> Result<[Self; 2]> {
        let even = hca.allocators.lock().numbers[ObjectType::Mpt as usize].take_pair();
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

    fn backed(hca: &Arc<Hca<F>>, kind: ObjectType, value: u32) -> Result<Self> {
        if let Some(Err(error)) =
            hca.with_icm_ranges(kind, value, |ranges| hca.family.get_icm(ranges))
        {
            hca.release_number(kind, value);
            return Err(error);
        }
        Ok(Self {
            hca: hca.clone(),
            value,
            kind,
        })
    }

    pub(crate) fn get(&self) -> u32 {
        self.value
    }
}

impl<F: Family> Drop for Number<F> {
    fn drop(&mut self) {
        let hca = &self.hca;
        hca.with_icm_ranges(self.kind, self.value, |ranges| hca.family.put_icm(ranges));
        hca.release_number(self.kind, self.value);
    }
}
