// SPDX-License-Identifier: GPL-2.0

//! The running adapter: its firmware, its limits, its event queues and its ports.

use super::{
    eq::EventQueue,
    mr::{MaxMr, INTERNAL_PD},
    port::Port,
};
use crate::{
    hw::{eqe, hca::HcaInfo, hcall::EqKind, wqe},
    params,
    transport::{firmware::Firmware, hypervisor::Hypervisor},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{Events, PortNumber};

/// CQEs that the adapter needs beyond those that a consumer can count on.
pub(super) const SPARE_CQES: u32 = 20;
/// No eHCA has more.
const MAX_PORTS: u32 = 2;
/// The most CQs, and the most QPs, that the event queue is sized for.
const MAX_OBJECTS: u32 = 65535;
/// The size of a work queue has 16 bits, and includes an unused entry and one of the driver's.
const MAX_REQUESTS: u32 = u16::MAX as u32 - 2;
/// With this many SGEs, a connected QP's WQE takes 512 bytes. Storage servers ask for all the SGEs
/// that are offered, and with firmware's 252 each of their thousands of WQEs would fill a page.
const MAX_SEGMENTS: u32 = 28;
/// Keeps a CQ within 256 MiB, whatever firmware offers.
const MAX_CQ_ENTRIES: u32 = 1 << 22;

/// The fields are in the order of teardown.
pub(crate) struct Hca {
    pub(crate) memory: MaxMr,
    ports: KVec<Pin<KBox<Port>>>,
    pub(crate) eq: Pin<KBox<EventQueue>>,
    pub(crate) neq: Pin<KBox<EventQueue>>,
    pub(crate) firmware: Arc<Firmware>,
    /// As at probe.
    pub(crate) info: KBox<HcaInfo>,
    pub(crate) hardware_level: u8,
    pub(crate) events: Events,
    last_pd: Atomic<u32>,
    /// The number of QPs that `eq` is sized for. To firmware an SRQ is a QP.
    pub(super) max_qps: u32,
    pub(super) max_cqs: u32,
}

impl Hca {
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
            eqe::eq_entries(max_cqs, max_qps),
        )?;
        // The notification queue is made before the ports are read, so that no change goes
        // unnoticed.
        let neq = EventQueue::new(&firmware, EqKind::Notification, eqe::NEQ_ENTRIES)?;

        let events = Events::new()?;
        let mut ports = KVec::new();
        for number in PortNumber::all(port_count.try_into()?) {
            ports.push(Port::new(&firmware, &events, number)?, GFP_KERNEL)?;
        }
        let hca = try_init!(Self {
            memory: MaxMr::new(&firmware, &info)?,
            ports,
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
            max_qps,
            max_cqs,
        });
        Arc::init(hca, GFP_KERNEL)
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
        in_entry
            .saturating_sub(wqe::DATAGRAM_EXTRA_SGES)
            .min(MAX_SEGMENTS)
    }

    pub(crate) fn max_cq_entries(&self) -> u32 {
        let in_ring = self.info.max_cqes().min(MAX_CQ_ENTRIES);
        in_ring.saturating_sub(SPARE_CQES)
    }

    pub(crate) fn queue(&self, kind: EqKind) -> &EventQueue {
        match kind {
            EqKind::Ordinary => &self.eq,
            EqKind::Notification => &self.neq,
        }
    }
}
