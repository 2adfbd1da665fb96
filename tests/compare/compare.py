# SPDX-License-Identifier: GPL-2.0
"""Judges what scripts/compare has collected: compare.py MANUAL_PAGE CARD_FOLDER...

Each run becomes a set of facts, one a line. A fact that holds under one driver
alone is a difference, and must match a pattern on the manual's page.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

AREAS = ("devinfo", "sysfs", "modinfo", "interrupts", "results", "commands")

# The commands whose order matters to firmware.
LIFE_CYCLE = re.compile(r"SYS_.*|.*_(FA|FW|LAM|AUX|HCA|ICM_SIZE|DDR|DEV_LIM|ADAPTER)")

Command = tuple[str, dict[str, str]]


@dataclass(frozen=True)
class Allowance:
    """A pattern from the manual, and the title of the section that explains it."""

    title: str
    pattern: str

    def covers(self, difference: str) -> bool:
        parts = map(re.escape, self.pattern.split("*"))
        return re.fullmatch(".*".join(parts), difference) is not None


def read_allowances(page: str) -> list[Allowance]:
    """Finds the patterns: indented lines that start with a sign and an area."""
    allowances = []
    title, previous, explained = "", "", False
    for line in page.splitlines():
        if re.fullmatch(r"([-=~])\1{2,}", line):
            title, explained = previous, False
        elif re.match(rf"\s+[-+] ({'|'.join(AREAS)}) ", line):
            if not explained:
                raise ValueError(f"'{title}' lists a difference without a reason")
            allowances.append(Allowance(title, line.strip()))
        elif line[:1].strip() and not line.startswith(".."):
            explained = True
        previous = line
    return allowances


def collected(card: Path, driver: str, area: str) -> str:
    """What was seen under one driver. Of the model's trace, that is its last load."""
    if area != "commands":
        return (card / driver / area).read_text()
    _, mark, rest = (card / area).read_text().rpartition(f"# {driver}\n")
    return rest.partition("#")[0] if mark else ""


def read_commands(trace: str) -> list[Command]:
    commands = []
    for line in trace.splitlines():
        name, *fields = line.split()
        commands.append((name, dict(field.split("=") for field in fields)))
    return commands


def command_facts(own: list[Command], other: list[Command]) -> set[str]:
    """Says which commands were used, every value of each field, and the order of start and stop."""
    known = defaultdict[str, set[str]](set)
    for name, fields in own + other:
        known[name] |= fields.keys()
    shared = {name for name, _ in own} & {name for name, _ in other}
    facts = {name for name, _ in own}
    for name, fields in own:
        if name in shared:
            facts |= {
                f"{name} {field}={fields.get(field, '0')}" for field in known[name]
            }
    order = dict.fromkeys(name for name, _ in own if LIFE_CYCLE.fullmatch(name))
    return facts | {"in order: " + " ".join(order)}


def differences(area: str, c_text: str, rust_text: str) -> list[str]:
    """Lists the facts of the C driver alone, with "-", and of the Rust one alone, with "+"."""
    if not c_text.strip() or not rust_text.strip():
        raise ValueError(f"a run left nothing in '{area}'")
    if area == "commands":
        c_commands, rust_commands = read_commands(c_text), read_commands(rust_text)
        c = command_facts(c_commands, rust_commands)
        rust = command_facts(rust_commands, c_commands)
    else:
        c, rust = set(c_text.splitlines()), set(rust_text.splitlines())
    return [f"{'-' if fact in c else '+'} {area} {fact}" for fact in sorted(c ^ rust)]


def report(allowances: list[Allowance], cards: list[Path]) -> bool:
    """Prints KTAP, and returns whether every difference is explained."""
    print(f"KTAP version 1\n1..{len(cards) * len(AREAS)}")
    unused, passed = set(allowances), True
    for number, (card, area) in enumerate(((c, a) for c in cards for a in AREAS), 1):
        c, rust = (collected(card, driver, area) for driver in ("c", "rust"))
        explained = True
        for difference in differences(area, c, rust):
            covering = [each for each in allowances if each.covers(difference)]
            print(
                f"# {difference}  [{covering[0].title if covering else 'NOT LISTED'}]"
            )
            unused -= set(covering)
            explained &= bool(covering)
        print(f"{'ok' if explained else 'not ok'} {number} {card.name}: {area}")
        passed &= explained
    for allowance in sorted(unused, key=allowances.index):
        print(f"# listed, but not seen in these runs: {allowance.pattern}")
    return passed


def main() -> int:
    page, *cards = map(Path, sys.argv[1:])
    try:
        return 0 if report(read_allowances(page.read_text()), cards) else 1
    except (OSError, ValueError) as error:
        sys.exit(f"compare: {error}")


if __name__ == "__main__":
    sys.exit(main())
