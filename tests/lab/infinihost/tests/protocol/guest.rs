// SPDX-License-Identifier: GPL-2.0

//! The smallest driver that gets a send to complete, speaking vfio-user as QEMU does.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use fabric::{AdapterId, Config, Fabric, Slot};
use vfio_user::Client;

pub const RAM: u64 = 32 << 20;
const CONFIG: u32 = 7;
const MAILBOX: u64 = 0x1000;
const CARD_MEMORY: u64 = 1 << 32;
/// Where ICM lies in RAM.
pub const ICM: u64 = 16 << 20;
pub const QP_TABLE: u64 = 0;
const RECORDS: u64 = 0x80_0000 + 0x1000 * UAR as u64;

pub const EQ_BUFFER: u64 = 0x10000;
pub const CQ_BUFFER: u64 = 0x11000;
pub const QP_BUFFER: u64 = 0x12000;
pub const UAR: u32 = 2;
pub const SEND: u32 = 0x0a;
/// The services of a QP.
pub const RC: u32 = 0;
pub const UC: u32 = 1;
pub const UD: u32 = 3;
pub const CQ: u32 = 0x80;
pub const QP: u32 = 0x404;
pub const PD: u32 = 4;
const LID: u32 = 1;
pub const OUTBOX: u64 = 0x2000;

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub opcode: u32,
    pub modifier: u32,
    pub input: u64,
    /// If not empty, it takes the place of `input`.
    pub mailbox: Vec<u32>,
}

pub fn command(opcode: u32, modifier: u32, input: u64) -> Command {
    Command {
        opcode,
        modifier,
        input,
        mailbox: Vec::new(),
    }
}

/// A command whose mailbox has these words at these offsets.
pub fn with_mailbox(opcode: u32, modifier: u32, words: &[(usize, u32)]) -> Command {
    let mut mailbox = vec![0; 0x80];
    words.iter().for_each(|&(at, word)| mailbox[at / 4] |= word);
    Command {
        mailbox,
        ..command(opcode, modifier, 0)
    }
}

pub struct Guest {
    pub mem_free: bool,
    fabric: Fabric,
    adapter: AdapterId,
    client: Client,
    ram: File,
    _folder: tempfile::TempDir,
}

impl Guest {
    /// A guest whose card takes no time, and leaves unused bits 0.
    pub fn new(card: &str) -> Self {
        Self::with_option(card, "ideal")
    }

    pub fn with_option(card: &str, option: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("card");
        let fabric = Fabric::new(Config::default()).unwrap();
        let slot = Slot {
            name: "node1".into(),
            card: card.into(),
            options: option.split(':').map(String::from).collect(),
            socket: socket.clone(),
            ..Slot::default()
        };
        let adapter = infinihost::attach(&fabric, slot).unwrap();
        let ram = tempfile::tempfile().unwrap();
        ram.set_len(RAM).unwrap();
        let mut client = Client::new(&socket).unwrap();
        client.dma_map(0, 0, RAM, ram.as_raw_fd()).unwrap();
        let mem_free = ["mt25204", "mt25208"].contains(&card);
        let mut guest = Self {
            mem_free,
            fabric,
            adapter,
            client,
            ram,
            _folder: folder,
        };
        guest.restore_header();
        guest
    }

    /// A guest that has run all of [`Guest::script`].
    pub fn started(card: &str) -> Self {
        let mut guest = Self::new(card);
        guest.run_until(0);
        guest
    }

    /// A started guest whose CQ has 128 entries, and whose QP has this service.
    ///
    /// The QP is its own peer, but its packets are lost until [`Guest::take_lid`].
    pub fn connected(card: &str, options: &str, service: u32) -> Self {
        Self::connected_with(card, options, service, |_| {})
    }

    /// The same, with each command of the script as `change` leaves it.
    pub fn connected_with(
        card: &str,
        options: &str,
        service: u32,
        change: impl Fn(&mut Command),
    ) -> Self {
        let mut guest = Self::with_option(card, options);
        for mut command in guest.script() {
            match command.opcode {
                0x16 => command.mailbox[3] = (7 << 24) | UAR,
                0x19..=0x1b => {
                    command.mailbox[2] = (command.mailbox[2] & !0x7_0000) | (service << 16);
                    command.mailbox[7] = QP;
                    command.mailbox[11] = LID;
                }
                _ => {}
            }
            change(&mut command);
            assert_eq!(guest.finish(&command), 0, "{:?}", guest.violations());
        }
        guest
    }

    /// Gives the first port its LID, with a Get and a Set of PortInfo.
    pub fn take_lid(&mut self) {
        let mut mad = with_mailbox(0x3024, 1, &[(0, 0x0101_0101), (0x10, 0x15 << 16)]);
        assert_eq!(self.finish(&mad), 0);
        for word in 0x10..0x20 {
            mad.mailbox[word] = self.load(OUTBOX + 4 * word as u64);
        }
        mad.mailbox[0] = 0x0101_0102;
        mad.mailbox[0x14] = LID << 16;
        mad.mailbox[0x18] &= 0xf000_ffff; // The port's states stay.
        assert_eq!((self.finish(&mad), self.load(OUTBOX + 4) >> 16), (0, 0));
    }

