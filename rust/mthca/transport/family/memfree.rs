// SPDX-License-Identifier: GPL-2.0

//! Cards that work in host memory, and read most of their doorbells from records there.

use super::*;
use crate::{
    hw::{
        command::{Opcode, Status},
        firmware::{BadReply, ICM_PAGE},
        profile::{Extent, EQS, UARC_BYTES},
        wq::SEGMENT,
        wqe::{data, ud, EE_NDS, INVALID_LKEY, NDA_OP, NEXT_DBD},
    },
    params,
    transport::{
        card::REGISTER_BAR,
        command::{Input, Output},
        db_record::{DbRecord, DbTable, UserDbTable},
        icm::{Area, Icm},
        ring::MIN_WQE,
    },
};
use mad::{join, Words};
use support::inline::dma_wmb;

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
    records: Arc<DbTable>,
    icm: Pin<KBox<Icm>>,
    auxiliary: Area,
    /// How many pages that is.
    auxiliary_pages: usize,
    firmware_memory: KBox<FirmwareMemory>,
}

/// The memory that the firmware runs in. The fields are in the order of teardown.
struct FirmwareMemory {
    area: Area,
    local_memory: Undo,
}

impl FirmwareMemory {
    #[inline(never)]
    fn new(card: &Arc<Card>, firmware: &Firmware) -> Result<KBox<Self>> {
        let memory = try_init!(Self {
            area: Area::new(card, firmware.pages, Opcode::MapFa, Opcode::UnmapFa)?,
            // Cards have only ever been given SYS_DIS here, and never DISABLE_LAM.
            local_memory: Undo::lenient(card, Opcode::SysDis, 0),
        });
        KBox::init(memory, GFP_KERNEL)
    }

    /// Switches the card's own memory on, if it has any, and starts the firmware.
    #[inline(never)]
    fn run(&self, channel: Channel<'_>) -> Result {
        let (command, no_input) = (Opcode::EnableLam.into(), Input::Value(0));
        let outcome = (channel.command_slot()?).exchange(command, no_input, Output::Mailbox)?;
        if outcome.status != Status::NO_LOCAL_MEMORY {
            self.local_memory
                .start(channel, || channel.card.check_status(command, outcome))?;
        }
        self.area.install(channel)?;
        channel.run(Opcode::RunFw, 0).map(drop)
    }
}

/// Tells the firmware how large its address space is. Returns how many pages it needs for the page
/// tables of that.
fn set_icm_size(channel: Channel<'_>, profile: &Profile) -> Result<usize> {
    let pages = channel.run(Opcode::SetIcmSize, profile.bytes)?;
    if pages > profile.bytes / ICM_PAGE as u64 {
        let what = BadReply("size of auxiliary memory");
        return Err(channel.card.bad_reply(what));
    }
    Ok(pages as usize)
}

/// Maps `N` bytes of EQ registers, at an `offset` in BAR0 that the firmware has given.
fn map_eq_registers<const N: usize>(card: &Card, offset: usize) -> Result<Mmio<N>> {
    let mapped = card.function.map(REGISTER_BAR, offset as u64, N);
    mapped.map_err(|error| match error {
        EINVAL => card.bad_reply(BadReply("place of the EQ registers")),
        error => error,
    })
}

impl MemFree {
    /// Makes the address space for the tables, with nothing in it yet.
    #[inline(never)]
    fn new(
        card: &Arc<Card>,
        setup: &Setup,
        memory: KBox<FirmwareMemory>,
        auxiliary_pages: usize,
    ) -> Result<KBox<Self>> {
        let (firmware, profile) = (&*setup.firmware, &*setup.profile);
        let record_arrays = &profile[Table::Uarc];
        // After a failure the fields are dropped in the reverse of this order.
        let family = try_init!(Self {
            card: card.clone(),
            firmware_memory: memory,
            eq_arm: map_eq_registers(card, firmware.eq_arm + 4)?,
            eq_consumers: map_eq_registers(card, firmware.eq_consumer)?,
            clear_interrupt: firmware.clear_interrupt,
            auxiliary: Area::new(
                card,
                auxiliary_pages,
                Opcode::MapIcmAux,
                Opcode::UnmapIcmAux
            )?,
            auxiliary_pages,
            icm: Icm::new(card, profile)?,
            record_arrays: *record_arrays,
            records: DbTable::new(card, record_arrays.address(setup.kernel_uar()))?,
        });
        KBox::init(family, GFP_KERNEL)
    }
}

