// SPDX-License-Identifier: GPL-2.0

//! The multicast group table (MGM): a hash table with chained overflow entries (AMGM).

use mad::{fields, Block, Field, Words};

/// The QPs that one group holds.
pub(crate) const MAX_MEMBERS: usize = 56;

fields! {
    NEXT = 0x00[31:6];
}
const GID: usize = 0x10;
const MEMBERS: usize = 0x20;
const VALID: u32 = 1 << 31;

/// Whether `gid` has one of the two signatures of IPoIB's groups (RFC 4391).
pub(crate) fn is_ipoib(gid: &[u8; 16]) -> bool {
    matches!(gid, [0xff, _, 0x40 | 0x60, 0x1b, ..])
}

/// One entry of the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mgm(pub(crate) Block<0x100>);

impl Mgm {
    fn gid(&self) -> [u8; 16] {
        self.0.bytes(GID)
    }

    fn member(index: usize) -> Field {
        Field::word(MEMBERS + 4 * index)
    }

    /// The members, which are packed at the front.
    fn members(&self) -> impl Iterator<Item = u32> + '_ {
        (0..MAX_MEMBERS)
            .map(|index| self.0.get(Self::member(index)))
            .take_while(|word| word & VALID != 0)
            .map(|word| word & !VALID)
    }
}

/// Access to the table, and to the pool of overflow entries.
pub(crate) trait MgmTable {
    type Error: From<Refusal>;

    /// The number of hash buckets. As many overflow entries follow them.
    fn buckets(&self) -> u32;
    /// How many QPs the group `gid` may have once the one that is joining has joined.
    fn room(&self, _gid: &[u8; 16]) -> usize {
        MAX_MEMBERS
    }
    fn hash(&mut self, gid: &[u8; 16]) -> Result<u32, Self::Error>;
    fn read(&mut self, index: u32, entry: &mut Mgm) -> Result<(), Self::Error>;
    fn write(&mut self, index: u32, entry: &Mgm) -> Result<(), Self::Error>;
    fn take_overflow(&mut self) -> Result<u32, Self::Error>;
    /// `index` may have come from the card.
    fn release_overflow(&mut self, index: u32);
}

/// Why a QP cannot join or leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The GID is zero, which marks an unused entry.
    ZeroGid,
    Full,
    NotMember,
    /// The card's hash or chain leads outside the table, or in a circle.
    Corrupt,
}

/// Where a search ended: at the group, at an unused bucket, or at the end of the chain. It has the
/// index of that entry, and the index of the one before it in the chain.
type Place = (u32, Option<u32>);

fn next_of<S: MgmTable>(store: &S, entry: &Mgm) -> Result<Option<u32>, Refusal> {
    match entry.0.get(NEXT) {
        0 => Ok(None),
        next if (store.buckets()..2 * store.buckets()).contains(&next) => Ok(Some(next)),
        _ => Err(Refusal::Corrupt),
    }
}

/// Leaves the contents of the place in `entry`, which is too large to be moved about.
fn search<S: MgmTable>(store: &mut S, gid: &[u8; 16], entry: &mut Mgm) -> Result<Place, S::Error> {
    if *gid == [0; 16] {
        return Err(Refusal::ZeroGid.into());
    }
    let mut index = store.hash(gid)?;
    if index >= store.buckets() {
        return Err(Refusal::Corrupt.into());
    }
    let mut previous = None;
    // Brent's cycle detection: a chain that loops returns to the mark within twice the loop's
    // length.
    let mut mark = index;
    for step in 1..=store.buckets() + 1 {
        store.read(index, entry)?;
        let unused = entry.gid() == [0; 16];
        if unused && previous.is_some() {
            break;
        }
        let next = match unused || entry.gid() == *gid {
            true => None,
            false => next_of(store, entry)?,
        };
        match next {
            None => return Ok((index, previous)),
            Some(next) if next == mark => break,
            Some(next) => (previous, index) = (Some(index), next),
        }
        if step.is_power_of_two() {
            mark = index;
        }
    }
    Err(Refusal::Corrupt.into())
}

/// Makes QP `qpn` a member of the group `gid`.
pub(crate) fn attach<S: MgmTable>(store: &mut S, gid: &[u8; 16], qpn: u32) -> Result<(), S::Error> {
    let mut entry = Mgm::default();
    let (index, _) = search(store, gid, &mut entry)?;
    if entry.gid() == *gid {
        if entry.members().any(|member| member == qpn) {
            return Ok(());
        }
        let count = entry.members().count();
        if count >= store.room(gid) {
            return Err(Refusal::Full.into());
        }
        entry.0.set(Mgm::member(count), VALID | qpn);
        return store.write(index, &entry);
    }

    let mut group = Mgm::default();
    group.0.set_bytes(GID, gid).set(Mgm::member(0), VALID | qpn);
    if entry.gid() == [0; 16] {
        return store.write(index, &group);
    }

    // The new entry is complete before the chain leads to it.
    let overflow = store.take_overflow()?;
    entry.0.set(NEXT, overflow);
    store
        .write(overflow, &group)
        .and_then(|()| store.write(index, &entry))
        .inspect_err(|_| store.release_overflow(overflow))
}

/// Takes QP `qpn` out of the group `gid`, and the group out of the table if that empties it.
pub(crate) fn detach<S: MgmTable>(store: &mut S, gid: &[u8; 16], qpn: u32) -> Result<(), S::Error> {
    let mut entry = Mgm::default();
    let (index, previous) = search(store, gid, &mut entry)?;
    let position = entry.members().position(|member| member == qpn);
    let position = position
        .filter(|_| entry.gid() == *gid)
        .ok_or(Refusal::NotMember)?;

    let last = entry.members().count() - 1;
    let moved = entry.0.get(Mgm::member(last));
    entry
        .0
        .set(Mgm::member(position), moved)
        .set(Mgm::member(last), 0u32);
    if last > 0 {
        return store.write(index, &entry);
    }

    let next = next_of(store, &entry)?;
    let (rewritten, freed) = match (previous, next) {
        (None, None) => {
            entry = Mgm::default();
            (index, None)
        }
        // A bucket cannot be unlinked, so its successor moves in.
        (None, Some(next)) => store.read(next, &mut entry).map(|()| (index, Some(next)))?,
        (Some(previous), _) => {
            store.read(previous, &mut entry)?;
            entry.0.set(NEXT, next.unwrap_or(0));
            (previous, Some(index))
        }
    };
    store.write(rewritten, &entry)?;
    if let Some(freed) = freed {
        store.release_overflow(freed);
    }
    Ok(())
}
