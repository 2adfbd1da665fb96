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
use support::reclaim::without_io;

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
    const ALL: [Self; 8] = {
        use ObjectType::*;
        [Pd, Uar, Eq, Cq, Qp, Srq, Mpt, Mgm]
    };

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

    /// How many of the last numbers a process cannot have.
    fn spared(self, profile: &Profile) -> u32 {
        match self {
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

/// A block of 2^`order` MTT segments.
#[derive(Clone, Copy)]
pub(super) struct MttBlock {
    pub(super) first: u32,
    pub(super) order: u32,
}

/// Which process has a PD's number, and how many of its objects keep that.
#[derive(Clone, Copy, Default)]
struct PdUse {
    number: u32,
    uar: u32,
    users: u32,
}

pub(super) struct Allocators {
    /// In the order of [`ObjectType`].
    numbers: [NumberAllocator<Bitmap>; 8],
    /// [`ObjectType::spared`], in the same order.
    spared: [u32; 8],
    /// By the index of each PD's number. It grows to the highest that a process has had.
    user_pds: KVVec<PdUse>,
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
            spared: ObjectType::ALL.map(|kind| kind.spared(profile)),
            user_pds: KVVec::new(),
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

    /// How many of the last numbers `owner` cannot have.
    fn spared(&self, kind: ObjectType, owner: Owner) -> u32 {
        match owner {
            Owner::Kernel => 0,
            Owner::Process => self.spared[kind as usize],
        }
    }

    #[inline]
    pub(super) fn take(&mut self, kind: ObjectType, owner: Owner) -> Option<u32> {
        let spared = self.spared(kind, owner);
        self.numbers[kind as usize].take_sparing(spared)
    }

    /// Takes an even MPT number and the one after it, and returns the first.
    pub(super) fn take_mpt_pair(&mut self, owner: Owner) -> Option<u32> {
        let spared = self.spared(ObjectType::Mpt, owner);
        self.numbers[ObjectType::Mpt as usize].take_pair(spared)
    }

    #[inline]
    pub(super) fn release(&mut self, kind: ObjectType, number: u32) {
        self.numbers[kind as usize].release(number);
    }

    /// Takes a PD's number for the process that has `uar`, with one user.
    #[inline]
    pub(super) fn take_user_pd(&mut self, uar: u32) -> Option<u32> {
        let number = self.take(ObjectType::Pd, Owner::Process)?;
        let (index, users) = ((number % PDS) as usize, 1);
        if index >= self.user_pds.len() {
            self.grow_user_pds(index);
        }
        let Some(entry) = self.user_pds.get_mut(index) else {
            self.release(ObjectType::Pd, number);
            return None;
        };
        *entry = PdUse { number, uar, users };
        Some(number)
    }

    /// Makes room for the PD at `index`, unless there is no memory.
    #[cold]
    #[inline(never)]
    fn grow_user_pds(&mut self, index: usize) {
        let missing = (index + 1).next_power_of_two().max(64) - self.user_pds.len();
        let flags = GFP_KERNEL | __GFP_NOWARN;
        // Recovery takes the lock of the allocators.
        let _ = without_io(|| self.user_pds.extend_with(missing, PdUse::default(), flags));
    }

    /// Adds a user to the PD with this `number`, if the process that has `uar` has that.
    pub(super) fn share_user_pd(&mut self, number: u32, uar: u32) -> Result {
        let entry = self.user_pds.get_mut((number % PDS) as usize);
        let is_own = |it: &&mut PdUse| it.users != 0 && (it.number, it.uar) == (number, uar);
        entry.filter(is_own).ok_or(EINVAL)?.users += 1;
        Ok(())
    }

    /// Takes a user from a process's PD. The last frees its number.
    #[inline]
    pub(super) fn release_user_pd(&mut self, number: u32) {
        if let Some(entry) = self.user_pds.get_mut((number % PDS) as usize) {
            entry.users -= 1;
            if entry.users == 0 {
                self.release(ObjectType::Pd, number);
            }
        }
    }

    /// Takes 2^`order` MTT segments, and returns the first.
    pub(super) fn take_segments(&mut self, order: u32, owner: Owner) -> Option<u32> {
        self.segments.take(order).or_else(|| {
            let first = (owner == Owner::Kernel).then(|| self.kernel_segments.take(order))?;
            Some(self.first_kernel_segment + first?)
        })
    }

    pub(super) fn release_segments(&mut self, MttBlock { first, order }: MttBlock) {
        match first.checked_sub(self.first_kernel_segment) {
            Some(first) => self.kernel_segments.release(first, order),
            None => self.segments.release(first, order),
        }
    }
}
