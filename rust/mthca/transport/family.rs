// SPDX-License-Identifier: GPL-2.0

//! What the driver does differently for cards in Tavor mode and for mem-free cards.
//!
//! The driver is generic over [`Family`], and probe picks the type, so the data path has no test
//! and no indirect call for it.

mod memfree;
mod tavor;

pub(crate) use self::{memfree::MemFree, tavor::Tavor};

use super::{
    card::Card,
    channel::{Channel, Epoch, Undo},
    db_record::DbType,
    ring::{Ring, Wqe, WqeSegment, WqeTable},
    setup::Setup,
    window::TableWindow,
};
use crate::hw::{
    av::Av,
    chip::Mode,
    firmware::{Firmware, Limits},
    profile::{Profile, Table},
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use support::mmio::Mmio;

/// The doorbells in the kernel's own UAR page.
pub(crate) type Doorbells = Mmio<0x30>;

const SEND_DOORBELL: usize = 0x10;
const RECV_DOORBELL: usize = 0x18;
const CQ_DOORBELL: usize = 0x20;
const EQ_DOORBELL: usize = 0x28;

/// Marks an MTT entry as valid.
pub(crate) const PRESENT: u64 = 1;

/// Entries of a table that are in use.
pub(crate) type IcmRange = (Table, Range<u32>);

/// WQEs that one doorbell announces.
#[derive(Clone, Copy, Default)]
pub(crate) struct Batch {
    /// The number of the QP or SRQ.
    pub(crate) queue: u32,
    /// How many WQEs the queue had been given before.
    pub(crate) before: u32,
    pub(crate) count: u32,
    /// Where the first WQE is in its buffer.
    pub(crate) offset: u32,
    /// The first WQE's size in segments. Zero for an SRQ.
    pub(crate) size: u32,
    /// The first send's opcode and fence bit.
    pub(crate) operation: u32,
}

/// A family of cards: how its firmware starts, and where its contexts live.
///
/// With [`DataPath`], it holds every step in which the families differ, but for one:
/// `objects/fast_mr.rs` takes two MPT entries for a region in Tavor mode. Any other code only picks
/// the family, in `adapter.rs`, or passes [`Self::MODE`] on to the layouts and rules in `hw`.
///
/// A step that only one family needs does nothing by default.
pub(crate) trait Family: DataPath + Send + Sync + Sized + 'static {
    const MODE: Mode;
    /// The size of a process's array of doorbell records, as libmthca wants to know it.
    const UARC_SIZE: u32;

    /// What the family keeps for one process's doorbell records.
    type UserDbTable: Send + Sync + Unpin;

    /// Takes the firmware from reset to where INIT_HCA is next. Dropping the result stops it.
    ///
    /// Probe's stack is short, so whatever is large is boxed, and each step has a frame of its own.
    fn start(card: &Arc<Card>, epoch: Epoch) -> Result<(KBox<Self>, KBox<Setup>)>;

    /// Does the same after another reset, in the same memory. Fails with
    /// [`CHANGED`](super::setup::CHANGED) unless the card is as [`Self::start`] has found it.
    fn restart(
        &self,
        channel: Channel<'_>,
        firmware: &Firmware,
        limits: &Limits,
        profile: &Profile,
    ) -> Result;

    /// Gives a card that has accepted INIT_HCA the rest of the memory that objects need.
    fn install(&self, _channel: Channel<'_>) -> Result {
        Ok(())
    }

    /// Makes sure that the entries in `ranges` have memory behind them.
    fn get_icm(&self, _ranges: &[IcmRange]) -> Result {
        Ok(())
    }

    /// Undoes [`Self::get_icm`].
    fn put_icm(&self, _ranges: &[IcmRange]) {}

    /// Stores the addresses of `pages` in those `bytes` of the MTT.
    fn write_mtt(
        &self,
        channel: Channel<'_>,
        bytes: Range<usize>,
        pages: impl Iterator<Item = u64>,
    ) -> Result;

    /// Whether [`Self::window`] works: `fast_registration` is set, and the tables are not hidden.
    fn has_windows(&self) -> bool;

    /// The MPT or the MTT from byte `offset` on, whose entry is in use.
    fn window(&self, table: Table, offset: usize) -> Result<TableWindow>;

    /// Makes the doorbell record that the kernel's queue `number` needs for `db_type`.
    fn record(&self, db_type: DbType, number: u32) -> Result<Self::DbRecord>;

    /// The value by which contexts name `record`.
    fn record_index(_record: &Self::DbRecord) -> u32 {
        0
    }

    /// Prepares for the doorbell records of the process that has `uar`.
    fn user_db_table(&self, uar: u32, epoch: Epoch) -> Result<Self::UserDbTable>;

    /// Maps record `index` in the current process's `page`. Returns the value by which contexts
    /// name it.
    fn map_user_db(&self, records: &mut Self::UserDbTable, index: u32, page: u64) -> Result<u32>;

    /// Puts `av` where a datagram's WQE can refer to it, without sleeping.
    ///
    /// `lkey` covers all memory. `on_card` asks for the card's own, if there is room.
    fn destination(&self, av: &Av, lkey: u32, on_card: bool) -> Result<Self::AvRef>;

    /// Lowers INTx. Returns a bit for each EQ that has raised it, if the card can tell.
    fn acknowledge(&self, pin: u8) -> Option<u32>;
}

