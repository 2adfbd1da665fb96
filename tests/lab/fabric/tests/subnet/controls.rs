// SPDX-License-Identifier: GPL-2.0

//! What the guests' `lab` command does: cables, power, counters and faults anywhere.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fabric::ErrorCounter::*;
use fabric::PortState::*;
use fabric::{Adjustment::*, CableAction::*, ErrorCounter, Fabric, Target};
use packet::Mad;
use packet::mad::{Field, class, method};

use crate::probe::*;
use crate::topology::{SITE, build};

const LEAF1: u16 = 3;
const LEAF2: u16 = 4;

/// The manager with LID 1 on leaf1, and a peer with LID 2 on leaf2, routed by the leaves' port 33.
fn site() -> (Fabric, [Probe; 2]) {
    let fabric = build(SITE.as_bytes(), &[("node2", "compute")]).unwrap();
    let probes = [1, 2].map(|number| Probe::attach(&fabric, number, number > 1).unwrap());
    let sm = &probes[0];
    for (path, lid, routes) in [
        (&[1][..], LEAF1, 0x01_21_00_21),
        (&[1, 33], LEAF2, 0x21_01_21_00),
    ] {
        sm.set(path, PORT_INFO, 0, &[(LID, lid.into()), (SM_LID, 1)]);
        sm.set(path, SWITCH_INFO, 0, &[(Field(48, 16), 4)]);
        sm.set(path, LINEAR_TABLE, 0, &[(Field(8, 32), routes)]);
        [1, 33, 34]
            .into_iter()
            .for_each(|port| sm.activate(path, port));
    }
    for (path, lid) in [(&[][..], 1), (&[1, 33, 1], 2)] {
        sm.set(path, PORT_INFO, 1, &[(LID, lid), (SM_LID, 1)]);
        sm.activate(path, 1);
    }
    probes.iter().for_each(|probe| _ = probe.log());
    (fabric, probes)
}

fn at(fabric: &Fabric, node: &str, port: u8) -> Target {
    fabric.find(node, &[]).unwrap().port(port)
}

fn read(fabric: &Fabric, node: &str, port: u8, counter: ErrorCounter) -> u64 {
    let port = at(fabric, node, port);
    fabric.error_counter(port, counter, None).unwrap()
}

/// The number and the issuer's LID of each trap that has come.
fn traps(sm: &Probe) -> Vec<(u64, u16)> {
    let notice = |mad: &[u8]| (Field(544, 16).get(mad), Field(560, 16).get(mad) as u16);
    let packets = sm.log().packets;
    packets
        .iter()
        .map(|packet| notice(&packet.payload))
        .collect()
}

fn wait_for(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60));
        sleep(Duration::from_millis(5));
    }
}

/// The active width, speed and extended speed of a port of leaf1.
fn rate(sm: &Probe, port: u32) -> [u64; 3] {
    let info = sm.get(&[1], PORT_INFO, port);
    [Field(248, 8), Field(280, 4), Field(496, 4)].map(|field| field.get(&info))
}

