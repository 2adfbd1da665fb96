// SPDX-License-Identifier: GPL-2.0

//! Send requests. Unlike receives, they can name a provider's objects: an AH or a region.

use crate::{
    bindings,
    verbs::{access::AccessFlags, Ah, Mr, Verbs},
    wr::{
        opcode::{unmasked, Opcode},
        request::{self, Packed, Segment, SendRequests},
    },
};
use core::{marker::PhantomData, ops::Deref};
use mad::{Qkey, Qpn};
use support::inline::unpack;

c_flags! {
    /// The modifiers of a send request.
    pub struct SendFlags;
    pub enum SendFlag {
        /// Wait for earlier reads and atomics.
        Fence = IB_SEND_FENCE,
        /// Report the completion even if it is a success.
        Signaled = IB_SEND_SIGNALED,
        /// Raise a solicited event at the receiver.
        Solicited = IB_SEND_SOLICITED,
        /// Copy the data into the request.
        Inline = IB_SEND_INLINE,
        /// Have the adapter fill in the IP checksums.
        IpChecksum = IB_SEND_IP_CSUM,
    }
}

/// Memory at the other end of a connection.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ib_rdma_wr")]
pub struct Remote {
    /// Where it starts, in the address space of the region.
    pub address: u64,
    /// The region's remote key.
    pub rkey: u32,
}

/// The target and operands of an atomic operation.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ib_atomic_wr")]
pub struct Atomic {
    /// The word to change.
    pub remote: Remote,
    /// The value to compare with, or to add.
    pub compare_add: u64,
    /// The value to store if the comparison holds.
    pub swap: u64,
}

/// An atomic operation that acts only on those bits of a word which its masks select.
#[derive(Clone, Copy, Debug)]
pub enum MaskedAtomic {
    /// The masks select every bit, so this is the same as that plain operation.
    Plain(Opcode, Atomic),
    /// The masks matter.
    Masked,
}

/// The destination of a datagram.
#[doc(alias = "ib_ud_wr")]
pub struct Datagram<'a, T: Verbs> {
    /// The path.
    pub ah: &'a Ah<T>,
    /// The receiving QP.
    pub qpn: Qpn,
    /// The Q_Key. With its top bit set, it stands for the sending QP's own.
    pub qkey: Qkey,
    /// The partition to send in. Has a meaning on QP1 only.
    pub pkey_index: u16,
}

/// What a request to register a region asks for. All of it may change once the request is accepted.
#[doc(alias = "ib_reg_wr")]
pub struct Register<'a, T: Verbs> {
    /// What [`FastRegistration::create_fast_mr`](crate::FastRegistration::create_fast_mr) has
    /// returned.
    pub mr: &'a T::Mr,
    /// The key under which it is to be reached.
    pub key: u32,
    /// What may be done to it.
    pub access: AccessFlags,
    /// The address of its first byte, which lies `iova % page size` into the first page.
    pub iova: u64,
    /// Its length. The range does not wrap around, and ends within `pages`.
    pub length: u64,
    /// The base-2 logarithm of the page size.
    pub page_shift: u32,
    /// The DMA addresses of its pages.
    pub pages: &'a [u64],
}

impl<T: Verbs> Register<'_, T> {
    /// Decodes and checks a request.
    ///
    /// # Safety
    ///
    /// A consumer is posting `raw` to a QP of `T`, for as long as the result lives.
    unsafe fn load(raw: *const Packed<bindings::ib_reg_wr>) -> Option<Self> {
        // Consumers leave other fields unset, and the core changes some of a region's at any time,
        // so neither structure is copied or borrowed as a whole.
        // SAFETY: By the caller's guarantee.
        let (header, key, access) = unsafe { ((*raw).0.mr, (*raw).0.key, (*raw).0.access) };
        // SAFETY: A consumer names a live region of the QP's device, and does not map it meanwhile.
        let (mr, pages) = unsafe {
            let mr = Mr::<T>::from_raw(header);
            (&**mr, &*mr.extra.page_list()?.get())
        };
        // SAFETY: As above.
        let (iova, length, size) = unsafe {
            (
                (*header).iova,
                (*header).length,
                u64::from((*header).page_size),
            )
        };
        iova.checked_add(length)?;
        let end = iova.checked_rem(size)?.checked_add(length)?;
        (size.is_power_of_two() && end.div_ceil(size) <= pages.len() as u64).then(|| Self {
            mr,
            key,
            access: AccessFlags::from_raw(access as u32),
            iova,
            length,
            page_shift: size.trailing_zeros(),
            pages,
        })
    }
}

impl<T: Verbs> SendRequests<'_, T> {
    /// Returns the first request that has not been accepted.
    #[inline]
    pub fn peek(&self) -> Option<SendRequest<'_, T>> {
        // INVARIANT: The request is an element of our list.
        self.first_raw().map(|(raw, datagram)| SendRequest {
            raw,
            datagram,
            _borrow: PhantomData,
        })
    }
}

/// A send request.
///
/// The accessors that return an [`Option`] check the opcode or the QP's type. Once inlined, that
/// check merges with the caller's own `match`.
///
/// # Invariants
///
/// `raw` is valid for `'a`, and was posted to a QP of exactly `T`, which sends datagrams if
/// `datagram`. A send on such a QP is part of an `ib_ud_wr`. On any other QP, a request is part of
/// the structure that its opcode calls for.
#[doc(alias = "ib_send_wr")]
pub struct SendRequest<'a, T> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    _borrow: PhantomData<(&'a (), *mut T)>,
}

