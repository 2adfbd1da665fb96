// SPDX-License-Identifier: GPL-2.0

//! The two event queues.

use crate::{
    hw::{
        eqe,
        hcall::{Call, EqKind, Handle, QueueType, Status},
        holding::Kind,
    },
    transport::{firmware::Firmware, resource::Resource, ring::Ring},
};
use core::fmt::Write;
use kernel::{
    fmt, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
    time::{delay::fsleep, Delta},
};
use support::irq;

/// How often to ask whether the adapter has finished presenting an interrupt.
const INTERRUPT_QUERIES: u32 = 100;
/// How long an entry may be ahead of its interrupt before that counts as lost.
const INTERRUPT_GRACE: Delta = Delta::from_millis(250);

/// A ring of events. Only its size keeps it from overflowing: the adapter never learns how far the
/// driver has read.
#[pin_data]
pub(crate) struct EventQueue {
    resource: Resource,
    kind: EqKind,
    source: u32,
    /// An interrupt has arrived, and its thread has not yet got the ring.
    announced: Atomic<bool>,
    /// Held while events are handled, so that they are handled in order.
    #[pin]
    ring: Mutex<Ring>,
}

impl EventQueue {
    #[inline(never)]
    pub(crate) fn new(
        firmware: &Arc<Firmware>,
        kind: EqKind,
        entries: u32,
    ) -> Result<Pin<KBox<Self>>> {
        let (mut resource, outputs) =
            Resource::new(firmware, Kind::Eq, Call::alloc_eq(kind, entries))?;
        let size = (entries, outputs.ring());
        let ring = resource.add_ring(QueueType::Default, size, eqe::SIZE, true)?;
        let queue = pin_init!(Self {
            resource,
            kind,
            source: outputs.eq_interrupt_source(),
            announced: Atomic::new(false),
            ring <- new_mutex!(ring, "ehca::events"),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle
    }

    pub(crate) fn line(&self) -> Result<irq::Line> {
        let line = self.resource.firmware.hypervisor.interrupt(self.source);
        line.map_err(|_| {
            self.resource
                .implausible(fmt!("the unusable interrupt {:#x}", self.source))
        })
    }

    /// Notes an interrupt. Works in any context.
    pub(crate) fn announce(&self) {
        self.announced.store(true, Relaxed);
    }

    /// Passes on the entries that an interrupt has announced.
    pub(crate) fn serve(&self, handle: impl FnMut(u64)) {
        let mut ring = self.ring.lock();
        self.announced.xchg(false, Full);
        if self.kind == EqKind::Ordinary {
            let query = Call::query_interrupt(self.source);
            (0..INTERRUPT_QUERIES)
                .any(|_| self.resource.firmware.attempt(&query).0 != Status::BUSY);
        }
        self.drain(&mut ring, handle);
    }

    /// Passes on the entries that came before the interrupt had a handler, if there are any.
    pub(crate) fn serve_early(&self, handle: impl FnMut(u64)) {
        let mut ring = self.ring.lock();
        if ring.is_ready(eqe::TOGGLE_AT) {
            self.drain(&mut ring, handle);
        }
    }

    /// The lap and the position of an entry that no interrupt has announced, if there is one.
    fn unannounced(&self, ring: &Ring) -> Option<(u64, usize)> {
        let waits = ring.is_ready(eqe::TOGGLE_AT) && !self.announced.load(Relaxed);
        waits.then(|| (ring.lap(), ring.position()))
    }

    /// Passes on the entries whose interrupt was lost, and revives the interrupt.
    pub(crate) fn recover(&self, handle: impl FnMut(u64)) {
        let Some(eqe) = self.unannounced(&self.ring.lock()) else {
            return;
        };
        // Every entry is written before its interrupt is raised.
        fsleep(INTERRUPT_GRACE);
        let mut ring = self.ring.lock();
        if self.unannounced(&ring) != Some(eqe) {
            return;
        }
        self.resource.firmware.counters.lost_interrupts.bump();
        if self.kind == EqKind::Ordinary {
            // A failure is logged, and the next tick tries again.
            let _ = self.resource.call(Call::end_interrupt(self.source));
        }
        self.drain(&mut ring, handle);
    }

    fn drain(&self, ring: &mut Ring, mut handle: impl FnMut(u64)) {
        loop {
            while let Some(eqe) = ring.consume(eqe::TOGGLE_AT) {
                handle(u64::from_be_bytes(eqe));
            }
            if self.kind == EqKind::Notification {
                // A failure is logged here too. An entry that was written before this call raises
                // no interrupt.
                let _ = self.resource.call(Call::reset_events(self.handle()));
            }
            if !ring.is_ready(eqe::TOGGLE_AT) {
                return;
            }
        }
    }

    /// Writes one line for debugfs.
    pub(crate) fn describe(&self, out: &mut dyn Write) -> fmt::Result {
        let ring = self.ring.lock();
        writeln!(
            out,
            "{:?} handle {:#x} interrupt {:#x} entries {} position {} laps {}",
            self.kind,
            self.handle().0,
            self.source,
            ring.entries(),
            ring.position(),
            ring.lap(),
        )
    }
}
