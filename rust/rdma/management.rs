// SPDX-License-Identifier: GPL-2.0

//! Management datagrams that are addressed to the device itself.

use crate::{
    address::AddressVector, bindings, device::Device, Grh, Lid, Mad, PortNumber, Provider, Qpn,
};
use core::ptr::{self, NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{new_mutex, Mutex},
};
use mad::Class;

/// The device's subnet management and performance agents.
///
/// With it, each port has `counters/` in sysfs. The core reads those through this trait and takes
/// any reply for data, whatever its status, so answer with an error what cannot be served.
pub trait MadProcessing: Provider {
    /// Looks at a MAD before the core's clients do, and says what is to become of it.
    ///
    /// This sees every MAD that arrives, responses included. It is first called during
    /// registration, before there is any QP.
    fn process_mad(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome>;
}

/// A MAD for the device.
#[non_exhaustive]
pub struct MadRequest<'a> {
    /// The port that it is for.
    pub port: PortNumber,
    /// The datagram.
    pub mad: &'a Mad,
    /// Where it came from; [`None`] if the core has made it up, as for sysfs.
    pub origin: Option<MadOrigin<'a>>,
    /// Whether to skip the check of the M_Key.
    pub ignore_mkey: bool,
    /// Whether to skip the check of the B_Key.
    pub ignore_bkey: bool,
}

/// How a MAD arrived.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct MadOrigin<'a> {
    /// The QP that received it: 0 or 1.
    pub qpn: Qpn,
    /// The sending QP.
    pub source_qpn: Qpn,
    /// The sending port.
    pub source_lid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the LID to which it was sent.
    pub path_bits: u8,
    /// The partition.
    pub pkey_index: u16,
    /// The global route header, if it really had one.
    pub grh: Option<&'a Grh>,
}

/// What is to become of a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadOutcome {
    /// It is not for the device, and goes on to the core's clients.
    Unclaimed,
    /// It has been dealt with, and gets no reply.
    Consumed,
    /// The core is to send the reply.
    Reply,
    /// It is a trap from the device's own firmware, to be sent on to the subnet manager.
    ///
    /// Without [`Builder::forward_traps`](crate::Builder::forward_traps) it is dropped.
    Forward {
        /// The subnet manager's LID. While that is 0, the trap is dropped.
        lid: Lid,
        /// The service level on which to reach it.
        sl: u8,
    },
}

/// Adds the operation of [`MadProcessing`] to `ops`.
pub(crate) fn install<T: MadProcessing>(ops: &mut bindings::ib_device_ops) {
    ops.process_mad = Some(process::<T>);
}

/// # Safety
///
/// The core calls this as `process_mad` of a device registered for `T`.
unsafe extern "C" fn process<T: MadProcessing>(
    device: *mut bindings::ib_device,
    flags: c_int,
    port: u32,
    completion: *const bindings::ib_wc,
    grh: *const bindings::ib_grh,
    mad: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    // SAFETY: The device is ours. The core lends us two distinct, initialised datagrams of the
    // size that the port has registered, and a completion or null.
    let (device, mad, reply, completion) = unsafe {
        (
            Device::from_raw(device),
            &*mad.cast::<Mad>(),
            &mut *reply.cast::<Mad>(),
            completion.as_ref(),
        )
    };
    let origin = completion.map(|completion| MadOrigin {
        // SAFETY: The completion is from a QP of the MAD layer, which outlives the call.
        qpn: Qpn(unsafe { (*completion.qp).qp_num }),
        source_qpn: Qpn(completion.src_qp),
        source_lid: Lid(completion.slid as u16),
        sl: completion.sl,
        path_bits: completion.dlid_path_bits,
        pkey_index: completion.pkey_index,
        grh: match completion.wc_flags as u32 & bindings::IB_WC_GRH {
            0 => None,
            // SAFETY: The pointer is null or to the 40 bytes in front of the datagram.
            _ => unsafe { grh.cast::<Grh>().as_ref() },
        },
    });
    let Ok(port) = device.port(port).map(|port| port.number) else {
        return bindings::IB_MAD_RESULT_FAILURE as c_int;
    };
    let request = MadRequest {
        port,
        mad,
        origin,
        ignore_mkey: flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0,
        ignore_bkey: flags as u32 & bindings::IB_MAD_IGNORE_BKEY != 0,
    };
    // SAFETY: The device is `T`'s.
    let result = match unsafe { device.provider::<T>() }.process_mad(&request, reply) {
        Err(_) => return bindings::IB_MAD_RESULT_FAILURE as c_int,
        Ok(MadOutcome::Unclaimed) => 0,
        Ok(MadOutcome::Consumed) => bindings::IB_MAD_RESULT_CONSUMED,
        Ok(MadOutcome::Reply) => bindings::IB_MAD_RESULT_REPLY,
        Ok(MadOutcome::Forward { lid, sl }) => {
            let to = AddressVector {
                port,
                lid,
                sl: sl & 0xf,
                ..AddressVector::default()
            };
            // A trap is a datagram, and its sender repeats it until it is repressed.
            let _ = device.state().traps.forward(device, mad, to);
            bindings::IB_MAD_RESULT_CONSUMED
        }
    };
    (bindings::IB_MAD_RESULT_SUCCESS | result) as c_int
}

