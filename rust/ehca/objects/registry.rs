// SPDX-License-Identifier: GPL-2.0

//! The tokens by which the adapter's events and completions name objects.

use crate::transport::firmware::Firmware;
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use support::{ratelimited, table::NumberTable};

/// How many tokens each registry has.
const SPAN: u32 = 1 << 24;

struct Numbers {
    taken: RBTree<u32, ()>,
    /// The next token. Tokens are used in turn, so that a late event does not reach a new object.
    next: u32,
}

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
        self.used.fetch_sub(1, Relaxed);
    }
}

/// The objects of one kind.
#[pin_data]
pub(crate) struct Registry<T> {
    quota: Arc<Quota>,
    /// The most objects that it and the other registries with its quota can have.
    pub(crate) limit: u32,
    first: u32,
    #[pin]
    numbers: Mutex<Numbers>,
    #[pin]
    table: NumberTable<T>,
}

impl<T> Registry<T> {
    /// Registries with different `series`, 0 or 1, have no token in common.
    pub(crate) fn new(series: u32, quota: &Arc<Quota>) -> Result<Arc<Self>> {
        let numbers = Numbers {
            taken: RBTree::new(),
            next: 0,
        };
        let registry = pin_init!(Self {
            quota: quota.clone(),
            limit: quota.limit,
            first: series * SPAN,
            numbers <- new_mutex!(numbers, "ehca::tokens"),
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
        for token in self.numbers.lock().taken.keys() {
            self.with(*token, &visit);
        }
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
        let mut numbers = registry.numbers.lock();
        let number = loop {
            let number = registry.first + numbers.next;
            numbers.next = (numbers.next + 1) % SPAN;
            if numbers.taken.get(&number).is_none() {
                break number;
            }
        };
        numbers
            .taken
            .try_create_and_insert(number, (), GFP_KERNEL)
            .inspect_err(|_| registry.quota.put())?;
        Ok(Self {
            registry: registry.clone(),
            number,
        })
    }

    /// Lets events find `object`.
    #[inline(never)]
    pub(crate) fn publish(self, object: Arc<T>) -> Result<Published<T>> {
        let published = Published {
            object,
            token: self,
        };
        let Token { registry, number } = &published.token;
        registry.table.insert(*number, published.object.clone())?;
        Ok(published)
    }
}

impl<T> Drop for Token<T> {
    fn drop(&mut self) {
        self.registry.numbers.lock().taken.remove(&self.number);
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
        self.token.registry.table.remove(self.token.number);
    }
}
