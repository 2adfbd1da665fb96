// SPDX-License-Identifier: GPL-2.0

//! Cards that work in host memory, and read most of their doorbells from records there.

use super::*;
use crate::{
    hw::{
        block::{join, Words},
        command::{Opcode, Status},
        firmware::{Nonsense, ICM_PAGE},
        profile::{Extent, EQS, RECORD_BYTES},
        request::{END_OF_LIST, LINK, LINK_SIZE, NEXT_NEEDS_DOORBELL},
    },
    transport::{
        card::REGISTER_BAR,
        command::{Input, Output, Undo},
        icm::{Area, Icm},
        records::{Record, Records, UserRecords},
    },
};
use support::barrier::dma_wmb;

/// The distance between the consumer index registers of two EQs.
const CONSUMER_STRIDE: usize = 8;

/// The fields are in the order of teardown.
pub(crate) struct MemFree {
    card: Arc<Card>,
    /// The low word of the register with a bit for each EQ.
    eq_arm: Mmio<4>,
    eq_consumers: Mmio<{ CONSUMER_STRIDE * EQS as usize }>,
    clear_interrupt: usize,
    record_arrays: Extent,
    records: Arc<Records>,
    icm: Pin<KBox<Icm>>,
    _auxiliary: Area,
    _firmware: KBox<RunningFirmware>,
}

/// The memory that the firmware runs in. The fields are in the order of teardown.
struct RunningFirmware {
    _area: Area,
    _local_memory: Option<Undo>,
}

impl RunningFirmware {
    #[inline(never)]
    fn new(card: &Arc<Card>, firmware: &Firmware) -> Result<KBox<Self>> {
        let running = try_init!(Self {
            _local_memory: enable_local_memory(card)?,
            _area: Area::new(card, firmware.pages, Opcode::MapFa, Opcode::UnmapFa)?,
        });
        let running = KBox::init(running, GFP_KERNEL)?;
        card.run(Opcode::RunFw, 0).map(|_| running)
    }
}

/// Gives the firmware its own page tables for the address space that `profile` needs.
#[inline(never)]
fn auxiliary_memory(card: &Arc<Card>, profile: &Profile) -> Result<Area> {
    let pages = card.run(Opcode::SetIcmSize, profile.bytes)?;
    if pages > profile.bytes / ICM_PAGE as u64 {
        return Err(card.nonsense(Nonsense("size of auxiliary memory")));
    }
    Area::new(card, pages as usize, Opcode::MapIcmAux, Opcode::UnmapIcmAux)
}

/// Maps `N` bytes of EQ registers, at an `offset` in BAR0 that the firmware has given.
fn map_eq_registers<const N: usize>(card: &Card, offset: usize) -> Result<Mmio<N>> {
    let mapped = card.function.map(REGISTER_BAR, offset as u64, N);
    mapped.map_err(|error| match error {
        EINVAL => card.nonsense(Nonsense("place of the EQ registers")),
        error => error,
    })
}

impl MemFree {
    /// Makes the address space for the tables, with nothing in it yet.
    #[inline(never)]
    fn new(card: &Arc<Card>, setup: &Setup, running: KBox<RunningFirmware>) -> Result<KBox<Self>> {
        let (firmware, profile) = (&*setup.firmware, &*setup.profile);
        let record_arrays = &profile[Table::Records];
        // After a failure the fields are dropped in the reverse of this order.
        let family = try_init!(Self {
            card: card.clone(),
            _firmware: running,
            eq_arm: map_eq_registers(card, firmware.eq_arm + 4)?,
            eq_consumers: map_eq_registers(card, firmware.eq_consumer)?,
            clear_interrupt: firmware.clear_interrupt,
            _auxiliary: auxiliary_memory(card, profile)?,
            icm: Icm::new(card, profile)?,
            record_arrays: *record_arrays,
            records: Records::new(card, record_arrays.address(setup.kernel_uar()))?,
        });
        KBox::init(family, GFP_KERNEL)
    }
}

