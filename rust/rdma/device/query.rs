// SPDX-License-Identifier: GPL-2.0

//! The attributes of devices and ports.

use crate::{
    bindings,
    device::port::{PortInfo, PortKind},
};
use mad::{Guid, Lid};

c_flags! {
    /// The optional abilities of a device.
    pub struct DeviceCapabilities;
    pub enum DeviceCapability {
        /// Work queues can be resized.
        ResizeWorkQueues = IB_DEVICE_RESIZE_MAX_WR,
        /// Ports count packets with a bad P_Key.
        BadPkeyCounter = IB_DEVICE_BAD_PKEY_CNTR,
        /// Ports count packets with a bad Q_Key.
        BadQkeyCounter = IB_DEVICE_BAD_QKEY_CNTR,
        /// Raw packets can be multicast.
        RawMulticast = IB_DEVICE_RAW_MULTI,
        /// Connections can migrate to an alternate path.
        AutoPathMigration = IB_DEVICE_AUTO_PATH_MIG,
        /// A drained QP can change its port.
        ChangePhysicalPort = IB_DEVICE_CHANGE_PHY_PORT,
        /// An address handle's port must be the QP's.
        AddressPortEnforced = IB_DEVICE_UD_AV_PORT_ENFORCE,
        /// A consumer may name the state that a QP is in.
        CurrentQpState = IB_DEVICE_CURR_QP_STATE_MOD,
        /// Ports can be shut down.
        ShutdownPort = IB_DEVICE_SHUTDOWN_PORT,
        /// A port that becomes active raises an event.
        PortActiveEvent = IB_DEVICE_PORT_ACTIVE_EVENT,
        /// There is a system image GUID.
        SystemImageGuid = IB_DEVICE_SYS_IMAGE_GUID,
        /// Reliable connections send RNR NAKs.
        RnrNak = IB_DEVICE_RC_RNR_NAK_GEN,
        /// Shared receive queues can be resized.
        ResizeSrq = IB_DEVICE_SRQ_RESIZE,
        /// A CQ can be armed for a number of completions.
        NotifyAfterCount = IB_DEVICE_N_NOTIFY_CQ,
        /// The adapter computes and checks IP checksums on datagram QPs.
        DatagramIpChecksum = IB_DEVICE_UD_IP_CSUM,
    }
}

c_enum! {
    /// The scope within which atomic operations are atomic.
    #[derive(Default)]
    pub enum AtomicSupport {
        /// The device has no atomic operations.
        #[default]
        None = IB_ATOMIC_NONE,
        /// Among the QPs of this adapter.
        Adapter = IB_ATOMIC_HCA,
        /// Across the whole system.
        Global = IB_ATOMIC_GLOB,
    }
}

c_enum! {
    /// The largest payload of a packet. The discriminants are the codes of PortInfo.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Mtu {
        /// 256 bytes.
        #[default]
        Bytes256 = IB_MTU_256,
        /// 512 bytes.
        Bytes512 = IB_MTU_512,
        /// 1024 bytes.
        Bytes1024 = IB_MTU_1024,
        /// 2048 bytes.
        Bytes2048 = IB_MTU_2048,
        /// 4096 bytes.
        Bytes4096 = IB_MTU_4096,
    }
}

c_enum! {
    /// A port's logical state. The discriminants are the codes of PortInfo.
    #[derive(Default)]
    pub enum PortState {
        /// There is no link.
        #[default]
        Down = IB_PORT_DOWN,
        /// There is a link, which no subnet manager has configured.
        Init = IB_PORT_INIT,
        /// It is configured, and receives.
        Armed = IB_PORT_ARMED,
        /// It carries traffic.
        Active = IB_PORT_ACTIVE,
        /// It was active, and its link is recovering.
        ActiveDefer = IB_PORT_ACTIVE_DEFER,
    }
}

/// A device's identity and limits.
#[derive(Clone, Copy, Default)]
#[doc(alias = "ib_device_attr")]
pub struct DeviceAttributes {
    /// The firmware's version, in the form that the user-space provider expects.
    pub firmware_version: u64,
    /// The GUID that the devices of one system share.
    pub system_image_guid: Guid,
    /// The vendor's IEEE number.
    pub vendor_id: u32,
    /// The vendor's number for the part.
    pub vendor_part_id: u32,
    /// The hardware's revision.
    pub hardware_version: u32,
    /// The optional abilities.
    pub capabilities: DeviceCapabilities,
    /// The scope of atomic operations.
    pub atomics: AtomicSupport,
    /// The page sizes that regions can have, as a bit mask.
    pub page_sizes: u64,
    /// The size of the largest region.
    pub max_mr_size: u64,
    /// Memory regions.
    pub max_mr: u32,
    /// Protection domains.
    pub max_pd: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests on one work queue.
    pub max_qp_wr: u32,
    /// Segments in a send request.
    pub max_send_sge: u32,
    /// Segments in a receive request.
    pub max_recv_sge: u32,
    /// Segments in an RDMA read.
    pub max_sge_rd: u32,
    /// Reads and atomic operations that one QP can serve at once.
    pub max_qp_rd_atom: u32,
    /// Reads and atomic operations that one QP can have outstanding.
    pub max_qp_init_rd_atom: u32,
    /// Reads and atomic operations that the device can serve at once.
    pub max_res_rd_atom: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Requests on one shared receive queue.
    pub max_srq_wr: u32,
    /// Segments in such a request.
    pub max_srq_sge: u32,
    /// Multicast groups.
    pub max_mcast_grp: u32,
    /// QPs in one multicast group.
    pub max_mcast_qp_attach: u32,
    /// Memberships of all groups together.
    pub max_total_mcast_qp_attach: u32,
    /// Entries in a partition table.
    pub max_pkeys: u16,
    /// The code of the longest time that the device takes to acknowledge.
    pub local_ca_ack_delay: u8,
}

