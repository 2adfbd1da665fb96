// SPDX-License-Identifier: GPL-2.0

//! Subnet and performance management.

use fabric::PortState::*;
use fabric::{Changes, Config, Origin};
use packet::mad::{Field, class, method, status};
use packet::{Mad, PERMISSIVE_LID};

use crate::probe::*;

fn trap_number(mad: &[u8]) -> u64 {
    assert_eq!(mad[3], method::TRAP);
    Field(32, 16).get(&mad[64..])
}

#[test]
fn a_directed_route_comes_back_by_its_return_path() {
    let (_fabric, [sm, ..]) = subnet(Config::default());
    let reply = sm
        .directed(method::GET, &[1, 3], NODE_INFO, 0, &[])
        .unwrap();
    assert_eq!(Field(160, 64).get(reply.data()), 0x301);
    assert_eq!(reply.0[4..8], [0x80, 0, 1, 2]);
    assert_eq!(reply.0[193..195], [1, 1]);
    for dead_end in [&[1, 4][..], &[1, 200], &[1, 0], &[1, 2, 1]] {
        assert_eq!(sm.directed(method::GET, dead_end, NODE_INFO, 0, &[]), None);
    }
}

#[test]
fn a_directed_route_may_begin_or_end_by_lid() {
    let (_fabric, [sm, ..]) = subnet(Config::default());
    let mut from_switch = smp(method::GET, &[2], NODE_DESCRIPTION, 0, &[]);
    from_switch.0[6] = 0;
    Field(256, 16).set(&mut from_switch.0, 1u8);
    assert!(
        sm.ask(SWITCH_LID, &from_switch)
            .unwrap()
            .data()
            .starts_with(b"node2\0")
    );

    let mut to_lid = smp(method::GET, &[1], NODE_DESCRIPTION, 0, &[]);
    Field(272, 16).set(&mut to_lid.0, 3u8);
    assert!(
        sm.ask(PERMISSIVE_LID, &to_lid)
            .unwrap()
            .data()
            .starts_with(b"node3\0")
    );
}

#[test]
fn a_set_reports_what_it_changed() {
    let (fabric, [sm, peer, _]) = subnet(Config::default());
    sm.set(&[1, 2], PORT_INFO, 1, &[]);
    sm.set(&[1, 2], PORT_INFO, 1, &[(LID, 7), (Field(408, 1), 1)]);
    sm.set(&[1, 2], 0x16, 1, &[(Field(16, 16), 0x8001)]);
    sm.set(&[1, 2], 0x14, 0, &[(Field(0, 64), 5), (Field(64, 64), 6)]);
    let none = Changes::default();
    assert_eq!(
        peer.log().changes,
        [
            Changes {
                lid: true,
                client_reregister: true,
                ..none
            },
            Changes {
                pkeys: true,
                ..none
            },
            Changes { gids: true, ..none }
        ]
    );
    assert_eq!(fabric.stat(peer.0.id(), "reregister-sets"), Ok(1));
    assert_eq!(peer.port().pkey_index(0x0001), Some(33));
    assert_eq!(peer.port().guids[..2], [0x201, 6]);
}

#[test]
fn an_invalid_set_changes_nothing() {
    let (_fabric, [sm, peer, _]) = subnet(Config::default());
    for bad in [
        (STATE, 2),
        (STATE, 3),
        (SM_LID, 0xc000),
        (Field(288, 4), 5),
        (Field(232, 8), 8),
    ] {
        assert_eq!(
            sm.set(&[1, 2], PORT_INFO, 1, &[(LID, 7), (Field(408, 1), 1), bad]),
            status::BAD_VALUE
        );
    }
    assert_eq!((peer.port().lid, peer.log().changes), (2, vec![]));
}

#[test]
fn a_pulled_cable_is_trapped_and_comes_back_in_init() {
    let (fabric, [sm, peer, _]) = subnet(Config::default());
    let port_state_change = || Field(93, 1).get(&sm.get(&[1], SWITCH_INFO, 0));
    assert_eq!(port_state_change(), 0);
    fabric.set_link(peer.0.id(), 1, false).unwrap();
    assert_eq!(trap_number(&sm.log().packets[0].payload), 128);
    assert_eq!(port_state_change(), 1);
    fabric.set_link(peer.0.id(), 1, true).unwrap();
    let states: Vec<_> = peer
        .log()
        .changes
        .iter()
        .map(|changes| changes.state.unwrap())
        .collect();
    assert_eq!(states, [(Active, Down), (Down, Init)]);
    assert_eq!(
        fabric.set_link(peer.0.id(), 2, true),
        Err("node2 has no port 2; its ports with a cable are: 1".into())
    );
}

