// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::reregister::{Credits, CREDIT_LIFETIME_MS},
    Random,
};

/// Runs a Set that ends at `now`. Returns how many events the clients get.
fn set(credits: &mut Credits, event_meanwhile: bool, succeeds: bool, now: u64) -> u32 {
    credits.begin_set();
    u32::from(event_meanwhile && credits.event(now)) + u32::from(credits.end_set(succeeds, now))
}

#[test]
fn each_request_gives_one_event_whenever_its_echo_comes() {
    for seed in 0..200 {
        let (mut random, mut credits) = (Random(seed), Credits::default());
        let (mut now, mut late_echoes) = (0, 0);
        for _ in 0..25 {
            now += u64::from(random.below(100));
            let early = late_echoes == 0 && random.below(2) == 0;
            assert_eq!(set(&mut credits, early, true, now), 1, "seed {seed}");
            late_echoes += u32::from(!early);
            for _ in 0..random.below(late_echoes + 1) {
                assert!(!credits.event(now), "seed {seed}");
                late_echoes -= 1;
            }
        }
        assert!((0..late_echoes).all(|_| !credits.event(now)), "seed {seed}");
        assert!(credits.event(now), "seed {seed}: a credit is left over");
    }
}

#[test]
fn firmware_without_the_event_gives_one_for_each_set() {
    let mut credits = Credits::default();
    assert!((0..1000).all(|now| set(&mut credits, false, true, now) == 1));
}

#[test]
fn a_failed_set_leaves_no_credit() {
    let mut credits = Credits::default();
    assert_eq!(set(&mut credits, false, false, 0), 0);
    assert!(credits.event(1));
}

#[test]
fn an_event_during_a_failed_set_is_not_lost() {
    assert_eq!(set(&mut Credits::default(), true, false, 0), 1);
}

#[test]
fn a_second_event_during_a_set_is_a_request_of_its_own() {
    let mut credits = Credits::default();
    credits.begin_set();
    assert_eq!([credits.event(0), credits.event(0)], [false, true]);
}

#[test]
fn each_credit_lapses_by_itself_within_five_seconds() {
    let mut credits = Credits::default();
    set(&mut credits, false, true, 0);
    set(&mut credits, false, true, 3000);
    assert_eq!([credits.event(5000), credits.event(5000)], [false, true]);

    set(&mut credits, false, true, 10_000);
    assert!(!credits.clone().event(10_000 + CREDIT_LIFETIME_MS - 1));
    assert!(credits.event(15_000));
}
