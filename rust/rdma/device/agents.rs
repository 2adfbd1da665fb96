// SPDX-License-Identifier: GPL-2.0

//! The agents through which a driver sends MADs of its own.
//!
//! The MAD layer is a client of the device, and when it is removed it frees its QPs even if agents
//! still use them. That happens not only at unregistration: a move to another network namespace
//! removes every client and adds it again, and the driver is not told. So this crate registers a
//! client of its own, which owns the agents. That client is registered after the MAD layer, so
//! ib_core adds it later and removes it earlier.

use crate::{
    bindings,
    device::{
        address::AddressVector,
        agent::{Agent, MadDestination, Query, ResponseHandler},
        query::{PortAttributes, PortState},
        Device,
    },
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex, MutexGuard, SetOnce,
    },
    time::Delta,
    types::Opaque,
};
use mad::{Class, Lid, Mad, PortNumber, Qpn};
use support::{error::EOPNOTSUPP, inline::InlineAtomic};

/// A device's agents: one on each special QP, while the MAD layer is there.
#[pin_data]
pub(crate) struct Agents {
    /// [`None`] if the driver needs no agents.
    client: Option<ClientUse>,
    /// The result of the first attempt to register the agents, for [`Self::check`].
    first_start: SetOnce<Result>,
    #[pin]
    agents: Mutex<KVec<Agent>>,
}

fn find(agents: &mut [Agent], port: PortNumber, qpn: Qpn) -> Result<&mut Agent> {
    let is_wanted = |agent: &&mut Agent| agent.port == port && agent.qpn == qpn.0;
    agents.iter_mut().find(is_wanted).ok_or(ENODEV)
}

impl Agents {
    /// Creates the agents of a device that is not yet registered.
    pub(crate) fn new(wanted: bool) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            client: wanted.then(ClientUse::new).transpose()?,
            first_start: SetOnce::new(),
            agents <- new_mutex!(KVec::new()),
        })
    }

    /// Fails if the device has been registered without the agents that it needs.
    pub(crate) fn check(&self) -> Result {
        match self.client {
            Some(_) => *self.first_start.as_ref().ok_or(ENODEV)?,
            None => Ok(()),
        }
    }

    /// # Safety
    ///
    /// [`Self::stop`] is called before the MAD layer leaves the device.
    unsafe fn start(&self, device: &Device) -> Result {
        let mut agents = KVec::new();
        for port in device.state().ports.iter() {
            for (flag, kind) in [
                (bindings::RDMA_CORE_CAP_IB_SMI, bindings::IB_QPT_SMI),
                (bindings::RDMA_CORE_CAP_IB_SA, bindings::IB_QPT_GSI),
            ] {
                if port.kind.has(flag) {
                    // SAFETY: The agent is dropped here on failure, or else by `stop`.
                    let agent = unsafe { Agent::register(device.as_raw(), port.number, kind) }?;
                    agents.push(agent, GFP_KERNEL)?;
                }
            }
        }
        *self.agents.lock() = agents;
        Ok(())
    }

    /// Unregisters the agents. That waits for the MAD layer, so the lock is not held meanwhile.
    fn stop(&self) {
        let agents = core::mem::take(&mut *self.agents.lock());
        drop(agents);
    }

    /// Forwards a trap from the device's firmware to the subnet manager.
    pub(crate) fn forward(&self, device: &Device, trap: &Mad, to: AddressVector) -> Result {
        // Posting a directed-route MAD would call `process_mad` again, under our lock.
        if to.lid == Lid(0) || trap.class() == Class::SUBNET_DIRECTED_ROUTE {
            return Err(EINVAL);
        }
        let qpn = Qpn((trap.class() != Class::SUBNET_LID_ROUTED).into());
        let mut agents = self.agents.lock();
        let agent = find(&mut agents, to.port, qpn)?;
        agent.send(trap, (to.to_raw(device), qpn), None)
    }

    /// Sends trap 144 to the subnet manager of `port`, if it has one, to announce a new node
    /// description.
    pub(crate) fn announce_description(
        &self,
        device: &Device,
        port: PortNumber,
        state: &PortAttributes,
    ) -> Result {
        if state.state == PortState::Down || state.sm_lid == Lid(0) {
            return Err(ENODEV);
        }
        let mut agents = self.agents.lock();
        let agent = find(&mut agents, port, Qpn::SMI)?;
        let mut trap = Mad::description_trap(state.lid, state.capability_mask);
        trap.set_transaction_id(agent.new_transaction_id());
        let path = AddressVector::local(port, state.sm_lid, state.sm_sl);
        agent.send(&trap, (path.to_raw(device), Qpn::SMI), None)
    }

    /// Whether the driver has asked for agents.
    pub(crate) fn are_wanted(&self) -> bool {
        self.client.is_some()
    }

    /// Implements [`MadRequest::query`](crate::MadRequest::query).
    pub(crate) fn query(
        &self,
        device: &Device,
        port: PortNumber,
        mad: &Mad,
        to: &MadDestination,
        timeout: Delta,
        handler: Arc<dyn ResponseHandler>,
    ) -> Result {
        // A directed-route MAD would call `process_mad` again, under our lock. Besides, QP1 carries
        // no subnet management.
        if [Class::SUBNET_DIRECTED_ROUTE, Class::SUBNET_LID_ROUTED].contains(&mad.class()) {
            return Err(EINVAL);
        }
        let path = AddressVector::local(port, to.lid, to.sl);
        let mut agents = self.agents.lock();
        let agent = find(&mut agents, port, Qpn::GSI)?;
        let query = Query {
            transaction_id: agent.new_transaction_id(),
            pkey_index: to.pkey_index,
            // With 0 the MAD layer would expect no response.
            timeout_ms: timeout.as_millis().max(1).try_into()?,
            handler,
        };
        let query = KBox::new(query, GFP_KERNEL)?;
        agent.send(mad, (path.to_raw(device), to.qpn), Some(query))
    }
}