    /// Runs the script up to the first command with this opcode, and returns that.
    pub fn run_until(&mut self, opcode: u32) -> Command {
        for command in self.script() {
            if command.opcode == opcode {
                return command;
            }
            assert_eq!(self.finish(&command), 0, "{:?}", self.violations());
        }
        Command::default()
    }

    pub fn restore_header(&mut self) {
        for (at, value) in [
            (0x10, 0xf000_0000u32),
            (0x18, 0xe000_0000),
            (0x24, 1),
            (0x04, 6),
        ] {
            self.configure(at, value);
        }
    }

    pub fn configure(&mut self, at: u64, value: u32) {
        self.client
            .region_write(CONFIG, at, &value.to_le_bytes())
            .unwrap();
    }

    pub fn reset(&mut self) {
        self.write(0, 0xf0010, &[1]);
        self.ram
            .set_len(0)
            .and_then(|()| self.ram.set_len(RAM))
            .unwrap();
    }

    pub fn write(&mut self, bar: u32, offset: u64, words: &[u32]) {
        self.client
            .region_write(bar, offset, &bytes(words))
            .unwrap();
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.client.region_read(0, offset, &mut word).unwrap();
        u32::from_be_bytes(word)
    }

    pub fn store(&self, address: u64, words: &[u32]) {
        self.ram.write_all_at(&bytes(words), address).unwrap();
    }

    pub fn load(&self, address: u64) -> u32 {
        let mut word = [0; 4];
        self.ram.read_exact_at(&mut word, address).unwrap();
        u32::from_be_bytes(word)
    }

    /// Writes to ICM or to the card's memory.
    pub fn store_context(&mut self, offset: u64, data: &[u8]) {
        match self.mem_free {
            true => self.ram.write_all_at(data, ICM + offset).unwrap(),
            false => self.client.region_write(4, offset, data).unwrap(),
        }
    }

    pub fn load_context(&mut self, offset: u64) -> u32 {
        if self.mem_free {
            return self.load(ICM + offset);
        }
        let mut word = [0; 4];
        self.client.region_read(4, offset, &mut word).unwrap();
        u32::from_be_bytes(word)
    }

    /// Runs a command, and returns its status unless it is still busy.
    pub fn run(&mut self, command: &Command) -> Option<u8> {
        self.store(MAILBOX, &command.mailbox);
        let input = if command.mailbox.is_empty() {
            command.input
        } else {
            MAILBOX
        };
        let go = (1 << 23) | command.opcode;
        let words = [
            (input >> 32) as u32,
            input as u32,
            command.modifier,
            0,
            OUTBOX as u32,
            0,
            go,
        ];
        for (offset, word) in (0x80680..).step_by(4).zip(words) {
            self.write(0, offset, &[word]);
        }
        self.status()
    }

    /// Runs a command, however long it takes.
    pub fn finish(&mut self, command: &Command) -> u8 {
        let first = self.run(command);
        first
            .or_else(|| (0..1_000_000).find_map(|_| self.status()))
            .unwrap()
    }

    pub fn status(&mut self) -> Option<u8> {
        let word = self.read(0x80698);
        (word & (1 << 23) == 0).then_some((word >> 24) as u8)
    }

    pub fn inject(&self, words: &str) -> Result<(), String> {
        let words: Vec<_> = words.split(' ').collect();
        self.fabric.inject(self.adapter, words[0], &words[1..])
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.fabric.stat(self.adapter, name).unwrap()
    }

    pub fn violations(&self) -> Vec<String> {
        self.fabric.violations()
    }

    #[track_caller]
    pub fn expect_violation(&self, text: &str) {
        let violations = self.violations();
        assert!(
            violations.first().is_some_and(|first| first.contains(text)),
            "{violations:?}"
        );
    }

    pub fn key(&self, index: u32) -> u32 {
        if self.mem_free { index << 8 } else { index }
    }

