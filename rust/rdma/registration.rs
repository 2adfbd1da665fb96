// SPDX-License-Identifier: GPL-2.0

//! Describing a device to the core, and keeping it registered.

use crate::{
    agent::Agents,
    bindings,
    device::{Device, State},
    event::{Claim, EventHandle, Events},
    fast_registration::{self, FastRegistration},
    identity::{Identity, Namespace, Place},
    inventory::Inventory,
    iwarp::QpTable,
    management,
    mappings::Mappings,
    multicast,
    port::{NodeType, Port, PortInfo, PortKind},
    provider::{self, NodeDescription},
    srq, sysfs, user, Guid, MadProcessing, Multicast, PortNumber, Provider, SharedReceiveQueues,
    UserVerbs,
};
use core::ptr::{self, NonNull};
use kernel::{
    alloc::flags::__GFP_ZERO,
    debugfs, device,
    error::to_result,
    prelude::*,
    str::CString,
    sync::{aref::ARef, new_mutex, Arc},
};

/// The highest port number that the specification allows.
const MAX_PORTS: usize = 254;

/// A device that is not yet registered.
///
/// # Examples
///
/// ```
/// use kernel::{device, prelude::*, sync::Arc};
/// use rdma::{Builder, Guid, MadProcessing, Multicast, Port, Registration, Tables};
///
/// fn register<T: Multicast + MadProcessing>(
///     module: &'static ThisModule,
///     parent: &device::Device,
///     provider: Arc<T>,
/// ) -> Result<Registration<T>> {
///     Builder::new(module, c"example%d", Guid(0x0200_0000_0000_0001))
///         .multicast()
///         .port(Port::infiniband(Tables { gids: 1, pkeys: 1 }))?
///         .register(parent, provider)
/// }
/// ```
#[must_use]
#[doc(alias = "ib_alloc_device")]
pub struct Builder<T> {
    module: &'static ThisModule,
    name: &'static CStr,
    node_guid: Guid,
    description: NodeDescription,
    vectors: u16,
    dma_device: Option<ARef<device::Device>>,
    events: Option<Events>,
    identity: Option<Identity>,
    ports: KVec<Port<T>>,
    mad_processing: Option<Install>,
    multicast: Option<Install>,
    shared_receive_queues: Option<Install>,
    user_verbs: Option<Install>,
    fast_registration: Option<Install>,
    max_fast_pages: u32,
    agents: bool,
}

/// Adds the operations of one trait to a table.
type Install = fn(&mut bindings::ib_device_ops);

impl<T: Provider> Builder<T> {
    /// Starts to describe a device of `module`. The core replaces `%d` in `name` by a free number.
    pub fn new(module: &'static ThisModule, name: &'static CStr, node_guid: Guid) -> Self {
        Self {
            module,
            name,
            node_guid,
            description: [0; size_of::<NodeDescription>()],
            vectors: 1,
            dma_device: None,
            events: None,
            identity: None,
            ports: KVec::new(),
            mad_processing: None,
            multicast: None,
            shared_receive_queues: None,
            user_verbs: None,
            fast_registration: None,
            max_fast_pages: 0,
            agents: false,
        }
    }

    /// Adds a port. An adapter's are numbered from 1, in the order of these calls.
    pub fn port(mut self, port: Port<T>) -> Result<Self> {
        self.ports.push(port, GFP_KERNEL)?;
        Ok(self)
    }

    /// Sets the node description that sysfs shows at first.
    pub fn node_description(mut self, description: NodeDescription) -> Self {
        self.description = description;
        self
    }

    /// Sets the number of completion vectors, which is otherwise 1, and never less.
    pub fn completion_vectors(mut self, count: u16) -> Self {
        self.vectors = count.max(1);
        self
    }

    /// Has consumers map their memory for `device`. Without this, the addresses in work requests
    /// are kernel virtual addresses.
    ///
    /// # Safety
    ///
    /// `device` stays bound to the caller's driver until the [`Registration`] has been dropped.
    /// The adapter reaches only the memory that requests and regions name, and lets go of an
    /// object's memory before the verb that destroys the object returns.
    pub unsafe fn dma_device(mut self, device: &device::Device) -> Self {
        self.dma_device = Some(device.into());
        self
    }