impl<'a, T: Verbs> SendRequest<'a, T> {
    #[inline]
    fn common(&self) -> impl Deref<Target = Packed<bindings::ib_send_wr>> + 'a {
        // SAFETY: By the invariants.
        unpack(unsafe { &*self.raw.cast() })
    }

    /// Returns the operation, or [`None`] for one that this crate does not know.
    #[inline]
    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::from_raw(self.common().0.opcode)
    }

    /// Returns the modifiers.
    #[inline]
    pub fn flags(&self) -> SendFlags {
        SendFlags(self.common().0.send_flags as u32)
    }

    /// Returns the gather list, which for a read or an atomic operation takes the answer.
    #[inline]
    pub fn segments(&self) -> &'a [Segment] {
        // SAFETY: The list is as valid as the request.
        unsafe { request::segments(self.common().0.sg_list, self.common().0.num_sge) }
    }

    /// Returns the immediate data, as it goes on the wire, if the operation has any.
    #[inline]
    pub fn immediate(&self) -> Option<[u8; 4]> {
        let present = matches!(
            self.opcode()?,
            Opcode::SendWithImmediate | Opcode::WriteWithImmediate
        );
        // SAFETY: With these opcodes the consumer has set this member.
        present.then(|| unsafe { self.common().0.ex.imm_data }.to_ne_bytes())
    }

    /// Returns the other end of an RDMA read or write.
    #[inline]
    pub fn remote(&self) -> Option<Remote> {
        let rdma = matches!(
            self.opcode()?,
            Opcode::Write | Opcode::WriteWithImmediate | Opcode::Read
        );
        (rdma && !self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            let request = unpack(unsafe { &*self.raw.cast::<Packed<bindings::ib_rdma_wr>>() }).0;
            Remote {
                address: request.remote_addr,
                rkey: request.rkey,
            }
        })
    }

    /// Returns the target and operands of an atomic operation.
    #[inline]
    pub fn atomic(&self) -> Option<Atomic> {
        let atomic = matches!(self.opcode()?, Opcode::CompareSwap | Opcode::FetchAdd);
        (atomic && !self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            unsafe { self.operands() }
        })
    }

    /// Returns a masked atomic operation, for which [`Self::opcode`] gives [`None`]. It completes
    /// as the plain one does.
    pub fn masked_atomic(&self) -> Option<MaskedAtomic> {
        let operation = unmasked(self.common().0.opcode).filter(|_| !self.datagram)?;
        let raw = self.raw.cast::<Packed<bindings::ib_atomic_wr>>();
        // SAFETY: By the invariants, and the opcode. Each arm reads only what its operation has.
        let is_plain = unsafe {
            match operation {
                // For an addition, the mask has the bits at which no carry is passed on.
                Opcode::FetchAdd => (*raw).0.compare_add_mask == 0,
                _ => (*raw).0.compare_add_mask & (*raw).0.swap_mask == u64::MAX,
            }
        };
        Some(match is_plain {
            // SAFETY: By the invariants, and the opcode.
            true => MaskedAtomic::Plain(operation, unsafe { self.operands() }),
            false => MaskedAtomic::Masked,
        })
    }

    /// # Safety
    ///
    /// The request is part of an `ib_atomic_wr`.
    #[inline]
    unsafe fn operands(&self) -> Atomic {
        let raw = self.raw.cast::<Packed<bindings::ib_atomic_wr>>();
        // SAFETY: By the caller's guarantee.
        unsafe {
            Atomic {
                remote: Remote {
                    address: (*raw).0.remote_addr,
                    rkey: (*raw).0.rkey,
                },
                compare_add: (*raw).0.compare_add,
                swap: (*raw).0.swap,
            }
        }
    }

    /// Returns what a fast registration asks for. Returns [`None`] for another operation, and if
    /// the region's mapped pages do not cover the range.
    pub fn registration(&self) -> Option<Register<'a, T>> {
        let present = self.opcode()? == Opcode::Register && !self.datagram;
        // SAFETY: By the invariants, and the opcode.
        present.then(|| unsafe { Register::load(self.raw.cast()) })?
    }

    /// Returns the key that a local invalidation names.
    pub fn invalidated_key(&self) -> Option<u32> {
        let present = self.opcode()? == Opcode::LocalInvalidate;
        // SAFETY: With this opcode the consumer has set this member.
        present.then(|| unsafe { self.common().0.ex.invalidate_rkey })
    }

    /// Returns the destination of a send on a datagram QP, be it an ordinary or a special one.
    ///
    /// Other operations have none: `ib_drain_sq()` posts an RDMA write to a QP of any type.
    #[inline]
    pub fn datagram(&self) -> Option<Datagram<'a, T>> {
        let send = matches!(self.opcode()?, Opcode::Send | Opcode::SendWithImmediate);
        (send && self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            let request = unpack(unsafe { &*self.raw.cast::<Packed<bindings::ib_ud_wr>>() }).0;
            Datagram {
                // SAFETY: A consumer names a live address handle of the QP's device.
                ah: unsafe { Ah::<T>::from_raw(request.ah) },
                qpn: Qpn(request.remote_qpn),
                qkey: Qkey(request.remote_qkey),
                pkey_index: request.pkey_index,
            }
        })
    }
}
