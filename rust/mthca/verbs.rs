// SPDX-License-Identifier: GPL-2.0

//! The top layer: what ib_core asks of a device, answered with the objects below.

mod abi;
mod management;
mod query;
mod queues;
mod user;

use crate::{
    hw::firmware::Feature,
    objects::{
        ah::Paths, fast_mr::Syncer, hca::Hca, interrupts::Interrupts, multicast::MulticastTable,
        pd::Pd, port::Ports,
    },
    params,
    transport::{card::Card, command::Undo, family::Family},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use mad::{AttributeId, NodeInfo, PortNumber};
use rdma::{Builder, Identity, NodeDescription, Port, Registration, Tables};

/// An adapter that is ready to be registered. The fields are in the order of teardown.
pub(crate) struct Device<F: Family> {
    syncer: Option<Syncer<F>>,
    groups: MulticastTable<F>,
    _special_qps: [Undo; 2],
    pub(crate) interrupts: Interrupts<F>,
    /// The PD of the EQs' buffers, and of those of the kernel's CQs.
    pd: Pd<F>,
    pub(crate) ports: Arc<Ports>,
    pub(crate) hca: Arc<Hca<F>>,
    node: NodeInfo,
    /// The firmware has no way to change its own, so its replies are edited.
    description: Pin<KBox<Mutex<NodeDescription>>>,
}

impl<F: Family> Device<F> {
    /// Brings up a card that has just been reset.
    #[inline(never)]
    pub(crate) fn new(card: &Arc<Card>) -> Result<Arc<Self>> {
        Self::build(card, Hca::start(card)?)
    }

    // Its large frame is on the stack neither while the firmware starts nor during registration.
    #[inline(never)]
    fn build(card: &Arc<Card>, hca: Arc<Hca<F>>) -> Result<Arc<Self>> {
        let ports = Ports::new(card, hca.limits.ports)?;
        let pd = Pd::new(&hca, None)?;
        let interrupts = Interrupts::new(&hca, &ports, pd.number())?;
        let special_qps = hca.configure_special_qps()?;

        let description = ports
            .get(PortNumber(1), AttributeId::NODE_DESCRIPTION, 0)?
            .smp_data();
        let device = Self {
            description: KBox::pin_init(new_mutex!(description), GFP_KERNEL)?,
            node: ports
                .get(PortNumber(1), AttributeId::NODE_INFO, 0)?
                .node_info(),
            syncer: Syncer::start(&hca)?,
            groups: MulticastTable::new(&hca)?,
            _special_qps: special_qps,
            interrupts,
            pd,
            ports,
            hca,
        };
        Ok(Arc::new(device, GFP_KERNEL)?)
    }

    /// Offers the device to ib_core, until the result is dropped.
    ///
    /// # Safety
    ///
    /// The caller drops the result before the driver is unbound from the card.
    pub(crate) unsafe fn register(
        self: &Arc<Self>,
        module: &'static ThisModule,
        identity: &Identity,
    ) -> Result<Registration<Self>> {
        // SAFETY: The caller drops the registration in time.
        let builder = unsafe { self.describe(module, identity) }?;
        KBox::into_inner(builder).register(self.hca.card.device(), self.clone())
    }

    /// Each step of the builder leaves a copy of it in this frame, so registration is apart.
    ///
    /// # Safety
    ///
    /// The registration that is made of the result ends before the driver is unbound.
    #[inline(never)]
    unsafe fn describe(
        &self,
        module: &'static ThisModule,
        identity: &Identity,
    ) -> Result<KBox<Builder<Self>>> {
        let (dev, limits) = (self.hca.card.device(), &self.hca.limits);
        let description = *self.description.lock();
        let mut builder = Builder::new(module, c"mthca%d", self.node.node_guid())
            .node_description(description)
            .completion_vectors(self.interrupts.completion_vectors() as u16)
            .identity(identity)
            .events(&self.ports.events)
            .multicast()
            .user_verbs()
            .forward_traps();
        if limits.has(Feature::Srq) {
            builder = builder.shared_receive_queues();
        } else {
            dev_warn!(dev, "the firmware has no shared receive queues\n");
        }
        if self.syncer.is_some() {
            builder = builder.fast_registration();
        } else if params::FAST_REGISTRATION.get() != 0 {
            dev_warn!(
                dev,
                "fast_registration has no effect: this adapter hides its memory\n"
            );
        } else {
            dev_info!(
                dev,
                "the NFS, NVMe, iSER and RDS clients need fast_registration=1\n"
            );
        }
        for _ in 0..limits.ports {
            builder = builder.port(Port::infiniband(Tables {
                gids: limits.gids,
                pkeys: limits.pkeys,
            }))?;
        }
        // SAFETY: By this function's requirement, the registration ends while `dev` is bound. An
        // object that the card will not give back ends its bus mastering.
        let builder = unsafe { builder.dma_device(dev) };
        Ok(KBox::new(builder, GFP_KERNEL)?)
    }

    fn paths(&self) -> Paths<'_, F> {
        Paths {
            hca: &self.hca,
            ports: &self.ports,
        }
    }
}
