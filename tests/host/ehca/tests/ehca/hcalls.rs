// SPDX-License-Identifier: GPL-2.0

//! The registers of every hypervisor call, against those of the C driver that Linux had until 4.4.
//!
//! Each expected value is worked out from the function of that driver which its test names. The
//! `hipz_h_` functions are in `hcp_if.c`. `modify_qp.rs` has the control blocks.

use crate::block;
use crate::hw::eqe;
use crate::hw::hca::HcaInfo;
use crate::hw::hcall::*;
use crate::hw::port::{Link, PortBlock};
use mad::{Gid, Guid, Lid, Pkey, PortNumber, Qpn};

const ADAPTER: u64 = 0x1000_0000_0eca_0001;
const BLOCK: u64 = 0x0123_4000;
const LINEAR_MAP: u64 = 0xc000_0000_0000_0000;

/// Holds a call to its opcode and to the registers from r5 on. The rest must be zero.
#[track_caller]
fn expect(call: Call, opcode: u16, from_r5: &[u64]) {
    let mut expected = [&[ADAPTER], from_r5].concat();
    expected.resize(9, 0);
    assert_eq!(call.opcode as u16, opcode);
    assert_eq!(
        format!("{:x?}", call.registers(Handle(ADAPTER))),
        format!("{expected:x?}")
    );
}

/// The largest page size of an adapter that has these `HCA_CAP_MR_PGSIZE` bits.
fn largest_page(offered: &str) -> PageSizeCode {
    let info = HcaInfo(block(&[(0xb0, offered)]));
    info.page_sizes().last().unwrap()
}

/// Outputs in which each byte tells its register and its place: r4 is 0x4041424344454647.
fn outputs() -> Outputs {
    let register =
        |index: usize| 0x0001_0203_0405_0607 + 0x1010_1010_1010_1010 * (index as u64 + 4);
    Outputs(std::array::from_fn(register))
}

fn granted(entries: u32, pages: u32) -> Granted {
    Granted { entries, pages }
}

/// `hipz_h_query_hca()`, `hipz_h_query_port()`, `hipz_h_query_qp()` and `hipz_h_error_data()`.
#[test]
fn queries() {
    expect(Call::query_hca(BLOCK), 0x180, &[BLOCK]);
    expect(Call::query_port(PortNumber(2), BLOCK), 0x184, &[2, BLOCK]);
    expect(Call::query_qp(Handle(9), BLOCK), 0x16c, &[9, BLOCK]);
    expect(Call::error_data(Handle(9), BLOCK), 0x1b4, &[9, BLOCK]);
}

/// `hipz_h_modify_port()`.
#[test]
fn modify_port() {
    let call = |init_type, shut_down, reset_qkey_counter| {
        let change = PortChange {
            capabilities: 0x0250_0868,
            init_type,
            shut_down,
            reset_qkey_counter,
        };
        Call::modify_port(PortNumber(2), &change)
    };
    expect(call(0, false, false), 0x188, &[2, 0x0250_0868]);
    expect(call(9, false, false), 0x188, &[2, 0x0259_0868]);
    expect(call(0, true, false), 0x188, &[2, 0x0250_8868]);
    expect(call(0, false, true), 0x188, &[2, 0x0250_4868]);
}

/// `hipz_h_alloc_resource_eq()`, with the sizes of `ehca_probe()`.
#[test]
fn alloc_eq() {
    let eq = Call::alloc_eq(EqKind::Ordinary, eqe::eq_entries(100, 1000));
    expect(eq, 0x160, &[0x0100_0000_0000_0003, 4200]);
    let neq = Call::alloc_eq(EqKind::Notification, eqe::NEQ_ENTRIES);
    expect(neq, 0x160, &[0x8000_0000_0000_0003, 513]);

    assert_eq!(outputs().handle(), Handle(0x4041_4243_4445_4647));
    assert_eq!(outputs().ring(), granted(0x7475_7677, 0x8485_8687));
    assert_eq!(outputs().eq_interrupt_source(), 0x9495_9697);
}

