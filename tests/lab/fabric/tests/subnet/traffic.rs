// SPDX-License-Identifier: GPL-2.0

//! Routing, faults, timers and capture.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use fabric::Config;
use packet::mad::Field;

use crate::probe::*;

fn arrivals(probes: &[Probe; 3]) -> [usize; 3] {
    probes.each_ref().map(|probe| probe.log().packets.len())
}

#[test]
fn unicast_follows_the_table() {
    let (_fabric, probes) = subnet(Config::default());
    probes[1].send(datagram(2, 3));
    assert_eq!(probes[2].log().packets, [datagram(2, 3)]);
    probes[0].set(&[1], LINEAR_TABLE, 0, &[(Field(24, 8), 1)]);
    probes[1].send(datagram(2, 3));
    probes[1].send(datagram(2, 4));
    assert_eq!(arrivals(&probes), [0, 0, 0]);
}

#[test]
fn multicast_reaches_members_and_the_sender_once() {
    let (_fabric, probes) = subnet(Config::default());
    probes[0].set(&[1], 0x1b, 0, &[(Field(16, 16), 0b1100)]);
    probes[1].send(datagram(2, 0xc001));
    assert_eq!(arrivals(&probes), [0, 1, 1]);
}

#[test]
fn data_needs_an_active_link_and_loopback_needs_none() {
    let (fabric, probes) = subnet(Config::default());
    for up in [false, true] {
        fabric.set_link(probes[1].0.id(), 1, up).unwrap();
        probes[0].log();
        probes[1].send(datagram(2, 3));
        probes[2].send(datagram(3, 2));
        assert_eq!(arrivals(&probes), [0, 0, 0]);
        probes[1].send(datagram(2, 2));
        assert_eq!(arrivals(&probes), [0, 1, 0]);
    }
}

#[test]
fn faults_strike_as_many_packets_as_asked() {
    let (fabric, probes) = subnet(Config::default());
    let sender = probes[0].0.id();
    for (fault, counter, expected) in [
        ("drop-packets", "packets-dropped", 97),
        ("duplicate-packets", "packets-duplicated", 103),
        ("corrupt-packets", "packets-corrupted", 97),
    ] {
        fabric.inject(sender, fault, &["3", "5", "1"]).unwrap();
        (0..20).for_each(|_| _ = probes[0].get(&[1], NODE_INFO, 0));
        (0..100).for_each(|_| probes[0].send(datagram(1, 2)));
        assert_eq!(arrivals(&probes), [0, expected, 0]);
        assert_eq!(fabric.stat(sender, counter), Ok(3));
    }
    fabric.inject(sender, "drop-mads", &["1"]).unwrap();
    assert_eq!(probes[0].directed(1, &[1], NODE_INFO, 0, &[]), None);
    probes[0].get(&[1], NODE_INFO, 0);
    for bad in [&[][..], &["x"], &["1", "0"], &["1", "2", "3", "4"]] {
        assert!(fabric.inject(sender, "drop-packets", bad).is_err());
    }
    for counter in fabric::COUNTERS {
        assert!(fabric.stat(sender, counter.name).is_ok());
    }
}

#[test]
fn a_malformed_packet_is_a_violation() {
    let (fabric, probes) = subnet(Config::default());
    probes[0].send(packet::Packet {
        deth: None,
        ..datagram(1, 2)
    });
    assert!(fabric.violations()[0].starts_with("node1: sent a malformed packet"));
}

#[test]
fn timers_fire_in_order_unless_replaced_or_cancelled() {
    let (_fabric, [probe, ..]) = subnet(Config::default());
    let (sender, fired) = mpsc::channel();
    probe
        .0
        .with(|_, cx| cx.set_timer(1, Duration::from_secs(3600)));
    probe.0.with(|log, cx| {
        log.timers = Some(sender);
        cx.set_timer(2, Duration::ZERO);
        cx.set_timer(3, Duration::ZERO);
        cx.set_timer(1, Duration::from_millis(5));
        cx.cancel_timer(2);
    });
    assert_eq!(
        [0; 2].map(|_| fired.recv_timeout(Duration::from_secs(60))),
        [Ok(3), Ok(1)]
    );
}

#[test]
fn tshark_dissects_a_capture() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (_fabric, probes) = subnet(Config {
        capture: Some(file.path().into()),
        ..Config::default()
    });
    probes[0].get(&[1, 3], NODE_INFO, 0);
    probes[1].send(datagram(2, 3));

    let fields = ["lrh.slid", "lrh.dlid", "bth.destqp", "nodeinfo.portguid"]
        .map(|field| format!("-einfiniband.{field}"));
    let output = Command::new("tshark")
        .arg("-Tfields")
        .args(fields)
        .arg("-r")
        .arg(file.path())
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.ends_with("65535\t65535\t0x000000\t0x0000000000000301\n2\t3\t0x000400\t\n"),
        "{text}"
    );
}
