// SPDX-License-Identifier: GPL-2.0

//! Data arrives whole, once and in order.

use std::ops::Range;

use fastrand::Rng;
use packet::Packet;
use transport::*;

use crate::rig::*;

const SLOT: usize = 2048;
const COUNTER: usize = MEMORY - 8;

/// Cuts a range into up to four segments, some of them empty.
fn cut(random: &mut Rng, range: Range<usize>) -> Vec<Segment> {
    let mut points: Vec<_> = (0..random.usize(..4))
        .map(|_| random.usize(range.start..=range.end))
        .collect();
    points.extend([range.start, range.end]);
    points.sort();
    points
        .windows(2)
        .map(|pair| segment(pair[0]..pair[1]))
        .collect()
}

/// Runs 100 random requests, each in a slot of its own, and compares both memories with what they must hold.
fn mixed_work(seed: u64, mut pair: Pair) {
    let mut random = Rng::with_seed(seed);
    let (mut want_a, mut want_b) = (pair.a.host.memory.clone(), pair.b.host.memory.clone());
    let (mut requests, mut arrivals) = (Vec::new(), Vec::new());
    for index in 0..100 {
        let start = index * SLOT + random.usize(..8);
        let kind = random.u8(..5);
        let length = match random.u8(..4) {
            _ if kind >= 3 => 8,
            0 => MTU as usize * random.usize(..4),
            _ => random.usize(..SLOT - 8),
        };
        let range = start..start + length;
        let immediate = (kind < 2 && random.bool()).then(|| random.u32(..));
        let found = u64::from_le_bytes(want_b[COUNTER..].try_into().unwrap());
        let (operand, compare) = (random.u64(..), found ^ random.u64(..2));
        let (operation, counter) = match kind {
            0 => (Operation::Send, found),
            1 => (Operation::Write(remote(start)), found),
            2 => (Operation::Read(remote(start)), found),
            3 => (
                Operation::FetchAdd {
                    remote: remote(COUNTER),
                    add: operand,
                },
                found.wrapping_add(operand),
            ),
            _ => (
                Operation::CompareSwap {
                    remote: remote(COUNTER),
                    compare,
                    swap: operand,
                },
                if compare == found { operand } else { found },
            ),
        };
        want_b[COUNTER..].copy_from_slice(&counter.to_le_bytes());
        match kind {
            0 | 1 => want_b[range.clone()].copy_from_slice(&want_a[range.clone()]),
            2 => want_a[range.clone()].copy_from_slice(&want_b[range.clone()]),
            _ => want_a[range.clone()].copy_from_slice(&found.to_le_bytes()),
        }
        if kind == 0 || immediate.is_some() {
            let segments = cut(&mut random, range.clone());
            pair.b.host.receives.push_back(ReceiveRequest {
                id: index as u64,
                segments,
            });
            arrivals.push((
                index as u64,
                Status::Success,
                length as u32,
                kind == 1,
                immediate,
            ));
        }
        let split = if kind < 2 && random.bool() {
            random.usize(start..=range.end)
        } else {
            start
        };
        requests.push(SendRequest {
            inline: want_a[start..split].to_vec(),
            segments: cut(&mut random, split..range.end),
            immediate,
            fence: random.u8(..8) == 0,
            ..SendRequest::new(index as u64, operation)
        });
    }

    // The receives come late, so that RNR NAKs mix with the rest.
    let late = pair.b.host.receives.split_off(arrivals.len() / 2);
    pair.a.post(requests);
    for _ in 0..50 {
        pair.step();
    }
    pair.b.host.receives.extend(late);
    pair.settle();

    let sent: Vec<_> = pair
        .a
        .host
        .sent
        .iter()
        .map(|done| (done.request.id, done.status))
        .collect();
    assert_eq!(
        sent,
        (0..100).map(|id| (id, Status::Success)).collect::<Vec<_>>(),
        "seed {seed}"
    );
    let received: Vec<_> = pair
        .b
        .host
        .received
        .iter()
        .map(|done| {
            (
                done.id,
                done.status,
                done.length,
                done.is_write,
                done.immediate,
            )
        })
        .collect();
    assert_eq!(received, arrivals, "seed {seed}");
    assert!(
        pair.a.host.memory == want_a && pair.b.host.memory == want_b,
        "seed {seed}"
    );
}

#[test]
fn rc_on_a_sound_wire() {
    (0..20).for_each(|seed| mixed_work(seed, Pair::new(Service::Rc)));
}

#[test]
fn rc_on_a_wire_that_loses_and_repeats() {
    for seed in 0..100 {
        let mut pair = Pair::new(Service::Rc);
        let mut random = Rng::with_seed(!seed);
        pair.wire = Box::new(move |_, _| match random.u8(..20) {
            0 => 0,
            1 => 2,
            _ => 1,
        });
        mixed_work(seed, pair);
    }
}

#[test]
fn a_message_longer_than_the_window_is_sent_once() {
    let mut pair = Pair::new(Service::Rc);
    pair.a
        .post([request(Operation::Write(remote(0)), 0..MEMORY)]);
    pair.deliver();
    assert_eq!(pair.a.send_statuses(), [Status::Success]);
    assert!(pair.a.host.memory == pair.b.host.memory);
    assert_eq!(
        pair.count(packet::Operation::WriteMiddle),
        MEMORY / MTU as usize - 2
    );
    assert_eq!(pair.a.qp.deadline(), None);
}