#[test]
fn the_manager_can_disable_and_narrow_a_link() {
    let (_fabric, [sm, peer, _]) = subnet(Config::default());
    sm.set(&[1], PORT_INFO, 2, &[(PHYSICAL_STATE, 3)]);
    assert_eq!(peer.port().state, Down);
    sm.set(
        &[1],
        PORT_INFO,
        2,
        &[(PHYSICAL_STATE, 2), (Field(232, 8), 1)],
    );
    assert_eq!((peer.port().state, peer.port().link.width), (Init, 1));
}

#[test]
fn a_new_capability_is_trapped_on_the_wire_or_to_the_model() {
    let (_fabric, [sm, peer, _]) = subnet(Config::default());
    for probe in [&sm, &peer] {
        let mask = probe.port().capability_mask | 2;
        (0..2).for_each(|_| probe.0.with(|_, cx| cx.set_capability_mask(1, mask)));
    }
    let log = sm.log();
    assert_eq!((log.traps.len(), log.packets.len()), (1, 1));
    assert_eq!(
        [
            trap_number(&log.traps[0].0),
            trap_number(&log.packets[0].payload)
        ],
        [144; 2]
    );
}

#[test]
fn an_m_key_keeps_strangers_out() {
    let (_fabric, [sm, peer, _]) = subnet(Config::default());
    sm.set(
        &[1, 2],
        PORT_INFO,
        1,
        &[(Field(0, 64), 77), (Field(272, 2), 1)],
    );
    assert_eq!(Field(0, 64).get(&sm.get(&[1, 2], PORT_INFO, 1)), 0);
    assert_eq!(Field(0, 64).get(&peer.get(&[], PORT_INFO, 1)), 77);
    let mut set = smp(method::SET, &[1, 2], 0x31, 0, &[0x80]);
    assert_eq!(sm.ask(PERMISSIVE_LID, &set), None);
    assert_eq!(trap_number(&sm.log().packets[0].payload), 256);
    set.0[31] = 77;
    assert_eq!(sm.ask(PERMISSIVE_LID, &set).unwrap().data()[0], 0x80);
}

#[test]
fn counters_count_packets_and_words_and_clear_singly() {
    let (_fabric, [sm, sender, _]) = subnet(Config::default());
    let counters = |method, select: u16| {
        let mut mad = Mad::new(class::PERFORMANCE, method, 0x12, 0);
        Field(8, 8).set(mad.data_mut(), 3u8);
        Field(16, 16).set(mad.data_mut(), select);
        let reply = sm.ask(SWITCH_LID, &mad).unwrap();
        [Field(192, 32), Field(256, 32)].map(|field| field.get(reply.data()))
    };
    assert_eq!(counters(method::SET, 0xffff), [0, 0]);
    (0..5).for_each(|_| sender.send(datagram(2, 3)));
    let words = 5 * (8 + 12 + 8 + 100 + 4) / 4;
    assert_eq!(counters(method::GET, 0xffff), [words, 5]);
    assert_eq!(counters(method::SET, 1 << 14), [words, 0]);
}

#[test]
fn random_mads_get_a_matching_response_or_none() {
    let (_fabric, [sm, peer, _]) = subnet(Config::default());
    let mut rng = fastrand::Rng::with_seed(3);
    let mut answered = 0;
    for _ in 0..20_000 {
        let class = rng
            .choice([class::SUBNET, class::SUBNET_DIRECTED, class::PERFORMANCE])
            .unwrap();
        let modifier = rng.u32(..) & rng.choice([3, 0x3_0303, 0xffff, !0]).unwrap();
        let mut mad = Mad::new(class, rng.u8(1..4), rng.u16(0x10..0x1e), modifier);
        mad.0[6..8].fill_with(|| rng.u8(..4));
        mad.0[32..].fill_with(|| [0, 0, 0, 1, 2, 0xff, rng.u8(..)][rng.usize(..7)]);
        mad.data_mut()[..8].fill(0); // An M_Key would end the conversation.
        sm.ask(rng.choice([PERMISSIVE_LID, SWITCH_LID, 3]).unwrap(), &mad);
        if let Some(reply) = peer
            .0
            .with(|_, cx| cx.process_mad(1, &mad, Origin::Trusted).reply)
        {
            assert_eq!(reply.0[8..24], mad.0[8..24]);
            answered += 1;
        }
    }
    assert!(answered > 10_000);
}
