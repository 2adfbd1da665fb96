// SPDX-License-Identifier: GPL-2.0

//! The counters for sysfs: what is asked, how often, and what readers get meanwhile.

use crate::block;
use crate::hw::pma::{self, Cache};
use crate::hw::port_cache::PortCache;
use mad::{Mad, Pkey, PortNumber};

fn get() -> Mad {
    Mad(block(&[(0, "01040101"), (16, "0012"), (65, "02")]))
}

/// A response with this header, whose PortXmitWait is the last field that sysfs shows.
fn response(header: &str, attribute: &str, xmit_wait: &str) -> Mad {
    Mad(block(&[
        (0, header),
        (16, attribute),
        (65, "02"),
        (104, xmit_wait),
    ]))
}

fn good(xmit_wait: &str) -> Mad {
    response("01040181 0000", "0012", xmit_wait)
}

fn shown(cache: &Cache) -> Mad {
    let mut reply = Mad([0xff; 256]);
    cache.answer(&get(), &mut reply);
    reply
}

#[test]
fn only_a_get_of_port_counters_is_asked_and_served() {
    let mut query = Mad([0xff; 256]);
    pma::write_query(&mut query, PortNumber(2));
    assert_eq!(query, get());
    assert!(pma::is_served(&query));
    for (header, attribute) in [
        ("01040101", "0001"),
        ("01040101", "001d"),
        ("01040102", "0012"),
        ("01030101", "0012"),
    ] {
        assert!(!pma::is_served(&response(header, attribute, "")));
    }
}

#[test]
fn readers_get_zeros_and_then_the_last_good_answer() {
    let mut cache = Cache::new();
    assert_eq!(shown(&cache).0[64..], [0; 192]);
    cache.end_query(Some(&good("01020304")));
    assert_eq!(shown(&cache), good("01020304"));
    for bad in [
        None,
        Some(response("01040181 0002", "0001", "ffffffff")),
        Some(response("01040181 000c", "0012", "ffffffff")),
        Some(response("01040181 0000", "001d", "ffffffff")),
    ] {
        cache.end_query(bad.as_ref());
        assert_eq!(shown(&cache), good("01020304"));
    }
}

#[test]
fn there_is_one_query_a_second_and_one_at_a_time() {
    let mut cache = Cache::new();
    let asked = (0..3500).filter(|&now| {
        let due = cache.begin_query(now);
        cache.end_query(Some(&good("")));
        due
    });
    assert_eq!(asked.collect::<Vec<_>>(), [0, 1000, 2000, 3000]);
    assert!(cache.begin_query(4000) && !cache.begin_query(60_000));
}

#[test]
fn nobody_waits_for_a_silent_agent() {
    let mut cache = Cache::new();
    assert_eq!(cache.patience(0), None);
    assert!(cache.begin_query(0));
    let waits = [0, 99, 100].map(|now| cache.patience(now));
    assert_eq!(waits, [Some(100), Some(1), None]);

    cache.end_query(None);
    assert!(cache.begin_query(2000));
    assert_eq!(cache.patience(2000), None);
    cache.forgive();
    assert_eq!(cache.patience(2000), Some(100));

    cache.end_query(Some(&good("")));
    assert_eq!(cache.patience(2001), None);
    assert!(cache.begin_query(3000));
    assert_eq!(cache.patience(3000), Some(100));
}

#[test]
fn an_active_port_asks_in_a_partition_that_lets_it() {
    let index = |state, pkeys: &[u16]| {
        let mut port = PortCache::default();
        port.link.state = state;
        port.pkeys = std::array::from_fn(|index| pkeys.get(index).copied().map(Pkey));
        pma::pkey_index(&port)
    };
    assert_eq!(index(4, &[0x7fff, 0x8123, 0xffff]), Some(2));
    assert_eq!(index(4, &[0x7fff, 0x8000, 0x8123]), Some(2));
    assert_eq!(index(4, &[0x0123, 0x7fff]), Some(1));
    assert_eq!(index(4, &[0, 0x8000, 0x0123]), None);
    assert_eq!(index(2, &[0xffff]), None);
}
