// SPDX-License-Identifier: GPL-2.0

//! The rights and the keys of a memory region.

c_flags! {
    /// What may be done to a region or through a QP, besides reading locally.
    pub struct AccessFlags;
    pub enum Access {
        /// The adapter may write for local requests.
        LocalWrite = IB_ACCESS_LOCAL_WRITE,
        /// Peers may write.
        RemoteWrite = IB_ACCESS_REMOTE_WRITE,
        /// Peers may read.
        RemoteRead = IB_ACCESS_REMOTE_READ,
        /// Peers may perform atomic operations.
        RemoteAtomic = IB_ACCESS_REMOTE_ATOMIC,
        /// Memory windows may be bound.
        WindowBind = IB_ACCESS_MW_BIND,
    }
}

/// The keys of a new memory region.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// The key for local requests.
    pub local: u32,
    /// The key for peers.
    pub remote: u32,
}