    /// Fills the queues in, and returns the commands from reset to a UC QP that is ready to send.
    pub fn script(&self) -> Vec<Command> {
        for entry in 0..0x100 {
            self.store(EQ_BUFFER + 32 * entry + 28, &[0x80]);
        }
        let labels = [(CQ, 1), (CQ, 2), (QP, 3), (QP, 4)]
            .map(|(owner, kind)| [0, (owner << 8) | (kind << 5)]);
        self.store(ICM + RECORDS, labels.as_flattened());

        let mut script = self.start_up();
        let high = if self.mem_free {
            0
        } else {
            (CARD_MEMORY >> 32) as u32
        };
        let pages = [EQ_BUFFER, CQ_BUFFER, QP_BUFFER].map(|page| page as u32 | 1);
        let mtt = [
            (0, high),
            (4, 0x60_1000),
            (0x14, pages[0]),
            (0x1c, pages[1]),
            (0x24, pages[2]),
        ];
        script.push(with_mailbox(0x11, 4, &mtt));
        for region in 0..3 {
            let (index, first) = (16 + region, 0x60_1000 + 8 * region);
            let mpt = [
                (0, 0xf002_0d00),
                (8, index),
                (0xc, PD),
                (0x1c, 0x1000),
                (0x2c, high),
                (0x30, first),
            ];
            script.push(with_mailbox(0x0d, index, &mpt));
        }
        let mut eq = vec![
            (0, 0x0104_0100),
            (0xc, 7 << 24),
            (0x14, 128),
            (0x1c, self.key(16)),
        ];
        let mut cq = vec![
            (0, 1 << 18),
            (0xc, (2 << 24) | UAR),
            (0x10, 1),
            (0x14, 1),
            (0x18, PD),
            (0x1c, self.key(17)),
            (0x30, CQ),
        ];
        match self.mem_free {
            true => {
                eq.extend([(0, 0x800), (0x18, PD)]);
                cq.push((0x38, 1));
            }
            false => eq.extend([(0xc, UAR), (0x10, PD)]),
        }
        script.extend([
            with_mailbox(0x13, 1, &eq),
            command(0x12, 1, 0x40_02fe),
            with_mailbox(0x16, CQ, &cq),
        ]);
        script.extend(
            [(0x19, 1), (0x1a, 2), (0x1b, 3)].map(|(opcode, state)| self.modify(opcode, state)),
        );
        script
    }

    fn start_up(&self) -> Vec<Command> {
        let mut tables = vec![(0x14, 1), (0xd0, 8), (0xd4, 2), (0xd8, 2), (0xf8, 5)];
        for (at, base) in [
            (0x30, QP_TABLE as u32 | 11),
            (0x48, 0x10_0007),
            (0x50, 0x20_0008),
            (0x60, 0x30_0000),
            (0x80, 0x40_0005),
            (0x90, 0x48_0000),
            (0xc0, 0x50_0000),
            (0xf0, 0x58_0000),
            (0x100, 0x60_0000),
        ] {
            tables.extend([(at, u32::from(!self.mem_free)), (at + 4, base)]);
        }
        if !self.mem_free {
            return vec![command(0x01, 0, 0), with_mailbox(0x07, 0, &tables)];
        }
        tables.extend([(0x128, 11 << 8), (0x13c, 0x80_0000)]);
        vec![
            with_mailbox(0xfff, 1, &[(0xc, (8 << 20) | 11)]),
            command(0xff6, 0, 0),
            command(0xffd, 0, 16 << 20),
            with_mailbox(0xffc, 1, &[(0xc, (4 << 20) | 4)]),
            with_mailbox(0xffa, 1, &[(0xc, ICM as u32 | 12)]),
            with_mailbox(0x07, 0, &tables),
        ]
    }

    /// A command that takes the QP to `state`. Both of its queues have eight entries of 64 bytes.
    pub fn modify(&self, opcode: u32, state: u32) -> Command {
        let mut context = vec![
            (0x00, (state << 28) | 0x1_1900),
            (0x08, 3 << 29),
            (0x0c, UAR),
            (0x10, QP),
            (0x20, 1 << 24),
            (0x64, PD),
            (0x6c, self.key(18)),
            (0x70, 0x4008),
            (0x7c, CQ),
            (0x90, 8),
            (0x98, 0x48_0000),
            (0x9c, CQ),
        ];
        if self.mem_free {
            context.extend([(0x08, 0x001a_1a00), (0x80, 0x200), (0x84, 2), (0xa4, 3)]);
        }
        with_mailbox(
            opcode,
            QP,
            &context
                .iter()
                .map(|&(at, word)| (8 + at, word))
                .collect::<Vec<_>>(),
        )
    }

    /// Posts the `index`th send, which is empty, with a doorbell on `uar`.
    pub fn post_send(&mut self, uar: u32, index: u32) {
        self.post(uar, index, SEND, &[0, 0, 1, 0]);
    }

    /// Mem-free: posts the first `count` sends, which are empty, with one doorbell.
    pub fn post_sends(&mut self, count: u32) {
        for address in (0x200..).step_by(64).take(count as usize) {
            self.store(
                QP_BUFFER + u64::from(address),
                &[(address + 64) | SEND, 0x81, 1, 0],
            );
        }
        self.store(ICM + RECORDS + 16, &[count]);
        self.write(
            2,
            0x1000 * u64::from(UAR) + 0x10,
            &[(count << 24) | SEND, (QP << 8) | 1],
        );
    }

    /// Posts the `index`th entry of the send queue, with a doorbell on `uar`.
    pub fn post(&mut self, uar: u32, index: u32, opcode: u32, entry: &[u32]) {
        let address = 0x200 + 64 * (index % 8);
        self.store(QP_BUFFER + u64::from(address), entry);
        self.store(ICM + RECORDS + 16, &[index + 1]);
        let first = if self.mem_free {
            (1 << 24) | (index << 8)
        } else {
            address
        };
        self.write(
            2,
            0x1000 * u64::from(uar) + 0x10,
            &[first | opcode, (QP << 8) | (entry.len() as u32 / 4)],
        );
    }
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}
