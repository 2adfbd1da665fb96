// SPDX-License-Identifier: GPL-2.0

//! Writing a QP's attributes to its context, and reading them back.

use super::config::QpConfig;
use crate::{
    hw::{av::Path, command::Opcode, profile::Table, qp::*},
    objects::{ah::Paths, hca::Hca, port::Link},
    transport::{channel::Epoch, family::Family},
};
use kernel::prelude::*;
use mad::Words;
use rdma::{
    Access, AccessFlags, AlternatePath, MigrationState, Mtu, PortNumber, Qkey, QpAttributes,
    QpModify, Qpn,
};

/// A datagram is one packet of at most 2 KiB.
const LOG_MAX_DATAGRAM: u32 = 11;
/// The queues in which the card schedules reliable QPs, so that processes cannot starve the kernel.
const KERNEL_SCHEDULE_QUEUE: u32 = 1;
const USER_SCHEDULE_QUEUE: u32 = 2;

/// What the driver must remember from one transition to the next.
#[derive(Default)]
pub(super) struct Shadow {
    pub(super) state: State,
    /// The card takes the access rights and the responder's depth together, but a transition may
    /// give only one of them.
    pub(super) access: AccessFlags,
    pub(super) responder_depth: u8,
    /// This field and the next three are all the attributes of a datagram QP. Recovery gives them
    /// to the card again.
    pub(super) port: PortNumber,
    pub(super) pkey_index: u16,
    pub(super) qkey: Qkey,
    pub(super) send_psn: u32,
    /// The epoch in which the QP's commands go to the card.
    pub(super) epoch: Epoch,
    /// Set if a kernel QP is in the Error state, but the card does not have it.
    pub(super) is_lost: bool,
    /// QP0 keeps its port's link up while it can receive.
    pub(super) link: Option<Link>,
}

impl Shadow {
    /// Whether the card was given the QP in [`Self::epoch`].
    pub(super) fn is_on_card(&self) -> bool {
        self.state != State::Reset && !self.is_lost
    }

    /// Takes on a `change` that has led to the state `to`.
    pub(super) fn record(&mut self, to: State, change: &QpModify) {
        self.state = to;
        self.access = change.access.unwrap_or(self.access);
        self.responder_depth = change.responder_resources.unwrap_or(self.responder_depth);
        self.port = change.port.unwrap_or(self.port);
        self.pkey_index = change.pkey_index.unwrap_or(self.pkey_index);
        self.qkey = change.qkey.unwrap_or(self.qkey);
        self.send_psn = change.send_psn.unwrap_or(self.send_psn);
    }
}

/// Log2 of `depth`, rounded up, unless it exceeds `most` or the field.
fn log_depth(depth: u8, most: u32) -> Result<u32> {
    let log = u32::from(depth).next_power_of_two().trailing_zeros();
    (u32::from(depth) <= most && LOG_INITIATOR_DEPTH.fits(log))
        .then_some(log)
        .ok_or(EINVAL)
}

