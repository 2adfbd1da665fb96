// SPDX-License-Identifier: GPL-2.0

//! The agents through which a driver sends MADs of its own.
//!
//! The MAD layer is a client of the device, and frees its QPs without a look at their agents. It
//! leaves not only at unregistration: a move to another network namespace removes every client and
//! adds it again, without a word to the driver. So the agents belong to a client too. That is
//! younger than the MAD layer, and so is added after it and removed before it.

use crate::{
    address::AddressVector, bindings, device::Device, provider, Lid, Mad, MadDestination,
    PortAttributes, PortNumber, PortState, Qpn, ResponseHandler,
};
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    sync::{new_mutex, Arc, Mutex, MutexGuard, SetOnce},
    time::Delta,
    types::Opaque,
};
use mad::Class;

/// What a send that expects a response has besides its MAD.
struct Query {
    transaction_id: u64,
    pkey_index: u16,
    timeout_ms: c_int,
    handler: Arc<dyn ResponseHandler>,
}

/// A client of the MAD layer that receives nothing but responses.
///
/// # Invariants
///
/// `raw` is a registered agent on QP `qpn` of `port`, and the MAD layer is on that port. The
/// first context of each of its send buffers is null or owns a `KBox<Query>`.
struct Agent {
    raw: NonNull<bindings::ib_mad_agent>,
    port: PortNumber,
    qpn: u32,
    queries: u32,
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
                Some(Self::received),
                ptr::null_mut(),
                0,
            )
        })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            port,
            qpn: (kind == bindings::IB_QPT_GSI).into(),
            queries: 0,
        })
    }

    /// The MAD layer finds the agent for a response by the upper half.
    fn new_transaction_id(&mut self) -> u64 {
        self.queries = self.queries.wrapping_add(1);
        // SAFETY: The agent is registered, and this field is constant while it is.
        let upper = unsafe { (*self.raw.as_ptr()).hi_tid };
        (u64::from(upper) << 32) | u64::from(self.queries)
    }

    fn send(
        &self,
        mad: &Mad,
        (mut to, qpn): (bindings::rdma_ah_attr, Qpn),
        query: Option<KBox<Query>>,
    ) -> Result {
        let agent = self.raw.as_ptr();
        // SAFETY: The agent is registered, and the two lengths add up to one datagram.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent,
                qpn.0,
                query.as_ref().map_or(0, |query| query.pkey_index),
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
            let copy = (*buffer).mad.cast::<Mad>();
            copy.copy_from_nonoverlapping(mad, 1);
            if let Some(query) = query {
                (*copy).set_transaction_id(query.transaction_id);
                (*buffer).timeout_ms = query.timeout_ms;
                // INVARIANT: A new buffer is zeroed, and this one now owns the query.
                (*buffer).context[0] = KBox::into_raw(query).cast();
            }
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
            .inspect_err(|_| drop(Self::release(buffer)))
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
        if let Some(unanswered) = unsafe { Self::release((*completion).send_buf) } {
            unanswered.handler.ended(None);
        }
    }

    /// # Safety
    ///
    /// The MAD layer calls this with a MAD that it gives away, and with null or the buffer that the
    /// MAD answers. It does not call [`Self::sent`] for that buffer until this has returned.
    unsafe extern "C" fn received(
        _agent: *mut bindings::ib_mad_agent,
        buffer: *mut bindings::ib_mad_send_buf,
        completion: *mut bindings::ib_mad_recv_wc,
    ) {
        // SAFETY: By the caller's guarantee. A receive buffer is a whole, initialised datagram.
        unsafe {
            if let Some(query) = NonNull::new(buffer).and_then(|it| Self::take_query(it.as_ptr())) {
                let response = &*bindings::rust_rdma_received_mad(completion).cast::<Mad>();
                query.handler.ended(Some(response));
            }
            bindings::ib_free_recv_mad(completion);
        }
    }

    /// # Safety
    ///
    /// `buffer` is a live one from [`Self::send`], whose context nobody else is using.
    unsafe fn take_query(buffer: *mut bindings::ib_mad_send_buf) -> Option<KBox<Query>> {
        // SAFETY: By the caller's guarantee.
        let query = unsafe { (&raw mut (*buffer).context[0]).replace(ptr::null_mut()) };
        // SAFETY: By the invariants the context owned the box, and it no longer does.
        (!query.is_null()).then(|| unsafe { KBox::from_raw(query.cast()) })
    }

    /// Frees a buffer, and returns its query if that has had no response.
    ///
    /// # Safety
    ///
    /// The caller owns `buffer`, which is from [`Self::send`], and its address handle if it has one.
    unsafe fn release(buffer: *mut bindings::ib_mad_send_buf) -> Option<KBox<Query>> {
        // SAFETY: By the caller's guarantee.
        unsafe {
            let query = Self::take_query(buffer);
            if !(*buffer).ah.is_null() {
                bindings::rdma_destroy_ah_user((*buffer).ah, 0, ptr::null_mut());
            }
            bindings::ib_free_send_mad(buffer);
            query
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
        let agent = agent.ok_or(ENODEV)?;
        agent.send(trap, (to.to_raw(device), Qpn(qpn)), None)
    }

    /// Tells the subnet manager of a `port`, if that has one, of a new node description.
    pub(crate) fn announce_description(
        &self,
        device: &Device,
        port: PortNumber,
        state: &PortAttributes,
    ) -> Result {
        let mut agents = self.agents.lock();
        let mut candidates = agents.iter_mut();
        let agent = candidates.find(|agent| agent.port == port && agent.qpn == Qpn::SMI.0);
        let is_managed = state.state != PortState::Down && state.sm_lid != Lid(0);
        let agent = agent.filter(|_| is_managed).ok_or(ENODEV)?;
        let mut trap = Mad::description_trap(state.lid, state.capability_mask);
        trap.set_transaction_id(agent.new_transaction_id());
        let path = AddressVector {
            port,
            lid: state.sm_lid,
            sl: state.sm_sl & 0xf,
            ..AddressVector::default()
        };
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
        // As above, and QP1 carries no subnet management.
        if [Class::SUBNET_DIRECTED_ROUTE, Class::SUBNET_LID_ROUTED].contains(&mad.class()) {
            return Err(EINVAL);
        }
        let path = AddressVector {
            port,
            lid: to.lid,
            sl: to.sl & 0xf,
            ..AddressVector::default()
        };
        let mut agents = self.agents.lock();
        let mut candidates = agents.iter_mut();
        let agent = candidates.find(|agent| agent.port == port && agent.qpn == Qpn::GSI.0);
        let agent = agent.ok_or(ENODEV)?;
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
        if CLIENT.users.fetch_sub(1, Relaxed) == 1 {
            // SAFETY: By the client's invariants, it is registered.
            unsafe { bindings::ib_unregister_client(CLIENT.raw.get()) };
        }
    }
}