/// What the firmware uses from INIT_HCA on: its own entries, and the multicast table.
fn permanent_ranges(limits: &Limits, profile: &Profile) -> [IcmRange; 8] {
    let reserved = &limits.reserved;
    [
        (Table::Eq, 0..EQS),
        (Table::Mtt, 0..profile.reserved_segments.next_power_of_two()),
        (Table::Mpt, 0..reserved.mpts),
        (Table::Qp, 0..reserved.qps),
        (Table::Eqp, 0..reserved.qps),
        (Table::Cq, 0..reserved.cqs),
        (Table::Srq, 0..reserved.srqs),
        (Table::Mgm, 0..profile[Table::Mgm].count),
    ]
}

impl Family for MemFree {
    const MODE: Mode = Mode::MemFree;
    const UARC_SIZE: u32 = UARC_BYTES;

    type UserDbTable = UserDbTable;

    #[inline(never)]
    fn start(card: &Arc<Card>, epoch: Epoch) -> Result<(KBox<Self>, KBox<Setup>)> {
        let channel = card.channel(epoch);
        let firmware = channel.query_firmware()?;
        let memory = FirmwareMemory::new(card, &firmware)?;
        memory.run(channel)?;
        let limits = channel.query_limits()?;
        let setup = Setup::new(card, firmware, limits, 0..limits.max_icm, u64::MAX)?;

        let too_large = |error| card.report_no_memory(error, &setup.profile);
        let auxiliary_pages = set_icm_size(channel, &setup.profile).map_err(too_large)?;
        let family = Self::new(card, &setup, memory, auxiliary_pages).map_err(too_large)?;
        family.auxiliary.install(channel).map_err(too_large)?;
        family.icm.open(channel);
        family
            .get_icm(&permanent_ranges(&setup.limits, &setup.profile))
            .map_err(too_large)?;
        Ok((family, setup))
    }

    #[inline(never)]
    fn restart(
        &self,
        channel: Channel<'_>,
        firmware: &Firmware,
        limits: &Limits,
        profile: &Profile,
    ) -> Result {
        channel.expect_firmware(firmware)?;
        self.firmware_memory.area.clear();
        self.firmware_memory.run(channel)?;
        let is_same = channel.query_limits()? == *limits
            && set_icm_size(channel, profile)? == self.auxiliary_pages;
        self.card.expect_same("limits", is_same)?;
        self.auxiliary.clear();
        self.auxiliary.install(channel)?;
        self.icm
            .restore(channel, &permanent_ranges(limits, profile))
    }

    fn install(&self, channel: Channel<'_>) -> Result {
        self.icm.restore_rest(channel)?;
        self.records.install(channel)
    }

    fn get_icm(&self, ranges: &[IcmRange]) -> Result {
        self.icm.get(ranges)
    }

    fn put_icm(&self, ranges: &[IcmRange]) {
        self.icm.put(ranges);
    }

    fn write_mtt(
        &self,
        _: Channel<'_>,
        bytes: Range<usize>,
        pages: impl Iterator<Item = u64>,
    ) -> Result {
        self.icm.write_mtt(bytes, pages.map(|page| page | PRESENT))
    }

    fn has_windows(&self) -> bool {
        params::FAST_REGISTRATION.get() != 0
    }

    fn window(&self, table: Table, offset: usize) -> Result<TableWindow> {
        self.icm.window(table, offset)
    }

    fn record(&self, db_type: DbType, number: u32) -> Result<DbRecord> {
        self.records.take(db_type, number)
    }

    fn record_index(record: &DbRecord) -> u32 {
        record.index
    }

    fn user_db_table(&self, uar: u32, epoch: Epoch) -> Result<UserDbTable> {
        Ok(UserDbTable::new(self.record_arrays.address(uar), epoch))
    }

    fn map_user_db(&self, records: &mut UserDbTable, index: u32, page: u64) -> Result<u32> {
        records.map_user_db(&self.card, index, page).map(|()| index)
    }

    fn destination(&self, av: &Av, _: u32, _: bool) -> Result<[u64; 4]> {
        Ok(core::array::from_fn(|i| av.get64(8 * i).to_be()))
    }

    fn acknowledge(&self, pin: u8) -> Option<u32> {
        clear_interrupt(&self.card, self.clear_interrupt, pin);
        None
    }
}

/// The commands that arm a CQ, in its doorbell record and in its doorbell.
const ARM_SOLICITED: u32 = 1;
const ARM_NEXT: u32 = 2;

/// Publishes the WQEs of `batch` in `record`, whose counter has 16 bits.
fn count(record: &DbRecord, batch: &Batch) {
    dma_wmb();
    let total = batch.before.wrapping_add(batch.count);
    record.memory.get().write(0, total & 0xffff);
}