    /// Connects `events` to the device for as long as that is registered.
    pub fn events(mut self, events: &Events) -> Self {
        self.events = Some(events.clone());
        self
    }

    /// Has the device take the place of the last one that was registered with `identity`. If its
    /// name has been taken meanwhile, it gets a new one.
    pub fn identity(mut self, identity: &Identity) -> Self {
        self.identity = Some(identity.clone());
        self
    }

    /// Offers the provider's management agents even if no port needs them.
    pub fn mad_processing(mut self) -> Self
    where
        T: MadProcessing,
    {
        self.mad_processing = Some(management::install::<T>);
        self
    }

    /// Gives the device the agents that [`MadRequest::query`](crate::MadRequest::query) needs.
    /// Registration then fails if the MAD layer has not been able to start on each InfiniBand port.
    pub fn mad_agents(mut self) -> Self
    where
        T: MadProcessing,
    {
        self.agents = true;
        self.mad_processing()
    }

    /// Sets up what [`MadOutcome::Forward`](crate::MadOutcome::Forward) needs, which is
    /// [`Self::mad_agents`].
    pub fn forward_traps(self) -> Self
    where
        T: MadProcessing,
    {
        self.mad_agents()
    }

    /// Offers multicast groups.
    pub fn multicast(mut self) -> Self
    where
        T: Multicast,
    {
        self.multicast = Some(multicast::install::<T>);
        self
    }

    /// Offers shared receive queues.
    pub fn shared_receive_queues(mut self) -> Self
    where
        T: SharedReceiveQueues,
    {
        self.shared_receive_queues = Some(srq::install::<T>);
        self
    }

    /// Offers fast registration, and says so in the device's capabilities.
    pub fn fast_registration(mut self) -> Self
    where
        T: FastRegistration,
    {
        self.fast_registration = Some(fast_registration::install::<T>);
        self.max_fast_pages = T::MAX_PAGES;
        self
    }

    /// Offers the device to processes.
    pub fn user_verbs(mut self) -> Self
    where
        T: UserVerbs,
    {
        self.user_verbs = Some(user::install::<T>);
        self
    }

    /// Registers the device as a child of `parent`.
    ///
    /// The core calls the provider, and its clients create objects, before this returns. A
    /// description that makes no sense is refused with `EINVAL`, and a message that says why.
    pub fn register(self, parent: &device::Device, provider: Arc<T>) -> Result<Registration<T>> {
        self.check_name(parent)?;
        let (node_type, ports) = self.check_ports(parent)?;
        let flags = PortFlags::create(parent, &ports)?;
        let claim = self.events.clone().map(|events| events.claim(ports.len()));
        let claim = claim.transpose()?;
        let state = self.state(node_type, ports)?;

        let register = |place: Option<&Place>| {
            // SAFETY: The device is dropped before the provider and the state, here as in the
            // registration.
            let allocation = unsafe { self.allocate(parent, node_type, place, &provider, &state) }?;
            self.bind_netdevs(parent, allocation.device(), &provider)?;
            self.publish(parent, &allocation, place)?;
            Ok(allocation)
        };
        let allocation = match &self.identity {
            Some(identity) => identity.pass_on(register),
            None => register(None),
        }?;

        let registration = Registration {
            claim,
            _flags: flags,
            allocation,
            state,
            provider,
            identity: self.identity,
            _dma_device: self.dma_device,
        };
        registration.state.agents.check()?;
        if let Some(claim) = &registration.claim {
            // SAFETY: Dropping the registration drops the claim first.
            unsafe { claim.open(registration.events()) };
        }
        Ok(registration)
    }

