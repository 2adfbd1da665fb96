// SPDX-License-Identifier: GPL-2.0

//! The counters that `rdma statistic` shows.

use kernel::sync::atomic::{Atomic, Relaxed};
use support::inline::InlineAtomic;

/// A count of things that have happened. It may be used in any context.
pub struct Counter(Atomic<u64>);

impl Counter {
    /// Creates a count of zero.
    pub const fn zero() -> Self {
        Self(Atomic::new(0))
    }

    /// Adds one.
    #[inline]
    pub fn bump(&self) {
        self.0.increase(1, Relaxed);
    }

    /// Returns the count.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Declares structures of [`Counter`]s, which are shown by the names of their fields.
///
/// The macro also defines `NAMES`, the field names of all the structures, for
/// [`Provider::COUNTERS`](crate::Provider::COUNTERS). Each structure's `values()` yields its counts
/// in that order.
#[macro_export]
macro_rules! counters {
    ($($(#[$doc:meta])* struct $set:ident { $($(#[$help:meta])* $name:ident,)* })*) => {
        $(
            $(#[$doc])*
            pub(crate) struct $set {
                $($(#[$help])* pub(crate) $name: $crate::Counter,)*
            }

            impl $set {
                pub(crate) const fn new() -> Self {
                    Self { $($name: $crate::Counter::zero(),)* }
                }

                pub(crate) fn values(&self) -> impl Iterator<Item = u64> {
                    [$(self.$name.get()),*].into_iter()
                }
            }
        )*

        pub(crate) const NAMES: &[&::kernel::str::CStr] =
            &[$($(::kernel::c_str!(stringify!($name)),)*)*];
    };
}