impl QpConfig {
    pub(super) fn is_connected(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Uc)
    }

    /// Starts an empty mailbox with what never changes, for QP `number` on its way to `state`.
    #[inline]
    pub(super) fn describe<F: Family>(
        &self,
        context: &mut Mailbox,
        hca: &Hca<F>,
        number: u32,
        state: State,
    ) {
        let responses = hca.profile[Table::Rdb].address(hca.index(Table::Rdb, number));
        context
            .set(STATE, encode_state(state))
            .set(SERVICE, self.service as u32)
            .set(MIGRATION, encode_migration(MigrationState::Migrated))
            .set(DESCRIPTOR_EVENTS, true)
            .set(UAR, self.queue_buffer.uar)
            .set(NUMBER, number)
            .set(PD, self.queue_buffer.pd)
            .set(LKEY, self.queue_buffer.lkey)
            .set(LOG_ACK_INTERVAL, 10u32)
            .set(LOG_FLIGHT_LIMIT, 9u32)
            .set(MAY_WRITE, true)
            .set(SIGNAL_ALL_SENDS, self.signal_all)
            .set(SIGNAL_ALL_RECVS, true)
            .set(SEND_CQ, self.send_cq)
            .set(RECV_CQ, self.recv_cq)
            // INIT_HCA has given the card the upper half of the address.
            .set(RDB_BASE, responses as u32);

        if !self.is_connected() {
            context
                .set(MTU, Mtu::Bytes2048 as u32)
                .set(LOG_MAX_MESSAGE, LOG_MAX_DATAGRAM);
        }
        if let Some(port) = self.port {
            context.set(PATH_PORT.at(PRIMARY), port.0);
        }
        if let Some(srq) = self.srq {
            context
                .set(RECV_COMPLETES_ALONE, true)
                .set(HAS_SRQ, true)
                .set(SRQ, srq);
        }
        self.layout.describe(F::MODE, self.records, context);
    }

    /// Writes the attributes that a datagram QP's consumer has given it on its way to `state`.
    pub(super) fn recall(&self, context: &mut Mailbox, shadow: &Shadow, state: State) {
        if state == State::Rts {
            context.set(SEND_PSN, shadow.send_psn);
        }
        if state != State::Init {
            return;
        }
        let port_change = if self.port.is_none() { change::PORT } else { 0 };
        context
            .set(PATH_PORT.at(PRIMARY), self.port.unwrap_or(shadow.port).0)
            .set(PATH_PKEY_INDEX.at(PRIMARY), shadow.pkey_index)
            .set(QKEY, shadow.qkey.0)
            .set(CHANGES, change::PKEY_INDEX | change::QKEY | port_change);
    }

    /// Writes the attributes that `modify` gives. Fails if one exceeds the card's limits.
    pub(super) fn apply<F: Family>(
        &self,
        context: &mut Mailbox,
        paths: &Paths<'_, F>,
        shadow: &Shadow,
        modify: &QpModify,
        transition: Opcode,
    ) -> Result {
        let (limits, profile) = (&paths.hca.limits, &paths.hca.profile);
        let pkey_index = |index: u16| (index < limits.pkeys).then_some(index).ok_or(EINVAL);
        let port = |port: PortNumber| port.index(limits.ports).map(|_| port.0).ok_or(EINVAL);
        let mut changes = 0;

        // Sets fields from an attribute, if it is given.
        macro_rules! given {
            ($attribute:expr, $change:expr, |$value:pat_param| $($field:expr => $to:expr),+) => {
                if let Some($value) = $attribute {
                    $(context.set($field, $to);)+
                    changes |= $change;
                }
            };
        }
        given!(modify.pkey_index, change::PKEY_INDEX, |index|
            PATH_PKEY_INDEX.at(PRIMARY) => pkey_index(index)?);
        given!(modify.port.filter(|_| self.port.is_none()), change::PORT, |number|
            PATH_PORT.at(PRIMARY) => port(number)?);
        given!(modify.qkey, change::QKEY, |qkey| QKEY => qkey.0);
        given!(modify.destination_qpn, 0, |qpn| REMOTE_NUMBER => qpn.0);
        given!(modify.send_psn, 0, |psn| SEND_PSN => psn);
        given!(modify.receive_psn, 0, |psn| RECV_PSN => psn);
        given!(modify.timeout, change::ACK_TIMEOUT, |timeout|
            PATH_ACK_TIMEOUT.at(PRIMARY) => timeout);
        given!(modify.retry_count, change::RETRIES, |count| RETRIES => count);
        given!(modify.min_rnr_timer, change::RNR_TIMER, |timer| RNR_TIMER => timer);
        given!(modify.rnr_retry, change::RNR_RETRIES, |count|
            PATH_RNR_RETRIES.at(PRIMARY) => count,
            PATH_RNR_RETRIES.at(ALTERNATE) => count);
        given!(modify.mtu.filter(|_| self.is_connected()), 0, |mtu|
            MTU => (mtu <= Mtu::Bytes2048).then_some(mtu as u32).ok_or(EINVAL)?,
            LOG_MAX_MESSAGE => 31u32);
        given!(modify.initiator_depth, change::INITIATOR_DEPTH, |depth|
            LOG_INITIATOR_DEPTH => log_depth(depth, limits.max_initiator_depth)?,
            MAY_READ => depth > 0,
            MAY_ATOMIC => depth > 0);
        given!(modify.responder_resources, change::RESPONDER_DEPTH, |depth|
            LOG_RESPONDER_DEPTH => log_depth(depth, profile.rdb_per_qp)?);
        given!(modify.migration, change::MIGRATION, |state| MIGRATION => encode_migration(state));

        if modify.access.is_some() || modify.responder_resources.is_some() {
            let access = modify.access.unwrap_or(shadow.access);
            let responds = modify.responder_resources.unwrap_or(shadow.responder_depth) > 0;
            context
                .set(REMOTE_WRITE, access.contains(Access::RemoteWrite))
                .set(REMOTE_READ, responds && access.contains(Access::RemoteRead))
                .set(
                    REMOTE_ATOMIC,
                    responds && access.contains(Access::RemoteAtomic),
                );
            changes |= change::RIGHTS;
        }
        if let Some(address) = &modify.path {
            paths.encode(address)?.store(context, PRIMARY);
            changes |= change::PRIMARY_PATH;
        }
        if let Some(alternate) = &modify.alternate {
            paths.encode(&alternate.address)?.store(context, ALTERNATE);
            context
                .set(PATH_PORT.at(ALTERNATE), port(alternate.address.port)?)
                .set(
                    PATH_PKEY_INDEX.at(ALTERNATE),
                    pkey_index(alternate.pkey_index)?,
                )
                .set(PATH_ACK_TIMEOUT.at(ALTERNATE), alternate.timeout);
            changes |= change::ALTERNATE_PATH;
        }
        if self.service == Service::Rc && transition == Opcode::Init2Rtr {
            let queue = match self.is_user {
                true => USER_SCHEDULE_QUEUE,
                false => KERNEL_SCHEDULE_QUEUE,
            };
            context.set(schedule_queue(F::MODE), queue);
            changes |= change::SCHEDULE_QUEUE;
        }
        context.set(CHANGES, changes);
        Ok(())
    }

    /// Fills `attributes`, apart from the state and the capacity, from `context`.
    pub(super) fn read<F: Family>(
        &self,
        context: &Mailbox,
        paths: &Paths<'_, F>,
        attributes: &mut QpAttributes,
    ) {
        let port = |base| PortNumber(context.get8(PATH_PORT.at(base)));
        let address = |base| {
            let path = Path::load(context, base, paths.hca.limits.gids);
            paths
                .decode(&path, port(base))
                .ok()
                .filter(|_| self.is_connected())
        };
        let mut access = AccessFlags::default();
        for (field, right) in [
            (REMOTE_READ, Access::RemoteRead),
            (REMOTE_WRITE, Access::RemoteWrite),
            (REMOTE_ATOMIC, Access::RemoteAtomic),
        ] {
            if context.test(field) {
                access |= right;
            }
        }

        *attributes = QpAttributes {
            access,
            pkey_index: context.get16(PATH_PKEY_INDEX.at(PRIMARY)),
            port: port(PRIMARY),
            qkey: Qkey(context.get(QKEY)),
            path: address(PRIMARY),
            mtu: Mtu::from_raw(context.get(MTU)),
            timeout: context.get8(PATH_ACK_TIMEOUT.at(PRIMARY)),
            retry_count: context.get8(RETRIES),
            rnr_retry: context.get8(PATH_RNR_RETRIES.at(PRIMARY)),
            receive_psn: context.get(RECV_PSN),
            send_psn: context.get(SEND_PSN),
            initiator_depth: 1 << context.get(LOG_INITIATOR_DEPTH),
            responder_resources: 1 << context.get(LOG_RESPONDER_DEPTH),
            min_rnr_timer: context.get8(RNR_TIMER),
            alternate: address(ALTERNATE).map(|address| AlternatePath {
                address,
                pkey_index: context.get16(PATH_PKEY_INDEX.at(ALTERNATE)),
                timeout: context.get8(PATH_ACK_TIMEOUT.at(ALTERNATE)),
            }),
            migration: decode_migration(context.get(MIGRATION)),
            destination_qpn: Qpn(context.get(REMOTE_NUMBER)),
            ..*attributes
        };
    }
}
