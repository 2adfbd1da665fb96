// SPDX-License-Identifier: GPL-2.0

//! Draining, recovery, flushing and path migration.

use transport::Status::*;
use transport::*;

use crate::rig::*;

fn write() -> SendRequest {
    request(Operation::Write(remote(0)), 0..8)
}

#[test]
fn states_cannot_be_skipped() {
    let mut end = Pair::new(Service::Rc).a;
    end.modify(State::Reset, |_| {});
    let refusal = end
        .qp
        .modify(&mut end.host, State::Rts, Attributes::default());
    assert_eq!(
        refusal,
        Err(InvalidTransition {
            from: State::Reset,
            to: State::Rts
        })
    );
}

#[test]
fn the_first_packet_in_rtr_is_reported() {
    let mut pair = Pair::with(Config::new(0x40, Service::Rc), State::Rtr);
    pair.a.post([write(), write()]);
    pair.settle();
    assert_eq!(pair.b.host.events, [Event::Established]);
}

#[test]
fn a_drain_finishes_what_has_begun_and_holds_the_rest() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post([write()]);
    pair.a.modify(State::Sqd, |_| {});
    pair.a.post([write()]);
    assert!(pair.a.qp.is_draining() && pair.a.host.events.is_empty());
    pair.settle();
    assert_eq!(pair.a.host.events, [Event::SendQueueDrained]);
    assert_eq!(pair.a.send_statuses(), [Success]);
    pair.a.modify(State::Rts, |_| {});
    pair.settle();
    assert_eq!(pair.a.send_statuses(), [Success; 2]);
}

#[test]
fn ud_recovers_from_a_send_error() {
    let mut pair = Pair::new(Service::Ud);
    pair.a.post_receive(0..100);
    pair.b.post_receive(0..100);
    pair.a.post([datagram(0..MTU as usize + 1), datagram(0..8)]);
    assert_eq!(pair.a.qp.state(), State::Sqe);
    pair.a.modify(State::Rts, |_| {});
    pair.a.post([datagram(0..8)]);
    pair.settle();
    assert_eq!(pair.a.send_statuses(), [LocalLength, Flushed, Success]);
    assert_eq!(
        (pair.a.receive_statuses(), pair.b.receive_statuses()),
        (vec![], vec![Success])
    );
}

#[test]
fn an_error_flushes_what_the_adapter_asks_for() {
    let plain = Config::new(0x40, Service::Rc);
    for (config, sends, receives, events) in [
        (plain, 2, 1, vec![]),
        (
            Config {
                shared_receives: true,
                ..plain
            },
            2,
            0,
            vec![Event::LastReceiveReached],
        ),
        (
            Config {
                flushes_queues: false,
                ..plain
            },
            1,
            0,
            vec![],
        ),
    ] {
        let mut end = Pair::with(config, State::Rts).a;
        end.post_receive(0..8);
        end.post([write()]);
        end.modify(State::Error, |_| {});
        end.post([write()]);
        assert_eq!(end.send_statuses(), vec![Flushed; sends]);
        assert_eq!(end.receive_statuses(), vec![Flushed; receives]);
        assert_eq!((end.host.events, end.qp.deadline()), (events, None));
    }
}

fn armed() -> Pair {
    let mut pair = Pair::new(Service::Rc);
    for end in [&mut pair.a, &mut pair.b] {
        end.modify(State::Rts, |attributes| {
            attributes.migration = Migration::Rearm
        });
    }
    pair.a.post([write()]);
    pair.settle();
    assert_eq!(pair.b.qp.attributes().migration, Migration::Armed);
    pair
}

#[test]
fn both_ends_migrate_when_the_path_dies_or_software_says_so() {
    for by_software in [false, true] {
        let mut pair = armed();
        if by_software {
            pair.a.modify(State::Rts, |attributes| {
                attributes.migration = Migration::Migrated
            });
        } else {
            pair.wire = Box::new(|port, _| usize::from(port == 2));
        }
        pair.a.post([write()]);
        pair.settle();
        assert_eq!(pair.a.send_statuses(), [Success; 2]);
        for end in [&pair.a, &pair.b] {
            assert_eq!(end.host.events, [Event::PathMigrated]);
            assert_eq!(end.qp.attributes().path.port, 2);
        }
    }
}

#[test]
fn migration_to_another_path_is_refused() {
    let mut pair = armed();
    pair.b
        .modify(State::Rts, |attributes| attributes.alternate.dlid = 99);
    pair.a.modify(State::Rts, |attributes| {
        attributes.migration = Migration::Migrated
    });
    pair.a.post([write()]);
    pair.settle();
    assert_eq!(pair.a.send_statuses(), [Success, RetryExceeded]);
    assert_eq!(pair.b.host.events[0], Event::MigrationFailed);
}
