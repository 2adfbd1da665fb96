// SPDX-License-Identifier: GPL-2.0

//! Just enough of a driver, with a vector for its memory.

use std::sync::{Arc, Mutex};

use ehca::{AccessError, Ehca, Partition, Registers};
use fabric::{Config, Fabric, Handle, Origin, Slot};
use packet::Mad;

pub const RESET_EVENTS: u64 = 0x15c;
pub const ALLOCATE: u64 = 0x160;
pub const FREE: u64 = 0x164;
pub const MODIFY_QP: u64 = 0x168;
pub const QUERY_QP: u64 = 0x16c;
pub const SHARE_REGION: u64 = 0x174;
pub const QUERY_ADAPTER: u64 = 0x180;
pub const QUERY_PORT: u64 = 0x184;
pub const DEFINE_QP1: u64 = 0x18c;
pub const REGISTER_PAGES: u64 = 0x1ac;
pub const DISABLE: u64 = 0x1b0;
pub const QUERY_INTERRUPT: u64 = 0x1e4;

/// The controls of a QP's allocation.
pub const RC: u64 = 0x0000_0100_0000_0001;
pub const UC: u64 = 0x0001_0100_0000_0001;
pub const UD: u64 = 0x0003_0100_0000_0001;

/// A field of a QP's block: its mask bit, its offset and a value.
pub type Field = (u32, u64, u32);

pub const LID: u16 = 5;
pub const GSI_QKEY: u32 = 0x8001_0000;
pub const MEMORY: usize = 1 << 20;

#[derive(Clone)]
pub struct Guest {
    memory: Arc<Mutex<Vec<u8>>>,
    pub interrupts: Arc<Mutex<Vec<u16>>>,
}

impl Guest {
    fn access(
        &self,
        address: u64,
        length: usize,
        action: impl FnOnce(&mut [u8]),
    ) -> Result<(), AccessError> {
        let mut memory = self.memory.lock().unwrap();
        let range = memory
            .get_mut(address as usize..)
            .and_then(|rest| rest.get_mut(..length));
        range.map(action).ok_or(AccessError::NoMemory)
    }
}

impl Partition for Guest {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), AccessError> {
        self.access(address, data.len(), |memory| data.copy_from_slice(memory))
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        self.access(address, data.len(), |memory| memory.copy_from_slice(data))
    }

    fn interrupt(&self, source: u16) {
        self.interrupts.lock().unwrap().push(source);
    }
}

/// A resource whose pages follow each other from `ring` on. A QP has one page for each queue.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub handle: u64,
    pub ring: u64,
    pub registers: u64,
}

impl Queue {
    /// That of a QP.
    pub fn number(self) -> u32 {
        self.handle as u32
    }
}

pub type Misuse = fn(&mut Driver);

/// Expects each misuse of a new driver to be one violation, which has the text.
pub fn assert_violations(cases: &[(&str, Misuse)]) {
    for (rule, misuse) in cases {
        let mut driver = Driver::active();
        misuse(&mut driver);
        let violations = driver.fabric.violations();
        assert!(
            violations.len() == 1 && violations[0].contains(rule),
            "{rule}: {violations:?}"
        );
    }
}

pub struct Driver {
    pub fabric: Fabric,
    pub model: Handle<Ehca>,
    pub guest: Guest,
    pub eq: Queue,
    pub neq: Queue,
    pub cq: Queue,
    pub qp1: Queue,
    pub region: u64,
    pub lkey: u32,
    pub rkey: u32,
    next_page: u64,
}

impl Driver {
    /// Makes both event queues, a CQ of four entries, a region of all memory, and port 1's QP1.
    pub fn new() -> Self {
        let fabric = Fabric::new(Config {
            on_violation: Box::new(|_| {}),
            ..Config::default()
        })
        .unwrap();
        let guest = Guest {
            memory: Arc::new(Mutex::new(vec![0; MEMORY])),
            interrupts: Arc::default(),
        };
        let model = ehca::add(&fabric, &Slot::default(), guest.clone()).unwrap();
        let none = Queue::default();
        let mut driver = Self {
            fabric,
            model,
            guest,
            eq: none,
            neq: none,
            cq: none,
            qp1: none,
            region: 0,
            lkey: 0,
            rkey: 0,
            next_page: 0,
        };

        driver.eq = driver.queue(&[0x0100_0000_0000_0003, 100], &[0], 0);
        driver.neq = driver.queue(&[0x8000_0000_0000_0003, 100], &[0], 0);
        driver.cq = driver.queue(&[2, driver.eq.handle, 0x77, 4], &[0], 9);
        driver.qp1 = driver.qp(UD);
        assert_eq!(driver.ok(DEFINE_QP1, &[driver.qp1.handle, 1])[4], 0x10);

        let region = driver.ok(ALLOCATE, &[5, 0, MEMORY as u64, 0x02e0_0000 << 32, 0]);
        driver.ok(REGISTER_PAGES, &[0x200, region[4], 0, 1]);
        driver.region = region[4];
        driver.lkey = region[6] as u32;
        driver.rkey = region[7] as u32;
        driver
    }

