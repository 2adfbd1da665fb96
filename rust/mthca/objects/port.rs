// SPDX-License-Identifier: GPL-2.0

//! The ports: their management agents in firmware, a cache of their tables, and their events.

use crate::{
    hw::{
        command::{Command, Opcode, Status},
        context,
        firmware::{BadReply, Limits, MAX_PORTS},
        reregister::Credits,
    },
    transport::{
        card::Card,
        command::{CommandSlot, Input, Output, Undo},
        now_ms,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc, Mutex,
    },
};
use mad::{
    fields, AttributeId, Block, Gid, Lid, Mad, Method, NodeInfo, Pkey, PortInfo, PortNumber,
};
use rdma::{MadOrigin, MadRequest, PortEvent, PortModify};
use support::{new_irq_lock, ratelimited, sync::IrqLock};

// Bits of the opcode modifier of MAD_IFC.
const IGNORE_MKEY: u8 = 1 << 0;
const IGNORE_BKEY: u8 = 1 << 1;
const HAS_ORIGIN: u8 = 1 << 2;

const GUIDS_PER_BLOCK: u16 = 8;
const PKEYS_PER_BLOCK: u16 = 32;

/// The data in an agent's answer.
pub(crate) struct Attribute([u8; 64]);

impl Attribute {
    pub(crate) fn smp_data(self) -> [u8; 64] {
        self.0
    }

    pub(crate) fn node_info(self) -> NodeInfo {
        NodeInfo(self.0)
    }
}

/// One block of a port's table.
struct TableBlock {
    /// Which block `reply` has, if any.
    number: Option<u16>,
    reply: Mad,
}

impl Default for TableBlock {
    fn default() -> Self {
        Self {
            number: None,
            reply: Mad::zeroed(),
        }
    }
}

/// What one port has last answered. The core reads tables from end to end, so one block of each
/// is all that is worth keeping.
#[derive(Default)]
struct Cache {
    /// The value of [`Ports::generation`] before any of this was asked for.
    generation: u32,
    prefix: Option<u64>,
    guids: TableBlock,
    pkeys: TableBlock,
}

/// What posting and trap forwarding need to know about a port without sleeping.
struct LinkState {
    /// In multiples of 2.5 Gb/s.
    rate: Atomic<u32>,
    /// The subnet manager's service level, above its LID.
    manager: Atomic<u32>,
    /// Set if the core has been given empty entries for a block that the agent refused.
    has_gaps: Atomic<bool>,
}

impl LinkState {
    const fn new() -> Self {
        Self {
            rate: Atomic::new(0),
            manager: Atomic::new(0),
            has_gaps: Atomic::new(false),
        }
    }
}

/// The ports of one adapter.
#[pin_data]
pub(crate) struct Ports {
    card: Arc<Card>,
    count: u8,
    pub(crate) events: rdma::Events,
    link_states: [LinkState; MAX_PORTS],
    /// Goes up whenever a table may have changed, which empties the caches.
    generation: Atomic<u32>,
    /// Set once the card's failure has been announced.
    announced: Atomic<bool>,
    /// Also held across each subnet management Set, so that no cache is filled during one.
    #[pin]
    caches: Mutex<KBox<[Cache; MAX_PORTS]>>,
    #[pin]
    credits: IrqLock<[Credits; MAX_PORTS]>,
}

/// Whether the agent has done what was asked.
pub(crate) fn succeeded(reply: &Mad) -> bool {
    reply.status().without_direction() == mad::Status::SUCCESS
}

impl Ports {
    #[inline(never)]
    pub(crate) fn new(card: &Arc<Card>, count: u8) -> Result<Arc<Self>> {
        let events = rdma::Events::new()?;
        let caches = KBox::init(
            pin_init::init_array_from_fn(|_| Cache::default()),
            GFP_KERNEL,
        )?;
        let ports = pin_init!(Self {
            card: card.clone(),
            count,
            events,
            link_states: [const { LinkState::new() }; MAX_PORTS],
            generation: Atomic::new(0),
            announced: Atomic::new(false),
            caches <- new_mutex!(caches, "mthca::Ports::caches"),
            credits <- new_irq_lock!(<[Credits; MAX_PORTS]>::default(), "mthca::Ports::credits"),
        });
        Arc::pin_init(ports, GFP_KERNEL)
    }

    fn index(&self, port: PortNumber) -> Result<usize> {
        port.index(self.count)
            .filter(|&index| index < MAX_PORTS)
            .ok_or(EINVAL)
    }

