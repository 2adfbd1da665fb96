// SPDX-License-Identifier: GPL-2.0

//! The verbs that the kernel's clients need of every device.

pub(crate) mod access;
pub(crate) mod backing;
pub(crate) mod fast_registration;
pub(crate) mod init;
pub(crate) mod multicast;
pub(crate) mod object;
pub(crate) mod ops;
pub(crate) mod qp_attributes;
pub(crate) mod qp_extra;
pub(crate) mod qp_kind;
pub(crate) mod send;
pub(crate) mod srq;
pub(crate) mod user;
pub(crate) mod user_memory;
pub(crate) mod user_pages;
pub(crate) mod user_verbs;

use crate::{
    bindings,
    device::{address::AddressVector, provider::Provider},
    verbs::{
        access::{AccessFlags, Keys},
        backing::Backing,
        init::{CqInit, Notify, QpCreated, QpInit},
        object::Object,
        qp_attributes::{QpAttributes, QpModify},
        qp_extra::QpExtra,
        user::User,
    },
    workarounds::mappings::Mapped,
    wr::{
        anchor::Anchor,
        completion::Completions,
        request::{ReceiveRequests, SendRequests},
    },
};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// Protection domains, completion queues, queue pairs, address handles and memory regions.
///
/// A verb that creates an object returns the driver's data for it. The crate stores that behind
/// the core's own header, and lends it to later verbs as an [`Object`], which dereferences to it.
/// Destruction cannot fail: the `destroy_` verbs get the data back by value, and by default drop
/// it. Nothing calls them after a failed creation. Each object is destroyed by the time that the
/// [`Registration`] has been dropped, even one that its client has leaked.
///
/// `user` is [`None`] when the kernel asks for the object, and otherwise leads to the process.
///
/// [`Object`]: crate::Object
/// [`Registration`]: crate::Registration
pub trait Verbs: Provider {
    /// The data of a protection domain.
    type Pd: Send + Sync + 'static;
    /// The data of a completion queue.
    type Cq: Send + Sync + 'static;
    /// The data of a queue pair.
    type Qp: Send + Sync + 'static;
    /// The data of an address handle. Dropping it must not sleep.
    type Ah: Send + Sync + 'static;
    /// The data of a memory region.
    type Mr: Send + Sync + 'static;
    /// The data of a shared receive queue, or [`Unsupported`](crate::Unsupported).
    type Srq: Send + Sync + 'static;
    /// The data of a process that has opened the device, or [`Unsupported`](crate::Unsupported).
    type Context: Send + Sync + 'static;

    /// Creates a protection domain.
    #[doc(alias = "alloc_pd")]
    fn create_pd(&self, user: Option<User<'_, Self>>) -> Result<Self::Pd>;

    /// Destroys a protection domain.
    #[doc(alias = "dealloc_pd")]
    fn destroy_pd(&self, _pd: Self::Pd) {}

    /// Creates a completion queue, and says how many entries it really holds.
    fn create_cq(&self, init: CqInit, user: Option<User<'_, Self>>) -> Result<(Self::Cq, u32)>;

    /// Destroys a completion queue. Its handles no longer reach the consumer.
    fn destroy_cq(&self, _cq: Self::Cq) {}

    /// Moves completions from `cq` to `completions` until that is full. Must not sleep.
    ///
    /// The caller sees an error only if nothing was moved, so that no completion is lost.
    fn poll_cq(&self, cq: &Cq<Self>, completions: &mut Completions<'_>) -> Result;

    /// Returns whether the adapter has failed or been stopped, so that no object can be created any
    /// more. From then on the crate reports successful sends as flushed, which `ib_srp` needs. Must
    /// not sleep.
    fn has_failed(&self) -> bool {
        false
    }

    /// Asks for one call of [`CqHandle::completed`](crate::CqHandle::completed). Must not sleep.
    ///
    /// Returns whether completions may be waiting for which no such call will be made.
    #[doc(alias = "req_notify_cq")]
    fn arm_cq(&self, cq: &Cq<Self>, notify: Notify) -> Result<bool>;

    /// Creates a queue pair in the Reset state.
    fn create_qp(
        &self,
        init: QpInit<'_, Self>,
        user: Option<User<'_, Self>>,
    ) -> Result<(Self::Qp, QpCreated)>;

    /// Changes a queue pair's state or attributes. Check [`QpModify::transition`] first.
    fn modify_qp(&self, qp: &Qp<Self>, change: &QpModify) -> Result;

    /// Returns a queue pair's state and attributes.
    fn query_qp(&self, qp: &Qp<Self>) -> Result<QpAttributes>;

    /// Destroys a queue pair. Its handles no longer reach the consumer.
    fn destroy_qp(&self, _qp: Self::Qp) {}

    /// Posts send requests. Must not sleep.
    ///
    /// The consumer is told that the first request which was not accepted has failed (`bad_wr`).
    fn post_send(&self, qp: &Qp<Self>, requests: &mut SendRequests<'_, Self>) -> Result;

    /// Posts receive requests, in the manner of [`Self::post_send`]. Must not sleep.
    #[doc(alias = "post_recv")]
    fn post_receive(&self, qp: &Qp<Self>, requests: &mut ReceiveRequests<'_>) -> Result;

    /// Creates an address handle. Must not sleep, and allocates with `flags`.
    fn create_ah(&self, pd: &Pd<Self>, address: &AddressVector, flags: Flags) -> Result<Self::Ah>;

    /// Returns an address handle's contents. The MAD layer needs them to match responses to
    /// requests. Must not sleep.
    fn query_ah(&self, ah: &Ah<Self>) -> Result<AddressVector>;

    /// Destroys an address handle. Must not sleep.
    fn destroy_ah(&self, _ah: Self::Ah) {}

    /// Creates a region that covers every DMA address.
    #[doc(alias = "get_dma_mr")]
    fn create_dma_mr(&self, pd: &Pd<Self>, access: AccessFlags) -> Result<(Self::Mr, Keys)>;

    /// Destroys a region. A process's pages are released once this has returned.
    #[doc(alias = "dereg_mr")]
    fn destroy_mr(&self, _mr: Self::Mr) {}
}

/// A protection domain.
pub type Pd<T> = Object<bindings::ib_pd, Option<Arc<Atomic<bool>>>, <T as Verbs>::Pd>;
/// A completion queue.
pub type Cq<T> = Object<bindings::ib_cq, Arc<Anchor>, <T as Verbs>::Cq>;
/// A queue pair.
pub type Qp<T> = Object<bindings::ib_qp, QpExtra, <T as Verbs>::Qp>;
/// A shared receive queue.
pub type Srq<T> = Object<bindings::ib_srq, Arc<Anchor>, <T as Verbs>::Srq>;
/// An address handle.
pub type Ah<T> = Object<bindings::ib_ah, (), <T as Verbs>::Ah>;
/// A user context: what a process gets when it opens the device.
#[doc(alias = "ib_ucontext")]
pub type Context<T> = Object<bindings::ib_ucontext, Mapped, <T as Verbs>::Context>;

/// A memory region. Unlike the other objects, it is the driver's to allocate.
pub(crate) type Mr<T> = Object<bindings::ib_mr, Backing, <T as Verbs>::Mr>;
