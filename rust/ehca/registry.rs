// SPDX-License-Identifier: GPL-2.0

//! The tokens by which the adapter's events and completions name objects.

use crate::firmware::Firmware;
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use support::{ratelimited, table::Table};

/// How many tokens each registry has.
const SPAN: u32 = 1 << 24;

struct Numbers {
    taken: RBTree<u32, ()>,
    count: u32,
    /// Tokens go round, so that a late event does not meet a new object.
    next: u32,
}

/// The objects of one kind. Their number is limited because only its size keeps the event queue
/// from overflowing.
#[pin_data]
pub(crate) struct Registry<T> {
    /// The objects and their limit, for messages.
    name: &'static str,
    first: u32,
    pub(crate) limit: u32,
    #[pin]
    numbers: Mutex<Numbers>,
    #[pin]
    table: Table<T>,
}

impl<T> Registry<T> {
    /// Registries with different `series`, 0 or 1, have no token in common.
    pub(crate) fn new(name: &'static str, series: u32, limit: u32) -> Result<Arc<Self>> {
        let numbers = Numbers {
            taken: RBTree::new(),
            count: 0,
            next: 0,
        };
        let registry = pin_init!(Self {
            name,
            first: series * SPAN,
            limit: limit.min(SPAN),
            numbers <- new_mutex!(numbers, "ehca::tokens"),
            table <- Table::new(),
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
    pub(crate) fn reserve(registry: &Arc<Registry<T>>, firmware: &Firmware) -> Result<Self> {
        let mut numbers = registry.numbers.lock();
        if numbers.count >= registry.limit {
            let (device, limit, name) = (firmware.device(), registry.limit, registry.name);
            ratelimited!(dev_warn!(
                device,
                "reached the limit of {} {}\n",
                limit,
                name
            ));
            return Err(ENOMEM);
        }
        let number = loop {
            let number = registry.first + numbers.next;
            numbers.next = (numbers.next + 1) % SPAN;
            if numbers.taken.get(&number).is_none() {
                break number;
            }
        };
        numbers
            .taken
            .try_create_and_insert(number, (), GFP_KERNEL)?;
        numbers.count += 1;
        Ok(Self {
            registry: registry.clone(),
            number,
        })
    }

    /// Lets events find `object`.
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
        let mut numbers = self.registry.numbers.lock();
        numbers.taken.remove(&self.number);
        numbers.count -= 1;
    }
}

/// An object that events can find. Dropping it waits for those that have.
pub(crate) struct Published<T> {
    // The object goes first: until firmware has freed it, it counts towards the limit.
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