    /// A QP in RESET, with the token 0x99.
    pub fn qp(&mut self, controls: u64) -> Queue {
        let (cq, eq) = (self.cq.handle, self.eq.handle);
        let inputs = [controls, cq, cq, eq, 0x99 << 32, 0x0008_0008_0404_0000];
        self.queue(&inputs, &[0, 1], 10)
    }

    /// An SRQ in RESET.
    pub fn srq(&mut self) -> Queue {
        let inputs = [
            RC | (0x30 << 48),
            0,
            0,
            self.eq.handle,
            0,
            0x0001_0008_0003_0000,
        ];
        self.queue(&inputs, &[1], 10)
    }

    /// An RC or UC QP in RTS that is its own peer, and retries 7 times.
    pub fn connected(&mut self, controls: u64, responder_resources: u32) -> Queue {
        let qp = self.qp(controls);
        let steps: [&[Field]; 4] = [
            &[(9, 0x24, 2), (4, 0x10, 1), (6, 0x18, 0), (8, 0x20, 3)],
            &[(48, 0xf8, 1)],
            &[
                (9, 0x24, 3),
                (3, 0x0c, 0),
                (11, 0x2c, responder_resources),
                (14, 0x38, qp.number()),
                (15, 0x3c, 0),
                (17, 0x44, 0),
                (20, 0x50, 3),
                (22, 0x58, LID.into()),
            ],
            &[
                (9, 0x24, 5),
                (2, 0x08, 0),
                (13, 0x34, 2),
                (18, 0x48, 7),
                (19, 0x4c, 0),
                (23, 0x5c, 7),
            ],
        ];
        for fields in steps {
            assert_eq!(
                self.modify_qp(qp, fields),
                0,
                "{:?}",
                self.fabric.violations()
            );
        }
        qp
    }

    /// Queries a QP for its state.
    pub fn state(&mut self, qp: Queue) -> u64 {
        let block = self.page();
        self.ok(QUERY_QP, &[qp.handle, block]);
        self.get(block + 0x24, 4)
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.fabric.stat(self.model.id(), name).unwrap()
    }

    #[track_caller]
    pub fn assert_innocent(&self) {
        assert_eq!(self.fabric.violations(), [""; 0]);
    }

    /// Takes the inputs from r5 on, and returns the registers by their numbers.
    pub fn call(&self, opcode: u64, inputs: &[u64]) -> [u64; 13] {
        let mut registers = Registers::default();
        registers[2..][..inputs.len()].copy_from_slice(inputs);
        self.model.with(|model, cx| {
            registers[..2].copy_from_slice(&[opcode, model.handle()]);
            model.call(cx, &mut registers);
        });
        std::array::from_fn(|number| number.checked_sub(3).map_or(0, |index| registers[index]))
    }

    pub fn status(&self, opcode: u64, inputs: &[u64]) -> i64 {
        self.call(opcode, inputs)[3] as i64
    }

    pub fn ok(&self, opcode: u64, inputs: &[u64]) -> [u64; 13] {
        let outputs = self.call(opcode, inputs);
        assert_eq!(outputs[3] as i64, 0, "{:?}", self.fabric.violations());
        outputs
    }

    pub fn page(&mut self) -> u64 {
        self.next_page += 4096;
        self.next_page
    }

    fn queue(&mut self, inputs: &[u64], page_types: &[u64], register_output: usize) -> Queue {
        let outputs = self.ok(ALLOCATE, inputs);
        let ring = self.next_page + 4096;
        for (index, &kind) in page_types.iter().enumerate() {
            let page = self.page();
            let expected = if index + 1 == page_types.len() { 0 } else { 15 };
            assert_eq!(
                self.status(REGISTER_PAGES, &[kind, outputs[4], page, 1]),
                expected
            );
        }
        Queue {
            handle: outputs[4],
            ring,
            registers: outputs[register_output],
        }
    }

    pub fn put(&self, address: u64, data: &[u8]) {
        self.guest.write(address, data).unwrap();
    }

    /// The big-endian number in `length` bytes.
    pub fn get(&self, address: u64, length: usize) -> u64 {
        let mut word = [0; 8];
        self.guest.read(address, &mut word[8 - length..]).unwrap();
        u64::from_be_bytes(word)
    }

    pub fn poke(&self, queue: Queue, register: u64, value: u64) {
        self.model
            .with(|model, cx| model.write_register(cx, queue.registers + register, value));
    }

    pub fn inject(&self, line: &str) -> Result<(), String> {
        let words: Vec<_> = line.split(' ').collect();
        self.fabric.inject(self.model.id(), words[0], &words[1..])
    }