    /// Empties the caches. Works in any context.
    pub(super) fn forget(&self) {
        self.generation.fetch_add(1, Full);
    }

    /// The rate of the port's link, in multiples of 2.5 Gb/s.
    pub(super) fn rate(&self, port: PortNumber) -> Result<u32> {
        Ok(self.link_states[self.index(port)?].rate.load(Relaxed))
    }

    /// The LID and the service level of the port's subnet manager.
    pub(crate) fn manager(&self, port: PortNumber) -> Result<(Lid, u8)> {
        let manager = self.link_states[self.index(port)?].manager.load(Relaxed);
        Ok((Lid(manager as u16), (manager >> 16) as u8))
    }

    /// Gives `mad` to the firmware. Returns false if that has dropped it without a reply.
    fn exchange(
        &self,
        command: Command,
        mad: &Mad,
        origin: Option<&MadOrigin<'_>>,
        reply: &mut Mad,
    ) -> Result<bool> {
        let mut cmd = self.card.command_slot()?;
        cmd.inbox.write_bytes(0, &mad.0)?;
        if let Some(origin) = origin {
            cmd.inbox.write_bytes(Mad::SIZE, &describe(origin).0)?;
        }
        self.collect(&mut cmd, command, reply)
    }

    /// Runs MAD_IFC on the mailbox of `cmd`. The result is that of [`Self::exchange`].
    fn collect(
        &self,
        cmd: &mut CommandSlot<'_>,
        command: Command,
        reply: &mut Mad,
    ) -> Result<bool> {
        let outcome = cmd.exchange(command, Input::Mailbox, Output::Mailbox)?;
        if outcome.status == Status::BAD_PACKET {
            return Ok(false);
        }
        self.card.check_status(command, outcome)?;
        cmd.outbox.read_bytes(0, &mut reply.0)?;
        Ok(true)
    }

    /// Asks the port's subnet management agent for an attribute, and returns whether the status
    /// of its `reply` is good. The C driver never reads that, so a card may not care about it.
    #[inline(never)]
    fn ask(
        &self,
        port: PortNumber,
        attribute: AttributeId,
        modifier: u32,
        reply: &mut Mad,
    ) -> Result<bool> {
        let command = Opcode::MadIfc
            .on(port.0.into())
            .op_modifier(IGNORE_MKEY | IGNORE_BKEY);
        let mut cmd = self.card.command_slot()?;
        write_get(&cmd, attribute, modifier)?;
        if !self.collect(&mut cmd, command, reply)? {
            let what = BadReply("answer of its subnet management agent");
            return Err(self.card.bad_reply(what));
        }
        if !succeeded(reply) {
            self.report_status(port, attribute, modifier, reply.status());
        }
        Ok(succeeded(reply))
    }

    #[cold]
    #[inline(never)]
    fn report_status(
        &self,
        port: PortNumber,
        attribute: AttributeId,
        modifier: u32,
        status: mad::Status,
    ) {
        ratelimited!(dev_warn!(
            self.card.device(),
            "port {}: attribute {:#06x}({modifier}) has MAD status {:#06x}\n",
            port.0,
            attribute.0,
            status.0
        ));
    }

    /// An attribute that the driver cannot do without, so it is used whatever its status.
    #[inline(never)]
    pub(crate) fn get(
        &self,
        port: PortNumber,
        attribute: AttributeId,
        modifier: u32,
    ) -> Result<Attribute> {
        let mut reply = Mad::zeroed();
        self.ask(port, attribute, modifier, &mut reply)?;
        Ok(Attribute(reply.smp_data()))
    }