    /// Its frame is off the stack before the core's clients run.
    #[inline(never)]
    fn state(&self, node_type: NodeType, ports: KVec<PortInfo>) -> Result<Pin<KBox<State>>> {
        let connectable = (node_type == NodeType::Rnic)
            .then(|| KBox::pin_init(QpTable::new(), GFP_KERNEL))
            .transpose()?;
        let state = try_pin_init!(State {
            ports,
            connectable,
            max_fast_pages: self.max_fast_pages,
            sysfs: sysfs::Tables::new::<T>()?,
            agents <- Agents::new(self.agents),
            mappings <- Mappings::new(),
            description_lock <- new_mutex!(()),
        });
        KBox::pin_init(state, GFP_KERNEL)
    }

    /// Registers a complete device, by its old name if it has one and that is free.
    fn publish(
        &self,
        parent: &device::Device,
        device: &Allocation,
        place: Option<&Place>,
    ) -> Result {
        let dma_device = self.dma_device.as_deref();
        let dma_device = dma_device.map_or(ptr::null_mut(), raw_device);
        let register = |name| {
            // SAFETY: The device is complete, and both names are harmless as formats: one is
            // escaped, and `check_name` has vetted the other. The core refuses a name before it
            // does anything.
            unsafe { bindings::ib_register_device(device.raw(), name, dma_device) }
        };
        if let Some(name) = place.map(Place::name_format).transpose()? {
            match to_result(register(name.as_ptr())) {
                Err(ENFILE) => dev_warn!(parent, "another device has taken this one's name\n"),
                result => return result,
            }
        }
        to_result(register(self.name.as_char_ptr()))
    }

    /// Makes sure that the name is harmless as a format for one integer.
    #[inline(never)]
    fn check_name(&self, parent: &device::Device) -> Result {
        let mut conversions = self.name.to_bytes().split(|&byte| byte == b'%').skip(1);
        let harmless = conversions.next().is_none_or(|rest| rest.starts_with(b"d"));
        if harmless && conversions.next().is_none() {
            return Ok(());
        }
        dev_err!(
            parent,
            "the name {} may hold one %d, and no other %\n",
            self.name
        );
        Err(EINVAL)
    }

    /// Numbers the ports, and checks that they can be on one device and have what they need.
    #[inline(never)]
    fn check_ports(&self, parent: &device::Device) -> Result<(NodeType, KVec<PortInfo>)> {
        let refuse = |reason: kernel::fmt::Arguments<'_>| {
            dev_err!(parent, "cannot register: {}\n", reason);
            Err(EINVAL)
        };
        let count = self.ports.len();
        let (Some(first), ..=MAX_PORTS) = (self.ports.first().map(Port::kind), count) else {
            return refuse(fmt!("a device has 1 to {} ports, not {}", MAX_PORTS, count));
        };

        let mut ports = KVec::with_capacity(count, GFP_KERNEL)?;
        for (port, position) in self.ports.iter().zip(1..=u8::MAX) {
            let name = port.kind.name();
            if port.kind.node_type() != first.node_type() {
                return refuse(fmt!(
                    "port {} ({}) cannot share a device with port 1 ({})",
                    position,
                    name,
                    first.name()
                ));
            }
            let info = PortInfo {
                number: PortNumber(if first == PortKind::Switch {
                    0
                } else {
                    position
                }),
                kind: port.kind,
                tables: port.tables,
            };
            if let Some(need) = info.unmet_need() {
                return refuse(fmt!("port {} ({}) needs {}", info.number.0, name, need));
            }
            ports.push_within_capacity(info)?;
        }