    /// Sets port 1's LID and state as a subnet manager would.
    pub fn set_port(&self, lid: u16, state: u8) {
        self.model.with(|_, cx| {
            let mut ask =
                |request: &Mad| cx.process_mad(1, request, Origin::Trusted).reply.unwrap();
            let mut set = Mad::new(0x01, 0x02, 0x15, 1);
            let info = set.data_mut();
            info[..64].copy_from_slice(&ask(&Mad::new(0x01, 0x01, 0x15, 1)).data()[..64]);
            info[16..20].copy_from_slice(&[(lid >> 8) as u8, lid as u8, 0, 1]);
            info[32..34].copy_from_slice(&[state, 0]);
            assert_eq!(ask(&set).status(), 0);
        });
    }

    /// Modifies QP1.
    pub fn modify(&mut self, fields: &[Field]) -> i64 {
        self.modify_qp(self.qp1, fields)
    }

    /// A field whose bit is 64 is in the block but not in the mask.
    pub fn modify_qp(&mut self, qp: Queue, fields: &[Field]) -> i64 {
        let block = self.page();
        let mut mask = 0;
        for &(bit, offset, value) in fields {
            mask |= (1u64 << 63).checked_shr(bit).unwrap_or(0);
            self.put(block + offset, &value.to_be_bytes());
        }
        self.status(MODIFY_QP, &[qp.handle, mask, block])
    }

    pub fn move_to_init(&mut self) -> i64 {
        self.modify(&[(9, 0x24, 2), (6, 0x18, 0), (0, 0, GSI_QKEY)])
    }

    /// A driver whose port is active, with QP1 ready to send.
    pub fn active() -> Self {
        let mut driver = Self::new();
        driver.set_port(LID, 3);
        driver.set_port(LID, 4);
        let statuses = [
            driver.move_to_init(),
            driver.modify(&[(48, 0xf8, 1)]),
            driver.modify(&[(9, 0x24, 3)]),
            driver.modify(&[(9, 0x24, 5), (2, 0x08, 0)]),
        ];
        assert_eq!(statuses, [0; 4], "{:?}", driver.fabric.violations());
        driver
    }

    fn segment(&self, wqe: u64, at: u64, address: u64, length: u32) {
        self.put(wqe + 0x0d, &[1]);
        self.put(
            wqe + at,
            &[
                &address.to_be_bytes()[..],
                &self.lkey.to_be_bytes(),
                &length.to_be_bytes(),
            ]
            .concat(),
        );
    }

    /// Posts QP1's receive number `index`, and returns its buffer.
    pub fn post_receive(&mut self, index: u64) -> u64 {
        self.post_receive_to(self.qp1, index)
    }

    /// The request's ID is 0x100 more than `index`.
    pub fn post_receive_to(&mut self, qp: Queue, index: u64) -> u64 {
        let (wqe, buffer) = (qp.ring + 4096 + 128 * index, self.page());
        self.put(wqe, &(0x100 + index).to_be_bytes());
        self.segment(wqe, 0x40, buffer, 296);
        self.poke(qp, 0x30, 1);
        buffer
    }

    /// Writes send number `index` of a connected QP, of 8 bytes.
    pub fn write_connected_send(&self, qp: Queue, index: u64, flags: u8) -> u64 {
        let wqe = qp.ring + 128 * index;
        self.put(wqe, &index.to_be_bytes());
        self.put(wqe + 0x08, &[0x80, flags]);
        self.segment(wqe, 0x40, 0, 8);
        wqe
    }

    /// Sends message number `index` from a connected QP to itself.
    pub fn exchange(&mut self, qp: Queue, index: u64, flags: u8) {
        self.post_receive_to(qp, index);
        self.write_connected_send(qp, index, flags);
        self.poke(qp, 0x20, 1);
    }

    /// Writes QP1's send number `index`: a Get(PortCounters) to a QP of its own port.
    pub fn write_send(&mut self, index: u64, qp: u32, flags: u8) -> u64 {
        let (wqe, buffer) = (self.qp1.ring + 128 * index, self.page());
        let mut query = Mad::new(0x04, 0x01, 0x12, 0);
        query.data_mut()[1] = 1;
        self.put(buffer, &query.0);
        self.put(wqe, &index.to_be_bytes());
        self.put(wqe + 0x08, &[0x80, flags]);
        self.put(wqe + 0x10, &(qp << 8).to_be_bytes());
        self.put(wqe + 0x18, &GSI_QKEY.to_be_bytes());
        self.put(wqe + 0x22, &LID.to_be_bytes());
        self.put(wqe + 0x2b, &[1]);
        self.put(wqe + 0x38, &[0x60, 0, 0, 0, 0, 0, 0x1b]);
        self.segment(wqe, 0x60, buffer, 256);
        wqe
    }

    /// ID and status of each completion in the CQ's first lap.
    pub fn completions(&self) -> Vec<(u64, u64)> {
        (0..64)
            .map(|index| self.cq.ring + 64 * index)
            .take_while(|cqe| self.get(cqe + 0x3b, 1) & 0x80 != 0)
            .map(|cqe| (self.get(cqe, 8), self.get(cqe + 0x3c, 4)))
            .collect()
    }
}
