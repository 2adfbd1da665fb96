// SPDX-License-Identifier: GPL-2.0

//! Interrupt handlers that own their line, and have names made at run time.
//!
//! The kernel crate's `irq::Registration` takes a static name and borrows its line, so it cannot
//! name its device in `/proc/interrupts`, or be replaced at a reset.

use crate::bindings;
use core::ptr::NonNull;
pub use kernel::irq::{IrqReturn, ThreadedIrqReturn};
use kernel::{error::to_result, fmt, prelude::*, str::CString};

/// A handler that runs in interrupt context. The kernel crate's trait differs between releases.
pub trait Handler: Sync {
    /// Handles an interrupt, without sleeping.
    fn handle(&self) -> IrqReturn;
}

/// A handler that has a thread.
pub trait ThreadedHandler: Sync {
    /// Decides in interrupt context whether the thread is to run.
    fn handle(&self) -> ThreadedIrqReturn;

    /// Handles an interrupt in the thread, and may sleep.
    fn handle_threaded(&self) -> IrqReturn;
}

/// An interrupt that a handler can be attached to.
///
/// # Invariants
///
/// `number` is an interrupt of the driver's device for as long as this value lives.
pub struct Line {
    number: u32,
    shared: bool,
    /// Keeps the vector allocated.
    #[cfg(CONFIG_PCI)]
    pub(crate) vectors: Option<kernel::sync::Arc<crate::pci::Vectors>>,
    /// Keeps the number mapped.
    #[cfg(CONFIG_IBMEBUS)]
    pub(crate) mapping: Option<crate::ibmebus::Mapping>,
}

impl Line {
    /// Wraps a Linux interrupt number. PCI drivers use `pci::Vectors::line` instead.
    ///
    /// # Safety
    ///
    /// `number` must be an interrupt of the caller's device for as long as the line, or the
    /// [`Registration`] made from it, lives.
    pub unsafe fn new(number: u32, shared: bool) -> Self {
        // INVARIANT: The caller guarantees it.
        Self {
            number,
            shared,
            #[cfg(CONFIG_PCI)]
            vectors: None,
            #[cfg(CONFIG_IBMEBUS)]
            mapping: None,
        }
    }
}

/// Runs `action`, which must not sleep, and only then the soft interrupts that it has raised.
///
/// Code that expects to be called from an interrupt handler can thus be called from a task.
pub fn without_softirqs(action: impl FnOnce()) {
    // SAFETY: Disabling nests, and is undone below.
    unsafe { bindings::support_local_bh_disable() };
    action();
    // SAFETY: They were disabled above.
    unsafe { bindings::support_local_bh_enable() };
}

/// What the C handler gets as its `dev_id`. With the name in it, it is never zero-sized, so each
/// registration has an address of its own.
struct Action<H> {
    _name: CString,
    handler: H,
}

/// A handler attached to a [`Line`]. Dropping it sleeps until the handler has returned.
///
/// # Invariants
///
/// `action` came from a `KBox` that this value owns, and is registered for `line`.
pub struct Registration<H> {
    line: Line,
    action: NonNull<Action<H>>,
}

// SAFETY: Any task may free the interrupt, and then drops the handler.
unsafe impl<H: Send> Send for Registration<H> {}
// SAFETY: A shared reference gives access only to `&H`.
unsafe impl<H: Sync> Sync for Registration<H> {}

impl<H: 'static> Registration<H> {
    /// Attaches a handler that runs in interrupt context.
    pub fn new(line: Line, name: fmt::Arguments<'_>, handler: H) -> Result<Self>
    where
        H: Handler,
    {
        Self::request(line, name, handler, Some(handle::<H>), None)
    }

    /// Attaches a handler that has a thread, in which it may sleep.
    pub fn threaded(line: Line, name: fmt::Arguments<'_>, handler: H) -> Result<Self>
    where
        H: ThreadedHandler,
    {
        Self::request(line, name, handler, Some(wake::<H>), Some(thread::<H>))
    }

    fn request(
        line: Line,
        name: fmt::Arguments<'_>,
        handler: H,
        first: bindings::irq_handler_t,
        thread: bindings::irq_handler_t,
    ) -> Result<Self> {
        let name = CString::try_from_fmt(name)?;
        let label = name.as_char_ptr();
        let flags = if line.shared {
            bindings::IRQF_SHARED as c_ulong
        } else {
            0
        };
        let action = NonNull::from(KBox::leak(KBox::new(
            Action {
                _name: name,
                handler,
            },
            GFP_KERNEL,
        )?));
        let cookie = action.as_ptr().cast();
        // SAFETY: The line is ours. Both callers pass functions that expect an `Action<H>`, and
        // the action, with the name in it, is freed only after `free_irq()`.
        to_result(unsafe {
            bindings::request_threaded_irq(line.number, first, thread, flags, label, cookie)
        })
        // SAFETY: The request failed, so the box has no other user.
        .inspect_err(|_| drop(unsafe { KBox::from_raw(action.as_ptr()) }))?;
        // INVARIANT: The request has succeeded.
        Ok(Self { line, action })
    }
}

/// The CPUs that may serve an interrupt, kept while its vector is freed and allocated again.
pub struct Affinity(KBox<bindings::cpumask>);

impl Affinity {
    /// Creates an empty set, which [`Self::apply`] ignores.
    pub fn new() -> Result<Self> {
        KBox::init(pin_init::init_zeroed(), GFP_KERNEL).map(Self)
    }

    /// Records the affinity that was last set for `irq`, even if that has not taken effect yet.
    pub fn record<H>(&mut self, irq: &Registration<H>) {
        // SAFETY: The interrupt exists while it has a handler, and the mask is writable.
        unsafe { bindings::support_irq_get_affinity(irq.line.number, &mut *self.0) };
    }

    /// Sets the affinity of `irq` to this set. The kernel refuses a set with no CPU online, and
    /// then keeps its default.
    pub fn apply<H>(&self, irq: &Registration<H>) {
        // SAFETY: The interrupt exists while it has a handler, and the callee copies the mask.
        unsafe { bindings::support_irq_set_affinity(irq.line.number, &*self.0) };
    }
}

impl<H> Drop for Registration<H> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the action is registered for the line. `free_irq()` waits
        // for the handler, after which the box has no other user.
        unsafe {
            bindings::free_irq(self.line.number, self.action.as_ptr().cast());
            drop(KBox::from_raw(self.action.as_ptr()));
        }
    }
}

macro_rules! callbacks {
    ($($name:ident => $bound:ident::$method:ident;)*) => {$(
        /// # Safety
        ///
        /// `action` must point to a live `Action<H>`.
        unsafe extern "C" fn $name<H: $bound>(_: c_int, action: *mut c_void)
            -> bindings::irqreturn_t
        {
            // SAFETY: The caller guarantees it, and `H` is `Sync`.
            let action = unsafe { &*action.cast::<Action<H>>() };
            bindings::irqreturn(action.handler.$method() as c_uint)
        }
    )*};
}

callbacks! {
    handle => Handler::handle;
    wake => ThreadedHandler::handle;
    thread => ThreadedHandler::handle_threaded;
}
