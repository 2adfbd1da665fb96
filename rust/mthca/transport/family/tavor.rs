// SPDX-License-Identifier: GPL-2.0

//! Cards that keep their contexts in memory of their own, and learn of all work by doorbell.

use super::*;
use crate::{
    hw::{
        allocator::NumberAllocator,
        command::{Opcode, Status},
        firmware::{local_memory_start, srq_configuration, Feature},
        profile::{Extent, MTT_BYTES},
        wqe::{ud, EE_NDS, NDA_OP, NEXT_DBD, NEXT_IS_RECV},
    },
    params,
    transport::{
        card::{offset_in, MEMORY_BAR},
        channel::Placement,
        command::{Input, Output, MAILBOX},
        numbers, Bitmap,
    },
};
use kernel::sizes::SZ_4K;
use mad::join;
use support::{
    dma::{Pool, PoolBuffer},
    error::EOPNOTSUPP,
    new_irq_lock,
    sync::IrqLock,
};

/// In BAR0: the low word of the register with a bit for each EQ that has raised INTx.
const EVENT_CAUSE: usize = 0x8_0704;
const CLEAR_EVENT_CAUSE: usize = 0x8_070c;
const CLEAR_INTERRUPT: usize = 0xf_00d8;

// What a doorbell of an EQ or a CQ asks for, in the top byte.
const EQ_ARM: u32 = 2 << 24;
const EQ_DISARM_CQ: u32 = 3 << 24;
const EQ_SET_CONSUMER: u32 = 4 << 24;
const CQ_ADD_TO_CONSUMER: u32 = 1 << 24;
const CQ_ARM: u32 = 2 << 24;
const CQ_ARM_SOLICITED: u32 = 3 << 24;

const AV_SIZE: usize = size_of::<Av>();

/// The table of address vectors in the card's memory.
#[pin_data]
struct UdavTable {
    extent: Extent,
    memory: Mmio,
    #[pin]
    free: IrqLock<NumberAllocator<Bitmap>>,
}

/// An entry of [`UdavTable`].
struct Udav {
    table: Arc<UdavTable>,
    index: u32,
    /// A reset wipes the table, and the next datagram that needs the entry writes it again.
    contents: Av,
    placement: Placement,
}

impl Udav {
    /// Writes the entry to the card. Two QPs may do this at once, which does no harm.
    #[cold]
    #[inline(never)]
    fn write(&self, epoch: Epoch) -> Result {
        let offset = self.index as usize * AV_SIZE;
        self.table.memory.write_bytes(offset, &self.contents.0)?;
        // Another CPU's doorbell must not overtake the entry.
        support::sync::wmb();
        self.placement.set(epoch);
        Ok(())
    }
}

impl Drop for Udav {
    fn drop(&mut self) {
        self.table.free.lock().release(self.index);
    }
}

/// An address vector where the card can fetch it: in the card's memory or in the host's.
pub(crate) struct AvRef {
    lkey: u32,
    address: u64,
    on_card: Option<Udav>,
    _in_host: Option<PoolBuffer>,
}

pub(crate) struct Tavor {
    card: Arc<Card>,
    mtt_base: u64,
    /// The MTT, unless the card's memory is hidden.
    mtt: Option<Arc<Mmio>>,
    /// The MPT, if it is visible and wanted for fast registration.
    mpt: Option<Arc<Mmio>>,
    udav_table: Option<Arc<UdavTable>>,
    av_pool: Arc<Pool>,
    /// Where the card's own memory begins.
    memory_start: u64,
    enabled: Undo,
}

