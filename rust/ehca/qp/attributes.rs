// SPDX-License-Identifier: GPL-2.0

//! Translates between the verbs' attributes of a QP and firmware's.

use crate::{
    abi::{
        hcall::Service,
        qp::{self, Attributes, PathFields, State, Update, ALTERNATE, PRIMARY},
        wqe,
    },
    adapter::Adapter,
};
use kernel::prelude::*;
use rdma::{
    Access, AccessFlags, AddressVector, AlternatePath, GlobalRoute, Lid, MigrationState, Mtu,
    PortNumber, Qkey, QpAttributes, QpModify, QpState, Qpn, Rate,
};

pub(super) fn hardware_state(state: QpState) -> State {
    match state {
        QpState::Reset => State::Reset,
        QpState::Init => State::Init,
        QpState::Rtr => State::Rtr,
        QpState::Rts => State::Rts,
        QpState::Sqd => State::Sqd,
        QpState::Sqe => State::Sqe,
        QpState::Error => State::Error,
    }
}

pub(super) fn verbs_state(state: State) -> QpState {
    match state {
        State::Reset => QpState::Reset,
        State::Init => QpState::Init,
        State::Rtr => QpState::Rtr,
        State::Rts => QpState::Rts,
        State::Sqd => QpState::Sqd,
        State::Sqe => QpState::Sqe,
        State::Error => QpState::Error,
    }
}

fn encode_path(
    adapter: &Adapter,
    update: &mut Update,
    fields: &PathFields,
    path: &AddressVector,
) -> Result {
    let link = adapter.port(path.port)?.saved().link.rate();
    let delay = wqe::inter_packet_delay(link, path.rate.multiple().unwrap_or(0));
    update
        .set(fields.dlid, path.lid.0)
        .set(fields.sl, path.sl)
        .set(fields.path_bits, path.path_bits)
        .set(fields.inter_packet_delay, delay)
        .set(fields.has_grh, path.global.is_some());
    if let Some(route) = &path.global {
        update
            .set(fields.sgid_index, route.source_index)
            .set(fields.flow_label, route.flow_label)
            .set(fields.hop_limit, route.hop_limit)
            .set(fields.traffic_class, route.traffic_class)
            .set_dgid(fields, &route.destination);
    }
    Ok(())
}

/// Everything in `change` but the state. The adapter has no access rights for a QP.
pub(super) fn encode(adapter: &Adapter, change: &QpModify, is_qp1: bool) -> Result<Update> {
    let reads = |count: Option<u8>| count.map(|count| count.min(qp::MAX_READS));
    let mut update = Update::new();
    update
        .set_some(
            PRIMARY.port,
            change.port.filter(|_| !is_qp1).map(|port| port.0),
        )
        .set_some(PRIMARY.pkey_index, change.pkey_index)
        .set_some(PRIMARY.timeout, change.timeout)
        .set_some(PRIMARY.retry_count, change.retry_count)
        .set_some(PRIMARY.rnr_retry, change.rnr_retry)
        .set_some(qp::QKEY, change.qkey.map(|qkey| qkey.0))
        .set_some(qp::PATH_MTU, change.mtu.map(|mtu| mtu as u32))
        .set_some(qp::RECEIVE_PSN, change.receive_psn)
        .set_some(qp::SEND_PSN, change.send_psn)
        .set_some(qp::INITIATOR_DEPTH, reads(change.initiator_depth))
        .set_some(qp::RESPONDER_RESOURCES, reads(change.responder_resources))
        .set_some(qp::MIN_RNR_TIMER, change.min_rnr_timer)
        .set_some(
            qp::MIGRATION_STATE,
            change.migration.map(|state| state as u32 + 1),
        )
        .set_some(qp::DESTINATION_QP, change.destination_qpn.map(|qpn| qpn.0));
    if let Some(path) = &change.path {
        encode_path(adapter, &mut update, &PRIMARY, path)?;
    }
    if let Some(alternate) = &change.alternate {
        encode_path(adapter, &mut update, &ALTERNATE, &alternate.address)?;
        update
            .set(ALTERNATE.port, alternate.address.port.0)
            .set(ALTERNATE.pkey_index, alternate.pkey_index)
            .set(ALTERNATE.timeout, alternate.timeout);
    }
    Ok(update)
}

fn decode_path(
    adapter: &Adapter,
    block: &Attributes,
    fields: &PathFields,
) -> Option<AddressVector> {
    let byte = |field| block.get(field) as u8;
    let port = adapter.port(PortNumber(byte(fields.port))).ok()?;
    Some(AddressVector {
        port: port.number,
        lid: Lid(block.get(fields.dlid) as u16),
        path_bits: byte(fields.path_bits),
        sl: byte(fields.sl),
        rate: match u32::from(byte(fields.inter_packet_delay)) {
            0 => Rate::PORT,
            delay => Rate::from_multiple(port.saved().link.rate() / (delay + 1)),
        },
        global: (block.get(fields.has_grh) != 0).then(|| GlobalRoute {
            destination: block.dgid(fields),
            source_index: byte(fields.sgid_index),
            flow_label: block.get(fields.flow_label),
            hop_limit: byte(fields.hop_limit),
            traffic_class: byte(fields.traffic_class),
            ..GlobalRoute::default()
        }),
        ..AddressVector::default()
    })
}

/// Everything but the sizes, unless the block names no state.
pub(super) fn decode(
    adapter: &Adapter,
    block: &Attributes,
    service: Service,
) -> Option<QpAttributes> {
    let byte = |field| block.get(field) as u8;
    let path = |fields| decode_path(adapter, block, fields).filter(|_| service != Service::Ud);
    Some(QpAttributes {
        state: verbs_state(block.state()?),
        access: match service {
            Service::Rc => Access::RemoteWrite | Access::RemoteRead,
            Service::Uc => Access::RemoteWrite.into(),
            Service::Ud => AccessFlags::default(),
        },
        pkey_index: block.get(PRIMARY.pkey_index) as u16,
        port: PortNumber(byte(PRIMARY.port)),
        qkey: Qkey(block.get(qp::QKEY)),
        path: path(&PRIMARY),
        mtu: Mtu::from_raw(block.get(qp::PATH_MTU)),
        timeout: byte(PRIMARY.timeout),
        retry_count: byte(PRIMARY.retry_count),
        rnr_retry: byte(PRIMARY.rnr_retry),
        receive_psn: block.get(qp::RECEIVE_PSN),
        send_psn: block.get(qp::SEND_PSN),
        initiator_depth: byte(qp::INITIATOR_DEPTH),
        responder_resources: byte(qp::RESPONDER_RESOURCES),
        min_rnr_timer: byte(qp::MIN_RNR_TIMER),
        alternate: path(&ALTERNATE).map(|address| AlternatePath {
            address,
            pkey_index: block.get(ALTERNATE.pkey_index) as u16,
            timeout: byte(ALTERNATE.timeout),
        }),
        migration: MigrationState::from_raw(block.get(qp::MIGRATION_STATE).wrapping_sub(1))
            .unwrap_or_default(),
        destination_qpn: Qpn::from_low_bits(block.get(qp::DESTINATION_QP)),
        ..QpAttributes::default()
    })
}
