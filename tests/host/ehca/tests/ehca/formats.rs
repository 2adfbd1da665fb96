// SPDX-License-Identifier: GPL-2.0

//! Registers, entries and blocks, against values written out in full.

use crate::abi::adapter::AdapterInfo;
use crate::abi::cqe::{Cqe, Failure};
use crate::abi::event::{Event, Notification, QpNotice};
use crate::abi::hcall::*;
use crate::abi::port::PortBlock;
use crate::abi::qp::{self, Attributes, State, Update, ALTERNATE, PRIMARY};
use crate::abi::wqe::{self, AddressVector, Header, Operation, SendOptions};
use crate::logic::{ram, saved::Saved, transition::Transition};
use crate::{block, random};
use mad::{Gid, Guid, Lid, Qkey, Qpn};

const ADAPTER: Handle = Handle(0xada);

#[test]
fn a_qp_on_a_shared_queue_fills_every_register() {
    let call = Call::alloc_qp(&QpRequest {
        service: Service::Ud,
        variant: Variant::AttachedTo(Qpn(0xabcdef)),
        send_cq: Handle(1),
        receive_cq: Handle(2),
        eq: Handle(3),
        token: 0x77,
        pd: 0x88,
        send: QueueSize {
            requests: 0x80,
            sges: 4,
        },
        receive: QueueSize {
            requests: 0x200,
            sges: 3,
        },
    });
    let expected = [
        0xada,
        0x0023_0100_0000_0001,
        1,
        2,
        3,
        0x77_0000_0088,
        0x0081_0201_0403_0000,
        0x77_0000_0000,
        0xabcdef,
    ];
    assert_eq!(call.registers(ADAPTER), expected);
}

#[test]
fn the_odd_calls_have_their_odd_order() {
    let first = |call: Call| <[u64; 5]>::try_from(&call.registers(ADAPTER)[..5]).unwrap();
    let group = Gid::new(0xff12, Guid(0x34));
    assert_eq!(
        first(Call::multicast(true, Handle(9), &group, Lid(0xc000))),
        [0xada, 9, 0xc000, 0x34, 0xff12]
    );
    assert_eq!(
        first(Call::disable(Handle(9), Disable::AfterError)),
        [0xada, 4, 9, 0, 0]
    );
    assert_eq!(
        first(Call::end_interrupt(0x1001)),
        [0xff00_1001, 0, 0, 0, 0]
    );
    assert_eq!(
        first(Call::alloc_eq(EqKind::Ordinary, 7))[1],
        0x0100_0000_0000_0003
    );
    assert_eq!(
        first(Call::alloc_eq(EqKind::Notification, 7))[1],
        0x8000_0000_0000_0003
    );
}

#[test]
fn long_busy_statuses_give_their_delay() {
    let delays = [1, 9899, 9900, 9902, 9905, 9906].map(|code| Status(code).busy_for_ms());
    assert_eq!(
        delays,
        [None, None, Some(1), Some(100), Some(100_000), None]
    );
}

#[test]
fn both_paths_lie_where_firmware_reads_them() {
    let place = |field| {
        let mut update = Update::new();
        let offset = update.set(field, 1_u32).words().next().unwrap().0;
        (offset, update.mask().leading_zeros())
    };
    let primary = [
        PRIMARY.timeout,
        PRIMARY.inter_packet_delay,
        PRIMARY.flow_label,
    ];
    assert_eq!(primary.map(place), [(0x4c, 19), (0x54, 21), (0x70, 28)]);
    let alternate = [
        ALTERNATE.timeout,
        ALTERNATE.inter_packet_delay,
        ALTERNATE.flow_label,
    ];
    assert_eq!(alternate.map(place), [(0x94, 34), (0x98, 35), (0xb4, 42)]);

    let gid = Gid::new(0x0102_0304_0506_0708, Guid(9));
    for (path, offset, bit) in [(&PRIMARY, 0x78, 30), (&ALTERNATE, 0xc0, 44)] {
        let mut update = Update::new();
        assert_eq!(update.set_dgid(path, &gid).mask(), 1 << (63 - bit));
        assert_eq!(update.words().next(), Some((offset, 0x0102_0304)));
        assert_eq!(Attributes::RESET.with(&update).dgid(path), gid);
    }
}

