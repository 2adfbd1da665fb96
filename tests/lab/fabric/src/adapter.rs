// SPDX-License-Identifier: GPL-2.0

//! What an adapter model tells the fabric, and what the fabric calls on it.

use std::path::PathBuf;

use packet::{Mad, Packet};

use crate::{Changes, Context, PortSpec};

/// Names an adapter of a [`Fabric`](crate::Fabric).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AdapterId(pub(crate) usize);

/// The place of one card in one guest, as the launcher hands it to a model.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    /// The guest's name, such as `node1`.
    pub name: String,
    /// A number that no other card of the run has, to make GUIDs from.
    pub index: usize,
    /// The card, such as `mt25204`.
    pub card: String,
    /// Board options, each `NAME` or `NAME=VALUE`.
    pub options: Vec<String>,
    /// The socket on which the model listens for QEMU.
    pub socket: PathBuf,
}

/// One line of `lab inject --list`: a fault or a counter.
#[derive(Clone, Copy, Debug)]
pub struct Help {
    /// Its name.
    pub name: &'static str,
    /// Its arguments, as a usage line spells them.
    pub arguments: &'static str,
    /// What it does or counts.
    pub help: &'static str,
}

/// What NodeInfo and NodeDescription say of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The node GUID. An adapter's port GUID is this plus the port's number.
    pub node_guid: u64,
    /// The system image GUID.
    pub system_image_guid: u64,
    /// The vendor's OUI.
    pub vendor_id: u32,
    /// The device ID.
    pub device_id: u16,
    /// The device's revision.
    pub revision: u32,
    /// The description. Its first 64 bytes are reported.
    pub description: String,
}

/// An adapter as the subnet sees it.
#[derive(Clone, Debug)]
pub struct AdapterSpec {
    /// Who it is.
    pub identity: Identity,
    /// How many ports it has.
    pub ports: u8,
    /// What each port can do.
    pub port: PortSpec,
    /// If set, subnet management packets are answered, and traps sent, without the model.
    /// Otherwise the model gets them like any other packet, and calls [`Context::process_mad`].
    pub autonomous_sma: bool,
}

/// An adapter model. Every method runs under the fabric's lock and must not block.
pub trait Adapter: Send + 'static {
    /// A packet has arrived for one of the port's LIDs, the permissive LID or any multicast LID.
    ///
    /// Link state and checksums have been checked. P_Key, Q_Key and GID have not.
    fn receive(&mut self, cx: &mut Context<'_>, port: u8, packet: Packet);

    /// The port has changed, whether by a cable, the subnet manager or the model's own call.
    fn port_changed(&mut self, _cx: &mut Context<'_>, _port: u8, _changes: Changes) {}

    /// The port's agent has a trap for the subnet manager, and is not autonomous.
    fn trap(&mut self, _cx: &mut Context<'_>, _port: u8, _trap: Mad) {}

    /// A timer of [`Context::set_timer`] has expired.
    fn timer(&mut self, _cx: &mut Context<'_>, _token: u64) {}

    /// Carries out `lab inject`, for a fault that is not the fabric's own.
    fn inject(&mut self, _cx: &mut Context<'_>, fault: &str, _args: &[&str]) -> Result<(), String> {
        Err(format!("no such fault: {fault}"))
    }

    /// Reads a counter for `lab stat`. The fabric's own are tried if this has none of the name.
    fn stat(&self, _name: &str) -> Option<u64> {
        None
    }
}
