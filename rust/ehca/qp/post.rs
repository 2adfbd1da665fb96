// SPDX-License-Identifier: GPL-2.0

//! Posting work requests. Nothing here sleeps.

use super::QueuePair;
use crate::{
    abi::{
        hcall::Service,
        wqe::{self, AddressVector, Header, Operation, SendOptions},
    },
    adapter::Adapter,
    logic::{ledger::ReadKeepAlive, saved::Saved},
    memory::AllMemory,
    params,
    work_queue::{total_length, WorkQueue},
};
use kernel::prelude::*;
use rdma::{
    CompletionOpcode, Grh, Opcode, Qkey, Qpn, ReceiveRequests, SendFlag, SendRequest, SendRequests,
};

/// An address handle. Firmware knows nothing of it: each send carries a copy.
pub(crate) struct Address {
    vector: AddressVector,
    pub(crate) path: rdma::AddressVector,
}

impl Address {
    pub(crate) fn new(path: &rdma::AddressVector, port: &Saved) -> Self {
        let grh = path.global.map(|route| {
            let (from, to) = (route.source, route.destination);
            Grh::new(
                route.traffic_class,
                route.flow_label,
                route.hop_limit,
                from,
                to,
            )
        });
        let delay = u8::try_from(params::STATIC_RATE.get()).unwrap_or_else(|_| {
            wqe::inter_packet_delay(port.link.rate(), path.rate.multiple().unwrap_or(0))
        });
        Self {
            vector: AddressVector::new(path.lid, path.sl, path.path_bits, grh)
                .paced(delay)
                .with_mtu(port.mtu),
            path: *path,
        }
    }
}

/// A send queue, and the attributes of its QP that go into its entries.
pub(crate) struct SendQueue {
    pub(crate) queue: WorkQueue,
    signal_all: bool,
    pub(super) qkey: Qkey,
    /// In bytes.
    pub(super) mtu: u32,
    pub(super) keep_alive: ReadKeepAlive,
    /// The serial number of the last read that `keep_alive` asked for.
    own_read: Option<u64>,
}

impl SendQueue {
    pub(super) fn new(queue: WorkQueue, signal_all: bool) -> Self {
        Self {
            queue,
            signal_all,
            qkey: Qkey::default(),
            mtu: 0,
            keep_alive: ReadKeepAlive::default(),
            own_read: None,
        }
    }

    /// How many of the consumer's requests are outstanding.
    fn occupancy(&self) -> usize {
        let own = self.own_read.is_some_and(|n| self.queue.is_outstanding(n));
        self.queue.outstanding() - usize::from(own)
    }

    /// Notes a message on a reliable connection, and adds an empty read if one is due.
    fn keep_reads_alive(&mut self, opcode: CompletionOpcode, length: u64, depth: u32) {
        if opcode == CompletionOpcode::Read {
            return self.keep_alive.note_read();
        }
        self.keep_alive.note_message(length, self.mtu);
        if self.keep_alive.is_due(depth) {
            let read = Header::send(Operation::RdmaRead, SendOptions::default());
            let written = self.queue.write(read, &[], CompletionOpcode::Read);
            if let Ok(serial) = written.and_then(|it| self.queue.commit(it, |_, _| Ok(false))) {
                self.own_read = Some(serial);
                self.keep_alive.note_read();
            }
        }
    }
}

impl QueuePair {
    fn encode(
        &self,
        send: &SendQueue,
        request: &SendRequest<'_, Adapter>,
        length: u64,
    ) -> Result<(Header, CompletionOpcode)> {
        let (operation, opcode) = match (request.opcode().ok_or(EINVAL)?, self.service) {
            (Opcode::Send | Opcode::SendWithImmediate, _) => {
                (Operation::Send, CompletionOpcode::Send)
            }
            (Opcode::Write | Opcode::WriteWithImmediate, Service::Rc | Service::Uc) => {
                (Operation::RdmaWrite, CompletionOpcode::Write)
            }
            (Opcode::Read, Service::Rc) => (Operation::RdmaRead, CompletionOpcode::Read),
            _ => return Err(EINVAL),
        };
        let flags = request.flags();
        let options = SendOptions {
            signalled: send.signal_all || flags.contains(SendFlag::Signaled),
            fenced: flags.contains(SendFlag::Fence),
            solicited: flags.contains(SendFlag::Solicited),
            immediate: request.immediate(),
        };
        if flags.contains(SendFlag::Inline) || !options.are_proven(self.service) {
            return Err(EINVAL);
        }
        let mut header = Header::send(operation, options);

        if let Some(datagram) = request.datagram() {
            // Only firmware takes part in subnet management.
            if datagram.qpn == Qpn::SMI {
                return Err(EINVAL);
            }
            let mut vector = datagram.ah.vector;
            if self.is_qp1 {
                vector = vector.with_mtu(AddressVector::MAD_MTU);
                header.set_pkey_index(datagram.pkey_index);
            }
            header.set_datagram(&vector, datagram.qpn, datagram.qkey.or_own(send.qkey));
        } else {
            header.set_connected_length(length);
            if let Some(remote) = request.remote() {
                header.set_remote_memory(remote.address, remote.rkey);
            }
        }
        Ok((header, opcode))
    }

    pub(crate) fn post_send(
        &self,
        memory: &AllMemory,
        requests: &mut SendRequests<'_, Adapter>,
    ) -> Result {
        // The MAD layer waits for the response even to a send that was flushed, through every retry.
        if self.is_qp1 && self.resource.firmware.is_known_dead() {
            return Err(EIO);
        }
        let depth = self.capacity.send_requests;
        let mut send = self.send.lock();
        let mut post_all = || {
            while let Some(request) = requests.peek() {
                if send.occupancy() >= depth as usize {
                    return Err(ENOMEM);
                }
                let segments = request.segments();
                memory.check(segments)?;
                let length = total_length(segments).into();
                let (header, opcode) = self.encode(&send, &request, length)?;
                let written = send.queue.write(header, segments, opcode)?;
                send.queue.commit(written, |ids, slot| {
                    requests.accept(ids, slot).map(|()| true)
                })?;
                if self.service == Service::Rc {
                    send.keep_reads_alive(opcode, length, depth);
                }
            }
            Ok(())
        };
        let result = post_all();
        send.queue.submit();
        result
    }

    pub(crate) fn post_receive(
        &self,
        memory: &AllMemory,
        requests: &mut ReceiveRequests<'_>,
    ) -> Result {
        let mut queue = self.receive.as_ref().ok_or(EINVAL)?.lock();
        let mut post_all = || {
            while let Some(request) = requests.peek() {
                let (header, opcode) = (Header::receive(), CompletionOpcode::Receive);
                memory.check(request.segments())?;
                let written = queue.write(header, request.segments(), opcode)?;
                queue.commit(written, |ids, slot| {
                    requests.accept(ids, slot).map(|()| true)
                })?;
            }
            Ok(())
        };
        let result = post_all();
        queue.submit();
        result
    }
}
