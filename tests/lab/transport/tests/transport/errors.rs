// SPDX-License-Identifier: GPL-2.0

//! Each failure has its status, its event and its effect on the state.

use packet::Operation::SendOnly;
use transport::Status::*;
use transport::*;

use crate::rig::*;

fn send() -> SendRequest {
    request(Operation::Send, 0..8)
}

/// Runs `bad` between two good writes, and checks that only the last is flushed.
fn fails_with(pair: &mut Pair, bad: SendRequest, status: Status) {
    let good = request(Operation::Write(remote(0)), 0..8);
    pair.a.post([good.clone(), bad, good]);
    pair.settle();
    assert_eq!(pair.a.send_statuses(), [Success, status, Flushed]);
    assert_eq!(pair.a.qp.state(), State::Error);
}

#[test]
fn local_errors_wait_their_turn_and_spare_the_peer() {
    let wrong_key = SendRequest {
        segments: vec![Segment {
            key: 1,
            ..segment(0..8)
        }],
        ..send()
    };
    let atomic = Operation::FetchAdd {
        remote: remote(0),
        add: 1,
    };
    for (bad, status) in [
        (wrong_key, LocalProtection),
        (
            request(Operation::Send, MEMORY - 4..MEMORY + 4),
            LocalProtection,
        ),
        (request(atomic, 0..4), LocalLength),
        (datagram(0..8), LocalQpOperation),
        (
            SendRequest::new(0, Operation::Finished(LocalLength)),
            LocalLength,
        ),
    ] {
        let mut pair = Pair::new(Service::Rc);
        fails_with(&mut pair, bad, status);
        assert_eq!(pair.b.qp.state(), State::Rts);
    }
}

#[test]
fn a_send_with_invalidate_is_an_invalid_request() {
    use packet::Operation::{SendLastInvalidate, SendOnlyInvalidate};
    // A message that has begun has a receive to report the error, so it needs no event.
    for (length, opcode, receive, events) in [
        (8, SendOnlyInvalidate, Flushed, &[Event::InvalidRequest][..]),
        (600, SendLastInvalidate, RemoteInvalidRequest, &[]),
    ] {
        let mut pair = Pair::new(Service::Rc);
        pair.b.post_receive(0..600);
        let bad = SendRequest {
            invalidate: Some(KEY),
            ..request(Operation::Send, 0..length)
        };
        fails_with(&mut pair, bad, RemoteInvalidRequest);
        let keys = pair
            .log
            .iter()
            .filter_map(|packet| Some((packet.bth.operation, packet.ieth?)));
        assert_eq!(keys.collect::<Vec<_>>(), [(opcode, KEY)]);
        assert_eq!(pair.b.qp.state(), State::Error);
        assert_eq!(pair.b.receive_statuses(), [receive]);
        assert_eq!(pair.b.host.events, events);
    }
}

#[test]
fn the_responder_refuses_and_says_why() {
    let wrong_key = Remote {
        key: 1,
        ..remote(0)
    };
    for (operation, status, event) in [
        (
            Operation::Write(wrong_key),
            RemoteAccess,
            Event::AccessViolation,
        ),
        (
            Operation::Read(wrong_key),
            RemoteAccess,
            Event::AccessViolation,
        ),
        (
            Operation::Write(remote(MEMORY - 4)),
            RemoteAccess,
            Event::AccessViolation,
        ),
        (
            Operation::FetchAdd {
                remote: remote(4),
                add: 1,
            },
            RemoteInvalidRequest,
            Event::InvalidRequest,
        ),
    ] {
        let mut pair = Pair::new(Service::Rc);
        pair.b.post_receive(0..8);
        fails_with(&mut pair, request(operation, 0..8), status);
        assert_eq!(pair.b.host.events, [event]);
        assert_eq!(pair.b.receive_statuses(), [Flushed]);
    }
}

#[test]
fn a_qp_without_the_right_refuses_reads() {
    let mut pair = Pair::new(Service::Rc);
    pair.b
        .modify(State::Rts, |attributes| attributes.remote_read = false);
    fails_with(
        &mut pair,
        request(Operation::Read(remote(0)), 0..8),
        RemoteInvalidRequest,
    );
}

#[test]
fn a_bad_receive_buffer_fails_both_ends() {
    for (buffer, here, there) in [
        (0..4, LocalLength, RemoteInvalidRequest),
        (MEMORY..MEMORY + 8, LocalProtection, RemoteOperation),
    ] {
        let mut pair = Pair::new(Service::Rc);
        pair.b.post_receive(buffer);
        fails_with(&mut pair, send(), there);
        assert_eq!(pair.b.receive_statuses(), [here]);
        assert_eq!(pair.b.host.events, []);
    }
}

#[test]
fn too_many_reads_are_an_invalid_request() {
    let mut pair = Pair::new(Service::Rc);
    pair.b
        .modify(State::Rts, |attributes| attributes.responder_resources = 2);
    pair.a
        .post(vec![request(Operation::Read(remote(0)), 0..8); 4]);
    pair.settle();
    assert_eq!(
        pair.a.send_statuses(),
        [Success, Success, RemoteInvalidRequest, Flushed]
    );
}

#[test]
fn retries_run_out() {
    let mut pair = Pair::new(Service::Rc);
    pair.wire = Box::new(|_, _| 0);
    pair.a
        .modify(State::Rts, |attributes| attributes.retry_count = 3);
    pair.a.post([send()]);
    pair.settle();
    assert_eq!(
        (pair.a.send_statuses(), pair.count(SendOnly)),
        (vec![RetryExceeded], 4)
    );
}

#[test]
fn rnr_retries_run_out() {
    let mut pair = Pair::new(Service::Rc);
    pair.a
        .modify(State::Rts, |attributes| attributes.rnr_retry = 2);
    fails_with(&mut pair, send(), RnrRetryExceeded);
    assert_eq!((pair.count(SendOnly), pair.b.qp.state()), (3, State::Rts));
}

#[test]
fn a_response_of_the_wrong_size_is_bad() {
    let mut pair = Pair::new(Service::Rc);
    pair.b
        .modify(State::Rts, |attributes| attributes.mtu = 2 * MTU);
    fails_with(
        &mut pair,
        request(Operation::Read(remote(0)), 0..512),
        BadResponse,
    );
}

#[test]
fn wrong_keys_are_counted_and_dropped() {
    for (ours, theirs, qkey, why) in [
        (0x8001, 0x8002, QKEY, Rejection::Pkey),
        (0x0001, 0x0001, QKEY, Rejection::Pkey),
        (0x0001, 0x8001, 5, Rejection::Qkey),
    ] {
        let mut pair = Pair::new(Service::Ud);
        (pair.a.host.pkeys, pair.b.host.pkeys) = (vec![ours], vec![theirs]);
        pair.b.post_receive(0..100);
        pair.a.post([request(
            Operation::SendTo(Destination {
                qkey,
                ..destination()
            }),
            0..8,
        )]);
        pair.settle();
        assert_eq!(
            (pair.b.host.rejections, pair.b.host.received),
            (vec![why], vec![])
        );
    }
}

#[test]
fn a_datagram_needs_room_for_a_grh() {
    let mut pair = Pair::new(Service::Ud);
    pair.b.post_receive(0..47);
    pair.a.post([datagram(0..8)]);
    pair.settle();
    assert_eq!(pair.b.receive_statuses(), [LocalLength]);
}
