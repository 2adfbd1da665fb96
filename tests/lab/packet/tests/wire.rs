// SPDX-License-Identifier: GPL-2.0

//! Packets against known bytes, and against themselves.

use fastrand::Rng;
use packet::mad::Field;
use packet::*;

/// An RDMA write of 14 bytes whose checksums this crate did not compute.
const EXAMPLE: [u8; 58] = [
    0x70, 0x12, 0x37, 0x5c, 0x00, 0x0e, 0x17, 0xd2, 0x0a, 0x20, 0x24, 0x87, 0x00, 0x87, 0xb1, 0xb3,
    0x00, 0x0d, 0xec, 0x2a, 0x01, 0x71, 0x0a, 0x1c, 0x01, 0x5d, 0x40, 0x02, 0x38, 0xf2, 0x7a, 0x05,
    0x00, 0x00, 0x00, 0x0e, 0xbb, 0x88, 0x4d, 0x85, 0xfd, 0x5c, 0xfb, 0xa4, 0x72, 0x8b, 0xc0, 0x69,
    0x0e, 0xd4, 0x00, 0x00, 0x96, 0x25, 0xb7, 0x5a, 0x45, 0xfa,
];

fn random_packet(rng: &mut Rng) -> Packet {
    let service = rng.choice(Service::ALL).unwrap();
    let offered: Vec<_> = Operation::ALL
        .into_iter()
        .filter(|&operation| service.offers(operation))
        .collect();
    let operation = rng.choice(offered).unwrap();
    let mut packet = Packet::new(
        Lrh {
            vl: rng.u8(..16),
            sl: rng.u8(..16),
            dlid: rng.u16(..),
            slid: rng.u16(..),
        },
        Bth {
            solicited: rng.bool(),
            migrated: rng.bool(),
            ack_request: rng.bool(),
            ..Bth::new(
                service,
                operation,
                rng.u16(..),
                rng.u32(..1 << 24),
                rng.u32(..1 << 24),
            )
        },
    );
    packet.grh = rng.bool().then(|| Grh {
        traffic_class: rng.u8(..),
        flow_label: rng.u32(..1 << 20),
        hop_limit: rng.u8(..),
        sgid: rng.u128(..).to_be_bytes(),
        dgid: rng.u128(..).to_be_bytes(),
    });
    packet.deth = (service == Service::Ud).then(|| Deth {
        qkey: rng.u32(..),
        src_qp: rng.u32(..1 << 24),
    });
    packet.reth = operation.has_reth().then(|| Reth {
        address: rng.u64(..),
        rkey: rng.u32(..),
        length: rng.u32(..),
    });
    packet.atomic = operation.has_atomic().then(|| AtomicEth {
        address: rng.u64(..),
        rkey: rng.u32(..),
        swap_add: rng.u64(..),
        compare: rng.u64(..),
    });
    packet.aeth = operation.has_aeth().then(|| Aeth {
        syndrome: rng.u8(..),
        msn: rng.u32(..1 << 24),
    });
    packet.atomic_ack = (operation == Operation::AtomicAcknowledge).then(|| rng.u64(..));
    packet.immediate = operation.has_immediate().then(|| rng.u32(..));
    packet.ieth = operation.has_ieth().then(|| rng.u32(..));
    if operation.has_payload() {
        packet.payload = (0..rng.choice([0, 1, 2, 3, 4, 255, MAX_PAYLOAD]).unwrap())
            .map(|_| rng.u8(..))
            .collect();
    }
    packet
}

#[test]
fn the_example_has_its_fields_and_checksums() {
    let packet = Packet::parse(&EXAMPLE).unwrap();
    assert_eq!(
        packet.lrh,
        Lrh {
            vl: 7,
            sl: 1,
            dlid: 0x375c,
            slid: 0x17d2
        }
    );
    assert_eq!(
        packet.bth,
        Bth::new(
            Service::Rc,
            Operation::WriteOnly,
            0x2487,
            0x87_b1b3,
            0x0d_ec2a
        )
    );
    assert_eq!(
        packet.reth,
        Some(Reth {
            address: 0x0171_0a1c_015d_4002,
            rkey: 0x38f2_7a05,
            length: 14
        })
    );
    assert_eq!(packet.payload, EXAMPLE[36..50]);
    assert_eq!(packet.encode().unwrap(), EXAMPLE);
}

