// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use super::{
    hca::{Hca, Number},
    numbers::{ObjectType, Owner},
};
use crate::{
    hw::{
        command::Opcode,
        firmware::{BadReply, MAX_PORTS},
        mgm::{self, Mgm, MgmTable, Refusal, MAX_MEMBERS},
    },
    transport::{
        channel::{Channel, Epoch},
        family::Family,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};
use support::{ratelimited, reclaim::without_io};

/// The error of [`Refusal::Corrupt`], until it has been logged. No command fails with it.
const CORRUPT: Error = EDOM;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => ENOMEM,
            Refusal::Corrupt => CORRUPT,
            Refusal::ZeroGid | Refusal::NotMember => EINVAL,
        }
    }
}

/// The card's table, as a change on behalf of `owner` sees it.
struct Editor<'a, F: Family> {
    hca: &'a Arc<Hca<F>>,
    channel: Channel<'a>,
    overflow: &'a mut RBTree<u32, Number<F>>,
    owner: Owner,
}

impl<F: Family> Editor<'_, F> {
    fn attach(&mut self, gid: &[u8; 16], qpn: u32) -> Result {
        mgm::attach(self, gid, qpn).map_err(|error| match error {
            CORRUPT => self.hca.card.bad_reply(BadReply("multicast table")),
            _ => error,
        })
    }
}

impl<F: Family> MgmTable for Editor<'_, F> {
    type Error = Error;

    /// Processes leave a place in each of IPoIB's groups for the interface of each port.
    fn room(&self, gid: &[u8; 16]) -> usize {
        match self.owner == Owner::Process && mgm::is_ipoib(gid) {
            true => MAX_MEMBERS - MAX_PORTS,
            false => MAX_MEMBERS,
        }
    }

    fn buckets(&self) -> u32 {
        self.hca.profile.group_buckets()
    }

    fn hash(&mut self, gid: &[u8; 16]) -> Result<u32> {
        Ok((self.channel.submit(Opcode::MgidHash.into(), gid)? & 0xffff) as u32)
    }

    fn read(&mut self, index: u32, entry: &mut Mgm) -> Result {
        // Only a corrupt chain leads to an overflow entry that is not in use.
        if index >= self.buckets() && self.overflow.get(&index).is_none() {
            return Err(Refusal::Corrupt.into());
        }
        (self.channel.command_slot()?).query(Opcode::ReadMgm.on(index), &mut entry.0 .0)
    }

    fn write(&mut self, index: u32, entry: &Mgm) -> Result {
        self.channel
            .submit(Opcode::WriteMgm.on(index), &entry.0 .0)?;
        Ok(())
    }

    fn take_overflow(&mut self) -> Result<u32> {
        let number = Number::new(self.hca, ObjectType::Mgm, self.owner)?;
        let index = number.get();
        without_io(|| {
            self.overflow
                .try_create_and_insert(index, number, GFP_KERNEL)
        })?;
        Ok(index)
    }

    fn release_overflow(&mut self, index: u32) {
        self.overflow.remove(&index);
    }
}

/// A QP's membership of a group.
struct Join {
    /// How often the QP has joined. ib_core counts a join under each LID, and the card only one.
    count: u32,
    owner: Owner,
    /// When the card was told of it.
    epoch: Epoch,
}

struct Groups<F: Family> {
    /// The overflow entries that are in use.
    overflow: RBTree<u32, Number<F>>,
    joins: RBTree<([u8; 16], u32), Join>,
    /// The epoch in which the card's table agrees with `joins`.
    epoch: Epoch,
}

/// The card's multicast table.
pub(crate) struct MulticastTable<F: Family> {
    /// Recovery takes this lock, so no allocation under it may wait for I/O.
    groups: Pin<KBox<Mutex<Groups<F>>>>,
    hca: Arc<Hca<F>>,
}

impl<F: Family> MulticastTable<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>) -> Result<Self> {
        let groups = Groups {
            overflow: RBTree::new(),
            joins: RBTree::new(),
            epoch: Epoch::NEVER,
        };
        Ok(Self {
            groups: KBox::pin_init(new_mutex!(groups, "mthca::Groups"), GFP_KERNEL)?,
            hca: hca.clone(),
        })
    }

    fn editor<'a>(
        &'a self,
        overflow: &'a mut RBTree<u32, Number<F>>,
        epoch: Epoch,
        owner: Owner,
    ) -> Editor<'a, F> {
        Editor {
            hca: &self.hca,
            channel: self.hca.card.channel(epoch),
            overflow,
            owner,
        }
    }

    /// Enters the kernel's QPs in the empty table of a card that has been reset.
    pub(crate) fn install(&self, channel: Channel<'_>) -> Result {
        let groups = &mut *self.groups.lock();
        (groups.overflow, groups.epoch) = (RBTree::new(), channel.epoch);
        let mut editor = self.editor(&mut groups.overflow, channel.epoch, Owner::Kernel);
        let joins = groups.joins.iter_mut();
        for ((gid, qpn), join) in joins.filter(|(_, join)| join.owner == Owner::Kernel) {
            editor.attach(gid, *qpn)?;
            join.epoch = channel.epoch;
        }
        Ok(())
    }

    /// Has QP `qpn` join a group. It belongs to the process of epoch `user`, or to the kernel.
    pub(crate) fn attach(&self, gid: &[u8; 16], qpn: u32, user: Option<Epoch>) -> Result {
        if *gid == [0; 16] {
            return Err(EINVAL);
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let groups = &mut *self.groups.lock();
        let (owner, epoch) = user.map_or((Owner::Kernel, groups.epoch), |it| (Owner::Process, it));
        let channel = self.hca.card.channel(epoch);
        if owner == Owner::Process {
            channel.check()?;
        }
        if let Some(join) = groups.joins.get_mut(&(*gid, qpn)) {
            join.count = join.count.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        channel.excuse(
            self.editor(&mut groups.overflow, epoch, owner)
                .attach(gid, qpn),
        )?;
        let join = Join {
            count: 1,
            owner,
            epoch,
        };
        groups.joins.insert(node.into_node((*gid, qpn), join));
        Ok(())
    }

    /// Takes QP `qpn` out of a group. Fails only if the QP has not joined, whatever the card says,
    /// since ib_core never destroys a QP that it could not detach.
    pub(crate) fn detach(&self, gid: &[u8; 16], qpn: u32) -> Result {
        let groups = &mut *self.groups.lock();
        let join = groups.joins.get_mut(&(*gid, qpn)).ok_or(EINVAL)?;
        join.count -= 1;
        if join.count == 0 {
            let mut editor = self.editor(&mut groups.overflow, join.epoch, join.owner);
            groups.joins.remove(&(*gid, qpn));
            if mgm::detach(&mut editor, gid, qpn).is_err() && editor.channel.is_live() {
                ratelimited!(dev_warn!(
                    self.hca.card.device(),
                    "QP {qpn:#x} cannot leave a multicast group\n"
                ));
            }
        }
        Ok(())
    }
}
