// SPDX-License-Identifier: GPL-2.0

//! Sending and receiving unreliable datagrams.

use packet::{Deth, Packet};

use crate::shared::Shared;
use crate::wire::{Piece, Stream};
use crate::work::total_length;
use crate::{
    Denied, Destination, Host, Path, ReceiveCompletion, Rejection, SendRequest, State, Status,
    memory,
};

/// Every UD receive buffer starts with room for a GRH.
const GRH_LEN: u32 = 40;
/// A request's Q_Key with this bit stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Sends a request that is known to fit one packet.
pub(crate) fn send(
    qp: &Shared,
    host: &mut impl Host,
    request: &SendRequest,
    to: &Destination,
    psn: u32,
) -> Result<(), Denied> {
    let own = &qp.attributes;
    let path = Path {
        port: own.path.port,
        pkey_index: to.pkey_index.unwrap_or(own.path.pkey_index),
        ..to.path
    };
    let operation = Piece::new(Stream::Send, 0, 1).operation(request.immediate.is_some());
    let mut packet = qp.packet_to(host, &path, to.qp, operation, psn);
    packet.bth.solicited = request.solicited;
    packet.deth = Some(Deth {
        qkey: if to.qkey & CONTROLLED_QKEY == 0 {
            to.qkey
        } else {
            own.qkey
        },
        src_qp: qp.config.number,
    });
    packet.immediate = request.immediate;
    packet.payload = memory::gather(host, request, 0, request.length() as u32)?;
    qp.transmit(host, packet);
    Ok(())
}

/// Receives a datagram that the P_Key at `pkey_index` has admitted.
pub(crate) fn receive(qp: &mut Shared, host: &mut impl Host, packet: &Packet, pkey_index: u16) {
    let Some(deth) = packet.deth else { return };
    let accepted = match qp.config.number {
        0 => true,
        1 => deth.qkey == packet::GSI_QKEY,
        _ => deth.qkey == qp.attributes.qkey,
    };
    if !accepted {
        return host.rejected(qp.attributes.path.port, Rejection::Qkey, packet);
    }
    let Some(buffer) = host.next_receive() else {
        return;
    };

    let length = GRH_LEN + packet.payload.len() as u32;
    let grh = packet.grh_bytes();
    let stored = if u64::from(length) > total_length(&buffer.segments) {
        Err(Status::LocalLength)
    } else {
        grh.map_or(Ok(()), |grh| {
            memory::scatter(host, &buffer.segments, 0, &grh)
        })
        .and_then(|()| memory::scatter(host, &buffer.segments, GRH_LEN, &packet.payload))
        .map_err(|Denied| Status::LocalProtection)
    };
    host.receive_done(match stored {
        Ok(()) => ReceiveCompletion::success(buffer.id, packet, length, deth.src_qp, pkey_index),
        Err(status) => {
            qp.state = State::Error;
            ReceiveCompletion::bare(buffer.id, status)
        }
    });
}
