// SPDX-License-Identifier: GPL-2.0

//! Hypervisor calls: opcodes, statuses, and what goes in which register.

use super::{bit, wqe::DATAGRAM_EXTRA_SGES};
use mad::{join, Field, Gid, Lid, PortNumber, Qpn, Words};

/// Names a resource in firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(pub(crate) u64);

mad::opcodes! {
    /// The calls that the driver makes, with their names in the kernel's `hvcall.h`.
    Eoi = 0x64 "H_EOI",
    ResetEvents = 0x15c "H_RESET_EVENTS",
    AllocResource = 0x160 "H_ALLOC_RESOURCE",
    FreeResource = 0x164 "H_FREE_RESOURCE",
    ModifyQp = 0x168 "H_MODIFY_QP",
    QueryQp = 0x16c "H_QUERY_QP",
    RegisterSmr = 0x174 "H_REGISTER_SMR",
    QueryHca = 0x180 "H_QUERY_HCA",
    QueryPort = 0x184 "H_QUERY_PORT",
    ModifyPort = 0x188 "H_MODIFY_PORT",
    DefineAqp1 = 0x18c "H_DEFINE_AQP1",
    AttachMcqp = 0x19c "H_ATTACH_MCQP",
    DetachMcqp = 0x1a0 "H_DETACH_MCQP",
    RegisterRpages = 0x1ac "H_REGISTER_RPAGES",
    DisableAndGet = 0x1b0 "H_DISABLE_AND_GET",
    ErrorData = 0x1b4 "H_ERROR_DATA",
    QueryIntState = 0x1e4 "H_QUERY_INT_STATE",
}

/// What a call returns in r3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(crate) i64);

macro_rules! statuses {
    ($($name:ident = $value:literal,)* ; $($other:ident = $code:literal,)*) => {
        impl Status {
            $(pub(crate) const $name: Self = Self($value);)*

            /// The name in the kernel's `hvcall.h`, less its `H_`.
            pub(crate) fn name(self) -> &'static str {
                match self.0 {
                    $($value => stringify!($name),)*
                    $($code => stringify!($other),)*
                    _ if self.busy_for_ms().is_some() => "LONG_BUSY",
                    _ => "UNKNOWN",
                }
            }
        }
    };
}

// The driver acts on the first group of statuses, and only names those of the second in its log.
statuses! {
    SUCCESS = 0, BUSY = 1, CONSTRAINED = 4, PAGE_REGISTERED = 15, HARDWARE = -1, FUNCTION = -2,
    NO_MEM = -9, RESOURCE = -16, MCG_FULL = -38, ALIAS_EXIST = -39, NOT_ENOUGH_RESOURCES = -44,
    R_STATE = -45,
    ;
    PARAMETER = -4, ADAPTER_PARM = -17, RH_PARM = -18, RCQ_PARM = -19, SCQ_PARM = -20,
    EQ_PARM = -21, RT_PARM = -22, ST_PARM = -23, SIGT_PARM = -24, TOKEN_PARM = -25,
    MLENGTH_PARM = -27, MEM_PARM = -28, MEM_ACCESS_PARM = -29, ATTR_PARM = -30, PORT_PARM = -31,
    MCG_PARM = -32, MASK_PARM = -37, MR_CONDITION = -43,
}

impl Status {
    /// How long firmware asks the caller to wait before it repeats the call.
    pub(crate) fn busy_for_ms(self) -> Option<u32> {
        matches!(self.0, 9900..=9905).then(|| 10_u32.pow((self.0 - 9900) as u32))
    }
}

/// The registers r4 to r12.
pub(crate) type Registers = [u64; 9];

/// A call, less the adapter handle that goes in r4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) opcode: Opcode,
    /// From r5 on.
    inputs: [u64; 8],
}

/// The kinds of resource, as `H_ALLOC_RESOURCE` takes them in r5.
mod kind {
    pub(super) const QP: u64 = 1;
    pub(super) const CQ: u64 = 2;
    pub(super) const EQ: u64 = 3;
    pub(super) const MR: u64 = 5;
}

/// Which of an adapter's two event queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EqKind {
    /// Completions, and events of QPs and CQs.
    Ordinary,
    /// Events of the ports and the adapter.
    Notification,
}

/// Which ring of a resource a page belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueType {
    Default = 0,
    Receive = 1,
}

/// Why `H_DISABLE_AND_GET` stops a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disable {
    BeforeFree = 1,
    AfterSendError = 2,
    AfterError = 4,
}

