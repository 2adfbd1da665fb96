// SPDX-License-Identifier: GPL-2.0

//! An adapter: what it consists of, its limits, and where its events go.

use crate::{
    abi::{
        adapter::{AdapterInfo, Capability},
        event::{self, Event, Notification, QpNotice},
        hcall::EqKind,
        wqe,
    },
    cq::{CompletionQueue, SPARE_ENTRIES},
    eq::EventQueue,
    firmware::Firmware,
    hypervisor::Hypervisor,
    memory::{AllMemory, INTERNAL_PD},
    params,
    port::Port,
    qp::QueuePair,
    registry::{Quota, Registry},
    srq::SharedQueue,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{Events, PortNumber};
use support::ratelimited;

/// No eHCA has more.
const MAX_PORTS: u32 = 2;
/// The most CQs, and the most QPs, that the event queue is sized for.
const MAX_OBJECTS: u32 = 65535;
/// The size of a work queue has 16 bits, and includes an unused entry and one of the driver's.
const MAX_REQUESTS: u32 = u16::MAX as u32 - 2;
/// Keeps a CQ within 256 MiB, whatever firmware offers.
const MAX_CQ_ENTRIES: u32 = 1 << 22;

/// Fields are dropped in order: what refers to the event queue goes before it.
pub(crate) struct Adapter {
    pub(crate) memory: AllMemory,
    ports: KVec<Pin<KBox<Port>>>,
    pub(crate) qps: Arc<Registry<QueuePair>>,
    pub(crate) srqs: Arc<Registry<SharedQueue>>,
    pub(crate) cqs: Arc<Registry<CompletionQueue>>,
    pub(crate) eq: Pin<KBox<EventQueue>>,
    pub(crate) neq: Pin<KBox<EventQueue>>,
    pub(crate) firmware: Arc<Firmware>,
    /// As at probe.
    pub(crate) info: KBox<AdapterInfo>,
    pub(crate) hardware_level: u8,
    pub(crate) events: Events,
    last_pd: Atomic<u32>,
    given_up: Atomic<bool>,
}

impl Adapter {
    #[inline(never)]
    pub(crate) fn new(hypervisor: KBox<dyn Hypervisor>) -> Result<Arc<Self>> {
        let firmware = Firmware::new(hypervisor)?;
        let info = firmware.query_adapter()?;
        firmware.choose_locking(&info);
        let port_count = params::at_most(params::NR_PORTS.get(), info.port_count());
        if !(1..=MAX_PORTS).contains(&port_count) {
            dev_err!(firmware.device(), "firmware reports {} ports\n", port_count);
            return Err(EIO);
        }

        let max_cqs = params::at_most(params::NUMBER_OF_CQS.get(), info.max_cqs().min(MAX_OBJECTS));
        let max_qps = params::at_most(params::NUMBER_OF_QPS.get(), info.max_qps().min(MAX_OBJECTS));
        let eq = EventQueue::new(
            &firmware,
            EqKind::Ordinary,
            event::eq_entries(max_cqs, max_qps),
        )?;
        // Before the ports are read, so that no change goes unnoticed.
        let neq = EventQueue::new(&firmware, EqKind::Notification, event::NEQ_ENTRIES)?;

        let events = Events::new()?;
        let mut ports = KVec::new();
        for number in PortNumber::all(port_count.try_into()?) {
            ports.push(Port::new(&firmware, &events, number)?, GFP_KERNEL)?;
        }
        // To firmware an SRQ is a QP.
        let qp_quota = Quota::new("QPs and SRQs (number_of_qps)", max_qps)?;
        let srq_quota = if info.has(Capability::Srq) {
            qp_quota.clone()
        } else {
            Quota::new("SRQs", 0)?
        };
        let adapter = try_init!(Self {
            memory: AllMemory::new(&firmware, &info)?,
            ports,
            qps: Registry::new(0, &qp_quota)?,
            srqs: Registry::new(1, &srq_quota)?,
            cqs: Registry::new(0, &Quota::new("CQs (number_of_cqs)", max_cqs)?)?,
            eq,
            neq,
            firmware,
            hardware_level: match u8::try_from(params::HW_LEVEL.get()) {
                Ok(level @ 1..) => level,
                _ => info.hardware_level(),
            },
            info,
            events,
            last_pd: Atomic::new(INTERNAL_PD),
            given_up: Atomic::new(false),
        });
        Arc::init(adapter, GFP_KERNEL)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().map(|port| &**port)
    }

    pub(crate) fn port(&self, number: PortNumber) -> Result<&Port> {
        self.ports()
            .find(|port| port.number == number)
            .ok_or(EINVAL)
    }

    /// The LMC of a port, or 0 if there is none such. Works in any context.
    pub(crate) fn lmc(&self, port: PortNumber) -> u8 {
        self.port(port).map_or(0, Port::lmc)
    }

    /// A number for a protection domain. Firmware takes any, and only compares them.
    pub(crate) fn new_pd(&self) -> u32 {
        self.last_pd.fetch_add(1, Relaxed).wrapping_add(1)
    }

    pub(crate) fn max_requests(&self) -> u32 {
        self.info.max_wqes().min(MAX_REQUESTS)
    }

    /// The most segments in a request on any kind of QP.
    pub(crate) fn max_segments(&self) -> u32 {
        let in_entry = self.info.max_sges().min(wqe::MAX_SGES);
        in_entry.saturating_sub(wqe::DATAGRAM_EXTRA_SGES)
    }

    pub(crate) fn max_cq_entries(&self) -> u32 {
        let in_ring = self.info.max_cqes().min(MAX_CQ_ENTRIES);
        in_ring.saturating_sub(SPARE_ENTRIES)
    }

    /// Says whether the adapter has died. The first time, it tells the clients, and flushes what
    /// they are waiting for.
    pub(crate) fn give_up_if_dead(&self) -> bool {
        let dead = self.firmware.is_dead();
        if dead && !self.given_up.xchg(true, Relaxed) {
            dev_err!(
                self.firmware.device(),
                "the adapter is no longer operational\n"
            );
            self.events.fatal();
            self.qps.for_each(|qp| qp.suspect());
        }
        dead
    }

    pub(crate) fn queue(&self, kind: EqKind) -> &EventQueue {
        match kind {
            EqKind::Ordinary => &self.eq,
            EqKind::Notification => &self.neq,
        }
    }

    /// Handles an entry of an event queue. May sleep.
    pub(crate) fn dispatch(&self, kind: EqKind, entry: u64) {
        let taken = match kind {
            EqKind::Ordinary => self.dispatch_event(entry),
            EqKind::Notification => self.dispatch_notification(entry),
        };
        // Events of objects that were just destroyed are normal, and are only counted.
        if taken.is_none() {
            self.firmware.counters.stray_events.bump();
        }
    }

    fn log_event(&self, what: &str, entry: u64) {
        self.firmware.counters.other_events.bump();
        ratelimited!(dev_warn!(
            self.firmware.device(),
            "{} (event {:#018x})\n",
            what,
            entry
        ));
    }

    fn dispatch_event(&self, entry: u64) -> Option<()> {
        let counters = &self.firmware.counters;
        match Event::decode(entry) {
            Event::Completion(token) => {
                counters.completion_events.bump();
                self.cqs.with(token, |cq| cq.completed())
            }
            Event::CqError(token) => {
                counters.cq_error_events.bump();
                let handle = self.cqs.with(token, |cq| {
                    cq.failed();
                    cq.handle()
                })?;
                // Their requests could never complete.
                self.qps.for_each(|qp| {
                    if qp.completes_on(handle) {
                        qp.abort();
                    }
                });
                Some(())
            }
            Event::Qp(token, notice) => {
                match notice {
                    QpNotice::PathMigrated => &counters.path_migrated_events,
                    QpNotice::Established => &counters.established_events,
                    QpNotice::SendQueueDrained => &counters.sq_drained_events,
                    QpNotice::Error => &counters.qp_error_events,
                    QpNotice::SrqLimit => &counters.srq_limit_events,
                }
                .bump();
                self.qps
                    .with(token, |qp| qp.notice(notice))
                    .or_else(|| self.srqs.with(token, |srq| srq.notice(notice)))?
            }
            Event::Other(what) => {
                self.log_event(what, entry);
                Some(())
            }
        }
    }

    fn dispatch_notification(&self, entry: u64) -> Option<()> {
        match Notification::decode(entry) {
            Notification::Port(number, notice) => self.port(number).ok()?.notice(notice),
            Notification::Malfunction => {
                self.firmware.counters.malfunction_events.bump();
                self.firmware.suspect();
                ratelimited!(dev_err!(
                    self.firmware.device(),
                    "the adapter reports a malfunction\n"
                ));
                self.give_up_if_dead();
            }
            Notification::TraceStopped => self.log_event("trace stopped", entry),
            Notification::Unknown => self.log_event("unknown notification", entry),
        }
        Some(())
    }
}
