// SPDX-License-Identifier: GPL-2.0

//! Paths through the fabric, and the address handles that hold them.

use crate::{
    bindings,
    calls::Call,
    device::Device,
    object::{self, Ah, Pd, Release},
    port::LinkLayer,
    Gid, GlobalRoute, Lid, PortNumber, Verbs,
};
use kernel::{error::from_result, prelude::*};

/// A limit on the rate of injection, in the code that path records use. 0 is the port's own rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u8);

impl Rate {
    /// No limit but the port's.
    pub const PORT: Self = Self(bindings::IB_RATE_PORT_CURRENT as u8);

    /// Returns the rate in units of 2.5 Gb/s; [`None`] for [`Self::PORT`] and unknown codes.
    pub fn multiple(self) -> Option<u32> {
        // SAFETY: The function is pure, and takes any value.
        u32::try_from(unsafe { bindings::ib_rate_to_mult(self.0.into()) }).ok()
    }

    /// Returns the code for `multiple` times 2.5 Gb/s, or [`Self::PORT`] if there is none.
    pub fn from_multiple(multiple: u32) -> Self {
        // SAFETY: The function is pure, and takes any value.
        Self(unsafe { bindings::mult_to_ib_rate(multiple as c_int) } as u8)
    }
}

/// A path to another port. Coming from the core, each value fits the width given for it.
#[derive(Clone, Copy, Default)]
#[doc(alias = "rdma_ah_attr")]
pub struct AddressVector {
    /// The port to leave by.
    pub port: PortNumber,
    /// The destination on an InfiniBand link.
    pub lid: Lid,
    /// The destination on an Ethernet link.
    pub mac: [u8; 6],
    /// The low bits of the source LID (7 bits).
    pub path_bits: u8,
    /// The service level (4 bits).
    pub sl: u8,
    /// The limit on the rate of injection.
    pub rate: Rate,
    /// The global route header, if packets are to carry one.
    pub global: Option<GlobalRoute>,
}

impl AddressVector {
    /// Decodes and checks the core's form.
    ///
    /// # Safety
    ///
    /// If `raw` has a global route, its `sgid_attr` is null or valid.
    pub(crate) unsafe fn load(device: &Device, raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let port = device.port(raw.port_num)?;
        if raw.sl > 0xf {
            return Err(EINVAL);
        }
        let mut address = Self {
            port: port.number,
            sl: raw.sl,
            rate: Rate(raw.static_rate),
            ..Self::default()
        };
        // SAFETY: Every member of the union is plain data.
        let (ib, roce) = unsafe { (raw.__bindgen_anon_1.ib, raw.__bindgen_anon_1.roce) };
        match port.kind.link_layer() {
            LinkLayer::InfiniBand => {
                address.lid = Lid(ib.dlid);
                address.path_bits = ib.src_path_bits & 0x7f;
            }
            LinkLayer::Ethernet => address.mac = roce.dmac,
        }
        if u32::from(raw.ah_flags) & bindings::IB_AH_GRH != 0 {
            let route = &raw.grh;
            if route.flow_label >> 20 != 0 || u16::from(route.sgid_index) >= port.tables.gids {
                return Err(EINVAL);
            }
            // SAFETY: `sgid_attr` is null or valid, and any 16 bytes are a GID.
            let (destination, source) = unsafe {
                (
                    route.dgid.raw,
                    route.sgid_attr.as_ref().ok_or(EINVAL)?.gid.raw,
                )
            };
            address.global = Some(GlobalRoute {
                destination: Gid(destination),
                source: Gid(source),
                source_index: route.sgid_index,
                flow_label: route.flow_label,
                hop_limit: route.hop_limit,
                traffic_class: route.traffic_class,
            });
        }
        Ok(address)
    }

    /// Returns the core's form. A path whose port does not exist is empty.
    pub(crate) fn to_raw(self, device: &Device) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr::default();
        let Ok(port) = device.port(self.port.0.into()) else {
            return raw;
        };
        raw.port_num = self.port.0.into();
        raw.sl = self.sl;
        raw.static_rate = self.rate.0;
        match port.kind.link_layer() {
            LinkLayer::InfiniBand => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_IB;
                raw.__bindgen_anon_1.ib.dlid = self.lid.0;
                raw.__bindgen_anon_1.ib.src_path_bits = self.path_bits;
            }
            LinkLayer::Ethernet => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
                raw.__bindgen_anon_1.roce.dmac = self.mac;
            }
        }
        if let Some(route) = self.global {
            raw.ah_flags = bindings::IB_AH_GRH as u8;
            raw.grh.dgid.raw = route.destination.0;
            raw.grh.sgid_index = route.source_index;
            raw.grh.flow_label = route.flow_label;
            raw.grh.hop_limit = route.hop_limit;
            raw.grh.traffic_class = route.traffic_class;
        }
        raw
    }
}

/// Adds the operations on address handles to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Ah::<T>::SIZE;
    ops.create_ah = Some(create::<T>);
    ops.query_ah = Some(query::<T>);
    ops.destroy_ah = Some(destroy::<T>);
}

/// # Safety
///
/// The core calls this as `create_ah` of a device registered for `T`.
unsafe extern "C" fn create<T: Verbs>(
    ah: *mut bindings::ib_ah,
    wanted: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core lends us `wanted` for the call.
    let wanted = unsafe { &*wanted };
    let flags = match wanted.flags & bindings::RDMA_CREATE_AH_SLEEPABLE {
        0 => GFP_ATOMIC,
        _ => GFP_KERNEL,
    };
    from_result(|| {
        // SAFETY: The handle is for a PD of `T`, which is live during the call.
        let (provider, pd) = unsafe { (Call::<T>::enter(ah)?, Pd::<T>::from_raw((*ah).pd)) };
        // SAFETY: The core has resolved the path, and holds its source GID during the call.
        let address = unsafe { AddressVector::load(pd.device(), &*wanted.ah_attr) }?;
        let data = provider.create_ah(pd, &address, flags)?;
        // SAFETY: The core allocated `size_ib_ah` bytes, has not yet shown them to anyone, and
        // calls `destroy` before it frees them.
        unsafe { Ah::<T>::fill::<T>(ah, (), data) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_ah` of a device registered for `T`.
unsafe extern "C" fn query<T: Verbs>(
    ah: *mut bindings::ib_ah,
    out: *mut bindings::rdma_ah_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The handle is one of `T`, and live during the call.
        let (provider, ah) = unsafe { (Call::<T>::enter(ah)?, Ah::<T>::from_raw(ah)) };
        let address = provider.query_ah(ah)?.to_raw(ah.device());
        // SAFETY: The core lends us `out` for writing.
        unsafe { out.write(address) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `destroy_ah` of a device registered for `T`.
unsafe extern "C" fn destroy<T: Verbs>(ah: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: By the caller's guarantee.
    unsafe { object::destroy::<T, _>(ah) };
    0
}

impl<T: Verbs> Release<T> for bindings::ib_ah {
    const SLEEPS: bool = false;

    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        provider.destroy_ah(unsafe { Ah::<T>::take(this) }.1);
    }
}