#[test]
fn a_node_has_many_names_and_a_wrong_one_gets_the_right_ones() {
    let (fabric, [_, peer]) = site();
    let find = |name| fabric.find(name, &["node1"]);
    for name in [
        "S-0002c90300a20000",
        "MF0;leaf2:MQM8700/U1",
        "0x2c90300a20000",
    ] {
        assert_eq!(find(name).unwrap(), find("leaf2").unwrap());
    }
    assert_eq!(find("compute"), Ok(peer.0.id().into()));
    let all = "there are: node1, leaf1, leaf2, spine1, spine2, login, storage, compute";
    let cables = "its ports with a cable are: 1-2, 33-34, 39-40";
    let pull = |port| fabric.handle_cable(port, Pull).unwrap_err();
    for (error, end) in [
        (find("leaf3").unwrap_err(), "did you mean leaf1 or leaf2?"),
        (find("x\ny").unwrap_err(), all),
        (pull(at(&fabric, "leaf1", 41)), cables),
        (pull(at(&fabric, "leaf1", 0)), cables),
        (pull(find("leaf1").unwrap()), cables),
        (
            ErrorCounter::named("symbol_error").unwrap_err(),
            "did you mean SymbolErrorCounter?",
        ),
        (
            ErrorCounter::named("x").unwrap_err(),
            "VL15Dropped, PortXmitWait",
        ),
    ] {
        assert!(error.ends_with(end) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn both_switches_report_a_cable_though_one_has_lost_its_route() {
    let (fabric, [sm, _]) = site();
    fabric.handle_cable(at(&fabric, "leaf1", 33), Pull).unwrap();
    assert_eq!(traps(&sm), [(128, LEAF1)]);
    sm.set(&[1, 34], LINEAR_TABLE, 0, &[(Field(8, 8), 34)]);
    wait_for(|| traps(&sm) == [(128, LEAF2)]);
    fabric.handle_cable(at(&fabric, "leaf2", 33), Plug).unwrap();
    assert_eq!(traps(&sm), [(128, LEAF2), (128, LEAF1)]);
}

#[test]
fn only_the_loss_of_the_physical_link_counts_as_downed() {
    let (fabric, [sm, peer]) = site();
    let downed = || ["leaf2", "compute"].map(|node| read(&fabric, node, 1, LinkDownedCounter));
    sm.set(&[1, 33, 1], PORT_INFO, 1, &[(STATE, 1)]);
    assert_eq!((peer.port().state, downed()), (Init, [0, 0]));
    sm.set(&[1, 33], PORT_INFO, 1, &[(PHYSICAL_STATE, 2)]);
    assert_eq!(downed(), [1, 1]);
    (0..2).for_each(|_| fabric.set_link(peer.0.id(), 1, false).unwrap());
    assert_eq!(downed(), [2, 2]);
}

#[test]
fn a_link_comes_back_with_less_until_it_is_plugged_anew() {
    let (fabric, [sm, _]) = site();
    let port = at(&fabric, "leaf1", 34);
    for (action, expected) in [
        (Degrade("2x"), [16, 4, 4]),
        (Degrade("4xEDR"), [2, 4, 2]),
        (Degrade("1xSDR"), [1, 1, 0]),
        (Plug, [2, 4, 4]),
        (Degrade("4x"), [2, 4, 4]),
    ] {
        fabric.handle_cable(port, action).unwrap();
        assert_eq!(rate(&sm, 34), expected);
    }
    for wrong in ["12x", "4xNDR", "narrow", ""] {
        let error = fabric.handle_cable(port, Degrade(wrong)).unwrap_err();
        assert!(error.ends_with("1x or 2x or 4x, alone or with a speed up to HDR"));
    }
    assert_eq!(read(&fabric, "leaf2", 34, LinkDownedCounter), 4);
}

#[test]
fn a_link_flaps_as_often_as_asked_unless_it_is_stopped() {
    let (fabric, [_sm, peer]) = site();
    let (near, far) = (at(&fabric, "leaf2", 1), at(&fabric, "compute", 1));
    let pause = Duration::from_millis(2);
    fabric.handle_cable(near, Flap(3, pause)).unwrap();
    wait_for(|| peer.0.with(|log, _| log.changes.len() == 6));
    sleep(20 * pause);
    assert_eq!((peer.log().changes.len(), peer.port().state), (6, Init));
    fabric.handle_cable(near, Flap(u32::MAX, pause)).unwrap();
    fabric.handle_cable(far, Plug).unwrap();
    peer.log();
    sleep(20 * pause);
    assert_eq!((peer.log().changes.len(), peer.port().state), (0, Init));
}

#[test]
fn a_switch_forgets_everything_with_its_power() {
    let (fabric, [sm, peer]) = site();
    let leaf2 = fabric.find("leaf2", &[]).unwrap();
    fabric.handle_cable(leaf2.port(34), Pull).unwrap();
    sm.log();
    fabric.set_power(leaf2, false).unwrap();
    assert_eq!((traps(&sm), peer.port().state), (vec![(128, LEAF1)], Down));
    assert_eq!(sm.directed(method::GET, &[1, 33], NODE_INFO, 0, &[]), None);
    fabric.set_power(leaf2, true).unwrap();
    assert_eq!((traps(&sm), peer.port().state), (vec![(128, LEAF1)], Init));
    assert_eq!(LID.get(&sm.get(&[1, 33], PORT_INFO, 0)), 0);
    assert_eq!(sm.get(&[1, 33], LINEAR_TABLE, 0), [0xff; 64]);
    assert_eq!(STATE.get(&sm.get(&[1], PORT_INFO, 34)), Down as u64);
    let downed = ["leaf1", "leaf2"].map(|node| read(&fabric, node, 33, LinkDownedCounter));
    assert_eq!(downed, [1, 0]);
    assert!(
        fabric
            .set_power(peer.0.id().into(), false)
            .unwrap_err()
            .contains("is a guest")
    );
}

#[test]
fn each_error_counter_sticks_at_its_width_and_clears_alone() {
    let (fabric, [sm, _]) = site();
    let ask = |method, port: u8, select: u32| {
        let mut mad = Mad::new(class::PERFORMANCE, method, 0x12, 0);
        mad.data_mut()[1] = port;
        Field(16, 16).set(mad.data_mut(), select as u16);
        mad.data_mut()[18] = (select >> 16) as u8;
        sm.ask(LEAF2, &mad).unwrap().data().to_vec()
    };
    // In the order of PortCounters: the select bit, the first byte, and the bytes when full.
    let layout: [(u32, usize, &[u8]); 13] = [
        (0, 4, &[255; 2]),
        (1, 6, &[255]),
        (2, 7, &[255]),
        (3, 8, &[255; 2]),
        (4, 10, &[255; 2]),
        (5, 12, &[255; 2]),
        (6, 14, &[255; 2]),
        (7, 16, &[255]),
        (8, 17, &[255]),
        (9, 19, &[0xf0]),
        (10, 19, &[0x0f]),
        (11, 22, &[255; 2]),
        (16, 40, &[255; 4]),
    ];
    let port = at(&fabric, "leaf2", 39);
    for (&counter, (bit, offset, full)) in ErrorCounter::ALL.iter().zip(layout) {
        let adjust = |how| fabric.error_counter(port, counter, Some(how)).unwrap();
        assert_eq!([Set(7), Add(2), Set(3)].map(adjust), [7, 9, 3]);
        assert_eq!(
            [Set(1 << 40), Add(u64::MAX)].map(adjust),
            [counter.limit(); 2]
        );
        let mut expected = [0; 44];
        expected[offset..][..full.len()].copy_from_slice(full);
        assert_eq!(ask(method::SET, 39, !(1 << bit))[4..44], expected[4..]);
        assert_eq!(ask(method::GET, 0xff, 0)[offset..][..full.len()], *full);
        assert_eq!(ask(method::SET, 39, 1 << bit)[4..44], [0; 40]);
    }
}

#[test]
fn integrity_errors_and_overruns_are_trapped_with_their_port() {
    let (fabric, [sm, _]) = site();
    let adjust = |counter, how| fabric.error_counter(at(&fabric, "leaf2", 34), counter, Some(how));
    adjust(LocalLinkIntegrityErrors, Add(1)).unwrap();
    assert_eq!(
        sm.log().packets[0].payload[68..79],
        [0, 129, 0, 4, 0, 0, 0, 0, 0, 4, 34]
    );
    adjust(ExcessiveBufferOverrunErrors, Set(2)).unwrap();
    adjust(ExcessiveBufferOverrunErrors, Set(0)).unwrap();
    adjust(SymbolErrorCounter, Set(9)).unwrap();
    assert_eq!(traps(&sm), [(130, LEAF2)]);
}

#[test]
fn a_port_s_faults_strike_only_what_leaves_by_it() {
    let (fabric, [sm, peer]) = site();
    let port = at(&fabric, "leaf1", 33);
    fabric
        .inject(at(&fabric, "leaf1", 34), "drop-packets", &["99"])
        .unwrap();
    for (target, fault, counter, expected) in [
        (port, "drop-packets", "packets-dropped", 7),
        (port, "duplicate-packets", "packets-duplicated", 13),
        (port, "corrupt-packets", "packets-corrupted", 7),
        (sm.0.id().into(), "corrupt-packets", "packets-corrupted", 7),
    ] {
        fabric.inject(target, fault, &["3"]).unwrap();
        (0..10).for_each(|_| peer.send(datagram(2, 1)));
        (0..10).for_each(|_| sm.send(datagram(1, 2)));
        assert_eq!(
            [&sm, &peer].map(|end| end.log().packets.len()),
            [10, expected]
        );
        assert_eq!(fabric.stat(target, counter), Ok(3));
    }
    assert_eq!(read(&fabric, "leaf2", 33, PortRcvErrors), 3);
    assert_eq!(read(&fabric, "compute", 1, PortRcvErrors), 3);
    let error = fabric.inject(port, "drop-packet", &["1"]).unwrap_err();
    assert!(error.contains("did you mean drop-packets"), "{error}");
}