#[test]
fn a_gap_is_mended_without_waiting_for_the_timer() {
    let mut pair = Pair::new(Service::Rc);
    let mut count = 0;
    pair.wire = Box::new(move |_, _| {
        count += 1;
        usize::from(count != 2)
    });
    pair.a.post([request(Operation::Write(remote(0)), 0..2000)]);
    pair.deliver();
    assert_eq!(pair.a.send_statuses(), [Status::Success]);
}

#[test]
fn a_fence_waits_for_the_read() {
    let mut pair = Pair::new(Service::Rc);
    let fenced = SendRequest {
        fence: true,
        ..request(Operation::Write(remote(1000)), 0..100)
    };
    pair.a
        .post([request(Operation::Read(remote(0)), 0..100), fenced]);
    pair.settle();
    assert_eq!(pair.b.host.memory[1000..1100], pair.b.host.memory[..100]);
}

#[test]
fn uc_drops_a_broken_message_and_keeps_its_buffer() {
    let mut pair = Pair::new(Service::Uc);
    pair.wire = Box::new(|_, packet: &Packet| usize::from(packet.bth.psn != FIRST_PSN + 1));
    pair.b.post_receive(0..1000);
    pair.b.post_receive(1000..2000);
    pair.a.post([
        request(Operation::Send, 0..900),
        request(Operation::Send, 5000..5700),
    ]);
    pair.settle();
    assert_eq!(pair.a.send_statuses(), [Status::Success; 2]);
    assert_eq!(
        pair.b
            .host
            .received
            .iter()
            .map(|done| (done.id, done.length))
            .collect::<Vec<_>>(),
        [(0, 700)]
    );
    assert_eq!(pair.b.host.memory[..700], pair.a.host.memory[5000..5700]);
    assert_eq!(pair.count(packet::Operation::Acknowledge), 0);
}

#[test]
fn a_datagram_lands_after_its_grh() {
    let mut pair = Pair::new(Service::Ud);
    let mut to = destination();
    to.qkey = 0x8000_0000;
    to.path.sl = 3;
    to.path.global = Some(GlobalRoute {
        source: [1; 16],
        destination: [2; 16],
        ..GlobalRoute::default()
    });
    pair.b.post_receive(0..140);
    pair.a.post([SendRequest {
        immediate: Some(7),
        solicited: true,
        ..request(Operation::SendTo(to), 0..100)
    }]);
    pair.settle();

    let done = &pair.b.host.received[0];
    assert_eq!(
        (done.length, done.source_qp, done.source_lid, done.sl),
        (140, 0x40, 1, 3)
    );
    assert_eq!(
        (done.has_grh, done.solicited, done.immediate),
        (true, true, Some(7))
    );
    assert_eq!(pair.b.host.memory[8..40], [[1; 16], [2; 16]].concat());
    assert_eq!(pair.b.host.memory[40..140], pair.a.host.memory[..100]);
}

#[test]
fn qp1_admits_any_partition_of_its_port() {
    let mut pair = Pair::with(Config::new(1, Service::Ud), State::Rts);
    pair.a.host.pkeys = vec![0xffff, 0x0005];
    pair.b.host.pkeys = vec![0xffff, 0, 0x8005];
    pair.b.post_receive(0..300);
    let to = Destination {
        qp: 1,
        qkey: packet::GSI_QKEY,
        pkey_index: Some(1),
        ..destination()
    };
    pair.a
        .modify(State::Rts, |attributes| attributes.qkey = packet::GSI_QKEY);
    pair.a.post([request(Operation::SendTo(to), 0..256)]);
    pair.settle();
    assert_eq!(pair.b.host.received[0].pkey_index, 2);
}

#[test]
fn random_packets_panic_nothing_and_lose_no_request() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let service = if seed % 4 == 0 {
            Service::Uc
        } else {
            Service::Rc
        };
        let mut end = Pair::new(service).a;
        end.post_receive(0..600);
        end.post([
            request(Operation::Send, 0..600),
            request(Operation::Read(remote(0)), 0..600),
        ]);
        for _ in 0..20 {
            let operation = random.choice(packet::Operation::ALL).unwrap();
            let bth = packet::Bth::new(
                service,
                operation,
                0xffff,
                0x40,
                FIRST_PSN - 1 + random.u32(..7),
            );
            let mut packet = Packet::new(
                packet::Lrh {
                    slid: 2,
                    ..Default::default()
                },
                bth,
            );
            let address = random.choice([0, 3, COUNTER as u64, u64::MAX]).unwrap();
            let length = random.choice([0, 8, 256, 600, u32::MAX]).unwrap();
            packet.reth = operation.has_reth().then_some(packet::Reth {
                address,
                rkey: KEY,
                length,
            });
            packet.atomic = operation.has_atomic().then_some(packet::AtomicEth {
                address,
                rkey: KEY,
                ..Default::default()
            });
            packet.aeth = operation.has_aeth().then(|| packet::Aeth {
                syndrome: random.u8(..0x68),
                msn: 0,
            });
            packet.atomic_ack = (operation == packet::Operation::AtomicAcknowledge).then_some(0);
            packet.payload = vec![0; random.choice([0, 8, 88, 256, 300]).unwrap()];
            end.qp.receive(&mut end.host, 1, &packet);
        }
        end.qp.fail(&mut end.host);
        assert_eq!(
            (end.host.sent.len(), end.host.received.len()),
            (2, 1),
            "seed {seed}"
        );
    }
}