/// `hipz_h_alloc_resource_cq()`.
#[test]
fn alloc_cq() {
    let call = Call::alloc_cq(Handle(0xe9), 0x77, 148);
    expect(call, 0x160, &[2, 0xe9, 0x77, 148]);
    assert_eq!(outputs().cq_registers(), 0x9091_9293_9495_9697);
}

/// A QP as its consumer asks for it, with the numbers of requests and SGEs of each queue.
fn qp(service: Service, variant: Variant, send: (u16, u8), receive: (u16, u8)) -> QpRequest {
    let size = |(requests, sges)| QueueSize { requests, sges };
    QpRequest {
        service,
        variant,
        send_cq: Handle(0xc1),
        receive_cq: Handle(0xc2),
        eq: Handle(0xe9),
        token: 0x77,
        pd: 0x88,
        send: size(send),
        receive: size(receive),
    }
}

/// `internal_create_qp()` gives RC one more send WQE and UD two more SGEs in each queue, and
/// `hipz_h_alloc_resource_qp()` gives each queue one more WQE.
#[test]
fn alloc_qp() {
    for (service, r5, r10) in [
        (Service::Rc, 0x0000_0100_0000_0001, 0x0082_0201_0201_0000),
        (Service::Uc, 0x0001_0100_0000_0001, 0x0081_0201_0201_0000),
        (Service::Ud, 0x0003_0100_0000_0001, 0x0081_0201_0403_0000),
    ] {
        let call = Call::alloc_qp(&qp(service, Variant::Plain, (128, 2), (512, 1)));
        expect(call, 0x160, &[r5, 0xc1, 0xc2, 0xe9, 0x77_0000_0088, r10]);
    }

    let (send, receive) = (outputs().qp_send_queue(), outputs().qp_receive_queue());
    assert_eq!((send.ring, send.sges), (granted(0x6263, 0x8081_8283), 0x71));
    assert_eq!(
        (receive.ring, receive.sges),
        (granted(0x6667, 0x8485_8687), 0x73)
    );
    assert_eq!(outputs().qp_number(), Qpn(0x55_5657));
    assert_eq!(outputs().qp_registers(), 0xa0a1_a2a3_a4a5_a6a7);
}

/// The same two functions, which add as much to a receive queue that does not exist.
#[test]
fn alloc_qp_on_an_srq() {
    for (service, r5, r10) in [
        (Service::Rc, 0x0020_0100_0000_0001, 0x0082_0001_0200_0000),
        (Service::Ud, 0x0023_0100_0000_0001, 0x0081_0001_0402_0000),
    ] {
        let variant = Variant::AttachedTo(Qpn(0xab_cdef));
        let call = Call::alloc_qp(&qp(service, variant, (128, 2), (0, 0)));
        let (r9, r11) = (0x77_0000_0088, 0x77_0000_0000);
        let expected = [r5, 0xc1, 0xc2, 0xe9, r9, r10, r11, 0xab_cdef];
        expect(call, 0x160, &expected);
    }
}

/// `ehca_create_srq()` asks `internal_create_qp()` for an RC QP with no CQs and no sends.
#[test]
fn alloc_srq() {
    let call = Call::alloc_qp(&QpRequest {
        send_cq: Handle(0),
        receive_cq: Handle(0),
        ..qp(Service::Rc, Variant::Srq { limit: 16 }, (0, 0), (256, 3))
    });
    let (r5, r10) = (0x0030_0100_0000_0001, 0x0002_0101_0003_0000);
    expect(call, 0x160, &[r5, 0, 0, 0xe9, 0x77_0000_0088, r10, 0, 16]);
}

