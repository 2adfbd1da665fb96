// SPDX-License-Identifier: GPL-2.0

//! What an InfiniHost, or a process, can make ib_mthca decode.

use crate::Input;
use hw::{
    av::Path,
    chip::Chip,
    eqe::{self, Event},
    firmware::{Board, Firmware, Limits},
    mgm,
    profile::{round_count, Profile, TableSizes},
    qp::Service,
    wq::{QpLayout, WqLayout},
};
use mad::Block;
use mad::QpCapacity;
use std::hint::black_box;

/// The driver's folder, so that `hw` finds its modules as it does in the kernel.
#[path = "../../../../rust/mthca"]
#[allow(dead_code, reason = "only the decoders are called")]
mod driver {
    pub(crate) mod hw;
}
use driver::hw;

pub(crate) const TARGETS: &[fn(&mut Input<'_>)] = &[entries, replies, profile, queues, multicast];

fn entries(input: &mut Input<'_>) {
    let entry = Block::<32>(input.bytes());
    let completion = match Event::decode(&entry) {
        Event::Completion { cqn } => Some(cqn),
        _ => None,
    };
    assert_eq!(eqe::completion(&entry), completion);

    let gids = 1 << (input.u8() % 8);
    black_box(Path::load(&entry, 0, gids).is_valid(gids));
}

fn replies(input: &mut Input<'_>) {
    let reply = Block(input.bytes());
    black_box(Firmware::parse(&reply));
    black_box(Board::parse(&reply).id());
}

fn card(input: &mut Input<'_>) -> Option<(Chip, Limits)> {
    let chip = input.choose(&[Chip::Tavor, Chip::ArbelCompat, Chip::Arbel, Chip::Sinai]);
    Some((chip, Limits::parse(&Block(input.bytes()), chip).ok()?))
}

/// Whatever the firmware and the parameters say, the tables lie apart and in memory.
fn profile(input: &mut Input<'_>) {
    let Some((chip, limits)) = card(input) else {
        return;
    };
    let mut count = || round_count(input.u32() as i32, 1 << 12) as u32;
    let request = TableSizes {
        qps: count(),
        rdb_per_qp: count(),
        cqs: count(),
        mgms: count(),
        mpts: count(),
        mtt_segments: count(),
        udavs: count(),
        log_segment_entries: input.choose(&[1, 2, 3, 4, 5]),
    };
    let (memory, page) = (input.u64()..input.u64(), input.choose(&[1 << 12, 1 << 16]));
    let Ok(profile) = Profile::plan(chip, &limits, &request, memory.clone(), page) else {
        return;
    };
    profile.describe(&limits, black_box(&mut Block::default()));

    let mut tables: Vec<_> = profile
        .extents()
        .iter()
        .filter(|table| table.bytes > 0)
        .collect();
    tables.sort_by_key(|table| table.base);
    let end = tables.iter().fold(memory.start, |free, table| {
        assert!(table.base >= free);
        table.base + table.bytes
    });
    assert!(end <= memory.end);
}

/// A queue is at least as large as was asked, and a QP's two queues lie apart.
fn queues(input: &mut Input<'_>) {
    let Some((chip, limits)) = card(input) else {
        return;
    };
    let service = input.choose(&[Service::Rc, Service::Uc, Service::Ud, Service::Mlx]);
    let cap = QpCapacity {
        send_requests: input.u32(),
        receive_requests: input.u32(),
        send_segments: input.u32(),
        receive_segments: input.u32(),
        inline_bytes: input.u32(),
    };
    let user = input.choose(&[false, true]);
    if let Some(QpLayout { send, recv, .. }) =
        QpLayout::new(chip.mode(), &limits, service, &cap, user)
    {
        assert!(send.entries >= cap.send_requests && send.max_sge >= cap.send_segments);
        assert!(recv.entries >= cap.receive_requests && recv.max_sge >= cap.receive_segments);
        assert!(recv.end() <= send.offset && send.offset <= send.end());
    }
    if let Some(shared) = WqLayout::shared(
        chip.mode(),
        &limits,
        cap.receive_requests,
        cap.receive_segments,
    ) {
        assert!(shared.entries > cap.receive_requests && shared.end() > 0);
    }
}

/// A multicast table whose every entry and hash is the fuzzer's.
struct Table<'a, 'b>(&'a mut Input<'b>);

impl Table<'_, '_> {
    const BUCKETS: u32 = 8;
}

impl mgm::MgmTable for Table<'_, '_> {
    type Error = mgm::Refusal;

    fn buckets(&self) -> u32 {
        Self::BUCKETS
    }

    fn hash(&mut self, _: &[u8; 16]) -> Result<u32, Self::Error> {
        Ok(self.0.u8().into())
    }

    fn read(&mut self, index: u32, entry: &mut mgm::Mgm) -> Result<(), Self::Error> {
        assert!(index < 2 * Self::BUCKETS);
        *entry = mgm::Mgm(Block(self.0.bytes()));
        Ok(())
    }

    fn write(&mut self, index: u32, _: &mgm::Mgm) -> Result<(), Self::Error> {
        assert!(index < 2 * Self::BUCKETS);
        Ok(())
    }

    fn take_overflow(&mut self) -> Result<u32, Self::Error> {
        Ok(Self::BUCKETS)
    }

    fn release_overflow(&mut self, _: u32) {}
}

fn multicast(input: &mut Input<'_>) {
    let (gid, qpn) = (input.bytes(), input.u8().into());
    _ = match input.choose(&[false, true]) {
        true => mgm::attach(&mut Table(input), &gid, qpn),
        false => mgm::detach(&mut Table(input), &gid, qpn),
    };
}