/// The module's one client. The core does not tell a callback which client it is called for, so
/// there cannot be one for each device.
///
/// # Invariants
///
/// `raw` is registered exactly while `users` is not zero. Both change only under [`Self::lock`].
struct Client {
    raw: Opaque<bindings::ib_client>,
    users: Atomic<usize>,
}

// SAFETY: By the invariants; the core has its own locks for a registered client.
unsafe impl Sync for Client {}

static CLIENT: Client = Client {
    raw: Opaque::zeroed(),
    users: Atomic::new(0),
};

impl Client {
    fn lock() -> MutexGuard<'static, ()> {
        // SAFETY: The shim returns a static mutex, which needs no initialisation at run time.
        unsafe { Mutex::from_raw(bindings::rust_rdma_client_mutex().cast()) }.lock()
    }

    /// # Safety
    ///
    /// The core calls this as the client's `add`.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        from_result(|| {
            // SAFETY: The device is registered, and is borrowed only if it is ours.
            let device = unsafe { super::is_ours(raw).then(|| Device::from_raw(raw)) };
            let device = device.ok_or(EOPNOTSUPP)?;
            let agents = &device.state().agents;
            agents.client.as_ref().ok_or(EOPNOTSUPP)?;
            // SAFETY: After a success, the core calls `remove` before it removes older clients.
            let result = unsafe { agents.start(device) };
            if let Err(error) = result {
                let device: &kernel::device::Device = device.as_ref();
                dev_err!(device, "the MAD layer has not started: {:?}\n", error);
            }
            agents.first_start.populate(result);
            result.map(|()| 0)
        })
    }

    /// # Safety
    ///
    /// The core calls this as the client's `remove`.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: `add` has succeeded, so the device is ours, and its registration is not over.
        unsafe { Device::from_raw(raw) }.state().agents.stop();
    }
}

/// Keeps the client registered.
struct ClientUse(());

impl ClientUse {
    fn new() -> Result<Self> {
        let (_lock, raw) = (Client::lock(), CLIENT.raw.get());
        if CLIENT.users.load(Relaxed) == 0 {
            // SAFETY: The client is not registered, so it is ours. It is static, and the last use
            // unregisters it.
            to_result(unsafe {
                (*raw).name = c"rdma_agents".as_char_ptr();
                (*raw).add = Some(Client::add);
                (*raw).remove = Some(Client::remove);
                bindings::ib_register_client(raw)
            })?;
        }
        CLIENT.users.fetch_add(1, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for ClientUse {
    fn drop(&mut self) {
        let _lock = Client::lock();
        if CLIENT.users.subtract(1, Relaxed) == 1 {
            // SAFETY: By the client's invariants, it is registered.
            unsafe { bindings::ib_unregister_client(CLIENT.raw.get()) };
        }
    }
}