        if first == PortKind::Switch {
            let verbs = self
                .multicast
                .or(self.shared_receive_queues)
                .or(self.user_verbs)
                .or(self.fast_registration);
            if count > 1 {
                return refuse(fmt!("port 0 (switch) must be the only port"));
            }
            if verbs.is_some() || self.agents {
                return refuse(fmt!("port 0 (switch) can have no verbs"));
            }
        }
        Ok((first.node_type(), ports))
    }

    /// Collects the operations that the device and its ports ask for.
    ///
    /// `#[vtable]` would fix them for each type, but they depend on what probe finds: one driver
    /// has SRQs on one card and none on the next.
    #[inline(never)]
    fn operations(&self, state: &State) -> Result<KBox<bindings::ib_device_ops>> {
        let ops = KBox::<bindings::ib_device_ops>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        // SAFETY: The table is zeroed, which stands for no operations.
        let mut ops = unsafe { ops.assume_init() };
        ops.owner = self.module.as_ptr();
        provider::install::<T>(&mut ops);
        state.sysfs.install::<T>(&mut ops);
        let of_ports = self.ports.iter().flat_map(|port| {
            [
                Some(port.install),
                port.netdev.as_ref().map(|netdev| netdev.install),
            ]
        });
        let of_device = [
            self.mad_processing,
            self.multicast,
            self.shared_receive_queues,
            self.user_verbs,
            self.fast_registration,
        ];
        for install in Iterator::chain(of_ports, of_device).flatten() {
            install(&mut ops);
        }
        Ok(ops)
    }

    /// Allocates the core's device and fills it in.
    ///
    /// # Safety
    ///
    /// `provider` and `state` outlive the result.
    #[inline(never)]
    unsafe fn allocate(
        &self,
        parent: &device::Device,
        node_type: NodeType,
        place: Option<&Place>,
        provider: &T,
        state: &State,
    ) -> Result<Allocation> {
        let ops = self.operations(state)?;
        let namespace = place.map_or(ptr::null_mut(), Place::namespace);
        // SAFETY: The size is at least that of the core's device, and `place` holds the namespace
        // until the device is registered.
        let raw = unsafe { bindings::rust_rdma_alloc_device(size_of::<Device>(), namespace) };
        let device = NonNull::new(raw.cast::<Device>()).ok_or(ENOMEM)?;
        // SAFETY: The allocation is zeroed, of the right size, and known to nobody else. It does
        // not move, and the inventory has nothing to drop.
        unsafe {
            pin_init::raw_init(&raw mut (*device.as_ptr()).inventory, Inventory::new());
            (*device.as_ptr()).provider = ptr::from_ref(provider).cast();
            (*device.as_ptr()).state = state;
            (*bindings::rust_rdma_device_dev(raw)).parent = raw_device(parent);
            (*raw).node_type = node_type as u8;
            (*raw).node_guid = self.node_guid.0.to_be();
            (*raw).node_desc = self.description;
            (*raw).num_comp_vectors = self.vectors.into();
            (*raw).phys_port_cnt = self.ports.len() as u32;
            (*raw).set_is_switch((node_type == NodeType::Switch).into());
            bindings::ib_set_device_ops(raw, &*ops);
        }

        // INVARIANT: The device is complete, and by the caller's guarantee stays so.
        Ok(Allocation(device))
    }

    #[inline(never)]
    fn bind_netdevs(&self, parent: &device::Device, device: &Device, provider: &T) -> Result {
        for (port, info) in self.ports.iter().zip(device.state().ports.iter()) {
            let Some(lookup) = &port.netdev else { continue };
            let netdev = (lookup.find)(provider, info.number).inspect_err(|_| {
                let (number, kind) = (info.number.0, info.kind.name());
                dev_err!(
                    parent,
                    "cannot register: port {} ({}) needs a network device\n",
                    number,
                    kind
                )
            })?;
            // SAFETY: Both devices are valid; the core takes a reference of its own.
            to_result(unsafe {
                bindings::ib_device_set_netdev(
                    device.as_raw(),
                    netdev.as_raw(),
                    info.number.0.into(),
                )
            })?;
        }
        Ok(())
    }
}

/// Returns the C structure that a device wraps.
fn raw_device(device: &device::Device) -> *mut bindings::device {
    // CAST: `device::Device` is a transparent wrapper of an `Opaque<bindings::device>`.
    ptr::from_ref(device).cast_mut().cast()
}

/// The driver's reference to the core's device.
///
/// # Invariants
///
/// The device came from `ib_alloc_device()`, and its provider and state outlive this value.
struct Allocation(NonNull<Device>);

