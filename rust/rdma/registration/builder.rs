// SPDX-License-Identifier: GPL-2.0

//! A device that is not yet registered, and the steps that register it.

use crate::{
    bindings,
    device::{
        agents::Agents,
        event::Events,
        operations,
        port::{NodeType, PortInfo},
        provider::{NodeDescription, Provider},
        sysfs::SysfsTables,
        Device, State,
    },
    registration::{
        allocation::Allocation,
        checks::{check_name, check_ports},
        identity::{Identity, Place},
        port::Port,
        port_flags, Registration,
    },
    transport::management::{self, MadProcessing},
    verbs::{
        fast_registration::{self, FastRegistration},
        multicast::{self, Multicast},
        srq::{self, SharedReceiveQueues},
        user_verbs::{self, UserVerbs},
    },
    workarounds::{inventory::Inventory, mappings::Mappings},
};
use core::{
    mem::MaybeUninit,
    ptr::{self, NonNull},
};
use kernel::{
    alloc::flags::__GFP_ZERO,
    device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc},
};
use mad::Guid;
use support::{dma::raw_device, table::NumberTable};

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
    extensions: [Option<Install>; 4],
    max_fast_pages: u32,
    agents: bool,
}

/// Adds the operations of one trait to a table.
type Install = fn(&mut bindings::ib_device_ops);

/// The traits that extend `Verbs`, as indices of [`Builder::extensions`].
enum Extension {
    Multicast,
    SharedReceiveQueues,
    FastRegistration,
    UserVerbs,
}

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
            extensions: [None; 4],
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

    /// Sets the device for which consumers map their memory for DMA. Without this, the addresses in
    /// work requests are kernel virtual addresses.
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

    /// Gives the device the name and the network namespace of the last one that was registered with
    /// `identity`. If that name has been taken meanwhile, the device gets a new one.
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

    /// Gives the device the agents that [`MadRequest::query`](crate::MadRequest::query) and
    /// [`MadOutcome::Forward`](crate::MadOutcome::Forward) need.
    ///
    /// Registration then fails if the MAD layer has not been able to start on each InfiniBand port.
    pub fn mad_agents(mut self) -> Self
    where
        T: MadProcessing,
    {
        self.agents = true;
        self.mad_processing()
    }

    /// Offers multicast groups.
    pub fn multicast(mut self) -> Self
    where
        T: Multicast,
    {
        self.extensions[Extension::Multicast as usize] = Some(multicast::install::<T>);
        self
    }

    /// Offers shared receive queues.
    pub fn shared_receive_queues(mut self) -> Self
    where
        T: SharedReceiveQueues,
    {
        self.extensions[Extension::SharedReceiveQueues as usize] = Some(srq::install::<T>);
        self
    }

    /// Offers fast registration, and says so in the device's capabilities.
    pub fn fast_registration(mut self) -> Self
    where
        T: FastRegistration,
    {
        self.extensions[Extension::FastRegistration as usize] =
            Some(fast_registration::install::<T>);
        self.max_fast_pages = T::MAX_PAGES;
        self
    }

    /// Offers the device to processes.
    pub fn user_verbs(mut self) -> Self
    where
        T: UserVerbs,
    {
        self.extensions[Extension::UserVerbs as usize] = Some(user_verbs::install::<T>);
        self
    }

    /// Registers the device as a child of `parent`.
    ///
    /// The core calls the provider, and its clients create objects, before this returns. A
    /// description that makes no sense is refused with `EINVAL`, and a message that says why.
    pub fn register(self, parent: &device::Device, provider: Arc<T>) -> Result<Registration<T>> {
        check_name(self.name, parent)?;
        let has_verbs = self.agents || self.extensions.iter().any(Option::is_some);
        let (node_type, ports) = check_ports(&self.ports, has_verbs, parent)?;
        let flags = port_flags::create(parent, &ports)?;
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

    /// Builds the device's state. It is not inlined, so that its large frame is off the stack
    /// before ib_core's clients run.
    #[inline(never)]
    fn state(&self, node_type: NodeType, ports: KVec<PortInfo>) -> Result<Pin<KBox<State>>> {
        let connectable = (node_type == NodeType::Rnic)
            .then(|| KBox::pin_init(NumberTable::new(), GFP_KERNEL))
            .transpose()?;
        let state = try_pin_init!(State {
            ports,
            connectable,
            max_fast_pages: self.max_fast_pages,
            sysfs: SysfsTables::new::<T>()?,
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
        operations::install::<T>(&mut ops);
        state.sysfs.install::<T>(&mut ops);
        let of_ports = self.ports.iter().flat_map(|port| {
            [
                Some(port.install),
                port.netdev.as_ref().map(|netdev| netdev.install),
            ]
        });
        let of_device = Iterator::chain(self.extensions.into_iter(), [self.mad_processing]);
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
            let inventory = (&raw mut (*device.as_ptr()).inventory).cast::<MaybeUninit<_>>();
            let Ok(_) = (&mut *inventory).write_pin_init(Inventory::new());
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