/// `ehca_reg_internal_maxmr()` and `hipz_h_alloc_resource_mr()`: no rights, and the largest pages.
#[test]
fn alloc_mr() {
    for (offered, r8) in [
        ("00000000", 0),
        ("c0000000", 0x0100_0000_0000_0000),
        ("e0000000", 0x0200_0000_0000_0000),
        ("f0000000", 0x0300_0000_0000_0000),
    ] {
        let call = Call::alloc_mr(LINEAR_MAP, 1 << 32, largest_page(offered), 0x88);
        expect(call, 0x160, &[5, LINEAR_MAP, 1 << 32, r8, 0x88]);
    }
}

/// `ehca_reg_maxmr()` and `hipz_h_register_smr()`: the rights, and the original's page size.
#[test]
fn register_smr() {
    for (offered, rights, r7) in [
        ("80000000", access::LOCAL_WRITE, 0x0080_0000_0000_0000),
        ("f0000000", access::LOCAL_WRITE, 0x0380_0000_0000_0000),
        ("f0000000", access::REMOTE_WRITE, 0x0340_0000_0000_0000),
        ("c0000000", access::REMOTE_READ, 0x0120_0000_0000_0000),
        ("e0000000", access::REMOTE_ATOMIC, 0x0210_0000_0000_0000),
    ] {
        let call = Call::share_mr(Handle(9), LINEAR_MAP, rights, largest_page(offered), 0x88);
        expect(call, 0x174, &[9, LINEAR_MAP, r7, 0x88]);
    }
    assert_eq!(outputs().mr_keys(), (0x6465_6667, 0x7475_7677));
}

/// `hipz_h_register_rpage()`, from `init_qp_queue()` and from `ehca_reg_mr_rpages()`.
#[test]
fn register_rpages() {
    let page = |queue| Call::register_queue_page(Handle(9), queue, 0x5000);
    expect(page(QueueType::Default), 0x1ac, &[0, 9, 0x5000, 1]);
    expect(page(QueueType::Receive), 0x1ac, &[1, 9, 0x5000, 1]);
    let list = Call::register_mr_pages(Handle(9), largest_page("f0000000"), BLOCK, 512);
    expect(list, 0x1ac, &[0x300, 9, BLOCK, 512]);
}

/// `hipz_h_destroy_eq()`, `hipz_h_destroy_cq()`, `hipz_h_destroy_qp()` and
/// `hipz_h_free_resource_mr()`.
#[test]
fn free_resource() {
    expect(Call::free(Handle(9), false), 0x164, &[9]);
    expect(Call::free(Handle(9), true), 0x164, &[9, 1]);
}

/// `hipz_h_modify_qp()`.
#[test]
fn modify_qp() {
    let call = Call::modify_qp(Handle(9), 1 << 54, BLOCK);
    expect(call, 0x168, &[9, 1 << 54, BLOCK]);
}