/// How a family's queues are driven. Nothing here sleeps.
pub(crate) trait DataPath {
    /// The most sends that one doorbell announces.
    const SENDS_PER_DOORBELL: u32;
    /// The most receives that one doorbell announces.
    const RECVS_PER_DOORBELL: u32;
    /// Whether one completion reports a failed WQE and all that follow it.
    const CHAINS_ERRORS: bool;
    /// Whether the card can compute IP checksums, if its firmware says so.
    const CHECKSUMS: bool;

    /// A queue's doorbell record.
    type DbRecord: Send + Sync + Unpin;
    /// An address vector, ready for use in WQEs.
    type AvRef: Send + Sync;

    /// Tells the card that `consumed` entries of EQ `number`, which has `entries`, are free again.
    fn set_eq_ci(&self, doorbells: &Doorbells, number: u32, consumed: u32, entries: u32);

    /// Asks for an interrupt when EQ `number` has an event.
    fn arm_eq(&self, doorbells: &Doorbells, number: u32);

    /// Does the same for the EQ of each bit in `mask`.
    fn arm_eqs(&self, doorbells: &Doorbells, mask: u32) {
        for number in (0..u32::BITS).filter(|number| mask & (1 << number) != 0) {
            self.arm_eq(doorbells, number);
        }
    }

    /// Confirms a completion event for CQ `cq` on EQ `eq`.
    fn disarm_cq(_doorbells: &Doorbells, _eq: u32, _cq: u32) {}

    /// Tells the card that `count` more entries of CQ `number` are free, `total` in all.
    fn set_cq_ci(
        doorbells: &Doorbells,
        record: &Self::DbRecord,
        number: u32,
        count: u32,
        total: u32,
    );

    /// Asks for an event from CQ `number`, which has had `events` so far.
    fn arm_cq(
        doorbells: &Doorbells,
        consumer: &Self::DbRecord,
        arm: &Self::DbRecord,
        number: u32,
        events: u32,
        solicited_only: bool,
    );

    /// Gives the entries of a new QP's queues the contents that never change.
    fn format_queues(send: &Ring, recv: &Ring) -> Result;

    /// Forgets the WQEs or CQEs that `record` has counted.
    fn rewind(_record: &Self::DbRecord) {}

    /// Withdraws any request for an event that the `arm` record of CQ `number` holds.
    fn rewind_arming(_arm: &Self::DbRecord, _number: u32) {}

    /// Makes sure that the card, which the caller has seen live in `epoch`, has `destination`.
    fn place_destination(_destination: &Self::AvRef, _epoch: Epoch) -> Result {
        Ok(())
    }

    /// Fills the segments of a datagram's WQE that say where it goes.
    fn write_ud_segment(wqe: Wqe<'_>, destination: &Self::AvRef, qpn: u32, qkey: u32);

    /// Prepares a send's link, before its predecessor points to it. Returns the bits that the
    /// predecessor's link size needs.
    fn open_send(wqe: Wqe<'_>, first_of_batch: bool) -> u32;

    /// Adds a QP's receive of `size` segments to the chain. Returns the size that a doorbell would
    /// give.
    fn link_recv(_wqe: Wqe<'_>, _previous: Wqe<'_>, _size: u32) -> u32 {
        0
    }

    /// Whether a QP's receive with room to spare needs a segment that ends its list.
    const ENDS_SCATTER_LISTS: bool;

    /// Adds an SRQ's WQE `index` to the chain, after the one that was posted before it.
    fn link_shared_recv(_wqes: &WqeTable, _index: u32, _previous: u32) {}

    /// Announces sends.
    fn ring_send(doorbells: &Doorbells, record: &Self::DbRecord, batch: Batch);

    /// Announces receives, of a QP or of an SRQ.
    fn ring_recv(doorbells: &Doorbells, record: &Self::DbRecord, batch: Batch);
}

/// Writes the bit of INTx `pin` to the 64-bit register at `register`.
fn clear_interrupt(card: &Card, register: usize, pin: u8) {
    let half = if pin < 32 { 4 } else { 0 };
    // If the register is out of bounds, the test of the interrupt has already failed the probe.
    let _ = card
        .registers
        .try_write_be32(register + half, 1 << (pin % 32));
}
