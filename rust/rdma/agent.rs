// SPDX-License-Identifier: GPL-2.0

//! The agents through which a driver sends MADs of its own.
//!
//! The MAD layer is a client of the device, and frees its QPs without a look at their agents. It
//! leaves not only at unregistration: a move to another network namespace removes every client and
//! adds it again, without a word to the driver. So the agents belong to a client too. That is
//! younger than the MAD layer, and so is added after it and removed before it.

use crate::{address::AddressVector, bindings, device::Device, provider, Lid, Mad, PortNumber};
use core::{
    ptr::{self, NonNull},
    sync::atomic::{AtomicUsize, Ordering},
};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
    sync::{new_mutex, Mutex, MutexGuard, SetOnce},
    types::Opaque,
};
use mad::Class;

/// A client of the MAD layer that only sends.
///
/// # Invariants
///
/// `raw` is a registered agent on QP `qpn` of `port`, and the MAD layer is on that port.
struct Agent {
    raw: NonNull<bindings::ib_mad_agent>,
    port: PortNumber,
    qpn: u32,
}

// SAFETY: An agent may be used and unregistered by any task.
unsafe impl Send for Agent {}

impl Agent {
    /// # Safety
    ///
    /// The result is dropped before the MAD layer leaves the device.
    unsafe fn register(
        device: &Device,
        port: PortNumber,
        kind: bindings::ib_qp_type,
    ) -> Result<Self> {
        // SAFETY: The device is registered; without a request, no other pointer is needed.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                device.as_raw(),
                port.0.into(),
                kind,
                ptr::null_mut(),
                0,
                Some(Self::sent),
                None,
                ptr::null_mut(),
                0,
            )
        })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            port,
            qpn: (kind == bindings::IB_QPT_GSI).into(),
        })
    }

    fn send(&self, mad: &Mad, mut to: bindings::rdma_ah_attr) -> Result {
        let agent = self.raw.as_ptr();
        // SAFETY: The agent is registered, and the two lengths add up to one datagram.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent,
                self.qpn,
                0,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                bindings::GFP_KERNEL,
                bindings::IB_MGMT_BASE_VERSION as u8,
            )
        })?;
        // SAFETY: The agent keeps its QP and PD alive. The buffer is ours until it is posted, and
        // from then on `sent` releases it.
        unsafe {
            (*buffer).mad.cast::<Mad>().copy_from_nonoverlapping(mad, 1);
            let sleepable = bindings::RDMA_CREATE_AH_SLEEPABLE;
            from_err_ptr(bindings::rdma_create_ah(
                (*(*agent).qp).pd,
                &mut to,
                sleepable,
            ))
            .and_then(|ah| {
                (*buffer).ah = ah;
                to_result(bindings::ib_post_send_mad(buffer, ptr::null_mut()))
            })
            .inspect_err(|_| Self::release(buffer))
        }
    }

    /// # Safety
    ///
    /// The MAD layer calls this when it has finished with a buffer that [`Self::send`] posted.
    unsafe extern "C" fn sent(
        _agent: *mut bindings::ib_mad_agent,
        completion: *mut bindings::ib_mad_send_wc,
    ) {
        // SAFETY: By the caller's guarantee.
        unsafe { Self::release((*completion).send_buf) };
    }

    /// # Safety
    ///
    /// The caller owns `buffer`, and its address handle if it has one.
    unsafe fn release(buffer: *mut bindings::ib_mad_send_buf) {
        // SAFETY: By the caller's guarantee.
        unsafe {
            if !(*buffer).ah.is_null() {
                bindings::rdma_destroy_ah_user((*buffer).ah, 0, ptr::null_mut());
            }
            bindings::ib_free_send_mad(buffer);
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: By the invariants. This waits for the sends that are under way.
        unsafe { bindings::ib_unregister_mad_agent(self.raw.as_ptr()) };
    }
}

/// A device's agents: one on each special QP, while the MAD layer is there.
#[pin_data]
pub(crate) struct Agents {
    /// [`None`] if the driver needs no agents.
    client: Option<ClientUse>,
    /// How their first start went.
    first_start: SetOnce<Result>,
    #[pin]
    agents: Mutex<KVec<Agent>>,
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
                    let agent = unsafe { Agent::register(device, port.number, kind) }?;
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

    /// Sends a trap of the device's firmware on.
    pub(crate) fn forward(&self, device: &Device, trap: &Mad, to: AddressVector) -> Result {
        // Posting a directed-route MAD would call `process_mad` again, under our lock.
        if to.lid == Lid(0) || trap.class() == Class::SUBNET_DIRECTED_ROUTE {
            return Err(EINVAL);
        }
        let qpn = u32::from(trap.class() != Class::SUBNET_LID_ROUTED);
        let agents = self.agents.lock();
        let mut candidates = agents.iter();
        let agent = candidates.find(|agent| agent.port == to.port && agent.qpn == qpn);
        agent.ok_or(ENODEV)?.send(trap, to.to_raw(device))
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
    users: AtomicUsize,
}

// SAFETY: By the invariants; the core has its own locks for a registered client.
unsafe impl Sync for Client {}

static CLIENT: Client = Client {
    raw: Opaque::zeroed(),
    users: AtomicUsize::new(0),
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
            let device = unsafe { provider::is_ours(raw).then(|| Device::from_raw(raw)) };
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
        if CLIENT.users.load(Ordering::Relaxed) == 0 {
            // SAFETY: The client is not registered, so it is ours. It is static, and the last use
            // unregisters it.
            to_result(unsafe {
                (*raw).name = c"rdma_agents".as_char_ptr();
                (*raw).add = Some(Client::add);
                (*raw).remove = Some(Client::remove);
                bindings::ib_register_client(raw)
            })?;
        }
        CLIENT.users.fetch_add(1, Ordering::Relaxed);
        Ok(Self(()))
    }
}

impl Drop for ClientUse {
    fn drop(&mut self) {
        let _lock = Client::lock();
        if CLIENT.users.fetch_sub(1, Ordering::Relaxed) == 1 {
            // SAFETY: By the client's invariants, it is registered.
            unsafe { bindings::ib_unregister_client(CLIENT.raw.get()) };
        }
    }
}