impl Tavor {
    #[inline(never)]
    fn new(
        card: &Arc<Card>,
        profile: &Profile,
        memory_start: u64,
        enabled: Undo,
    ) -> Result<KBox<Self>> {
        // Maps a table, unless the card's memory is hidden.
        let map = |table: Table| {
            let (bar, extent) = (card.function.bar(MEMORY_BAR)?, profile[table]);
            let mapped = card.function.map(
                MEMORY_BAR,
                offset_in(bar, extent.base),
                extent.bytes as usize,
            );
            Some(
                mapped
                    .inspect_err(|_| dev_err!(card.device(), "cannot map the {table:?} in BAR4\n")),
            )
        };
        let udav_table = map(Table::Udav).map(|memory| {
            let extent = profile[Table::Udav];
            let (memory, free) = (memory?, numbers(extent.count, 0, 0)?);
            Arc::pin_init(
                pin_init!(UdavTable { extent, memory, free <- new_irq_lock!(free) }),
                GFP_KERNEL,
            )
        });

        let share = |table| {
            map(table)
                .map(|it| Ok::<_, Error>(Arc::new(it?, GFP_KERNEL)?))
                .transpose()
        };
        let mpt = match params::FAST_REGISTRATION.get() {
            0 => None,
            _ => share(Table::Mpt)?,
        };
        let family = try_init!(Self {
            card: card.clone(),
            mtt_base: profile[Table::Mtt].base,
            mtt: share(Table::Mtt)?,
            mpt,
            udav_table: udav_table.transpose()?,
            av_pool: Pool::new(card.device(), c"mthca_av", AV_SIZE, AV_SIZE)?,
            memory_start,
            enabled,
        });
        KBox::init(family, GFP_KERNEL)
    }

    // Inlined, this would add 80 bytes to the stack of every command for a queue's MR.
    #[inline(never)]
    fn write_by_command(
        &self,
        channel: Channel<'_>,
        bytes: Range<usize>,
        pages: impl Iterator<Item = u64>,
    ) -> Result {
        const HEADER: usize = 16;

        let mut pages = pages.take(bytes.len() / MTT_BYTES as usize).peekable();
        let mut address = self.mtt_base + bytes.start as u64;
        let mut cmd = channel.command_slot()?;
        let inbox = cmd.inbox()?;
        while pages.peek().is_some() {
            let list = inbox.view(HEADER, MAILBOX - HEADER)?;
            let count = list.write_all(&mut pages)?;
            // The firmware takes entries in pairs.
            if count % 2 != 0 {
                list.write(count * MTT_BYTES as usize, 0u64)?;
            }
            inbox.write(0, address)?;
            inbox.write(8, 0u64)?;
            let command = Opcode::WriteMtt.on(count.next_multiple_of(2) as u32);
            cmd.run(command, Input::Mailbox, Output::Value)?;
            address += count as u64 * u64::from(MTT_BYTES);
        }
        Ok(())
    }
}

/// Asks for the card's limits. A card without SRQs may merely be configured so, and is asked to
/// switch them on until its next reset, as the tavor driver of illumos does with every card.
#[inline(never)]
fn query_limits(channel: Channel<'_>) -> Result<Limits> {
    let limits = channel.query_limits()?;
    if limits.has(Feature::Srq) || !switch_srqs_on(channel)? {
        return Ok(limits);
    }
    channel.query_limits()
}

/// Returns whether the firmware has agreed.
#[inline(never)]
fn switch_srqs_on(channel: Channel<'_>) -> Result<bool> {
    let mut cmd = channel.command_slot()?;
    cmd.inbox()?.write_bytes(0, &srq_configuration().0)?;
    let outcome = cmd.exchange(Opcode::ModStatCfg.into(), Input::Mailbox, Output::Value)?;
    Ok(outcome.status == Status::OK)
}

impl Family for Tavor {
    const MODE: Mode = Mode::Tavor;
    const UARC_SIZE: u32 = 0;

    type UserDbTable = ();

