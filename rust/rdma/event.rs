// SPDX-License-Identifier: GPL-2.0

//! Events of whole devices and of ports.
//!
//! `ib_dispatch_event()` queues work that uses the device without holding a reference. An event
//! that comes too early finds no tables, and one that comes too late finds freed memory.

use crate::{bindings, device::Device, PortNumber};
use core::ptr::NonNull;
use kernel::{prelude::*, sync::Arc};
use support::{new_irq_lock, sync::IrqLock};

c_enum! {
    /// Something that has happened to a port.
    pub enum PortEvent {
        /// It has left the Active state.
        Error = IB_EVENT_PORT_ERR,
        /// It has entered the Active state.
        Active = IB_EVENT_PORT_ACTIVE,
        /// Its LID or LMC has changed.
        LidChange = IB_EVENT_LID_CHANGE,
        /// Its partition table has changed. Only this makes the core read that table again.
        PkeyChange = IB_EVENT_PKEY_CHANGE,
        /// Its GID table has changed. The core reads it again, and tells no client.
        GidChange = IB_EVENT_GID_CHANGE,
        /// The way to its subnet manager has changed.
        SmChange = IB_EVENT_SM_CHANGE,
        /// The subnet manager has forgotten the clients' subscriptions.
        ClientReregister = IB_EVENT_CLIENT_REREGISTER,
    }
}

/// Dispatches events on a device for as long as its [`Registration`] is borrowed.
///
/// [`Registration`]: crate::Registration
#[derive(Clone, Copy)]
pub struct EventHandle<'a>(&'a Device);

impl<'a> EventHandle<'a> {
    /// Creates a handle.
    ///
    /// # Safety
    ///
    /// `ib_register_device()` has succeeded, and unregistration does not begin during `'a`. It
    /// flushes the work that events leave behind.
    pub(crate) unsafe fn new(device: &'a Device) -> Self {
        Self(device)
    }

    /// Reports an event of a port, if the device has such a port. Does not sleep.
    pub fn port(self, port: PortNumber, event: PortEvent) {
        if self.0.port(port.0.into()).is_ok() {
            self.dispatch(event as u32, port.0.into());
        }
    }

    /// Reports that the device has failed for good. Does not sleep.
    pub fn fatal(self) {
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL, 0);
    }

    fn dispatch(self, event: bindings::ib_event_type, port_num: u32) {
        let event = bindings::ib_event {
            device: self.0.as_raw(),
            element: bindings::ib_event__bindgen_ty_1 { port_num },
            event,
        };
        // SAFETY: The device is fully registered, and the core copies the event.
        unsafe { bindings::ib_dispatch_event(&event) };
    }
}

/// The number of kinds of [`PortEvent`].
const KINDS: usize = 7;

enum Gate {
    /// There is no device. The next will read the state of its ports afresh.
    Shut,
    /// A device is being registered. The backlog has each event once, at its latest place.
    Opening {
        backlog: KVec<(PortNumber, PortEvent)>,
        last_port: usize,
        fatal: bool,
    },
    /// This device is registered, and will shut the gate before that ends.
    Open(NonNull<Device>),
}

// SAFETY: `Device` is `Sync`, and the pointer is only ever used as a shared reference.
unsafe impl Send for Gate {}

/// Dispatches events on whichever device is registered with it, from any context at any time.
///
/// Create it before the interrupt handler that needs it, and hand it to [`Builder::events`].
/// Events that arrive during registration are delivered at its end; those that arrive while there
/// is no device are dropped. It serves one device at a time, and any number in turn.
///
/// [`Builder::events`]: crate::Builder::events
///
/// # Examples
///
/// ```
/// use rdma::{Events, PortEvent, PortNumber};
///
/// fn link_changed(events: &Events, port: u8, up: bool) {
///     let event = if up { PortEvent::Active } else { PortEvent::Error };
///     events.port(PortNumber(port), event);
/// }
/// ```
#[derive(Clone)]
pub struct Events(Arc<IrqLock<Gate>>);

impl Events {
    /// Creates a dispatcher without a device.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::pin_init(new_irq_lock!(Gate::Shut), GFP_KERNEL)?))
    }

    /// Reports an event of a port, if the device has such a port.
    pub fn port(&self, port: PortNumber, event: PortEvent) {
        match &mut *self.0.lock() {
            Gate::Shut => {}
            Gate::Opening { last_port, .. } if usize::from(port.0) > *last_port => {}
            Gate::Opening { backlog, .. } => {
                backlog.retain(|kept| *kept != (port, event));
                // There is room for every event of every port up to the last.
                let _ = backlog.push_within_capacity((port, event));
            }
            // SAFETY: The gate is open, and the lock keeps it so.
            Gate::Open(device) => unsafe { EventHandle::new(device.as_ref()) }.port(port, event),
        }
    }

    /// Reports that the device has failed for good.
    pub fn fatal(&self) {
        match &mut *self.0.lock() {
            Gate::Shut => {}
            Gate::Opening { fatal, .. } => *fatal = true,
            // SAFETY: The gate is open, and the lock keeps it so.
            Gate::Open(device) => unsafe { EventHandle::new(device.as_ref()) }.fatal(),
        }
    }

    /// Starts to keep events for a device with this many ports. Fails if there is one already.
    pub(crate) fn claim(self, ports: usize) -> Result<Claim> {
        let backlog = KVec::with_capacity(KINDS * (ports + 1), GFP_KERNEL)?;
        let mut gate = self.0.lock();
        if !matches!(*gate, Gate::Shut) {
            return Err(EBUSY);
        }
        *gate = Gate::Opening {
            backlog,
            last_port: ports,
            fatal: false,
        };
        drop(gate);
        Ok(Claim(self))
    }
}

/// A registration's hold on an [`Events`]. Dropping it shuts the gate.
pub(crate) struct Claim(Events);

impl Claim {
    /// Delivers the backlog, and lets later events through.
    ///
    /// This waits for the end of registration, not just for `enable_driver`: a registration that
    /// fails after that point unregisters the device without asking us first.
    ///
    /// # Safety
    ///
    /// `self` is dropped before the unregistration of the handle's device begins.
    pub(crate) unsafe fn open(&self, handle: EventHandle<'_>) {
        let mut gate = self.0 .0.lock();
        if let Gate::Opening { backlog, fatal, .. } = &*gate {
            for &(port, event) in backlog.iter() {
                handle.port(port, event);
            }
            if *fatal {
                handle.fatal();
            }
        }
        *gate = Gate::Open(handle.0.into());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *self.0 .0.lock() = Gate::Shut;
    }
}