/// The transport of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Rc = 0,
    Uc = 1,
    Ud = 3,
}

impl Service {
    /// The WQEs that a send queue needs for the driver's own requests.
    pub(crate) fn spare_sends(self) -> u16 {
        (self == Self::Rc).into()
    }

    /// The SGEs, in both work queues, whose room is not the consumer's to use.
    pub(crate) fn hidden_sges(self) -> u32 {
        match self {
            Self::Ud => DATAGRAM_EXTRA_SGES,
            Self::Rc | Self::Uc => 0,
        }
    }
}

/// How a QP relates to shared receive queues, which are QPs to firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    AttachedTo(Qpn),
    Srq { limit: u16 },
}

/// The size of one work queue as its consumer wants it, or zeros if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueSize {
    pub(crate) requests: u16,
    pub(crate) sges: u8,
}

/// What `H_ALLOC_RESOURCE` needs to know about a QP.
pub(crate) struct QpRequest {
    pub(crate) service: Service,
    pub(crate) variant: Variant,
    pub(crate) send_cq: Handle,
    pub(crate) receive_cq: Handle,
    pub(crate) eq: Handle,
    pub(crate) token: u32,
    pub(crate) pd: u32,
    pub(crate) send: QueueSize,
    pub(crate) receive: QueueSize,
}

/// The rights of a memory region.
pub(crate) mod access {
    pub(crate) const LOCAL_WRITE: u32 = 0x0080_0000;
    pub(crate) const REMOTE_WRITE: u32 = 0x0040_0000;
    pub(crate) const REMOTE_READ: u32 = 0x0020_0000;
    pub(crate) const REMOTE_ATOMIC: u32 = 0x0010_0000;
}

/// The size of a memory region's pages: 4 KiB times 16 to the power of the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageSizeCode(pub(super) u8);

impl PageSizeCode {
    pub(crate) fn bytes(self) -> u64 {
        (super::PAGE_SIZE as u64) << (4 * self.0)
    }

    /// The register that describes a region with such pages and these rights.
    fn with_rights(self, rights: u32) -> u64 {
        join(rights, 0) | MR_PAGE_SIZE.place64(self.0.into())
    }
}

// The fields of the input registers.
const MR_PAGE_SIZE: Field = Field::ibm(4, 7);
const INIT_TYPE: Field = Field::ibm(44, 47);
const SHUT_DOWN: Field = Field::ibm(48, 48);
const RESET_QKEY_COUNTER: Field = Field::ibm(49, 49);
const SRQ_NUMBER: Field = Field::ibm(40, 63);
const QP_VARIANT: Field = Field::ibm(9, 11);
const SERVICE: Field = Field::ibm(13, 15);
const SIGNALING: Field = Field::ibm(22, 23);
const SEND_WQES: Field = Field::ibm(0, 15);
const RECV_WQES: Field = Field::ibm(16, 31);
const SEND_SGES: Field = Field::ibm(32, 39);
const RECV_SGES: Field = Field::ibm(40, 47);
const LIST_PAGE_SIZE: Field = Field::ibm(48, 55);
const INTERRUPT_SOURCE: Field = Field::ibm(40, 63);

impl Call {
    fn new<const N: usize>(opcode: Opcode, given: [u64; N]) -> Self {
        const { assert!(N <= 8) };
        let mut inputs = [0; 8];
        inputs[..N].copy_from_slice(&given);
        Self { opcode, inputs }
    }

    /// The input registers, for the adapter that has this handle.
    pub(crate) fn registers(&self, adapter: Handle) -> Registers {
        let mut registers = [0; 9];
        if self.opcode == Opcode::Eoi {
            // H_EOI goes to the interrupt controller, so it takes no adapter handle.
            registers[..8].copy_from_slice(&self.inputs);
        } else {
            registers[0] = adapter.0;
            registers[1..].copy_from_slice(&self.inputs);
        }
        registers
    }

    pub(crate) fn query_hca(block: u64) -> Self {
        Self::new(Opcode::QueryHca, [block])
    }

    pub(crate) fn query_port(port: PortNumber, block: u64) -> Self {
        Self::new(Opcode::QueryPort, [port.0.into(), block])
    }

    pub(crate) fn modify_port(port: PortNumber, change: &PortChange) -> Self {
        let attributes = u64::from(change.capabilities)
            | INIT_TYPE.place64(change.init_type.into())
            | SHUT_DOWN.place64(change.shut_down.into())
            | RESET_QKEY_COUNTER.place64(change.reset_qkey_counter.into());
        Self::new(Opcode::ModifyPort, [port.0.into(), attributes])
    }