    #[inline(never)]
    fn start(card: &Arc<Card>, epoch: Epoch) -> Result<(KBox<Self>, KBox<Setup>)> {
        let (channel, enabled) = (card.channel(epoch), Undo::lenient(card, Opcode::SysDis, 0));
        enabled.start(channel, || channel.run(Opcode::SysEn, 0))?;
        let firmware = channel.query_firmware()?;
        let memory_start = channel.ask(Opcode::QueryDdr, local_memory_start)?;
        let memory = memory_start..firmware.start;
        // The driver writes the tables through BAR4, which may be smaller than the memory.
        let visible = card.function.bar(MEMORY_BAR).map_or(u64::MAX, |it| it.len);
        let setup = Setup::new(card, firmware, query_limits(channel)?, memory, visible)?;
        let family = Self::new(card, &setup.profile, memory_start, enabled)?;
        Ok((family, setup))
    }

    #[inline(never)]
    fn restart(
        &self,
        channel: Channel<'_>,
        firmware: &Firmware,
        limits: &Limits,
        _: &Profile,
    ) -> Result {
        self.enabled
            .start(channel, || channel.run(Opcode::SysEn, 0))?;
        channel.expect_firmware(firmware)?;
        let is_same = channel.ask(Opcode::QueryDdr, local_memory_start)? == self.memory_start
            && query_limits(channel)? == *limits;
        self.card.expect_same("limits", is_same)
    }

    fn write_mtt(
        &self,
        channel: Channel<'_>,
        bytes: Range<usize>,
        pages: impl Iterator<Item = u64>,
    ) -> Result {
        let mut entries = pages.map(|page| page | PRESENT);
        let Some(table) = &self.mtt else {
            return self.write_by_command(channel, bytes, entries);
        };
        let mut start = bytes.start;
        while start < bytes.end {
            // The card cannot be reset during a step, so a step is short whatever the page size.
            let end = bytes.end.min(start + SZ_4K);
            channel.while_live(|| table.write_all_be64(start..end, &mut entries))??;
            start = end;
        }
        Ok(())
    }

    fn has_windows(&self) -> bool {
        self.mpt.is_some()
    }

    fn window(&self, table: Table, offset: usize) -> Result<TableWindow> {
        let memory = if table == Table::Mpt {
            &self.mpt
        } else {
            &self.mtt
        };
        Ok(TableWindow::Card(memory.clone().ok_or(EOPNOTSUPP)?, offset))
    }

    fn record(&self, _: DbType, _: u32) -> Result {
        Ok(())
    }

    fn user_db_table(&self, _: u32, _: Epoch) -> Result {
        Ok(())
    }

    fn map_user_db(&self, (): &mut (), _: u32, _: u64) -> Result<u32> {
        Ok(0)
    }

    fn destination(&self, av: &Av, lkey: u32, on_card: bool) -> Result<AvRef> {
        let table = self.udav_table.as_ref().filter(|_| on_card);
        if let Some((table, index)) = table.and_then(|it| Some((it, it.free.lock().take()?))) {
            let entry = Udav {
                table: table.clone(),
                index,
                contents: *av,
                placement: Placement::new(),
            };
            let channel = self.card.ready_channel();
            let written = channel.while_live(|| entry.write(channel.epoch));
            written.unwrap_or(Ok(()))?;
            let address = table.extent.address(index);
            return Ok(AvRef {
                lkey,
                address,
                on_card: Some(entry),
                _in_host: None,
            });
        }
        let buffer = self.av_pool.alloc_atomic()?;
        buffer.view().write_bytes(0, &av.0)?;
        Ok(AvRef {
            lkey,
            address: buffer.dma_address(),
            on_card: None,
            _in_host: Some(buffer),
        })
    }

    fn acknowledge(&self, pin: u8) -> Option<u32> {
        clear_interrupt(&self.card, CLEAR_INTERRUPT, pin);
        match self.card.registers.read_be32(EVENT_CAUSE) {
            // All ones: the card has left the bus, and the interrupt is a neighbour's.
            0 | u32::MAX => Some(0),
            cause => {
                self.card.registers.write_be32(CLEAR_EVENT_CAUSE, cause);
                Some(cause)
            }
        }
    }
}

