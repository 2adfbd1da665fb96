// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use super::hca::{Hca, Number, ObjectType};
use crate::{
    hw::{
        command::Opcode,
        firmware::BadReply,
        mgm::{self, Mgm, MgmTable, Refusal},
    },
    transport::family::Family,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};
use support::ratelimited;

/// Why the table was not changed.
enum Failure {
    Refused(Refusal),
    Failed(Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Table<F: Family> {
    /// The overflow entries that are in use.
    overflow: RBTree<u32, Number<F>>,
    /// How often each QP has joined each group. The core counts a QP that joins under two LIDs
    /// twice, and the card once.
    joins: RBTree<([u8; 16], u32), u32>,
    hca: Arc<Hca<F>>,
}

impl<F: Family> MgmTable for Table<F> {
    type Error = Failure;

    fn buckets(&self) -> u32 {
        self.hca.profile.group_buckets()
    }

    fn hash(&mut self, gid: &[u8; 16]) -> Result<u32, Failure> {
        Ok((self.hca.card.submit(Opcode::MgidHash.into(), gid)? & 0xffff) as u32)
    }

    fn read(&mut self, index: u32) -> Result<Mgm, Failure> {
        // No sound chain leads to an entry that is not in use.
        if index >= self.buckets() && self.overflow.get(&index).is_none() {
            return Err(Refusal::Corrupt.into());
        }
        Ok(Mgm(self.hca.card.query(Opcode::ReadMgm.on(index))?))
    }

    fn write(&mut self, index: u32, entry: &Mgm) -> Result<(), Failure> {
        self.hca
            .card
            .submit(Opcode::WriteMgm.on(index), &entry.0 .0)?;
        Ok(())
    }

    fn take_overflow(&mut self) -> Result<u32, Failure> {
        let number = Number::new(&self.hca, ObjectType::Mgm)?;
        let index = number.get();
        self.overflow
            .try_create_and_insert(index, number, GFP_KERNEL)?;
        Ok(index)
    }

    fn release_overflow(&mut self, index: u32) {
        self.overflow.remove(&index);
    }
}

/// The card's multicast table.
pub(crate) struct MulticastTable<F: Family>(Pin<KBox<Mutex<Table<F>>>>);

impl<F: Family> MulticastTable<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>) -> Result<Self> {
        let table = Table {
            overflow: RBTree::new(),
            joins: RBTree::new(),
            hca: hca.clone(),
        };
        Ok(Self(KBox::pin_init(
            new_mutex!(table, "mthca::Groups"),
            GFP_KERNEL,
        )?))
    }

    pub(crate) fn attach(&self, gid: &[u8; 16], qpn: u32) -> Result {
        let mut table = self.0.lock();
        if let Some(joins) = table.joins.get_mut(&(*gid, qpn)) {
            *joins = joins.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        let record = RBTreeNode::new((*gid, qpn), 1, GFP_KERNEL)?;
        mgm::attach(&mut *table, gid, qpn).map_err(|failure| match failure {
            Failure::Refused(Refusal::Full) => ENOMEM,
            Failure::Refused(Refusal::Corrupt) => {
                table.hca.card.bad_reply(BadReply("multicast table"))
            }
            Failure::Refused(Refusal::ZeroGid | Refusal::NotMember) => EINVAL,
            Failure::Failed(error) => error,
        })?;
        table.joins.insert(record);
        Ok(())
    }

    /// Fails only if the QP has not joined, whatever the card says: the core never destroys a QP
    /// that it could not detach.
    pub(crate) fn detach(&self, gid: &[u8; 16], qpn: u32) -> Result {
        let mut table = self.0.lock();
        let joins = table.joins.get_mut(&(*gid, qpn)).ok_or(EINVAL)?;
        *joins -= 1;
        if *joins == 0 {
            table.joins.remove(&(*gid, qpn));
            if mgm::detach(&mut *table, gid, qpn).is_err() && !table.hca.card.has_failed() {
                ratelimited!(dev_warn!(
                    table.hca.card.device(),
                    "QP {qpn:#x} cannot leave a multicast group\n"
                ));
            }
        }
        Ok(())
    }
}
