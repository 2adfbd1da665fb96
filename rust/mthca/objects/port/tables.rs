// SPDX-License-Identifier: GPL-2.0

//! The driver's copy of each port's PortInfo and tables.
//!
//! It saves a command for all but the first entry of a block. It also answers while the card is
//! stopped, since ib_core passes no event on unless it can query the port.

use super::{agent, Ports};
use crate::transport::channel::Channel;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Full},
};
use mad::{AttributeId, Gid, Guid, Mad, Pkey, PortInfo, PortNumber};

/// The bytes of one block of a table.
const BLOCK: usize = 64;
/// The most entries that a table has.
const ENTRIES: usize = 128;

/// A table of `N` bytes, as the agent has last given each block of it.
#[derive(Zeroable)]
struct TableCopy<const N: usize> {
    bytes: [u8; N],
    /// A bit for each block that cannot have changed since it was read.
    fresh: u32,
}

#[derive(Zeroable)]
pub(super) struct Tables {
    /// The value of [`Ports::generation`] when the fresh blocks were read.
    generation: u32,
    info: [u8; 64],
    is_prefix_fresh: bool,
    guids: TableCopy<{ ENTRIES * size_of::<Guid>() }>,
    pkeys: TableCopy<{ ENTRIES * size_of::<Pkey>() }>,
}

impl Tables {
    /// Marks every block as stale, if a table may have changed since it was read.
    fn expire(&mut self, ports: &Ports) {
        let generation = ports.generation.load(Acquire);
        if self.generation != generation {
            (self.generation, self.is_prefix_fresh) = (generation, false);
            (self.guids.fresh, self.pkeys.fresh) = (0, 0);
        }
    }
}

impl Ports {
    /// Reads the port's PortInfo. Its counters and states change without an event, so it is read
    /// each time.
    pub(super) fn fetch_info(
        &self,
        channel: Channel<'_>,
        tables: &mut Tables,
        port: PortNumber,
    ) -> Result<PortInfo> {
        tables.expire(self);
        tables.info = agent::get(channel, port, AttributeId::PORT_INFO, port.0.into())?;
        tables.is_prefix_fresh = true;
        let info = PortInfo(tables.info);
        self.learn(port, &info).map(|()| info)
    }

    /// The port's PortInfo. While the card is away, that of a port without a link.
    pub(crate) fn info(&self, port: PortNumber) -> Result<PortInfo> {
        let record = &mut self.records.lock()[self.index(port)?];
        let channel = self.card.ready_channel();
        match self.fetch_info(channel, &mut record.tables, port) {
            Err(_) if !channel.is_live() => {
                let mut info = PortInfo(record.tables.info).disabled();
                info.set_capability_mask(record.link.capabilities(info.capability_mask()));
                Ok(info)
            }
            info => info,
        }
    }

    /// Entry `index` of a table. If the agent refuses its block, as it may before INIT_IB, it is
    /// zero.
    #[inline(never)]
    fn entry<const N: usize, const SIZE: usize>(
        &self,
        copy: &mut TableCopy<N>,
        port: PortNumber,
        table: AttributeId,
        index: u16,
    ) -> Result<[u8; SIZE]> {
        let (channel, offset) = (self.card.ready_channel(), usize::from(index) * SIZE);
        let number = offset / BLOCK;
        let block = copy.bytes.chunks_exact_mut(BLOCK).nth(number);
        let block = block.ok_or(EINVAL)?;
        if copy.fresh & (1 << number) == 0 {
            let mut reply = Mad::zeroed();
            let asked = agent::ask(channel, port, table, number as u32, &mut reply);
            match asked {
                Ok(true) => block.copy_from_slice(&reply.smp_data()),
                Ok(false) => {
                    block.fill(0);
                    self.link_states[self.index(port)?]
                        .has_gaps
                        .xchg(true, Full);
                }
                Err(error) => channel.excuse(Err(error))?,
            }
            copy.fresh |= u32::from(asked.is_ok()) << number;
        }
        block[offset % BLOCK..].first_chunk().copied().ok_or(EINVAL)
    }

    pub(crate) fn gid(&self, port: PortNumber, index: u16) -> Result<Gid> {
        let tables = &mut self.records.lock()[self.index(port)?].tables;
        tables.expire(self);
        if !tables.is_prefix_fresh {
            let channel = self.card.ready_channel();
            channel.excuse(self.fetch_info(channel, tables, port).map(drop))?;
        }
        let guid = self.entry(&mut tables.guids, port, AttributeId::GUID_INFO, index)?;
        let prefix = PortInfo(tables.info).gid_prefix();
        Ok(Gid::new(prefix, Guid(u64::from_be_bytes(guid))))
    }

    pub(crate) fn pkey(&self, port: PortNumber, index: u16) -> Result<Pkey> {
        let tables = &mut self.records.lock()[self.index(port)?].tables;
        tables.expire(self);
        let pkey = self.entry(&mut tables.pkeys, port, AttributeId::PKEY_TABLE, index)?;
        Ok(Pkey(u16::from_be_bytes(pkey)))
    }
}
