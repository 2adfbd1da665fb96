// SPDX-License-Identifier: GPL-2.0

//! The free object numbers and MTT segments of a card, and the kernel's share of them.

use crate::{
    hw::{
        allocator::{Buddy, NumberAllocator},
        profile::{Profile, Table, EQS, PDS},
    },
    params::{kernel_share_of_regions, KERNEL_SHARE},
    transport::{numbers, setup::Setup, Bitmap},
};
use kernel::prelude::*;

/// On whose behalf an object is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Kernel,
    /// Anybody may open the device, so processes do not get the last entries of any table.
    Process,
}

/// What a number names.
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
    pub(super) fn table(self) -> Option<Table> {
        match self {
            Self::Cq => Some(Table::Cq),
            Self::Qp => Some(Table::Qp),
            Self::Mpt => Some(Table::Mpt),
            Self::Mgm => Some(Table::Mgm),
            Self::Pd | Self::Uar | Self::Eq | Self::Srq => None,
        }
    }

    /// How many of the last numbers `owner` cannot have.
    fn spared(self, owner: Owner, profile: &Profile) -> u32 {
        match self {
            _ if owner == Owner::Kernel => 0,
            Self::Pd => PDS / KERNEL_SHARE,
            Self::Cq => profile[Table::Cq].count / KERNEL_SHARE,
            Self::Qp => profile[Table::Qp].count / KERNEL_SHARE,
            Self::Srq => profile[Table::Srq].count / KERNEL_SHARE,
            Self::Mpt => profile[Table::Mpt].count / kernel_share_of_regions(),
            Self::Mgm => profile.group_buckets().div_ceil(KERNEL_SHARE),
            Self::Uar | Self::Eq => 0,
        }
    }
}

/// The bitmap's size is just over a power of two, which kmalloc would double, so it comes from
/// vmalloc.
type Segments = Buddy<VVec<u64>>;

#[inline(never)]
fn buddy(count: u32) -> Result<KBox<Segments>> {
    let bitmap = VVec::from_elem(0, Segments::words(count), GFP_KERNEL | __GFP_NOWARN)?;
    Ok(KBox::new(Buddy::new(bitmap, count), GFP_KERNEL)?)
}

pub(super) struct Allocators {
    /// In the order of [`ObjectType`].
    numbers: [NumberAllocator<Bitmap>; 8],
    /// A bit for each of the four special QPs that exists.
    pub(super) special_qps: u32,
    segments: KBox<Segments>,
    /// The kernel's share has an allocator of its own, so that no process can fragment it.
    kernel_segments: KBox<Segments>,
    first_kernel_segment: u32,
}

impl Allocators {
    #[inline(never)]
    pub(super) fn new(setup: &Setup) -> Result<KBox<Self>> {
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
        let all = count(Table::Mtt);
        let share = all.div_ceil(kernel_share_of_regions());
        let allocators = try_init!(Self {
            numbers <- pin_init::init_array_from_fn(|kind| {
                let (count, reserved, bits) = shapes[kind];
                numbers(count, reserved, bits)
            }),
            special_qps: 0,
            segments: buddy(all)?,
            kernel_segments: buddy(share)?,
            first_kernel_segment: all - share,
        });
        let mut allocators = KBox::init(allocators, GFP_KERNEL)?;
        let [low, high] = [profile.reserved_segments.next_power_of_two(), share].map(u32::ilog2);
        allocators.segments.set_aside(all, low, high);
        Ok(allocators)
    }

    pub(super) fn take(
        &mut self,
        kind: ObjectType,
        owner: Owner,
        profile: &Profile,
    ) -> Option<u32> {
        self.numbers[kind as usize].take_sparing(kind.spared(owner, profile))
    }

    /// Takes an even MPT number and the one after it, and returns the first.
    pub(super) fn take_mpt_pair(&mut self, owner: Owner, profile: &Profile) -> Option<u32> {
        let kind = ObjectType::Mpt;
        self.numbers[kind as usize].take_pair(kind.spared(owner, profile))
    }

    pub(super) fn release(&mut self, kind: ObjectType, number: u32) {
        self.numbers[kind as usize].release(number);
    }

    /// Takes 2^`order` MTT segments, and returns the first.
    pub(super) fn take_segments(&mut self, order: u32, owner: Owner) -> Option<u32> {
        self.segments.take(order).or_else(|| {
            let first = (owner == Owner::Kernel).then(|| self.kernel_segments.take(order))?;
            Some(self.first_kernel_segment + first?)
        })
    }

    pub(super) fn release_segments(&mut self, first: u32, order: u32) {
        match first.checked_sub(self.first_kernel_segment) {
            Some(first) => self.kernel_segments.release(first, order),
            None => self.segments.release(first, order),
        }
    }
}