impl DeviceAttributes {
    pub(crate) fn store(&self, raw: &mut bindings::ib_device_attr) {
        macro_rules! counts {
            ($($field:ident),+) => { $(raw.$field = crate::compat::count(self.$field);)+ };
        }

        raw.fw_ver = self.firmware_version;
        raw.sys_image_guid = self.system_image_guid.0.to_be();
        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.vendor_part_id;
        raw.hw_ver = self.hardware_version;
        raw.device_cap_flags =
            (u32::from(self.capabilities) & DeviceCapabilities::all_bits()).into();
        raw.atomic_cap = self.atomics as u32;
        raw.page_size_cap = self.page_sizes;
        raw.max_mr_size = self.max_mr_size;
        raw.max_pkeys = self.max_pkeys;
        raw.local_ca_ack_delay = self.local_ca_ack_delay;
        counts!(max_mr, max_pd, max_ah, max_cq, max_cqe);
        counts!(max_qp, max_qp_wr, max_send_sge, max_recv_sge, max_sge_rd);
        counts!(max_qp_rd_atom, max_qp_init_rd_atom, max_res_rd_atom);
        counts!(max_srq, max_srq_wr, max_srq_sge);
        counts!(
            max_mcast_grp,
            max_mcast_qp_attach,
            max_total_mcast_qp_attach
        );
    }
}

/// A port's present state. Codes are those of the PortInfo attribute.
///
/// The lengths of the tables are not here: they are those that the port was registered with.
#[derive(Clone, Copy, Default)]
#[doc(alias = "ib_port_attr")]
pub struct PortAttributes {
    /// The logical state. The core takes an iWARP port's from its network device.
    pub state: PortState,
    /// The code of the physical state, such as 3 for Disabled and 5 for LinkUp.
    pub physical_state: u8,
    /// The largest MTU that the port can have.
    pub max_mtu: Mtu,
    /// The MTU in use.
    pub active_mtu: Mtu,
    /// The code of the link's width, such as 1 for 1X. With 0, `ibstat` and the file `rate` fail.
    pub active_width: u8,
    /// The code of the link's speed, such as 1 for SDR.
    pub active_speed: u16,
    /// The code of the number of virtual lanes.
    pub virtual_lanes: u8,
    /// The capability mask.
    pub capability_mask: u32,
    /// The size of the largest message.
    pub max_message_size: u32,
    /// The base LID.
    pub lid: Lid,
    /// How many low bits of a LID select a path.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: Lid,
    /// The service level on which to reach it.
    pub sm_sl: u8,
    /// The code of the longest time that a packet spends in the subnet.
    pub subnet_timeout: u8,
    /// The subnet manager's answer to the type of initialisation asked for.
    pub init_type_reply: u8,
    /// Packets that had a bad P_Key.
    pub pkey_violations: u32,
    /// Packets that had a bad Q_Key.
    pub qkey_violations: u32,
}

impl PortAttributes {
    pub(crate) fn store(&self, port: &PortInfo, raw: &mut bindings::ib_port_attr) {
        raw.gid_tbl_len = port.tables.gids.into();
        raw.pkey_tbl_len = port.tables.pkeys;
        raw.set_ip_gids(port.kind.is_roce().into());
        // The core has already filled these in for iWARP.
        if port.kind != PortKind::Iwarp {
            raw.state = self.state as u32;
            raw.phys_state = self.physical_state;
            raw.max_mtu = self.max_mtu as u32;
            raw.active_mtu = self.active_mtu as u32;
        }
        raw.active_width = self.active_width;
        raw.active_speed = self.active_speed;
        raw.max_vl_num = self.virtual_lanes;
        raw.port_cap_flags = self.capability_mask;
        raw.max_msg_sz = self.max_message_size;
        raw.lid = self.lid.0.into();
        raw.lmc = self.lmc & 0x7;
        raw.sm_lid = self.sm_lid.0.into();
        raw.sm_sl = self.sm_sl & 0xf;
        raw.subnet_timeout = self.subnet_timeout & 0x1f;
        raw.init_type_reply = self.init_type_reply;
        raw.bad_pkey_cntr = self.pkey_violations;
        raw.qkey_viol_cntr = self.qkey_violations;
    }
}

/// The changes that a client asks of a port.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "ib_port_modify")]
pub struct PortModify {
    /// Bits to set in the capability mask.
    pub set_capabilities: u32,
    /// Bits to clear in it.
    pub clear_capabilities: u32,
    /// Whether to zero the count of Q_Key violations.
    pub reset_qkey_violations: bool,
    /// Whether to shut the port down.
    pub shut_down: bool,
    /// The type of initialisation to ask the subnet manager for.
    pub init_type: Option<u8>,
}

impl PortModify {
    /// Returns what the capability mask `mask` is to become.
    pub const fn apply(&self, mask: u32) -> u32 {
        (mask | self.set_capabilities) & !self.clear_capabilities
    }

    pub(crate) fn load(mask: u32, raw: &bindings::ib_port_modify) -> Self {
        Self {
            set_capabilities: raw.set_port_cap_mask,
            clear_capabilities: raw.clr_port_cap_mask,
            reset_qkey_violations: mask & bindings::IB_PORT_RESET_QKEY_CNTR != 0,
            shut_down: mask & bindings::IB_PORT_SHUTDOWN != 0,
            init_type: (mask & bindings::IB_PORT_INIT_TYPE != 0).then_some(raw.init_type),
        }
    }
}