/// `hipz_h_destroy_qp()`, `prepare_sqe_rts()` and `check_for_left_cqes()`. The last two clear the
/// top bit of each address.
#[test]
fn disable_and_get() {
    let call = |reason| Call::disable(Handle(9), reason);
    expect(call(Disable::BeforeFree), 0x1b0, &[1, 9]);
    expect(call(Disable::AfterSendError), 0x1b0, &[2, 9]);
    expect(call(Disable::AfterError), 0x1b0, &[4, 9]);
    let outputs = Outputs([(1 << 63) | 0x5080, (1 << 63) | 0x6100, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(outputs.stopped_wqes(), [0x5080, 0x6100]);
}

/// `hipz_h_define_aqp1()`.
#[test]
fn define_aqp1() {
    expect(Call::define_qp1(Handle(9), PortNumber(2)), 0x18c, &[9, 2]);
    assert_eq!(outputs().pma_qp(), Qpn(0x45_4647));
}

/// `hipz_h_attach_mcqp()` and `hipz_h_detach_mcqp()`, which put the prefix last.
#[test]
fn multicast() {
    let group = Gid::new(0xff12_401b_ffff_0000, Guid(0xffff_ffff));
    let call = |attach| Call::multicast(attach, Handle(9), &group, Lid(0xc001));
    let expected = [9, 0xc001, 0xffff_ffff, 0xff12_401b_ffff_0000];
    expect(call(true), 0x19c, &expected);
    expect(call(false), 0x1a0, &expected);
}

/// `ehca_tasklet_neq()`, `hipz_h_query_int_state()` and `hipz_h_eoi()`, which names no adapter.
#[test]
fn interrupts() {
    expect(Call::reset_events(Handle(9)), 0x15c, &[9, u64::MAX]);
    expect(Call::query_interrupt(0x1001), 0x1e4, &[0x1001]);
    let eoi = Call::end_interrupt(0x1001);
    assert_eq!(eoi.opcode as u16, 0x64);
    assert_eq!(
        eoi.registers(Handle(ADAPTER)),
        [0xff00_1001, 0, 0, 0, 0, 0, 0, 0, 0]
    );
}

/// `struct hipz_query_hca`, in a block whose every byte is its own offset.
#[test]
fn the_adapters_block() {
    let info = HcaInfo(std::array::from_fn(|offset| offset as u8));
    for (value, word) in [
        (info.current_qps(), 1),
        (info.current_cqs(), 2),
        (info.current_eqs(), 3),
        (info.current_mrs(), 4),
        (info.current_windows(), 5),
        (info.max_qps(), 17),
        (info.max_cqs(), 18),
        (info.max_eqs(), 19),
        (info.max_mrs(), 20),
        (info.max_windows(), 22),
        (info.max_multicast_groups(), 26),
        (info.max_multicast_attachments(), 27),
        (info.max_qps_per_group(), 28),
        (info.max_pds(), 32),
        (info.max_ahs(), 33),
        (info.max_cqes(), 34),
        (info.max_wqes(), 35),
        (info.max_responder_reads_per_qp(), 38),
        (info.max_responder_reads(), 39),
        (info.max_initiator_reads_per_qp(), 41),
        (info.max_sges(), 42),
        (info.port_count(), 48),
        (info.hardware_version(), 51),
    ] {
        assert_eq!(value, 0x0001_0203 + 0x0404_0404 * word, "word {word}");
    }
    assert_eq!(info.max_mr_size(), 0xb4b5_b6b7_b8b9_babb);
    assert_eq!((info.vendor_id(), info.part_id()), (0xc4_c5c6, 0xc8c9));
    assert_eq!(info.node_guid(), Guid(0xd0d1_d2d3_d4d5_d6d7));
}

/// `struct hipz_query_port`, likewise. `ehca_query_port()` keeps the low end of each word.
#[test]
fn a_ports_block() {
    let port = PortBlock(std::array::from_fn(|offset| offset as u8));
    assert_eq!(port.bad_pkeys(), 0x0405_0607);
    assert_eq!((port.lmc(), port.lid()), (0x0b & 7, Lid(0x0e0f)));
    assert_eq!(port.subnet_timeout(), 0x13);
    assert_eq!(port.qkey_violations(), 0x1415_1617);
    assert_eq!((port.sm_sl(), port.sm_lid()), (0x1b, Lid(0x1e1f)));
    assert_eq!(port.capability_mask(), 0x2021_2223);
    assert_eq!(port.init_type_reply(), 0x27);
    assert_eq!(port.gid_prefix(), 0x3031_3233_3435_3637);
    assert_eq!(port.pkey(15), Some(Pkey(0x5a5b)));
    assert_eq!((port.mtu(), port.vl_capability()), (0x8f, 0x93));
    let link = Link {
        physical_state: 0x97,
        state: 0x9b,
        speed: 0x9f,
        width: 0xa3,
    };
    assert_eq!(port.link(), link);
    assert_eq!(port.guid_offset(254), Some(4096 - 16));
}