    /// The port's cache, emptied if it may be stale.
    fn cache<'a>(
        &self,
        caches: &'a mut [Cache; MAX_PORTS],
        port: PortNumber,
    ) -> Result<&'a mut Cache> {
        let (cache, generation) = (
            &mut caches[self.index(port)?],
            self.generation.load(Acquire),
        );
        if cache.generation != generation {
            (cache.generation, cache.prefix) = (generation, None);
            (cache.guids.number, cache.pkeys.number) = (None, None);
        }
        Ok(cache)
    }

    fn learn(&self, port: PortNumber, info: &PortInfo) -> Result {
        let lanes = match info.link_width_active() {
            1 => 1,
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 0,
        };
        let link_states = &self.link_states[self.index(port)?];
        link_states
            .rate
            .store(lanes * u32::from(info.link_speed_active()), Relaxed);
        link_states.manager.store(
            (u32::from(info.sm_sl()) << 16) | u32::from(info.sm_lid().0),
            Relaxed,
        );
        Ok(())
    }

    fn fetch_info(&self, cache: &mut Cache, port: PortNumber) -> Result<PortInfo> {
        let info = PortInfo(self.get(port, AttributeId::PORT_INFO, port.0.into())?.0);
        cache.prefix = Some(info.gid_prefix());
        self.learn(port, &info).map(|()| info)
    }

    /// The port's PortInfo. It is not cached: its counters and states change unannounced.
    pub(crate) fn info(&self, port: PortNumber) -> Result<PortInfo> {
        self.fetch_info(self.cache(&mut self.caches.lock(), port)?, port)
    }

    /// A block of a table. If the agent refuses it, as it may before INIT_IB, it is empty.
    fn block<'a>(
        &self,
        kept: &'a mut TableBlock,
        port: PortNumber,
        table: AttributeId,
        block: u16,
    ) -> Result<&'a Mad> {
        if kept.number != Some(block) {
            kept.number = None;
            if !self.ask(port, table, block.into(), &mut kept.reply)? {
                kept.reply.0.fill(0);
                self.link_states[self.index(port)?]
                    .has_gaps
                    .xchg(true, Full);
            }
            kept.number = Some(block);
        }
        Ok(&kept.reply)
    }

    /// Notes that the port has started or changed its state. The core would keep the empty entries
    /// of a refused block until the subnet manager changed that table, so it is told to look again.
    fn renew(&self, port: PortNumber) {
        self.forget();
        let has_gaps = |index: usize| self.link_states[index].has_gaps.xchg(false, Full);
        if self.index(port).is_ok_and(has_gaps) {
            self.events.port(port, PortEvent::GidChange);
            self.events.port(port, PortEvent::PkeyChange);
        }
    }

    pub(crate) fn gid(&self, port: PortNumber, index: u16) -> Result<Gid> {
        let mut caches = self.caches.lock();
        let cache = self.cache(&mut caches, port)?;
        let prefix = match cache.prefix {
            Some(prefix) => prefix,
            None => self.fetch_info(cache, port)?.gid_prefix(),
        };
        let guids = self.block(
            &mut cache.guids,
            port,
            AttributeId::GUID_INFO,
            index / GUIDS_PER_BLOCK,
        )?;
        Ok(Gid::new(prefix, guids.guid_entry(index.into())))
    }

    pub(crate) fn pkey(&self, port: PortNumber, index: u16) -> Result<Pkey> {
        let mut caches = self.caches.lock();
        let cache = self.cache(&mut caches, port)?;
        let pkeys = self.block(
            &mut cache.pkeys,
            port,
            AttributeId::PKEY_TABLE,
            index / PKEYS_PER_BLOCK,
        )?;
        Ok(pkeys.pkey_entry(index.into()))
    }

    /// Changes the port's capability mask.
    pub(crate) fn modify(&self, port: PortNumber, change: &PortModify) -> Result {
        let mut caches = self.caches.lock();
        let mask = self
            .fetch_info(self.cache(&mut caches, port)?, port)?
            .capability_mask();
        let mailbox = context::port_change(change.apply(mask), change.reset_qkey_violations);
        self.card
            .submit(Opcode::SetIb.on(port.0.into()), &mailbox.0)
            .map(drop)
    }

    /// Passes a MAD on to the firmware, and raises the events that follow from it. Returns whether
    /// there is a reply.
    pub(crate) fn process_mad(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<bool> {
        let (mad, origin) = (request.mad, request.origin.as_ref());
        // Without an origin the firmware could not say in a trap who has used a wrong key.
        let op_modifier = origin.map_or(IGNORE_MKEY | IGNORE_BKEY, |_| {
            HAS_ORIGIN
                | (u8::from(request.ignore_mkey) * IGNORE_MKEY)
                | (u8::from(request.ignore_bkey) * IGNORE_BKEY)
        });
        let source = origin.map_or(0, |origin| u32::from(origin.source_lid.0));
        let command = Opcode::MadIfc
            .on((source << 16) | u32::from(request.port.0))
            .op_modifier(op_modifier);
        if !mad.class().is_subnet_management() || mad.method() != Method::SET {
            return self.exchange(command, mad, origin, reply);
        }

        let mut caches = self.caches.lock();
        let set = |reply: &mut Mad| {
            let answered = self.exchange(command, mad, origin, reply);
            self.forget();
            answered
        };
        let event = match mad.attribute_id() {
            AttributeId::PORT_INFO => return self.set_info(&mut caches, request, reply, set),
            AttributeId::PKEY_TABLE => Some(PortEvent::PkeyChange),
            AttributeId::GUID_INFO => Some(PortEvent::GidChange),
            _ => None,
        };
        let answered = set(reply)?;
        if let Some(event) = event.filter(|_| answered && succeeded(reply)) {
            self.events.port(request.port, event);
        }
        Ok(answered)
    }

    /// Surrounds the `set` of a PortInfo with the reregister rule, and with a look at what changes.
    fn set_info(
        &self,
        caches: &mut [Cache; MAX_PORTS],
        request: &MadRequest<'_>,
        reply: &mut Mad,
        set: impl FnOnce(&mut Mad) -> Result<bool>,
    ) -> Result<bool> {
        // The modifier may name the adapter's other port.
        let named = PortNumber(request.mad.attribute_modifier() as u8);
        let port = if self.index(named).is_ok() {
            named
        } else {
            request.port
        };
        let index = self.index(port)?;
        let before = self.fetch_info(self.cache(caches, port)?, port).ok();

        let reregister = request.mad.port_info().client_reregister();
        if reregister {
            self.credits.lock()[index].begin_set();
        }
        let answered = set(reply);
        let done = answered == Ok(true) && succeeded(reply);
        if done {
            self.learn(port, &reply.port_info())?;
        }
        if reregister && self.credits.lock()[index].end_set(done, now_ms()) {
            let counters = &self.card.counters;
            self.reregister(
                port,
                if done {
                    &counters.reregister_by_mad
                } else {
                    &counters.reregister_by_event
                },
            );
        }

        if done {
            let after = reply.port_info();
            // A reregister event has the core read the GIDs anyway.
            if !reregister
                && before
                    .as_ref()
                    .is_none_or(|it| it.gid_prefix() != after.gid_prefix())
            {
                self.events.port(port, PortEvent::GidChange);
            }
            if before.is_none_or(|it| it.lid() != after.lid()) {
                self.events.port(port, PortEvent::LidChange);
            }
        }
        answered
    }

    fn reregister(&self, port: PortNumber, source: &rdma::Counter) {
        source.bump();
        self.events.port(port, PortEvent::ClientReregister);
    }

    /// Handles event 0x16. Returns whether the port exists.
    pub(super) fn reregister_event(&self, port: PortNumber) -> bool {
        let Ok(index) = self.index(port) else {
            return false;
        };
        if self.credits.lock()[index].event(now_ms()) {
            self.forget();
            self.reregister(port, &self.card.counters.reregister_by_event);
        } else {
            self.card.counters.reregister_echoes.bump();
        }
        true
    }

    /// Tells the clients that the card has failed. Returns false if they know.
    ///
    /// The ports go down with it. Without that news the core would spend 15 seconds on asking the
    /// subnet administrator to let it out of its multicast groups.
    pub(crate) fn announce_failure(&self) -> bool {
        let is_news = !self.announced.xchg(true, Full);
        if is_news {
            self.events.fatal();
            PortNumber::all(self.count).for_each(|port| self.events.port(port, PortEvent::Error));
        }
        is_news
    }

    /// Handles a port change event. Returns whether the port exists.
    pub(super) fn link_changed(&self, port: PortNumber, active: bool) -> bool {
        let exists = self.index(port).is_ok();
        if exists {
            self.renew(port);
            self.events.port(
                port,
                if active {
                    PortEvent::Active
                } else {
                    PortEvent::Error
                },
            );
        }
        exists
    }
}

/// Puts a Get in the mailbox. The MAD has left the stack by the time that the command runs.
#[inline(never)]
fn write_get(cmd: &CommandSlot<'_>, attribute: AttributeId, modifier: u32) -> Result {
    let request = Mad::subnet_get(attribute, modifier);
    cmd.inbox.write_bytes(0, &request.0)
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

/// A port that trains its link. Dropping this takes the link down.
pub(super) struct Link {
    close: Option<Undo>,
    ports: Arc<Ports>,
}

impl Link {
    pub(super) fn open(ports: &Arc<Ports>, port: PortNumber, limits: &Limits) -> Result<Self> {
        ports
            .card
            .submit(Opcode::InitIb.on(port.0.into()), &context::port(limits).0)?;
        ports.renew(port);
        let close = Undo::lenient(&ports.card, Opcode::CloseIb.on(port.0.into()), 0);
        Ok(Self {
            close: Some(close),
            ports: ports.clone(),
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close = None;
        self.ports.forget();
    }
}
