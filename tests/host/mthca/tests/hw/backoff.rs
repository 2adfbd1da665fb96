// SPDX-License-Identifier: GPL-2.0

use crate::hw::backoff::{retry_delay, Backoff, BURST, INTERVAL_MS};

/// The pause before each reset of a card that lives for each of `lives` in turn.
fn pauses(lives: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let (mut backoff, mut now) = (Backoff::default(), 0);
    let fail_after = |life| {
        now += life;
        backoff.note_failure(now);
        let pause = backoff.pause(now);
        now += pause;
        assert_eq!(backoff.pause(now), 0, "one pause is enough");
        pause
    };
    lives.into_iter().map(fail_after).collect()
}

#[test]
fn a_card_that_fails_at_once_is_reset_once_in_an_interval() {
    let pauses = pauses([0; 100]);
    let (first, later) = pauses.split_at(BURST as usize);
    assert!(first.iter().all(|&pause| pause == 0));
    assert!(later.iter().all(|&pause| pause == INTERVAL_MS));
}

#[test]
fn rare_failures_never_wait() {
    assert_eq!(pauses([INTERVAL_MS; 100]), [0; 100]);
}

#[test]
fn a_long_life_earns_one_burst_and_no_more() {
    let lives = [[0; 20].as_slice(), &[1000 * INTERVAL_MS], &[0; 20]].concat();
    let unpaused = pauses(lives)[20..].iter().filter(|&&it| it == 0).count();
    assert_eq!(unpaused as u64, BURST);
}

#[test]
fn failed_attempts_are_repeated_ever_more_slowly() {
    let seconds = [1, 2, 3, 4, 5, 6, 7, u32::MAX].map(|failures| retry_delay(failures) / 1000);
    assert_eq!(seconds, [2, 2, 4, 8, 16, 32, 60, 60]);
}
