// SPDX-License-Identifier: GPL-2.0

use crate::{
    cards::limits,
    hw::{
        chip::{Chip, Mode},
        command::Opcode,
        qp::{self, Service, State},
        wq::{QpLayout, WqLayout},
    },
    Random,
};
use mad::QpCapacity;

const SERVICES: [Service; 4] = [Service::Rc, Service::Uc, Service::Ud, Service::Mlx];

fn layout(chip: Chip, service: Service, cap: QpCapacity, user: bool) -> Option<QpLayout> {
    QpLayout::new(chip.mode(), &limits(chip), service, &cap, user)
}

#[test]
fn strides_are_those_of_libmthca() {
    let cap = QpCapacity {
        send_requests: 100,
        receive_requests: 5,
        send_segments: 1,
        receive_segments: 1,
        inline_bytes: 0,
    };
    let rc = layout(Chip::Sinai, Service::Rc, cap, true).unwrap();
    assert_eq!(
        rc.recv,
        WqLayout {
            offset: 0,
            entries: 8,
            log_stride: 6,
            max_sge: 3
        }
    );
    assert_eq!(
        rc.send,
        WqLayout {
            offset: 512,
            entries: 128,
            log_stride: 6,
            max_sge: 2
        }
    );
    assert_eq!(rc.max_inline, 28);

    let ud = layout(Chip::Tavor, Service::Ud, cap, true).unwrap();
    assert_eq!(
        ud.send,
        WqLayout {
            offset: 384,
            entries: 100,
            log_stride: 7,
            max_sge: 4
        }
    );
    assert_eq!(ud.max_inline, 60);
}

#[test]
fn a_qp_holds_what_it_promises() {
    let (mut random, mut granted) = (Random(3), 0);
    for round in 0..20_000 {
        let (chip, service) = (
            [Chip::Tavor, Chip::Sinai][round % 2],
            SERVICES[round / 2 % 4],
        );
        let mut pick = |bound| {
            if random.below(30) == 0 {
                random.next() as u32
            } else {
                random.below(bound)
            }
        };
        let cap = QpCapacity {
            send_requests: pick(17_000),
            receive_requests: pick(17_000),
            send_segments: pick(30),
            receive_segments: pick(30),
            inline_bytes: pick(500),
        };
        let Some(QpLayout {
            send,
            recv,
            max_inline,
        }) = layout(chip, service, cap, true)
        else {
            continue;
        };

        let overhead = [2, 2, 4, 3][round / 2 % 4];
        assert!(
            send.entries >= cap.send_requests && recv.entries >= cap.receive_requests,
            "{cap:?}"
        );
        assert!(
            send.max_sge >= cap.send_segments && recv.max_sge >= cap.receive_segments,
            "{cap:?}"
        );
        assert!(max_inline >= cap.inline_bytes, "{cap:?}");
        assert!(
            16 * (overhead + send.max_sge) <= (1 << send.log_stride).min(496),
            "{cap:?}"
        );
        assert!(
            16 * (1 + recv.max_sge) <= (1 << recv.log_stride).min(496),
            "{cap:?}"
        );
        assert!(
            send.offset >= recv.end() && send.offset % (1 << send.log_stride) == 0,
            "{cap:?}"
        );
        granted += 1;
    }
    assert!(granted > 5000);
}

#[test]
fn demands_past_the_limits_are_refused() {
    let none = QpCapacity::default();
    for cap in [
        QpCapacity {
            send_requests: 16385,
            ..none
        },
        QpCapacity {
            receive_requests: u32::MAX,
            ..none
        },
        QpCapacity {
            send_segments: 28,
            ..none
        },
        QpCapacity {
            receive_segments: 28,
            ..none
        },
        QpCapacity {
            inline_bytes: 461,
            ..none
        },
    ] {
        assert_eq!(layout(Chip::Sinai, Service::Rc, cap, true), None, "{cap:?}");
    }
    assert_eq!(
        layout(
            Chip::Sinai,
            Service::Rc,
            QpCapacity {
                inline_bytes: 1,
                ..none
            },
            false
        ),
        None
    );
}

#[test]
fn an_srq_has_a_spare_entry() {
    let layout = |chip: Chip, wr, sge| {
        WqLayout::shared(chip.mode(), &limits(chip), wr, sge).map(|it| (it.entries, it.log_stride))
    };
    assert_eq!(layout(Chip::Sinai, 16, 4), Some((32, 7)));
    assert_eq!(layout(Chip::Tavor, 16, 1), Some((17, 6)));
    assert_eq!(
        [layout(Chip::Sinai, u32::MAX, 1), layout(Chip::Sinai, 1, 28)],
        [None; 2]
    );
    assert_eq!(Mode::MemFree.queue_entries(0), Some(0));
}

#[test]
fn transitions_are_those_of_the_specification() {
    use State::*;
    let states = [Reset, Init, Rtr, Rts, Sqe, Sqd, Error];
    let forward = [
        (Reset, Init, 0x19),
        (Init, Init, 0x2d),
        (Init, Rtr, 0x1a),
        (Rtr, Rts, 0x1b),
        (Rts, Rts, 0x1c),
        (Sqe, Rts, 0x1d),
        (Rts, Sqd, 0x1f),
        (Sqd, Sqd, 0x38),
        (Sqd, Rts, 0x20),
    ];
    for (from, code) in states.into_iter().zip(0..) {
        assert_eq!(qp::encode_state(from), code);
        assert_eq!(qp::decode_state(code), Some((from, false)));
        for to in states {
            let expected = match to {
                Reset => Some(Opcode::ToReset as u32),
                Error => Some(Opcode::ToError as u32),
                _ => forward
                    .iter()
                    .find(|it| (it.0, it.1) == (from, to))
                    .map(|it| it.2),
            };
            assert_eq!(
                qp::transition(from, to).map(|opcode| opcode as u32),
                expected,
                "{from:?} to {to:?}"
            );
        }
    }
    assert_eq!(
        [qp::decode_state(7), qp::decode_state(8)],
        [Some((Sqd, true)), None]
    );
}

#[test]
fn a_queue_is_described_in_pages_to_which_it_is_aligned() {
    let describe = |chunks: &[u64], log_chunk| {
        let (log_page, pages) = crate::hw::wq::aligned_pages(chunks, log_chunk, 14, |&at| at);
        (log_page, pages.collect::<Vec<_>>())
    };
    assert_eq!(describe(&[0x1_4000], 14), (14, vec![0x1_4000]));
    assert_eq!(describe(&[0], 14), (14, vec![0]));
    assert_eq!(describe(&[0x8000], 15), (14, vec![0x8000, 0xc000]));
    assert_eq!(describe(&[0x1_6000], 14), (13, vec![0x1_6000, 0x1_8000]));
    assert_eq!(
        describe(&[0x8000, 0x3000], 13),
        (12, vec![0x8000, 0x9000, 0x3000, 0x4000])
    );
}