/// Switches the card's own memory on, if it has any.
fn enable_local_memory(card: &Arc<Card>) -> Result<Option<Undo>> {
    let command = Opcode::EnableLam.into();
    let outcome = card
        .session()?
        .exchange(command, Input::Value(0), Output::Mailbox)?;
    if outcome.status == Status::NO_LOCAL_MEMORY {
        return Ok(None);
    }
    card.judge(command, outcome)?;
    // Cards have only ever been given SYS_DIS here, and never DISABLE_LAM.
    Ok(Some(Undo::lenient(card, Opcode::SysDis, 0)))
}

/// What the firmware uses from INIT_HCA on: its own entries, and the multicast table.
fn permanent_claims(setup: &Setup) -> [Claim; 8] {
    let (reserved, profile) = (&setup.limits.reserved, &setup.profile);
    [
        (Table::Eq, 0..EQS),
        (
            Table::Translations,
            0..profile.reserved_segments.next_power_of_two(),
        ),
        (Table::Regions, 0..reserved.regions),
        (Table::Qp, 0..reserved.qps),
        (Table::ExtendedQp, 0..reserved.qps),
        (Table::Cq, 0..reserved.cqs),
        (Table::Srq, 0..reserved.srqs),
        (Table::Groups, 0..profile[Table::Groups].count),
    ]
}

impl Family for MemFree {
    const MODE: Mode = Mode::MemFree;
    const USER_RECORD_BYTES: u32 = RECORD_BYTES;

    type UserRecords = UserRecords;

    #[inline(never)]
    fn start(card: &Arc<Card>) -> Result<(KBox<Self>, KBox<Setup>)> {
        let firmware = card.query_firmware()?;
        let running = RunningFirmware::new(card, &firmware)?;
        let setup = Setup::new(card, firmware, |limits| 0..limits.max_icm)?;
        let too_large = |error| card.blame_profile(error, &setup.profile);
        let family = Self::new(card, &setup, running).map_err(too_large)?;
        family.hold(&permanent_claims(&setup)).map_err(too_large)?;
        Ok((family, setup))
    }

    #[inline(always)]
    fn hold(&self, claims: &[Claim]) -> Result {
        self.icm.hold(claims)
    }

    #[inline(always)]
    fn release(&self, claims: &[Claim]) {
        self.icm.release(claims);
    }

    #[inline]
    fn write_translations(&self, bytes: Range<usize>, pages: impl Iterator<Item = u64>) -> Result {
        self.icm
            .write_translations(bytes, pages.map(|page| page | PRESENT))
    }

    fn record(&self, purpose: Purpose, number: u32) -> Result<Record> {
        self.records.take(purpose, number)
    }

    fn record_index(record: &Record) -> u32 {
        record.index
    }

    fn user_records(&self, uar: u32) -> Result<UserRecords> {
        UserRecords::new(self.record_arrays.address(uar))
    }

    #[inline]
    fn adopt(&self, records: &mut UserRecords, index: u32, page: u64) -> Result<u32> {
        records.adopt(&self.card, index, page).map(|()| index)
    }

    fn destination(&self, vector: &Vector, _: u32, _: bool) -> Result<[u64; 4]> {
        Ok(core::array::from_fn(|i| vector.get64(8 * i).to_be()))
    }

    fn acknowledge(&self, pin: u8) -> Option<u32> {
        clear_interrupt(&self.card, self.clear_interrupt, pin);
        None
    }
}

/// Publishes the requests of `batch` in `record`, whose counter has 16 bits.
#[inline(always)]
fn count(record: &Record, batch: &Batch) {
    dma_wmb();
    record
        .cell
        .get()
        .write(0, batch.before.wrapping_add(batch.count) & 0xffff);
}

impl DataPath for MemFree {
    const SENDS_PER_DOORBELL: u32 = 255;
    const RECVS_PER_DOORBELL: u32 = u32::MAX;
    const CHAINS_ERRORS: bool = false;
    const CHECKSUMS: bool = true;
    const ENDS_SCATTER_LISTS: bool = true;

