// SPDX-License-Identifier: GPL-2.0

//! The tokens by which the adapter's events and completions name objects.

use crate::transport::firmware::Firmware;
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use support::{inline::InlineAtomic, ratelimited, table::NumberTable};

/// How many tokens each registry has.
const SPAN: u32 = 1 << 24;

/// A limit on the number of objects, because only its size keeps the event queue from overflowing.
pub(crate) struct Quota {
    /// The objects and their parameter, for messages.
    name: &'static str,
    limit: u32,
    used: Atomic<u32>,
}

impl Quota {
    pub(crate) fn new(name: &'static str, limit: u32) -> Result<Arc<Self>> {
        let (limit, used) = (limit.min(SPAN), Atomic::new(0));
        Ok(Arc::new(Self { name, limit, used }, GFP_KERNEL)?)
    }

    fn take(&self, firmware: &Firmware) -> Result {
        if self.used.fetch_add(1, Relaxed) < self.limit {
            return Ok(());
        }
        self.put();
        let (device, limit, name) = (firmware.device(), self.limit, self.name);
        ratelimited!(dev_warn!(
            device,
            "reached the limit of {} {}\n",
            limit,
            name
        ));
        Err(ENOMEM)
    }

    fn put(&self) {
        self.used.subtract(1, Relaxed);
    }
}

/// The objects of one kind.
#[pin_data]
pub(crate) struct Registry<T> {
    quota: Arc<Quota>,
    /// The most objects that it and the other registries with its quota can have.
    pub(crate) limit: u32,
    first: u32,
    /// The next token. Tokens are used in turn, so that a late event does not reach a new object.
    next: Atomic<u32>,
    #[pin]
    table: NumberTable<Arc<T>>,
}

impl<T> Registry<T> {
    /// Registries with different `series`, 0 or 1, have no token in common.
    pub(crate) fn new(series: u32, quota: &Arc<Quota>) -> Result<Arc<Self>> {
        let registry = pin_init!(Self {
            quota: quota.clone(),
            limit: quota.limit,
            first: series * SPAN,
            next: Atomic::new(0),
            table <- NumberTable::new(),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    /// Calls `visit` on the object that has this token. Works in any context.
    pub(crate) fn with<R>(&self, token: u32, visit: impl FnOnce(&Arc<T>) -> R) -> Option<R> {
        self.table.with(token, visit)
    }

    /// Calls `visit` on every object. May sleep.
    pub(crate) fn for_each(&self, visit: impl Fn(&Arc<T>)) {
        self.table.for_each(visit);
    }
}

/// A token that no other object has.
pub(crate) struct Token<T> {
    registry: Arc<Registry<T>>,
    pub(crate) number: u32,
}

impl<T> Token<T> {
    #[inline(never)]
    pub(crate) fn reserve(registry: &Arc<Registry<T>>, firmware: &Firmware) -> Result<Self> {
        registry.quota.take(firmware)?;
        let number = loop {
            let number = registry.first + registry.next.fetch_add(1, Relaxed) % SPAN;
            match registry.table.reserve(number) {
                Err(EEXIST) => {}
                result => break result.map(|()| number),
            }
        };
        Ok(Self {
            number: number.inspect_err(|_| registry.quota.put())?,
            registry: registry.clone(),
        })
    }

    /// Lets events find `object`.
    pub(crate) fn publish(self, object: Arc<T>) -> Published<T> {
        self.registry.table.publish(self.number, object.clone());
        Published {
            object,
            token: self,
        }
    }
}

impl<T> Drop for Token<T> {
    fn drop(&mut self) {
        self.registry.table.release(self.number);
        self.registry.quota.put();
    }
}

/// An object that events can find. Dropping it waits for those that have.
pub(crate) struct Published<T> {
    // This field comes first: the object counts towards the limit until firmware has freed it.
    object: Arc<T>,
    token: Token<T>,
}

impl<T> Deref for Published<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        self.token.registry.table.withdraw(self.token.number, || ());
    }
}
