// SPDX-License-Identifier: GPL-2.0

//! An adapter's life from probe to removal, on any back end.

use crate::{abi::hcall::EqKind, adapter::Adapter, hypervisor::Hypervisor, params, EhcaModule};
use kernel::{debugfs, prelude::*, str::CString, sync::Arc, time::Delta};
use rdma::{Builder, NodeDescription, Registration};
use support::{
    irq::{self, IrqReturn, ThreadedHandler, ThreadedIrqReturn},
    new_work,
    work::{self, Work},
};

/// How often the driver looks for what it may have missed.
const TICK: Delta = Delta::from_secs(1);

/// How long clients get to finish their requests when the driver is being removed.
const REMOVAL_PATIENCE: Delta = Delta::from_secs(3);

/// Serves one event queue from a thread, for handling an event can take a call that sleeps.
struct Interrupt {
    adapter: Arc<Adapter>,
    kind: EqKind,
}

impl Interrupt {
    fn request(
        adapter: &Arc<Adapter>,
        kind: EqKind,
        name: &str,
    ) -> Result<irq::Registration<Self>> {
        let (line, adapter) = (adapter.queue(kind).line()?, adapter.clone());
        irq::Registration::threaded(line, fmt!("{name}"), Self { adapter, kind })
    }
}

impl ThreadedHandler for Interrupt {
    fn handle(&self) -> ThreadedIrqReturn {
        self.adapter.queue(self.kind).announce();
        ThreadedIrqReturn::WakeThread
    }

    fn handle_threaded(&self) -> IrqReturn {
        let Self { adapter, kind } = self;
        adapter
            .queue(*kind)
            .serve(|entry| adapter.dispatch(*kind, entry));
        IrqReturn::Handled
    }
}

/// Deferred work, which ends when this is dropped.
struct Timer(Arc<Work>);

impl Timer {
    /// Once queued, aborts every QP: the adapter may have lost a request without a word.
    fn for_removal(adapter: &Arc<Adapter>) -> Result<Self> {
        let timer = Self(Arc::pin_init(new_work!("ehca::removal"), GFP_KERNEL)?);
        let adapter = adapter.clone();
        timer
            .0
            .start(move || adapter.qps.for_each(|qp| qp.abort()))?;
        Ok(timer)
    }

    /// Makes up for lost interrupts and failed calls.
    fn start(adapter: &Arc<Adapter>) -> Result<Self> {
        let timer = Self(Arc::pin_init(new_work!("ehca::timer"), GFP_KERNEL)?);
        let (adapter, work) = (adapter.clone(), timer.0.clone());
        timer.0.start(move || {
            if params::POLL_ALL_EQS.get() {
                for kind in [EqKind::Ordinary, EqKind::Notification] {
                    adapter
                        .queue(kind)
                        .recover(|entry| adapter.dispatch(kind, entry));
                }
            }
            if adapter.give_up_if_dead() {
                return;
            }
            adapter.ports().for_each(|port| port.catch_up());
            work.queue_after(TICK);
        })?;
        timer.0.queue_after(TICK);
        Ok(timer)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// An adapter whose events are being handled. Fields are dropped in order.
struct Running {
    removal: Timer,
    _timer: Timer,
    _interrupts: [irq::Registration<Interrupt>; 2],
    adapter: Arc<Adapter>,
}

impl Running {
    #[inline(never)]
    fn new(adapter: Arc<Adapter>) -> Result<KBox<Self>> {
        let interrupts = [
            Interrupt::request(&adapter, EqKind::Ordinary, "ehca_eq")?,
            Interrupt::request(&adapter, EqKind::Notification, "ehca_neq")?,
        ];
        // The notification queue stays silent if its first entry came before its handler.
        adapter
            .neq
            .serve_early(|entry| adapter.dispatch(EqKind::Notification, entry));
        let running = Self {
            _timer: Timer::start(&adapter)?,
            removal: Timer::for_removal(&adapter)?,
            _interrupts: interrupts,
            adapter,
        };
        Ok(KBox::new(running, GFP_KERNEL)?)
    }
}

/// A working adapter.
///
/// Fields are dropped in order. Clients need events until they have gone, and the last field to go
/// frees what the adapter has in firmware.
pub(crate) struct Binding {
    _debugfs: Pin<KBox<debugfs::Scope<Arc<Adapter>>>>,
    _registration: Registration<Adapter>,
    running: KBox<Running>,
}

impl Binding {
    /// Registration goes through `ib_core` and its clients, and back into the driver. So it has a
    /// stack to itself, and each step before it has a frame of its own.
    ///
    /// # Safety
    ///
    /// The result is dropped by the time that the hypervisor's device is unbound.
    pub(crate) unsafe fn new(hypervisor: KBox<dyn Hypervisor>) -> Result<Self> {
        work::on_worker(move || {
            let running = Running::new(Adapter::new(hypervisor)?)?;
            let (adapter, device) = (&running.adapter, running.adapter.firmware.device());
            // SAFETY: The registration is dropped with the result, as the caller guarantees.
            let registration = unsafe { describe(adapter) }?.register(device, adapter.clone())?;
            Ok(Self {
                _debugfs: announce(adapter)?,
                _registration: registration,
                running,
            })
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        self.running.removal.0.queue_after(REMOVAL_PATIENCE);
    }
}

/// # Safety
///
/// The registration is dropped by the time that the adapter's device is unbound.
#[inline(never)]
unsafe fn describe(adapter: &Adapter) -> Result<Builder<Adapter>> {
    let module = kernel::module::this_module::<EhcaModule>();
    let mut builder = Builder::new(module, c"ehca%d", adapter.info.node_guid())
        .node_description(description())
        .events(&adapter.events)
        .mad_agents()
        .multicast();
    if adapter.srqs.limit != 0 {
        builder = builder.shared_receive_queues();
    }
    for port in adapter.ports() {
        builder = builder.port(rdma::Port::infiniband(port.tables))?;
    }
    // SAFETY: By the caller's guarantee. The pages of a resource that firmware will not free are
    // never freed.
    Ok(unsafe { builder.dma_device(adapter.firmware.device()) })
}

/// What sysfs shows. The fabric sees firmware's description, which the partition cannot change.
fn description() -> NodeDescription {
    let text = b"IBM eHCA";
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

/// Creates `ib_ehca-DEVICE` in debugfs, and logs that the adapter is ready.
#[inline(never)]
fn announce(adapter: &Arc<Adapter>) -> Result<Pin<KBox<debugfs::Scope<Arc<Adapter>>>>> {
    let name = CString::try_from_fmt(fmt!("ib_ehca-{}", adapter.firmware.device().name()))?;
    let scope = debugfs::Scope::dir(adapter.clone(), &name, |adapter, dir| {
        dir.read_callback_file(c"eqs", adapter, &|adapter: &Arc<Adapter>, out| {
            adapter.eq.describe(out)?;
            adapter.neq.describe(out)
        });
        dir.read_callback_file(c"commands", adapter, &|adapter: &Arc<Adapter>, out| {
            adapter.firmware.write_history(out)
        });
    });
    let scope = KBox::pin_init(scope, GFP_KERNEL)?;
    dev_info!(
        adapter.firmware.device(),
        "eHCA at hardware level {:#x}, ports: {}, Rust driver {}\n",
        adapter.hardware_level,
        adapter.ports().count(),
        support::version()
    );
    Ok(scope)
}