impl DataPath for Tavor {
    const SENDS_PER_DOORBELL: u32 = u32::MAX;
    const RECVS_PER_DOORBELL: u32 = 256;
    const CHAINS_ERRORS: bool = true;
    const CHECKSUMS: bool = false;
    const ENDS_SCATTER_LISTS: bool = false;

    type DbRecord = ();
    type AvRef = AvRef;

    fn set_eq_ci(&self, doorbells: &Doorbells, number: u32, consumed: u32, entries: u32) {
        let index = consumed & entries.wrapping_sub(1);
        doorbells.write_be64(EQ_DOORBELL, join(EQ_SET_CONSUMER | number, index));
    }

    fn arm_eq(&self, doorbells: &Doorbells, number: u32) {
        doorbells.write_be64(EQ_DOORBELL, join(EQ_ARM | number, 0));
    }

    fn disarm_cq(doorbells: &Doorbells, eq: u32, cq: u32) {
        doorbells.write_be64(EQ_DOORBELL, join(EQ_DISARM_CQ | eq, cq));
    }

    fn set_cq_ci(doorbells: &Doorbells, (): &(), number: u32, count: u32, _: u32) {
        let request = join(CQ_ADD_TO_CONSUMER | number, count.wrapping_sub(1));
        doorbells.write_be64(CQ_DOORBELL, request);
    }

    fn arm_cq(doorbells: &Doorbells, (): &(), (): &(), number: u32, _: u32, solicited_only: bool) {
        let command = if solicited_only {
            CQ_ARM_SOLICITED
        } else {
            CQ_ARM
        };
        doorbells.write_be64(CQ_DOORBELL, join(command | number, u32::MAX));
    }

    fn format_queues(_: &Ring, recv: &Ring) -> Result {
        recv.format(|wqe, next| wqe.write(NDA_OP, next | NEXT_IS_RECV))
    }

    fn place_destination(destination: &AvRef, epoch: Epoch) -> Result {
        match &destination.on_card {
            Some(entry) if entry.placement.get() != epoch => entry.write(epoch),
            _ => Ok(()),
        }
    }

    fn write_ud_segment(wqe: Wqe<'_>, destination: &AvRef, qpn: u32, qkey: u32) {
        wqe.write(ud::AV_LKEY, destination.lkey);
        wqe.write(ud::AV_ADDRESS, destination.address);
        wqe.write(ud::QPN, qpn);
        wqe.write(ud::QKEY, qkey);
    }

    fn open_send(wqe: Wqe<'_>, first_of_batch: bool) -> u32 {
        // The card follows the chain until it finds an empty link.
        wqe.write(NDA_OP, 0u64);
        if first_of_batch {
            NEXT_DBD
        } else {
            0
        }
    }

    fn link_recv(wqe: Wqe<'_>, previous: Wqe<'_>, size: u32) -> u32 {
        wqe.write(EE_NDS, NEXT_DBD);
        previous.write(EE_NDS, NEXT_DBD | size);
        size
    }

    fn link_shared_recv(wqes: &WqeTable, index: u32, previous: u32) {
        if let (Some(wqe), Some(previous)) = (wqes.head(index), wqes.head(previous)) {
            wqe.write(EE_NDS, 0u32);
            previous.write(EE_NDS, NEXT_DBD);
        }
    }

    fn ring_send(doorbells: &Doorbells, (): &(), batch: Batch) {
        let (first, queue) = (batch.offset | batch.operation, batch.queue << 8);
        doorbells.write_be64(SEND_DOORBELL, join(first, queue | batch.size));
    }

    fn ring_recv(doorbells: &Doorbells, (): &(), batch: Batch) {
        // A count of zero stands for a full batch.
        let count = batch.count % Self::RECVS_PER_DOORBELL;
        let (first, queue) = (batch.offset | batch.size, batch.queue << 8);
        doorbells.write_be64(RECV_DOORBELL, join(first, queue | count));
    }
}