/// A client of the MAD layer that only sends.
///
/// # Invariants
///
/// `raw` is a registered agent on QP `qpn` of `port`.
struct Agent {
    raw: NonNull<bindings::ib_mad_agent>,
    port: PortNumber,
    qpn: u32,
}

// SAFETY: An agent may be used and unregistered by any task.
unsafe impl Send for Agent {}

impl Agent {
    fn register(device: &Device, port: PortNumber, kind: bindings::ib_qp_type) -> Result<Self> {
        // SAFETY: The device is registered; without a request, no other pointer is needed.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                device.as_raw(),
                port.0.into(),
                kind,
                ptr::null_mut(),
                0,
                Some(Self::sent),
                None,
                ptr::null_mut(),
                0,
            )
        })?;
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            port,
            qpn: (kind == bindings::IB_QPT_GSI).into(),
        })
    }

    fn send(&self, mad: &Mad, mut to: bindings::rdma_ah_attr) -> Result {
        let agent = self.raw.as_ptr();
        // SAFETY: The agent is registered, and the two lengths add up to one datagram.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent,
                self.qpn,
                0,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                bindings::GFP_KERNEL,
                bindings::IB_MGMT_BASE_VERSION as u8,
            )
        })?;
        // SAFETY: The agent keeps its QP and PD alive. The buffer is ours until it is posted, and
        // from then on `sent` releases it.
        unsafe {
            (*buffer).mad.cast::<Mad>().copy_from_nonoverlapping(mad, 1);
            let sleepable = bindings::RDMA_CREATE_AH_SLEEPABLE;
            from_err_ptr(bindings::rdma_create_ah(
                (*(*agent).qp).pd,
                &mut to,
                sleepable,
            ))
            .and_then(|ah| {
                (*buffer).ah = ah;
                to_result(bindings::ib_post_send_mad(buffer, ptr::null_mut()))
            })
            .inspect_err(|_| Self::release(buffer))
        }
    }

    /// # Safety
    ///
    /// The MAD layer calls this when it has finished with a buffer that [`Self::send`] posted.
    unsafe extern "C" fn sent(
        _agent: *mut bindings::ib_mad_agent,
        completion: *mut bindings::ib_mad_send_wc,
    ) {
        // SAFETY: By the caller's guarantee.
        unsafe { Self::release((*completion).send_buf) };
    }

    /// # Safety
    ///
    /// The caller owns `buffer`, and its address handle if it has one.
    unsafe fn release(buffer: *mut bindings::ib_mad_send_buf) {
        // SAFETY: By the caller's guarantee.
        unsafe {
            if !(*buffer).ah.is_null() {
                bindings::rdma_destroy_ah_user((*buffer).ah, 0, ptr::null_mut());
            }
            bindings::ib_free_send_mad(buffer);
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: By the invariants. This waits for the sends that are under way.
        unsafe { bindings::ib_unregister_mad_agent(self.raw.as_ptr()) };
    }
}

/// The agents through which a device's traps reach the subnet manager.
#[pin_data]
pub(crate) struct TrapAgents {
    #[pin]
    agents: Mutex<KVec<Agent>>,
}

impl TrapAgents {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { agents <- new_mutex!(KVec::new()) })
    }

    /// Registers an agent on each special QP of a registered device.
    ///
    /// # Safety
    ///
    /// [`Self::stop`] is called before the device's unregistration begins.
    pub(crate) unsafe fn start(&self, device: &Device) -> Result {
        let mut agents = KVec::new();
        for port in device.state().ports.iter() {
            for (flag, kind) in [
                (bindings::RDMA_CORE_CAP_IB_SMI, bindings::IB_QPT_SMI),
                (bindings::RDMA_CORE_CAP_IB_SA, bindings::IB_QPT_GSI),
            ] {
                if port.kind.has(flag) {
                    agents.push(Agent::register(device, port.number, kind)?, GFP_KERNEL)?;
                }
            }
        }
        *self.agents.lock() = agents;
        Ok(())
    }

    /// Unregisters the agents. That waits for the MAD layer, so the lock is not held meanwhile.
    pub(crate) fn stop(&self) {
        let agents = core::mem::take(&mut *self.agents.lock());
        drop(agents);
    }

    fn forward(&self, device: &Device, trap: &Mad, to: AddressVector) -> Result {
        // Posting a directed-route MAD would call `process_mad` again, under our lock.
        if to.lid == Lid(0) || trap.class() == Class::SUBNET_DIRECTED_ROUTE {
            return Err(EINVAL);
        }
        let qpn = u32::from(trap.class() != Class::SUBNET_LID_ROUTED);
        let agents = self.agents.lock();
        let mut candidates = agents.iter();
        let agent = candidates.find(|agent| agent.port == to.port && agent.qpn == qpn);
        agent.ok_or(ENODEV)?.send(trap, to.to_raw(device))
    }
}