#[test]
fn transitions_get_what_firmware_expects() {
    let extra = |from, to, service, is_qp1, level| {
        let mut update = Update::new();
        Transition { from, to }.complete(&mut update, service, is_qp1, level);
        assert_eq!(Attributes::RESET.with(&update).state(), Some(to));
        let words: Vec<_> = update.words().collect();
        words.into_iter().find(|(offset, _)| *offset != 0x24)
    };
    assert_eq!(
        extra(State::Reset, State::Init, Service::Rc, false, 0x22),
        Some((0x20, qp::RDMA_ENABLED))
    );
    assert_eq!(
        extra(State::Init, State::Rtr, Service::Uc, false, 0x22),
        Some((0x2c, 1))
    );
    assert_eq!(
        extra(State::Init, State::Rtr, Service::Ud, false, 0x22),
        Some((0x44, 1))
    );
    assert_eq!(
        extra(State::Init, State::Rtr, Service::Ud, false, 0x21),
        None
    );
    assert_eq!(
        extra(State::Init, State::Rtr, Service::Ud, true, 0x22),
        None
    );
}

#[test]
fn a_datagram_has_exact_bytes() {
    let options = SendOptions {
        signalled: true,
        fenced: true,
        solicited: true,
        immediate: Some([1, 2, 3, 4]),
    };
    let mut header = Header::send(Operation::Send, options);
    header.set_request_id(0x1122);
    header.set_sge_count(2);
    header.set_pkey_index(3);
    let vector = AddressVector::new(Lid(0x1234), 5, 6, None)
        .paced(7)
        .with_mtu(4);
    header.set_datagram(&vector, Qpn(0xabcdef), Qkey::GSI);
    let expected = block::<0x60>(&[
        (
            0x06,
            "1122 80f0 0003 0002 0000 abcdef00 00000000 80010000 01020304",
        ),
        (0x20, "0500 1234 00000006 0007 0004"),
    ]);
    assert_eq!(header.bytes(), expected);
}

#[test]
fn entries_fill_pages_and_paths_slow_links() {
    let usable: Vec<u32> = (0..1000)
        .filter(|&sges| wqe::entry_size(sges).is_some())
        .collect();
    assert_eq!(usable, [0, 4, 12, 28, 60, 124, 252]);
    let delays = [(12, 0), (12, 12), (4, 8), (12, 4), (12, 8), (8, 1)];
    assert_eq!(
        delays.map(|(link, path)| wqe::inter_packet_delay(link, path)),
        [0, 0, 0, 2, 1, 7]
    );
}

#[test]
fn completions_and_events_are_decoded() {
    let failure = |status| Cqe(block(&[(0x3c, status)])).failure();
    assert_eq!(failure("00000008"), None);
    assert_eq!(failure("80000010"), Some(Failure::Flushed));
    assert_eq!(failure("80001007"), Some(Failure::RemoteAccess));
    assert_eq!(failure("8000003f"), Some(Failure::Fatal));
    assert_eq!(Cqe(block(&[(0x28, "1237")])).path_bits(2), 3);
    assert_eq!(Event::decode(0xc000_0001_0000_0009), Event::Completion(9));
    assert_eq!(
        Event::decode(0x1500_0001_0000_0009),
        Event::Qp(9, QpNotice::SrqLimit)
    );
}

#[test]
fn holes_in_memory_are_filled_with_real_pages() {
    let map = [0x1800..0x2800, 0x5000..0x6001];
    let count = ram::page_count(&map, 0x1000);
    let pages: Vec<u64> = (0..count)
        .map(|index| ram::page_address(&map, 0x1000, index) >> 12)
        .collect();
    assert_eq!(pages, [1, 1, 2, 1, 1, 5, 6]);
}

#[test]
fn any_bytes_from_firmware_decode_within_bounds() {
    let mut random = random(3);
    for _ in 0..5000 {
        let _ = (Event::decode(random()), Notification::decode(random()));
        let cqe = Cqe(std::array::from_fn(|_| random() as u8));
        assert!(cqe.sl() < 16 && cqe.path_bits(random() as u8) < 128);
        let _ = cqe.failure();

        let port = PortBlock(std::array::from_fn(|_| random() as u8));
        let saved = Saved::new(&port, std::iter::empty());
        assert!(saved.lmc < 8 && port.guid_count() < 256);
        wqe::inter_packet_delay(saved.link.rate(), random() as u32 % 64);

        let info = AdapterInfo(std::array::from_fn(|_| random() as u8));
        assert_eq!(
            info.page_sizes().next().map(|code| code.bytes()),
            Some(4096)
        );
        assert!(info.ack_delay() < 32 && (0x11..=0x23).contains(&info.hardware_level()));
    }
}
