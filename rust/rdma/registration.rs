// SPDX-License-Identifier: GPL-2.0

//! Describing a device to the core, and keeping it registered.

use crate::{
    bindings,
    device::{Device, State},
    event::{Claim, EventHandle, Events},
    iwarp::QpTable,
    management::{self, TrapAgents},
    port::{NodeType, Port, PortInfo, PortKind},
    provider::{self, NodeDescription},
    srq, sysfs, user, verbs, Guid, MadProcessing, Multicast, PortNumber, Provider,
    SharedReceiveQueues, UserVerbs,
};
use core::ptr::{self, NonNull};
use kernel::{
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
pub struct Builder<T> {
    module: &'static ThisModule,
    name: &'static CStr,
    node_guid: Guid,
    description: NodeDescription,
    vectors: u16,
    dma_device: Option<ARef<device::Device>>,
    events: Option<Events>,
    ports: KVec<Port<T>>,
    mad_processing: Option<Install>,
    multicast: Option<Install>,
    shared_receive_queues: Option<Install>,
    user_verbs: Option<Install>,
    forward_traps: bool,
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
            ports: KVec::new(),
            mad_processing: None,
            multicast: None,
            shared_receive_queues: None,
            user_verbs: None,
            forward_traps: false,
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
    pub unsafe fn dma_device(mut self, device: &device::Device) -> Self {
        self.dma_device = Some(device.into());
        self
    }

    /// Connects `events` to the device for as long as that is registered.
    pub fn events(mut self, events: &Events) -> Self {
        self.events = Some(events.clone());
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

    /// Sets up what [`MadOutcome::Forward`](crate::MadOutcome::Forward) needs. Registration then
    /// fails if the MAD layer has not been able to start on each InfiniBand port.
    pub fn forward_traps(mut self) -> Self
    where
        T: MadProcessing,
    {
        self.forward_traps = true;
        self.mad_processing()
    }

    /// Offers multicast groups.
    pub fn multicast(mut self) -> Self
    where
        T: Multicast,
    {
        self.multicast = Some(verbs::install_multicast::<T>);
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
        let connectable = (node_type == NodeType::Rnic)
            .then(|| KBox::pin_init(QpTable::new(), GFP_KERNEL))
            .transpose()?;
        let state = try_pin_init!(State {
            ports,
            connectable,
            sysfs: sysfs::Tables::new::<T>()?,
            traps <- TrapAgents::new(),
            description_lock <- new_mutex!(()),
        });
        let state = KBox::pin_init(state, GFP_KERNEL)?;

        // SAFETY: The device is dropped before the provider and the state, here as in the
        // registration.
        let allocation = unsafe { self.allocate(parent, node_type, &provider, &state) }?;
        self.bind_netdevs(parent, allocation.device(), &provider)?;
        let dma_device = self
            .dma_device
            .as_deref()
            .map_or(ptr::null_mut(), raw_device);
        // SAFETY: The device is complete, and `check_name` has vetted the name as a format.
        to_result(unsafe {
            bindings::ib_register_device(allocation.raw(), self.name.as_char_ptr(), dma_device)
        })?;

        let registration = Registration {
            claim,
            _flags: flags,
            allocation,
            state,
            provider,
            _dma_device: self.dma_device,
        };
        if self.forward_traps {
            // SAFETY: Dropping the registration stops the agents first.
            unsafe { registration.state.traps.start(registration.device()) }.inspect_err(
                |error| dev_err!(parent, "the MAD layer has not started: {:?}\n", error),
            )?;
        }
        if let Some(claim) = &registration.claim {
            // SAFETY: Dropping the registration drops the claim first.
            unsafe { claim.open(registration.events()) };
        }
        Ok(registration)
    }

    /// Makes sure that the name is harmless as a format for one integer.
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
                .or(self.user_verbs);
            if count > 1 {
                return refuse(fmt!("port 0 (switch) must be the only port"));
            }
            if verbs.is_some() || self.forward_traps {
                return refuse(fmt!("port 0 (switch) can have no verbs"));
            }
        }
        Ok((first.node_type(), ports))
    }

    /// Allocates the core's device and fills it in.
    ///
    /// # Safety
    ///
    /// `provider` and `state` outlive the result.
    unsafe fn allocate(
        &self,
        parent: &device::Device,
        node_type: NodeType,
        provider: &T,
        state: &State,
    ) -> Result<Allocation> {
        // SAFETY: The size is at least that of the core's device.
        let raw = unsafe { bindings::rust_rdma_alloc_device(size_of::<Device>()) };
        let device = NonNull::new(raw.cast::<Device>()).ok_or(ENOMEM)?;
        // SAFETY: The allocation is zeroed, of the right size, and known to nobody else.
        let ops = unsafe {
            (*device.as_ptr()).provider = ptr::from_ref(provider).cast();
            (*device.as_ptr()).state = state;
            (*bindings::rust_rdma_device_dev(raw)).parent = raw_device(parent);
            (*raw).node_type = node_type as u8;
            (*raw).node_guid = self.node_guid.0.to_be();
            (*raw).node_desc = self.description;
            (*raw).num_comp_vectors = self.vectors.into();
            (*raw).phys_port_cnt = self.ports.len() as u32;
            (*raw).set_is_switch((node_type == NodeType::Switch).into());
            &mut (*raw).ops
        };

        ops.owner = self.module.as_ptr();
        provider::install::<T>(ops);
        state.sysfs.install::<T>(ops);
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
        ];
        for install in Iterator::chain(of_ports, of_device).flatten() {
            install(ops);
        }
        // INVARIANT: The device is complete, and by the caller's guarantee stays so.
        Ok(Allocation(device))
    }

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
        unsafe { bindings::ib_dealloc_device(self.raw()) };
    }
}

/// The file `rdma-PARENT/port_flags` in debugfs.
struct PortFlags {
    _scope: Pin<KBox<debugfs::Scope<KVec<PortInfo>>>>,
}

impl PortFlags {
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
/// That sleeps until the core's clients have destroyed all their objects, for which they call the
/// provider. Some wait for their requests to complete: a provider whose adapter is dead must flush
/// those itself. The provider can then be registered again.
#[must_use]
pub struct Registration<T> {
    // The fields are dropped in this order, after the device has been unregistered.
    claim: Option<Claim>,
    _flags: PortFlags,
    allocation: Allocation,
    state: Pin<KBox<State>>,
    provider: Arc<T>,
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

    /// Returns a way to dispatch events. Code that cannot borrow this uses [`Events`].
    pub fn events(&self) -> EventHandle<'_> {
        // SAFETY: The device is registered for as long as `self` is borrowed.
        unsafe { EventHandle::new(self.device()) }
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        self.claim = None;
        self.state.traps.stop();
        // SAFETY: The device is registered, and neither events nor agents use it any more.
        unsafe { bindings::ib_unregister_device(self.allocation.raw()) };
    }
}
