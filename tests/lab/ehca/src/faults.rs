// SPDX-License-Identifier: GPL-2.0

//! What `lab inject` can do to an eHCA, and what `lab stat` can read.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;

use fabric::{Context, Help};

use crate::events::notice;
use crate::hcall::{Kind, status};
use crate::noise::{Flood, Garbler};
use crate::ports::pma_qp;
use crate::{Ehca, SOURCES};

const fn help(name: &'static str, arguments: &'static str, help: &'static str) -> Help {
    Help {
        name,
        arguments,
        help,
    }
}

/// The faults of an eHCA.
#[rustfmt::skip]
pub const FAULTS: &[Help] = &[
    help("change-mode", "disruptive|quiet", "how firmware reports changes to an active port; default: quiet"),
    help("notify", "PORT CODE [DETAIL [COUNT]]", "posts any entry to the notification queue, COUNT times"),
    help("event", "WORD [COUNT]", "posts any entry to the ordinary event queue, COUNT times at once"),
    help("qp-error", "QPN", "puts a QP or an SRQ in error, and reports it"),
    help("cq-error", "CQN|all", "puts a CQ in error, and reports it"),
    help("fail-call", "N [STATUS]", "the Nth call from now fails; default status: -1"),
    help("fail-opcode", "OPCODE STATUS [COUNT]", "the next COUNT calls with this opcode fail; default: 1"),
    help("busy", "COUNT [STATUS]", "the next COUNT calls are busy; default status: 9900"),
    help("nonsense", "N SEED", "the Nth call from now succeeds with garbled outputs"),
    help("lose-interrupts", "COUNT|all", "the ordinary event queue's next interrupts are lost"),
    help("spurious-interrupt", "", "raises every interrupt, with no event"),
    help("quota", "cq|qp|mr N", "firmware grants only N of them"),
    help("huge-limits", "on|off", "firmware reports 2^32 - 1 for its limits"),
    help("region-limit", "BYTES [reported]", "firmware reports and allows no longer region, or only reports so"),
    help("huge-block", "START LENGTH", "this memory has 16 GiB pages, so no region may hold it"),
    help("silence-pma", "1|0", "firmware's performance agent drops its requests, or answers again"),
    help("hold-completions", "COUNT", "the next COUNT RC QPs write no completion until they stop"),
    help("lose-mad-completions", "COUNT", "the next COUNT sends of a QP1 get no completion"),
    help("receive-length", "BYTES [connected]", "the next successful receive above QP1, or on a connected QP, reports this length"),
    help("misplace-completions", "COUNT", "the next COUNT completions of QPs with two CQs go to the other one first"),
    help("random-events", "SEED COUNT", "posts COUNT random entries to each event queue"),
    help("random-completions", "SEED COUNT", "posts COUNT random completions to the CQs"),
    help("garble-completions", "SEED COUNT [N]", "COUNT real completions get random fields: one in N; default: each"),
    help("catastrophic", "[silent]", "reports a malfunction, unless silent; every call then fails until reset"),
    help("calm", "", "disarms every fault, and makes violations count again"),
    help("reset", "", "takes back every resource, as a restart of the partition does"),
];

/// The counters of an eHCA.
#[rustfmt::skip]
pub const COUNTERS: &[Help] = &[
    help("commands", "", "hypervisor calls made"),
    help("failed-calls", "", "calls that a fault has made fail or busy"),
    help("resources", "", "event queues, CQs, QPs, regions and windows that exist"),
    help("interrupts", "", "interrupts raised for events"),
    help("lost-interrupts", "", "interrupts that lose-interrupts has swallowed"),
    help("pma-qp", "", "the number of port 1's PMA QP"),
    help("pma-requests", "", "requests that have reached the PMA QPs"),
    help("pma-requests-1", "", "those on port 1"),
    help("pma-requests-2", "", "those on port 2"),
    help("late-completions", "", "completions written after the modify that stopped their QP"),
    help("false-lengths", "", "completions that receive-length has changed"),
    help("garbled-completions", "", "completions that garble-completions has changed"),
    help("garbled-ud", "", "the receives among them on UD QPs above 1"),
    help("garbled-rc", "", "those on connected QPs without an SRQ"),
    help("garbled-srq", "", "those on SRQs"),
    help("pending-noise", "", "random events and completions still to be posted or garbled"),
    help("excused", "", "violations that did not count, since the model had lied"),
];

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub commands: u64,
    pub failed_calls: u64,
    pub interrupts: u64,
    pub lost_interrupts: u64,
    /// By port.
    pub pma_requests: [u64; 2],
    pub late_completions: u64,
    pub false_lengths: u64,
    pub garbled: u64,
    pub garbled_ud: u64,
    pub garbled_rc: u64,
    pub garbled_srq: u64,
    pub excused: u64,
}

/// Something that is due a number of times, or after a number of calls.
#[derive(Clone, Copy, Debug, Default)]
struct Countdown<T> {
    left: u64,
    value: T,
}