impl DataPath for MemFree {
    const SENDS_PER_DOORBELL: u32 = 255;
    const RECVS_PER_DOORBELL: u32 = u32::MAX;
    const CHAINS_ERRORS: bool = false;
    const CHECKSUMS: bool = true;
    const ENDS_SCATTER_LISTS: bool = true;

    type DbRecord = DbRecord;
    /// The vector itself, in the card's byte order: each WQE holds a copy.
    type AvRef = [u64; 4];

    fn set_eq_ci(&self, _: &Doorbells, number: u32, consumed: u32, _: u32) {
        self.eq_consumers
            .write_be32((number % EQS) as usize * CONSUMER_STRIDE, consumed);
    }

    fn arm_eq(&self, doorbells: &Doorbells, number: u32) {
        self.arm_eqs(doorbells, 1 << (number % EQS));
    }

    fn arm_eqs(&self, _: &Doorbells, mask: u32) {
        self.eq_arm.write_be32(0, mask);
    }

    fn set_cq_ci(_: &Doorbells, record: &DbRecord, _: u32, _: u32, total: u32) {
        // The entries must be marked as the card's before it learns that it may fill them again.
        dma_wmb();
        record.memory.get().write(0, total);
    }

    fn arm_cq(
        doorbells: &Doorbells,
        consumer: &DbRecord,
        arm: &DbRecord,
        number: u32,
        events: u32,
        solicited_only: bool,
    ) {
        // By the sequence number the card tells a new request from one that it has served.
        let sequence = events.wrapping_add(1) % 4;
        let command = if solicited_only {
            ARM_SOLICITED
        } else {
            ARM_NEXT
        };
        let consumed = consumer.memory.get().read(0);
        let request = DbType::CqArm.label(number) | (sequence << 3) | command;
        arm.memory.get().write(0, join(consumed, request));
        let request = (sequence << 28) | (command << 24) | number;
        doorbells.write_be64(CQ_DOORBELL, join(request, consumed));
    }

    fn format_queues(send: &Ring, recv: &Ring) -> Result {
        send.format(|wqe, next| wqe.write(NDA_OP, next))?;
        // Every receive has the full size; a special key ends a shorter list.
        let size = 1 + recv.layout.max_sge;
        recv.format(|wqe, next| {
            wqe.write(NDA_OP, next);
            wqe.write(EE_NDS, size);
            // The three segments that every WQE has need no loop.
            wqe.write(SEGMENT as usize + data::LKEY, INVALID_LKEY);
            wqe.write(2 * SEGMENT as usize + data::LKEY, INVALID_LKEY);
            wqe.write(3 * SEGMENT as usize + data::LKEY, INVALID_LKEY);
        })?;
        if 1 << recv.layout.log_stride > MIN_WQE {
            for index in 0..recv.layout.entries {
                let segments = recv.entry(index)?.blocks(SEGMENT as usize)?;
                segments
                    .skip(1)
                    .for_each(|segment: WqeSegment<'_>| segment.write(data::LKEY, INVALID_LKEY));
            }
        }
        Ok(())
    }

    fn rewind(record: &DbRecord) {
        record.memory.get().write(0, 0u32);
    }

    fn rewind_arming(arm: &DbRecord, number: u32) {
        let label = DbType::CqArm.label(number);
        arm.memory.get().write(0, u64::from(label));
    }

    fn write_ud_segment(wqe: Wqe<'_>, destination: &[u64; 4], qpn: u32, qkey: u32) {
        wqe.write(ud::QPN, qpn);
        wqe.write(ud::QKEY, qkey);
        wqe.write(ud::AV, u64::from_be(destination[0]));
        wqe.write(ud::AV + 8, u64::from_be(destination[1]));
        wqe.write(ud::AV + 16, u64::from_be(destination[2]));
        wqe.write(ud::AV + 24, u64::from_be(destination[3]));
    }

    fn open_send(_: Wqe<'_>, _: bool) -> u32 {
        NEXT_DBD
    }

    fn ring_send(doorbells: &Doorbells, record: &DbRecord, batch: Batch) {
        count(record, &batch);
        let position = (batch.count << 24) | ((batch.before & 0xffff) << 8);
        doorbells.write_be64(
            SEND_DOORBELL,
            join(position | batch.operation, (batch.queue << 8) | batch.size),
        );
    }

    fn ring_recv(_: &Doorbells, record: &DbRecord, batch: Batch) {
        count(record, &batch);
    }
}