#[test]
fn every_packet_survives_the_wire() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let packet = random_packet(&mut rng);
        let bytes = packet.encode().unwrap();
        assert_eq!(bytes.len(), packet.wire_len());
        assert_eq!(Packet::parse(&bytes), Ok(packet));
    }
}

#[test]
fn a_flipped_bit_or_a_lost_tail_is_noticed() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let mut bytes = random_packet(&mut rng).encode().unwrap();
        let at = rng.usize(..bytes.len());
        assert!(Packet::parse(&bytes[..at]).is_err());
        bytes[at] ^= 1 << rng.u8(..8);
        assert!(Packet::parse(&bytes).is_err());
    }
}

#[test]
fn the_icrc_ignores_what_a_router_changes() {
    let icrc = |packet: &Packet| packet.encode().unwrap().rchunks(6).next().unwrap()[..4].to_vec();
    let mut packet = Packet {
        grh: Some(Grh::default()),
        ..Packet::parse(&EXAMPLE).unwrap()
    };
    let before = icrc(&packet);
    packet.lrh = Lrh::default();
    packet.grh = Some(Grh {
        traffic_class: 0xff,
        flow_label: 0xf_ffff,
        hop_limit: 9,
        ..Grh::default()
    });
    assert_eq!(icrc(&packet), before);
    packet.grh = Some(Grh {
        sgid: [1; 16],
        ..Grh::default()
    });
    assert_ne!(icrc(&packet), before);
}

#[test]
fn headers_must_fit_the_opcode() {
    let write = Packet::parse(&EXAMPLE).unwrap();
    assert_eq!(
        Packet {
            reth: None,
            ..write.clone()
        }
        .encode(),
        Err(Error::Header("RETH"))
    );
    assert_eq!(
        Packet {
            payload: vec![0; 4097],
            ..write.clone()
        }
        .encode(),
        Err(Error::Payload(4097))
    );
    let bth = Bth {
        service: Service::Ud,
        ..write.bth
    };
    assert_eq!(Packet { bth, ..write }.encode(), Err(Error::Opcode(0x6a)));
}

#[test]
fn a_send_with_invalidate_has_its_key_before_the_payload() {
    for (operation, code) in [
        (Operation::SendLastInvalidate, 0x16),
        (Operation::SendOnlyInvalidate, 0x17),
    ] {
        let mut send = Packet {
            ieth: Some(0x0102_0304),
            payload: vec![5, 6, 7, 8],
            ..Packet::new(Lrh::default(), Bth::new(Service::Rc, operation, 0, 0, 0))
        };
        let mut bytes = send.encode().unwrap();
        assert_eq!(
            (bytes[8], &bytes[20..28]),
            (code, &[1, 2, 3, 4, 5, 6, 7, 8][..])
        );
        bytes[8] = 0x15;
        assert_eq!(Packet::parse(&bytes), Err(Error::Opcode(0x15)));
        send.bth.service = Service::Uc;
        assert_eq!(send.encode(), Err(Error::Opcode(0x20 | code)));
    }
}

#[test]
fn a_field_changes_only_its_own_bits() {
    let mut bytes = [0xff; 10];
    Field(5, 64).set(&mut bytes, 2u8);
    assert_eq!(bytes, [0xf8, 0, 0, 0, 0, 0, 0, 0, 0x17, 0xff]);
    assert_eq!(Field(5, 64).get(&bytes), 2);
}

#[test]
fn two_limited_members_do_not_match() {
    assert!(pkeys_match(0x8001, 0x0001) && pkeys_match(0xffff, 0xffff));
    assert!(
        !pkeys_match(0x0001, 0x0001)
            && !pkeys_match(0x8000, 0x8000)
            && !pkeys_match(0x8001, 0x8002)
    );
}