    pub(crate) fn alloc_eq(which: EqKind, entries: u32) -> Self {
        let flavour = match which {
            EqKind::Ordinary => bit(7),
            EqKind::Notification => bit(0),
        };
        Self::new(Opcode::AllocResource, [flavour | kind::EQ, entries.into()])
    }

    pub(crate) fn alloc_cq(eq: Handle, token: u32, entries: u32) -> Self {
        Self::new(
            Opcode::AllocResource,
            [kind::CQ, eq.0, token.into(), entries.into()],
        )
    }

    pub(crate) fn alloc_qp(qp: &QpRequest) -> Self {
        const SIGNAL_PER_REQUEST: u32 = 1;

        let (variant, r11, r12) = match qp.variant {
            Variant::Plain => (0, 0, 0),
            Variant::AttachedTo(srq) => (2, join(qp.token, 0), SRQ_NUMBER.place64(srq.0)),
            Variant::Srq { limit } => (3, 0, limit.into()),
        };
        let controls = QP_VARIANT.place64(variant)
            | SERVICE.place64(qp.service as u32)
            | SIGNALING.place64(SIGNAL_PER_REQUEST)
            | kind::QP;
        // A ring holds one entry more than can be outstanding. The service's extra WQEs and SGEs
        // are added even for a queue that does not exist.
        let entries = |requests: u16| u32::from(requests.saturating_add(1));
        let sges = |queue: QueueSize| u32::from(queue.sges) + qp.service.hidden_sges();
        let sends = qp.send.requests.saturating_add(qp.service.spare_sends());
        let sizes = SEND_WQES.place64(entries(sends))
            | RECV_WQES.place64(entries(qp.receive.requests))
            | SEND_SGES.place64(sges(qp.send))
            | RECV_SGES.place64(sges(qp.receive));
        let owner = join(qp.token, qp.pd);
        let (send_cq, receive_cq) = (qp.send_cq.0, qp.receive_cq.0);
        Self::new(
            Opcode::AllocResource,
            [
                controls, send_cq, receive_cq, qp.eq.0, owner, sizes, r11, r12,
            ],
        )
    }

    /// Allocates a region with no rights, for [`Self::share_mr`] to copy.
    pub(crate) fn alloc_mr(start: u64, length: u64, pages: PageSizeCode, pd: u32) -> Self {
        Self::new(
            Opcode::AllocResource,
            [kind::MR, start, length, pages.with_rights(0), pd.into()],
        )
    }

    /// `pages` is the size that the original has.
    pub(crate) fn share_mr(
        original: Handle,
        start: u64,
        rights: u32,
        pages: PageSizeCode,
        pd: u32,
    ) -> Self {
        Self::new(
            Opcode::RegisterSmr,
            [original.0, start, pages.with_rights(rights), pd.into()],
        )
    }

    pub(crate) fn register_queue_page(owner: Handle, queue: QueueType, page: u64) -> Self {
        Self::new(Opcode::RegisterRpages, [queue as u64, owner.0, page, 1])
    }

    /// `address` is that of a list of `count` pages or, if `count` is 1, of the page itself.
    pub(crate) fn register_mr_pages(
        mr: Handle,
        pages: PageSizeCode,
        address: u64,
        count: u64,
    ) -> Self {
        let size = LIST_PAGE_SIZE.place64(pages.0.into());
        Self::new(Opcode::RegisterRpages, [size, mr.0, address, count])
    }

    /// Only a CQ that is in error needs `force`.
    pub(crate) fn free(resource: Handle, force: bool) -> Self {
        Self::new(Opcode::FreeResource, [resource.0, force.into()])
    }

    pub(crate) fn query_qp(qp: Handle, block: u64) -> Self {
        Self::new(Opcode::QueryQp, [qp.0, block])
    }

    pub(crate) fn modify_qp(qp: Handle, mask: u64, block: u64) -> Self {
        Self::new(Opcode::ModifyQp, [qp.0, mask, block])
    }

    pub(crate) fn disable(qp: Handle, reason: Disable) -> Self {
        Self::new(Opcode::DisableAndGet, [reason as u64, qp.0])
    }

    pub(crate) fn define_qp1(qp: Handle, port: PortNumber) -> Self {
        Self::new(Opcode::DefineAqp1, [qp.0, port.0.into()])
    }

