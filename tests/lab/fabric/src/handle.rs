// SPDX-License-Identifier: GPL-2.0

//! The lock over the simulation, and the threads' ways into it.
//!
//! Lock order: the simulation, then one model. A model's own lock is never contended; it lets
//! the simulation and a [`Handle`] see one model under two types.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::capture::Capture;
use crate::network::{End, Event, Network};
use crate::timers::Key;
use crate::{Adapter, AdapterId, AdapterSpec, Context, Slot};

/// How a fabric is set up.
pub struct Config {
    /// Where to write every packet, as a pcap file.
    pub capture: Option<PathBuf>,
    /// A file in the format of `ibnetdiscover`. Without one, there is a single switch.
    pub topology: Option<PathBuf>,
    /// Guests by name, each with the host of the topology whose place it takes.
    /// Other cards take the first places that are left.
    pub places: Vec<(String, String)>,
    /// Called, under the fabric's lock, with one line for each protocol violation.
    pub on_violation: Box<dyn Fn(&str) + Send>,
}

impl Default for Config {
    /// One switch, no capture, and violations on standard error.
    fn default() -> Self {
        Self {
            capture: None,
            topology: None,
            places: Vec::new(),
            on_violation: Box::new(|line| eprintln!("protocol violation: {line}")),
        }
    }
}

pub(crate) struct Simulation {
    pub network: Network,
    pub models: HashMap<usize, Arc<Mutex<dyn Adapter>>>,
    /// When the timer thread wakes by itself, if it ever does.
    alarm: Option<Instant>,
    stopped: bool,
}

impl Simulation {
    pub fn call<R>(
        &mut self,
        node: usize,
        call: impl FnOnce(&mut dyn Adapter, &mut Context<'_>) -> R,
    ) -> Option<R> {
        let mut model = self.models.get(&node)?.lock();
        Some(call(
            &mut *model,
            &mut Context {
                network: &mut self.network,
                node,
            },
        ))
    }

    /// Runs until no packet is in flight.
    fn settle(&mut self) {
        while let Some((End { node, port }, event)) = self.network.next_event() {
            self.call(node, |model, cx| match event {
                Event::Packet(packet) => model.receive(cx, port, *packet),
                Event::Changed(changes) => model.port_changed(cx, port, changes),
                Event::Trap(trap) => model.trap(cx, port, *trap),
            });
        }
        self.network.flush_capture();
    }
}

struct Shared {
    simulation: Mutex<Simulation>,
    wake_timers: Condvar,
}

impl Shared {
    fn run_timers(&self) {
        let mut simulation = self.simulation.lock();
        while !simulation.stopped {
            if let Some(key) = simulation.network.timers.pop_expired(Instant::now()) {
                match key {
                    Key::Model(node, token) => {
                        simulation.call(node, |model, cx| model.timer(cx, token));
                    }
                    Key::Flap(end) => simulation.network.flap(end),
                    Key::Trap(node) => simulation.network.repeat_trap(node),
                }
                simulation.settle();
                MutexGuard::bump(&mut simulation);
                continue;
            }
            simulation.alarm = simulation.network.timers.next_deadline();
            match simulation.alarm {
                Some(deadline) => _ = self.wake_timers.wait_until(&mut simulation, deadline),
                None => self.wake_timers.wait(&mut simulation),
            }
        }
    }
}

/// Ends the timer thread when the last [`Fabric`] is gone.
struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.simulation.lock().stopped = true;
        self.0.wake_timers.notify_one();
    }
}

/// A subnet. Clones share it. No method may be called from inside an [`Adapter`]'s.
#[derive(Clone)]
pub struct Fabric(Arc<Owner>);

impl Fabric {
    /// Builds the switches and starts the timer thread.
    pub fn new(config: Config) -> Result<Self, String> {
        let mut network = Network::new(config.on_violation);
        network.lay_out(config.topology.as_deref(), &config.places)?;
        network.capture = config.capture.map(Capture::create).transpose()?;

        let simulation = Simulation {
            network,
            models: HashMap::new(),
            alarm: None,
            stopped: false,
        };
        let shared = Arc::new(Shared {
            simulation: Mutex::new(simulation),
            wake_timers: Condvar::new(),
        });
        let owner = Owner(shared.clone());
        thread::Builder::new()
            .name("fabric timers".into())
            .spawn(move || shared.run_timers())
            .map_err(|error| format!("cannot start the fabric's timer thread: {error}"))?;
        Ok(Self(Arc::new(owner)))
    }

    pub(crate) fn locked<R>(&self, action: impl FnOnce(&mut Simulation) -> R) -> R {
        let shared = &self.0.0;
        let mut simulation = shared.simulation.lock();
        let result = action(&mut simulation);
        simulation.settle();
        if let Some(next) = simulation.network.timers.next_deadline() {
            if simulation.alarm.is_none_or(|alarm| next < alarm) {
                simulation.alarm = Some(next);
                shared.wake_timers.notify_one();
            }
        }
        result
    }

    /// Adds an adapter and cables its ports, which stay down until the model enables them.
    pub fn add_adapter<A: Adapter>(
        &self,
        slot: &Slot,
        spec: AdapterSpec,
        model: A,
    ) -> Result<Handle<A>, String> {
        let model = Arc::new(Mutex::new(model));
        self.locked(|simulation| {
            let node = simulation.network.add_adapter(&slot.name, spec)?;
            simulation.models.insert(node, model.clone());
            Ok(Handle {
                fabric: self.clone(),
                id: AdapterId(node),
                model,
            })
        })
    }

    /// The host of the topology whose place an adapter has taken.
    pub fn replaced_host(&self, adapter: AdapterId) -> Option<String> {
        self.locked(|simulation| simulation.network.nodes[adapter.0].replaces.clone())
    }

    /// The protocol violations so far, up to the first thousand.
    pub fn violations(&self) -> Vec<String> {
        self.locked(|simulation| simulation.network.violations.clone())
    }
}

/// How a model's own threads reach it. The model itself must not hold one, or neither is freed.
pub struct Handle<A> {
    fabric: Fabric,
    id: AdapterId,
    model: Arc<Mutex<A>>,
}

impl<A> Clone for Handle<A> {
    fn clone(&self) -> Self {
        Self {
            fabric: self.fabric.clone(),
            id: self.id,
            model: self.model.clone(),
        }
    }
}

impl<A> Handle<A> {
    /// The adapter's name in calls to the [`Fabric`].
    pub fn id(&self) -> AdapterId {
        self.id
    }

    /// Runs `action` under the fabric's lock, then delivers all that it sent, and the answers.
    pub fn with<R>(&self, action: impl FnOnce(&mut A, &mut Context<'_>) -> R) -> R {
        self.fabric.locked(|simulation| {
            action(
                &mut self.model.lock(),
                &mut Context {
                    network: &mut simulation.network,
                    node: self.id.0,
                },
            )
        })
    }
}