impl<T: Copy> Countdown<T> {
    /// Yields the value until the count runs out.
    fn during(&mut self) -> Option<T> {
        self.left = self.left.checked_sub(1)?;
        Some(self.value)
    }

    /// Yields the value as the count runs out.
    fn after(&mut self) -> Option<T> {
        self.during().filter(|_| self.left == 0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Faults {
    pub disruptive: bool,
    pub broken: bool,
    /// The driver has been told something false, and cannot be blamed for acting on it.
    pub has_lied: bool,
    pub huge_limits: bool,
    pub quotas: BTreeMap<Kind, u32>,
    pub region_limit: Option<u64>,
    /// Firmware grants longer regions than it reports.
    pub understates_regions: bool,
    pub huge_blocks: Vec<Range<u64>>,
    pub silent_pma: bool,
    pub qps_to_hold: u64,
    pub mad_completions_to_lose: u64,
    pub completions_to_misplace: u64,
    /// The length, and whether it waits for a connected QP.
    receive_length: Option<(u32, bool)>,
    pub garbler: Option<Garbler>,
    pub interrupts_to_lose: u64,
    pub events: Flood,
    pub notices: Flood,
    pub completions: Flood,
    failure: Countdown<i64>,
    busy: Countdown<i64>,
    nonsense: Countdown<u64>,
    by_opcode: BTreeMap<u64, Countdown<i64>>,
}

impl Faults {
    /// The status with which the call now starting fails, if it does.
    pub fn next_failure(&mut self, opcode: u64) -> Option<i64> {
        let nth = self.failure.after();
        self.broken
            .then_some(status::HARDWARE)
            .or(nth)
            .or_else(|| self.busy.during())
            .or_else(|| self.by_opcode.get_mut(&opcode)?.during())
    }

    /// The false length of the receive that has just succeeded above QP1, if it gets one.
    pub fn next_receive_length(&mut self, is_connected: bool) -> Option<u32> {
        self.receive_length
            .take_if(|(_, only_connected)| is_connected || !*only_connected)
            .map(|(length, _)| length)
    }

    /// The seed with which the call now starting is garbled, if it is.
    pub fn next_nonsense(&mut self) -> Option<u64> {
        self.nonsense.after()
    }
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
fn number<T: TryFrom<i128>>(text: &str) -> Result<T, String> {
    let value = match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = value.map_err(|_| format!("'{text}' is not a number"))?;
    T::try_from(value).map_err(|_| format!("{text} is out of range"))
}

fn countdown<T: TryFrom<i128>>(left: &str, value: &str) -> Result<Countdown<T>, String> {
    Ok(Countdown {
        left: number(left)?,
        value: number(value)?,
    })
}

impl Ehca {
    pub(crate) fn inject_fault(
        &mut self,
        cx: &mut Context<'_>,
        fault: &str,
        args: &[&str],
    ) -> Result<(), String> {
        let faults = &mut self.faults;
        match (fault, args) {
            ("change-mode", [mode @ ("disruptive" | "quiet")]) => {
                faults.disruptive = *mode == "disruptive"
            }
            ("fail-call", [n]) => {
                faults.failure = Countdown {
                    left: number(n)?,
                    value: status::HARDWARE,
                }
            }
            ("fail-call", [n, status]) => faults.failure = countdown(n, status)?,
            ("fail-opcode", [opcode, status, count @ ..]) if count.len() <= 1 => {
                faults.by_opcode.insert(
                    number(opcode)?,
                    countdown(count.first().unwrap_or(&"1"), status)?,
                );
            }
            ("busy", [count]) => {
                faults.busy = Countdown {
                    left: number(count)?,
                    value: status::LONG_BUSY_1_MS,
                }
            }
            ("busy", [count, status]) => faults.busy = countdown(count, status)?,
            ("nonsense", [n, seed]) => faults.nonsense = countdown(n, seed)?,
            ("lose-interrupts", ["all"]) => faults.interrupts_to_lose = u64::MAX,
            ("lose-interrupts", [count]) => faults.interrupts_to_lose = number(count)?,
            ("quota", ["cq", count]) => _ = faults.quotas.insert(Kind::Cq, number(count)?),
            ("quota", ["qp", count]) => _ = faults.quotas.insert(Kind::Qp, number(count)?),
            ("quota", ["mr", count]) => _ = faults.quotas.insert(Kind::Mr, number(count)?),
            ("huge-limits", [switch @ ("on" | "off")]) => faults.huge_limits = *switch == "on",
            ("region-limit", [bytes] | [bytes, "reported"]) => {
                faults.region_limit = Some(number(bytes)?);
                faults.understates_regions = args.len() == 2;
            }
            ("huge-block", [start, length]) => {
                let start: u64 = number(start)?;
                let end = start.saturating_add(number(length)?);
                faults.huge_blocks.push(start..end);
            }
            ("silence-pma", [switch @ ("1" | "0")]) => faults.silent_pma = *switch == "1",
            ("hold-completions", [count]) => faults.qps_to_hold = number(count)?,
            ("lose-mad-completions", [count]) => faults.mad_completions_to_lose = number(count)?,
            ("misplace-completions", [count]) => faults.completions_to_misplace = number(count)?,
            ("receive-length", [bytes]) => faults.receive_length = Some((number(bytes)?, false)),
            ("receive-length", [bytes, "connected"]) => {
                faults.receive_length = Some((number(bytes)?, true))
            }
            ("garble-completions", [seed, count, one_in @ ..]) if one_in.len() <= 1 => {
                let one_in = number(one_in.first().unwrap_or(&"1"))?;
                let one_in = NonZero::new(one_in).ok_or("N must be at least 1")?;
                faults.garbler = Some(Garbler::new(number(seed)?, number(count)?, one_in));
                faults.has_lied = true;
            }
            ("calm", []) => {
                *faults = Faults {
                    broken: faults.broken,
                    ..Faults::default()
                }
            }
            _ => return self.strike(cx, fault, args),
        }
        Ok(())
    }

    /// The faults that act at once.
    fn strike(&mut self, cx: &mut Context<'_>, fault: &str, args: &[&str]) -> Result<(), String> {
        let queue = |notification| {
            self.find_eq(notification)
                .ok_or("the driver has no such event queue")
        };
        match (fault, args) {
            ("notify", [port, code, rest @ ..]) if rest.len() <= 2 => {
                queue(true)?;
                let detail = number(rest.first().unwrap_or(&"0"))?;
                for _ in 0..number::<u16>(rest.get(1).unwrap_or(&"1"))? {
                    self.notify(number(code)?, number(port)?, detail);
                }
            }
            ("event", [word, count @ ..]) if count.len() <= 1 => {
                let count = number::<u16>(count.first().unwrap_or(&"1"))?;
                self.post(queue(false)?, vec![number(word)?; count.into()]);
            }
            ("qp-error", [qpn]) => {
                let handle = Kind::Qp.handle(number::<u32>(qpn)?);
                self.fail_qp(cx, handle)
                    .map_err(|_| format!("there is no QP {qpn}"))?;
            }
            ("cq-error", [cqn]) => {
                let wanted: Option<u32> = if *cqn == "all" {
                    None
                } else {
                    Some(number(cqn)?)
                };
                let chosen = self
                    .cqs
                    .iter()
                    .filter(|(_, cq)| wanted.is_none_or(|number| number == cq.events.number));
                let handles: Vec<u64> = chosen.map(|(&handle, _)| handle).collect();
                if handles.is_empty() {
                    return Err(format!("there is no CQ {cqn}"));
                }
                handles.into_iter().for_each(|handle| self.fail_cq(handle));
            }
            ("spurious-interrupt", []) => {
                (0..SOURCES).for_each(|source| self.bus.partition.interrupt(source))
            }
            ("random-events", [seed, count]) => {
                queue(false).and(queue(true))?;
                self.faults.events = Flood::new(number(seed)?, number(count)?);
                self.faults.notices = Flood::new(number(seed)?, number(count)?);
                self.faults.has_lied = true;
                self.post_random_events();
                self.post_random_notices();
            }
            ("random-completions", [seed, count]) => {
                self.faults.completions = Flood::new(number(seed)?, number(count)?);
                self.faults.has_lied = true;
                self.post_random_completions();
            }
            ("catastrophic", []) => {
                self.notify(notice::MALFUNCTION, 0, 0);
                self.faults.broken = true;
            }
            ("catastrophic", ["silent"]) => self.faults.broken = true,
            ("reset", []) => self.reset(cx),
            _ => {
                return Err(match FAULTS.iter().find(|help| help.name == fault) {
                    Some(help) => format!("usage: {fault} {}", help.arguments),
                    None => format!("an eHCA has no fault '{fault}'"),
                });
            }
        }
        Ok(())
    }

    pub(crate) fn counter(&self, name: &str) -> Option<u64> {
        let Faults {
            events,
            notices,
            completions,
            garbler,
            ..
        } = &self.faults;
        Some(match name {
            "commands" => self.counters.commands,
            "failed-calls" => self.counters.failed_calls,
            "resources" => Kind::ALL
                .into_iter()
                .map(|kind| u64::from(self.in_use(kind)))
                .sum(),
            "interrupts" => self.counters.interrupts,
            "lost-interrupts" => self.counters.lost_interrupts,
            "pma-qp" => pma_qp(1).into(),
            "pma-requests" => self.counters.pma_requests.iter().sum(),
            "pma-requests-1" => self.counters.pma_requests[0],
            "pma-requests-2" => self.counters.pma_requests[1],
            "late-completions" => self.counters.late_completions,
            "false-lengths" => self.counters.false_lengths,
            "garbled-completions" => self.counters.garbled,
            "garbled-ud" => self.counters.garbled_ud,
            "garbled-rc" => self.counters.garbled_rc,
            "garbled-srq" => self.counters.garbled_srq,
            "pending-noise" => events
                .remaining
                .saturating_add(notices.remaining)
                .saturating_add(completions.remaining)
                .saturating_add(garbler.as_ref().map_or(0, |garbler| garbler.remaining)),
            "excused" => self.counters.excused,
            _ => return None,
        })
    }
}