    pub(crate) fn multicast(attach: bool, qp: Handle, gid: &Gid, lid: Lid) -> Self {
        let opcode = if attach {
            Opcode::AttachMcqp
        } else {
            Opcode::DetachMcqp
        };
        Self::new(opcode, [qp.0, lid.0.into(), gid.guid().0, gid.prefix()])
    }

    pub(crate) fn error_data(resource: Handle, block: u64) -> Self {
        Self::new(Opcode::ErrorData, [resource.0, block])
    }

    pub(crate) fn reset_events(neq: Handle) -> Self {
        Self::new(Opcode::ResetEvents, [neq.0, u64::MAX])
    }

    pub(crate) fn query_interrupt(source: u32) -> Self {
        Self::new(Opcode::QueryIntState, [source.into()])
    }

    pub(crate) fn end_interrupt(source: u32) -> Self {
        const LOWEST_PRIORITY: u64 = 0xff00_0000;
        Self::new(
            Opcode::Eoi,
            [LOWEST_PRIORITY | INTERRUPT_SOURCE.place64(source)],
        )
    }
}

/// The inputs of `H_MODIFY_PORT`.
pub(crate) struct PortChange {
    /// The whole new capability mask.
    pub(crate) capabilities: u32,
    pub(crate) init_type: u8,
    pub(crate) shut_down: bool,
    pub(crate) reset_qkey_counter: bool,
}

/// The output registers of a call. What they mean depends on the call.
#[derive(Clone, Copy)]
pub(crate) struct Outputs(pub(crate) Registers);

/// A ring as firmware has sized it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Granted {
    pub(crate) entries: u32,
    pub(crate) pages: u32,
}

/// A work queue as firmware has sized it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GrantedQueue {
    pub(crate) ring: Granted,
    pub(crate) sges: u32,
}

// The fields of the output registers.
const LOW_HALF: Field = Field::ibm(32, 63);
const GRANTED_SEND_WQES: Field = Field::ibm(16, 31);
const GRANTED_SEND_PAGES: Field = Field::ibm(0, 31);
const GRANTED_SEND_SGES: Field = Field::ibm(8, 15);
const GRANTED_RECV_WQES: Field = Field::ibm(48, 63);
const GRANTED_RECV_SGES: Field = Field::ibm(24, 31);

impl Outputs {
    fn r<const N: usize>(&self) -> u64 {
        const { assert!(N >= 4 && N <= 12) };
        self.0[N - 4]
    }

    fn low<const N: usize>(&self) -> u32 {
        self.r::<N>().get(LOW_HALF)
    }

    /// The resource that the call has made.
    pub(crate) fn handle(&self) -> Handle {
        Handle(self.r::<4>())
    }

    /// The ring of a new EQ or CQ.
    pub(crate) fn ring(&self) -> Granted {
        Granted {
            entries: self.low::<7>(),
            pages: self.low::<8>(),
        }
    }

    pub(crate) fn eq_interrupt_source(&self) -> u32 {
        self.low::<9>()
    }

    pub(crate) fn cq_registers(&self) -> u64 {
        self.r::<9>()
    }

    pub(crate) fn qp_number(&self) -> Qpn {
        Qpn::from_low_bits(self.low::<5>())
    }

    pub(crate) fn qp_send_queue(&self) -> GrantedQueue {
        GrantedQueue {
            ring: Granted {
                entries: self.r::<6>().get(GRANTED_SEND_WQES),
                pages: self.r::<8>().get(GRANTED_SEND_PAGES),
            },
            sges: self.r::<7>().get(GRANTED_SEND_SGES),
        }
    }

    pub(crate) fn qp_receive_queue(&self) -> GrantedQueue {
        GrantedQueue {
            ring: Granted {
                entries: self.r::<6>().get(GRANTED_RECV_WQES),
                pages: self.low::<8>(),
            },
            sges: self.r::<7>().get(GRANTED_RECV_SGES),
        }
    }

    pub(crate) fn qp_registers(&self) -> u64 {
        self.r::<10>()
    }

    /// The local and the remote key of a new region.
    pub(crate) fn mr_keys(&self) -> (u32, u32) {
        (self.low::<6>(), self.low::<7>())
    }

    /// The QP on which firmware answers performance queries, from `H_DEFINE_AQP1`.
    pub(crate) fn pma_qp(&self) -> Qpn {
        Qpn::from_low_bits(self.low::<4>())
    }

    /// The addresses of the send and the receive WQE at which `H_DISABLE_AND_GET` stopped the QP.
    pub(crate) fn stopped_wqes(&self) -> [u64; 2] {
        [self.r::<4>(), self.r::<5>()].map(|address| address & !bit(0))
    }
}