    type Record = Record;
    /// The vector itself, in the card's byte order: each request holds a copy.
    type Destination = [u64; 4];

    #[inline(always)]
    fn free_events(&self, _: &Doorbells, number: u32, consumed: u32, _: u32) {
        self.eq_consumers
            .write_be32((number % EQS) as usize * CONSUMER_STRIDE, consumed);
    }

    #[inline(always)]
    fn arm_eq(&self, doorbells: &Doorbells, number: u32) {
        self.arm_eqs(doorbells, 1 << (number % EQS));
    }

    #[inline(always)]
    fn arm_eqs(&self, _: &Doorbells, mask: u32) {
        self.eq_arm.write_be32(0, mask);
    }

    #[inline(always)]
    fn confirm_completion(_: &Doorbells, _: u32, _: u32) {}

    #[inline(always)]
    fn free_completions(_: &Doorbells, record: &Record, _: u32, _: u32, total: u32) {
        // The entries are marked as the card's before it can fill them again.
        dma_wmb();
        record.cell.get().write(0, total);
    }

    #[inline(always)]
    fn arm_cq(
        doorbells: &Doorbells,
        consumer: &Record,
        arm: &Record,
        number: u32,
        events: u32,
        solicited_only: bool,
    ) {
        // By the sequence number the card tells a new request from one that it has served.
        let sequence = events.wrapping_add(1) % 4;
        let request = if solicited_only { 1 } else { 2 };
        let consumed = consumer.cell.get().read(0);
        arm.cell.get().write(
            0,
            join(
                consumed,
                Purpose::CqArm.label(number) | (sequence << 3) | request,
            ),
        );
        doorbells.write_be64(
            CQ_DOORBELL,
            join((sequence << 28) | (request << 24) | number, consumed),
        );
    }

    fn format_queues(send: &Ring, recv: &Ring) -> Result {
        send.format(|entry, next| entry.current().write(LINK, next))?;
        // Every receive has the full size; a special key ends a shorter list.
        let size = 1 + recv.shape.max_sge;
        recv.format(|entry, next| {
            let head = entry.current();
            head.write(LINK, next);
            head.write(LINK_SIZE, size);
            // The three segments that every entry has need no loop.
            head.write(0x14, END_OF_LIST);
            head.write(0x24, END_OF_LIST);
            head.write(0x34, END_OF_LIST);
            let mut index = 4usize;
            while let Some(segment) = entry.segment(index) {
                segment.write(4, END_OF_LIST);
                index = index.wrapping_add(1);
            }
        })
    }

    fn rewind(record: &Record) {
        record.cell.get().write(0, 0u32);
    }

    #[inline(always)]
    fn write_destination(request: Request<'_>, destination: &[u64; 4], qpn: u32, qkey: u32) {
        let [a, b, c, d] = destination.map(u64::from_be);
        request.write(0x10, a);
        request.write(0x18, b);
        request.write(0x20, c);
        request.write(0x28, d);
        request.write(0x30, qpn);
        request.write(0x34, qkey);
    }

    #[inline(always)]
    fn open_send(_: Request<'_>, _: bool) -> u32 {
        NEXT_NEEDS_DOORBELL
    }

    #[inline(always)]
    fn link_recv(_: Request<'_>, _: Request<'_>, _: u32) {}

    #[inline(always)]
    fn link_shared_recv(_: Request<'_>, _: &Ring, _: u32) -> Result {
        Ok(())
    }

    #[inline(always)]
    fn ring_send(doorbells: &Doorbells, record: &Record, batch: Batch) {
        count(record, &batch);
        let position = (batch.count << 24) | ((batch.before & 0xffff) << 8);
        doorbells.write_be64(
            SEND_DOORBELL,
            join(position | batch.operation, (batch.queue << 8) | batch.size),
        );
    }

    #[inline(always)]
    fn ring_recv(_: &Doorbells, record: &Record, batch: Batch) {
        count(record, &batch);
    }
}