// SAFETY: Any task may release the device.
unsafe impl Send for Allocation {}
// SAFETY: `Device` is `Sync`.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn device(&self) -> &Device {
        // SAFETY: By the invariants.
        unsafe { self.0.as_ref() }
    }

    fn raw(&self) -> *mut bindings::ib_device {
        self.device().as_raw()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: The device was never registered, or its registration has just ended.
        let leaked = unsafe { self.device().retire() };
        if leaked != 0 {
            let device: &device::Device = self.device().as_ref();
            dev_warn!(
                device,
                "destroyed {leaked} objects that clients had leaked\n"
            );
            // Their headers point to the device, and their buffers may still be mapped. No code of
            // ours will run when the last is destroyed, so both devices are kept for good.
            // SAFETY: The first device is valid, and the second valid or null.
            unsafe {
                kernel::bindings::get_device(raw_device(device));
                kernel::bindings::get_device((*self.raw()).dma_device);
                bindings::rust_rdma_not_leak(self.raw().cast());
            }
        }
        // SAFETY: The device is not registered, and this is the driver's last use of it.
        unsafe { bindings::ib_dealloc_device(self.raw()) };
    }
}

/// The file `rdma-PARENT/port_flags` in debugfs.
struct PortFlags {
    _scope: Pin<KBox<debugfs::Scope<KVec<PortInfo>>>>,
}

impl PortFlags {
    #[inline(never)]
    fn create(parent: &device::Device, ports: &[PortInfo]) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("rdma-{}", parent.name()))?;
        let mut copy = KVec::new();
        copy.extend_from_slice(ports, GFP_KERNEL)?;
        let scope =
            debugfs::Scope::<KVec<PortInfo>>::dir::<Error, _>(Ok(copy), &name, |ports, dir| {
                dir.read_callback_file(c"port_flags", ports, &|ports, f| {
                    ports.iter().try_for_each(|port| port.describe(f))
                });
            });
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}

/// A registered device. Dropping it unregisters the device.
///
/// That sleeps while the core's clients destroy their objects, for which they call the provider.
/// Some wait for their requests to complete: a provider whose adapter is dead must flush those
/// itself. Whatever they leak is then destroyed in their place, so that nothing of the provider's
/// is left in any object, and no verb reaches it again. It can then be registered anew.
///
/// A client may still use what it has leaked, even once the module is gone. A post is accepted and
/// never completes, destruction succeeds, and every other verb fails.
///
/// It shares its provider, where `fwctl`'s borrows its data for the time that a driver is bound: a
/// driver whose adapter comes back changed makes a new provider from a work item, at any time.
#[must_use]
#[doc(alias = "ib_register_device")]
pub struct Registration<T> {
    // The fields are dropped in this order, after the device has been unregistered.
    claim: Option<Claim>,
    _flags: PortFlags,
    allocation: Allocation,
    state: Pin<KBox<State>>,
    provider: Arc<T>,
    identity: Option<Identity>,
    _dma_device: Option<ARef<device::Device>>,
}

impl<T> Registration<T> {
    /// Returns the device.
    pub fn device(&self) -> &Device {
        self.allocation.device()
    }

    /// Returns the provider.
    pub fn provider(&self) -> &Arc<T> {
        &self.provider
    }

    /// Takes from every process what [`UserMapping`](crate::UserMapping) has given it, so that
    /// none writes to an adapter that is being reset. It waits for no process, and allocates nothing.
    pub fn revoke_mappings(&self) {
        self.state.mappings.revoke();
    }

    /// Returns a way to dispatch events. Code that cannot borrow this uses [`Events`].
    pub fn events(&self) -> EventHandle<'_> {
        // SAFETY: The device is registered for as long as `self` is borrowed.
        unsafe { EventHandle::new(self.device()) }
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        self.claim = None;
        let namespace = Namespace::of(self.device());
        // SAFETY: The device is registered, and no event uses it any more.
        unsafe { bindings::ib_unregister_device(self.allocation.raw()) };
        if let Some(identity) = &self.identity {
            identity.remember(self.device(), namespace);
        }
    }
}
