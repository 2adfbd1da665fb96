// SPDX-License-Identifier: GPL-2.0

//! The adapter as the transport layer sees it.

use std::time::Instant;

use fabric::Context;
use packet::Packet;
use transport::{
    Access, Denied, Event, Host, ReceiveCompletion, ReceiveRequest, Rejection, SendCompletion,
    SendRequest, Service, Status,
};

use super::delivery::Completion;
use super::{Body, Role, block, wqe};
use crate::Ehca;
use crate::cq::Cqe;
use crate::events::Cause;
use crate::layout::Block;

/// One QP's body, taken out of the adapter's table, with the rest of the adapter.
pub(crate) struct QpHost<'a, 'fabric> {
    adapter: &'a mut Ehca,
    cx: &'a mut Context<'fabric>,
    pub(super) qp: &'a mut Body,
    /// The protection domain of the receive buffers, which may be an SRQ's.
    receive_domain: u32,
}

impl Ehca {
    /// Lets a QP's transport layer act, if there is such a QP and it is running.
    pub(crate) fn drive<R>(
        &mut self,
        cx: &mut Context<'_>,
        handle: u64,
        action: impl FnOnce(&mut transport::Qp, &mut QpHost<'_, '_>) -> R,
    ) -> Option<R> {
        let body = &self.qps.get(&handle)?.body;
        if body.disabled || self.faults.broken {
            return None;
        }
        let receive_domain = match body.role {
            Role::Attached(srq) => self.qps.get(&srq)?.body.domain,
            _ => body.domain,
        };

        let mut qp = self.qps.remove(&handle)?;
        let from = qp.engine.state();
        let result = action(
            &mut qp.engine,
            &mut QpHost {
                adapter: self,
                cx,
                qp: &mut qp.body,
                receive_domain,
            },
        );
        self.settle_delivery(cx, handle, &mut qp.body, (from, qp.engine.state()));
        match qp.engine.deadline() {
            Some(at) => cx.set_timer(handle, at.saturating_duration_since(Instant::now())),
            None => cx.cancel_timer(handle),
        }
        self.qps.insert(handle, qp);
        Some(result)
    }
}

impl QpHost<'_, '_> {
    fn malformed(&mut self, queue: &str, position: u64, cause: String) {
        let number = self.qp.events.number;
        self.adapter.bus.violation(format!(
            "{queue} request {position} of QP {number:#x}: {cause}"
        ));
    }

    fn complete(&mut self, cqe: Cqe, is_receive: bool, urgent: bool) {
        let completion = Completion {
            cqe,
            is_receive,
            urgent,
        };
        self.adapter.deliver(self.qp, completion);
    }

    fn fetch_shared(&mut self, handle: u64) -> Option<(u64, Vec<u8>)> {
        let srq = &mut self
            .adapter
            .qps
            .get_mut(&handle)
            .filter(|srq| !srq.has_failed())?
            .body;
        let entry = srq.receive.fetch(&mut self.adapter.bus)?;
        if srq.limit_armed && srq.receive.pending < srq.block.get(block::SRQ_LIMIT).into() {
            srq.limit_armed = false;
            srq.block.set(block::SRQ_LIMIT, 0);
            let events = srq.events;
            self.adapter.raise(events, Cause::SrqLimit);
        }
        Some(entry)
    }
}

impl Host for QpHost<'_, '_> {
    fn next_send(&mut self) -> Option<SendRequest> {
        loop {
            let (position, entry) = self.qp.send.fetch(&mut self.adapter.bus)?;
            if !wqe::is_purged(&entry) || self.qp.service != Service::Ud {
                return Some(
                    wqe::decode_send(self.qp, position, &entry).unwrap_or_else(|cause| {
                        self.malformed("send", position, cause);
                        wqe::placeholder(position, &entry)
                    }),
                );
            }
            let cqe =
                wqe::encode_send(self.qp, &wqe::placeholder(position, &entry), 0, wqe::PURGED);
            self.complete(cqe, false, true);
        }
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        let (position, entry) = match self.qp.role {
            Role::Attached(srq) => self.fetch_shared(srq)?,
            _ => self.qp.receive.fetch(&mut self.adapter.bus)?,
        };
        Some(wqe::decode_receive(&entry).unwrap_or_else(|cause| {
            self.malformed("receive", position, cause);
            ReceiveRequest {
                id: entry.u64(0),
                segments: Vec::new(),
            }
        }))
    }

    fn check(&mut self, key: u32, address: u64, length: u64, access: Access) -> Result<(), Denied> {
        let check = |domain| {
            self.adapter
                .check_access(domain, key, address, length, access)
        };
        match access {
            Access::LocalWrite => check(self.receive_domain).or_else(|_| check(self.qp.domain)),
            _ => check(self.qp.domain),
        }
    }

    fn read(&mut self, key: u32, address: u64, buffer: &mut [u8]) -> Result<(), Denied> {
        self.adapter.read_region(key, address, buffer)
    }

    fn write(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Denied> {
        self.adapter.write_region(key, address, data)
    }

    fn send_done(&mut self, done: SendCompletion) {
        if !matches!(done.status, Status::Success | Status::Flushed) {
            self.qp.failed_send = wqe::position(&done.request);
        }
        // One lie is to report a request that did not ask for it.
        let garbler = self.adapter.faults.garbler.as_mut();
        if done.is_reported() || garbler.is_some_and(|garbler| garbler.strikes()) {
            let cqe = wqe::encode_send(
                self.qp,
                &done.request,
                done.length,
                wqe::send_status(done.status),
            );
            self.complete(cqe, false, done.status != Status::Success);
        }
    }

    fn receive_done(&mut self, mut done: ReceiveCompletion) {
        if done.status == Status::Success && !matches!(self.qp.role, Role::Special(_)) {
            let is_connected = self.qp.service != Service::Ud;
            if let Some(length) = self.adapter.faults.next_receive_length(is_connected) {
                self.adapter.counters.false_lengths += 1;
                done.length = length;
            }
        }
        let urgent = done.solicited || done.status != Status::Success;
        self.complete(wqe::encode_receive(self.qp, &done), true, urgent);
    }

    fn event(&mut self, event: Event) {
        let cause = match event {
            Event::Established => Cause::Established,
            Event::SendQueueDrained => Cause::Drained,
            Event::PathMigrated => {
                self.qp.block.migrate();
                Cause::PathMigrated
            }
            Event::InvalidRequest | Event::AccessViolation => Cause::QpError,
            // The adapter has no identifier for these.
            Event::MigrationFailed | Event::LastReceiveReached => return,
        };
        self.adapter.raise(self.qp.events, cause);
    }

    fn transmit(&mut self, port: u8, packet: Packet) {
        self.cx.send(port, packet);
    }

    fn lid(&self, port: u8) -> (u16, u8) {
        self.cx
            .port(port)
            .map_or((0, 0), |port| (port.lid, port.lmc))
    }

    fn pkeys(&self, port: u8) -> Vec<u16> {
        self.cx
            .port(port)
            .map(|port| port.pkeys.clone())
            .unwrap_or_default()
    }

    fn rejected(&mut self, port: u8, why: Rejection, _: &Packet) {
        match why {
            Rejection::Pkey => self.cx.count_pkey_violation(port),
            Rejection::Qkey => self.cx.count_qkey_violation(port),
        }
    }
}
