# SPDX-License-Identifier: GPL-2.0
"""Turns two drivers' parts of a model's trace into facts that can be compared."""

import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

TRACED = ("commands", "work", "registers", "order")

# The commands whose order matters to firmware.
LIFE_CYCLE = re.compile(
    r"SYS_.*|.*_(FA|FW|LAM|AUX|HCA|ICM_SIZE|DDR|DEV_LIM|ADAPTER|EQ|IB|SPECIAL_QP)|NOP"
)
HCR = re.compile(r"bar0-.*@0x806[89].")
GO = "bar0-write32@0x80698"
RESET = "bar0-write32@0xf0010"
# The PCI core reads this before each change, and the MT23108's bridge at every access.
COMMAND_READ = "config-read16@0x04"
# Where INIT_HCA has the base of each table.
TABLES = {
    0x30: "qp",
    0x48: "srq",
    0x50: "cq",
    0x60: "eqp",
    0x80: "eq",
    0x90: "rdb",
    0xC0: "mgm",
    0xF0: "mpt",
    0x100: "mtt",
    0x138: "uar",
}
CHUNK = 256 << 10


@dataclass
class Entry:
    """A line of the trace. A field that is missing is 0."""

    phase: str
    area: str
    name: str
    fields: dict[str, int]


def read_entries(trace: str) -> list[Entry]:
    entries, phase = [], "start"
    for line in trace.splitlines():
        area, name, *words = line.split()
        if area == "#":
            phase = name
        else:
            pairs = (word.split("=") for word in words)
            fields = {field: int(value, 16) for field, value in pairs}
            entries.append(Entry(phase, area, name, fields))
    return join_page_lists(entries)


def join_page_lists(entries: list[Entry]) -> list[Entry]:
    """Joins the commands for one area of firmware, whose number depends on the host's memory."""
    first: dict[str, Entry] = {}
    joined = []
    for entry in entries:
        if entry.name in first:
            first[entry.name].fields["pages"] += entry.fields["pages"]
            continue
        if entry.name in ("MAP_FA", "MAP_ICM_AUX"):
            first[entry.name] = entry
        joined.append(entry)
    return joined


def name_tables(entries: list[Entry]) -> None:
    """Names each MAP_ICM and UNMAP_ICM by its table.

    Once the card is up, allocators choose which chunk of a table comes next, so only
    the place within a chunk is kept; of a doorbell page, not even that.
    """
    init = next((each.fields for each in entries if each.name == "INIT_HCA"), {})
    bases = sorted(
        (init.get(f"{at:#04x}", 0) << 32 | init.get(f"{at + 4:#04x}", 0) & ~0xFF, name)
        for at, name in TABLES.items()
    )
    started = False
    for entry in entries:
        started |= entry.name == "INIT_HCA"
        if entry.name in ("MAP_ICM", "UNMAP_ICM"):
            address = entry.fields.pop("icm", 0)
            base, table = max(each for each in bases if each[0] <= address)
            entry.name += f".{table}"
            if not started:
                entry.fields["offset"] = address - base
            elif table != "uar":
                entry.fields["within"] = (address - base) % CHUNK


def value_facts(own: list[Entry], other: list[Entry]) -> set[str]:
    """Says which names were used and, of those that both use, every value of each field."""
    known = defaultdict[str, set[str]](set)
    for entry in own + other:
        known[entry.name] |= entry.fields.keys()
    shared = {entry.name for entry in other}
    return {entry.name for entry in own} | {
        f"{entry.name} {field}={entry.fields.get(field, 0):#x}".replace("=0x0", "=0")
        for entry in own
        if entry.name in shared
        for field in known[entry.name]
    }


def register_facts(entries: list[Entry]) -> set[str]:
    """Says which registers were used, and in what orders the HCR was accessed for a command.

    The last read before the words is the one that finds GO clear. A timer's may fall among them.
    """
    facts = {each.name for each in entries if each.area == "registers"}
    read, writes = "", []
    for entry in entries:
        if HCR.fullmatch(entry.name) and "write" in entry.name:
            writes.append(entry.name)
        elif HCR.fullmatch(entry.name) and not writes:
            read = entry.name
        if entry.name == GO:
            facts.add(" ".join(["HCR:", read, *writes]).replace("bar0-", ""))
            read, writes = "", []
    return facts


def steps(entries: list[Entry], phase: str) -> list[str]:
    """Lists the configuration accesses, resets and life-cycle commands of a phase, in order.

    A run of configuration reads is one step. Interrupts decide when the registers of the EQs
    are written, so only the first write to each counts, at the start.
    """
    found, is_open = [], False
    for entry in entries:
        name = entry.name
        if name in ("INIT_HCA", "CLOSE_HCA"):
            is_open = name == "INIT_HCA"
        if entry.phase != phase or name == COMMAND_READ or HCR.fullmatch(name):
            continue
        if name.startswith("config-write"):
            found.append(f"{name}={entry.fields.get('value', 0):#x}")
        elif name.startswith("config-read"):
            found.append("config-reads")
        elif name.startswith("bar0-write"):
            if name == RESET or phase == "start" and name not in found:
                found.append(name)
        elif LIFE_CYCLE.fullmatch(name) or "_ICM." in name and not is_open:
            found.append(name)
    return [step for step, _ in groupby(found)]


def order_facts(c: list[Entry], rust: list[Entry]) -> tuple[set[str], set[str]]:
    """Aligns the steps. Each run that one driver alone has is named by what it follows."""
    facts: tuple[set[str], set[str]] = (set(), set())
    for phase in ("start", "stop"):
        both = steps(c, phase), steps(rust, phase)
        for kind, *ends in SequenceMatcher(None, *both, False).get_opcodes():
            for own, found, first, last in zip(facts, both, ends[::2], ends[1::2]):
                run = " ".join(found[first:last])
                if kind == "equal":
                    own.add(f"{phase}: {run}")
                elif run:
                    before = found[first - 1] if first else "nothing"
                    own.add(f"{phase}, after {before}: {run}")
    return facts


def trace_facts(area: str, c_text: str, rust_text: str) -> tuple[set[str], set[str]]:
    """The facts of one area under the C driver, and under the Rust one."""
    c, rust = read_entries(c_text), read_entries(rust_text)
    name_tables(c)
    name_tables(rust)
    if area == "order":
        return order_facts(c, rust)
    if area == "registers":
        return register_facts(c), register_facts(rust)
    c, rust = ([each for each in side if each.area == area] for side in (c, rust))
    return value_facts(c, rust), value_facts(rust, c)
