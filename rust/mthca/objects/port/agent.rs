// SPDX-License-Identifier: GPL-2.0

//! Talking to a port's management agents in firmware, with MAD_IFC.

use crate::{
    hw::{
        command::{Command, Opcode, Status},
        firmware::BadReply,
    },
    transport::{
        channel::Channel,
        command::{CommandSlot, Input, Output},
    },
};
use kernel::prelude::*;
use mad::{fields, AttributeId, Block, Class, Mad, Method, PortNumber};
use rdma::{MadOrigin, MadRequest};
use support::ratelimited;

// Bits of the opcode modifier of MAD_IFC.
const IGNORE_MKEY: u8 = 1 << 0;
const IGNORE_BKEY: u8 = 1 << 1;
const HAS_ORIGIN: u8 = 1 << 2;

/// Whether the agent has done what was asked.
pub(crate) fn succeeded(reply: &Mad) -> bool {
    reply.status().without_direction() == mad::Status::SUCCESS
}

/// The command for a MAD of the driver's own.
fn own_command(port: PortNumber) -> Command {
    let command = Opcode::MadIfc.on(port.0.into());
    command.op_modifier(IGNORE_MKEY | IGNORE_BKEY)
}

/// Gives the MAD of `request` to the firmware. Returns false if that has dropped it without a
/// reply.
pub(super) fn exchange(
    channel: Channel<'_>,
    request: &MadRequest<'_>,
    reply: &mut Mad,
) -> Result<bool> {
    let mut cmd = channel.command_slot()?;
    cmd.inbox()?.write_bytes(0, &request.mad.0)?;
    // The firmware needs the MAD's origin in order to say in a trap who has used a wrong key.
    // Without one, keys are not checked.
    let Some(origin) = &request.origin else {
        return collect(channel, &mut cmd, own_command(request.port), reply);
    };
    cmd.inbox()?.write_bytes(Mad::SIZE, &describe(origin).0)?;
    let op_modifier = HAS_ORIGIN
        | (u8::from(request.ignore_mkey) * IGNORE_MKEY)
        | (u8::from(request.ignore_bkey) * IGNORE_BKEY);
    let in_modifier = (u32::from(origin.source_lid.0) << 16) | u32::from(request.port.0);
    let command = Opcode::MadIfc.on(in_modifier).op_modifier(op_modifier);
    collect(channel, &mut cmd, command, reply)
}

/// Runs MAD_IFC on the mailbox of `cmd`. The result is that of [`exchange`].
fn collect(
    channel: Channel<'_>,
    cmd: &mut CommandSlot<'_>,
    command: Command,
    reply: &mut Mad,
) -> Result<bool> {
    let outcome = cmd.exchange(command, Input::Mailbox, Output::Mailbox)?;
    if outcome.status == Status::BAD_PACKET {
        return Ok(false);
    }
    channel.card.check_status(command, outcome)?;
    cmd.outbox()?.read_bytes(0, &mut reply.0)?;
    Ok(true)
}

/// Asks the port's subnet management agent for an attribute, and returns whether the status of its
/// `reply` is good. The C driver never reads that status, so firmware may not set it reliably.
#[inline(never)]
pub(super) fn ask(
    channel: Channel<'_>,
    port: PortNumber,
    attribute: AttributeId,
    modifier: u32,
    reply: &mut Mad,
) -> Result<bool> {
    let mut cmd = channel.command_slot()?;
    write_get(&cmd, attribute, modifier)?;
    if !collect(channel, &mut cmd, own_command(port), reply)? {
        let what = BadReply("answer of its subnet management agent");
        return Err(channel.card.bad_reply(what));
    }
    if !succeeded(reply) {
        report_status(channel, port, attribute, modifier, reply.status());
    }
    Ok(succeeded(reply))
}

#[cold]
#[inline(never)]
fn report_status(
    channel: Channel<'_>,
    port: PortNumber,
    attribute: AttributeId,
    modifier: u32,
    status: mad::Status,
) {
    ratelimited!(dev_warn!(
        channel.card.device(),
        "port {}: attribute {:#06x}({modifier}) has MAD status {:#06x}\n",
        port.0,
        attribute.0,
        status.0
    ));
}

/// Asks for an attribute that the driver cannot do without, and uses the reply whatever its status.
#[inline(never)]
pub(crate) fn get(
    channel: Channel<'_>,
    port: PortNumber,
    attribute: AttributeId,
    modifier: u32,
) -> Result<[u8; 64]> {
    let mut reply = Mad::zeroed();
    ask(channel, port, attribute, modifier, &mut reply)?;
    Ok(reply.smp_data())
}

/// Changes an attribute, as a subnet manager on this host would. The reply is not looked at.
#[inline(never)]
pub(super) fn set(
    channel: Channel<'_>,
    port: PortNumber,
    attribute: AttributeId,
    modifier: u32,
    data: [u8; 64],
) -> Result {
    let mut mad = Mad::request(Class::SUBNET_LID_ROUTED, Method::SET, attribute, modifier);
    mad.set_smp_data(data);
    let mut cmd = channel.command_slot()?;
    cmd.inbox()?.write_bytes(0, &mad.0)?;
    collect(channel, &mut cmd, own_command(port), &mut mad).map(drop)
}

/// Puts a Get in the mailbox. It is a function of its own, so that the MAD is off the stack while
/// the command runs.
#[inline(never)]
fn write_get(cmd: &CommandSlot<'_>, attribute: AttributeId, modifier: u32) -> Result {
    let request = Mad::subnet_get(attribute, modifier);
    cmd.inbox()?.write_bytes(0, &request.0)
}

/// What follows a received MAD in the mailbox of MAD_IFC.
fn describe(origin: &MadOrigin<'_>) -> Block<0x100> {
    fields! {
        QPN = 0x00[23:0];
        SOURCE_QPN = 0x08[23:0];
        SL = 0x0c[31:28];
        HAS_GRH = 0x0c[23:23];
        PATH_BITS = 0x0c[22:16];
        SLID = 0x0c[15:0];
        PKEY_INDEX = 0x10[15:0];
    }
    let mut block = Block::ZERO;
    block
        .set(QPN, origin.qpn.0)
        .set(SOURCE_QPN, origin.source_qpn.0)
        .set(SL, origin.sl)
        .set(PATH_BITS, origin.path_bits)
        .set(SLID, origin.source_lid.0)
        .set(PKEY_INDEX, origin.pkey_index);
    if let Some(grh) = origin.grh {
        block.set(HAS_GRH, true).set_bytes(0x40, &grh.0);
    }
    block
}
