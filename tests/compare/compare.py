# SPDX-License-Identifier: GPL-2.0
"""Judges what scripts/compare has collected: compare.py MANUAL_PAGE CARD_FOLDER...

Each run becomes a set of facts, one a line. A fact that holds under one driver
alone is a difference, and must match a pattern on the manual's page.
"""

import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from card_trace import TRACED, trace_facts

AREAS = ("devinfo", "sysfs", "modinfo", "interrupts", "results", *TRACED)


@dataclass(frozen=True)
class Allowance:
    """A pattern from the manual, and the title of the section that explains it."""

    title: str
    pattern: str

    def covers(self, difference: str) -> bool:
        return fnmatchcase(difference, self.pattern)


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
    if area not in TRACED:
        return (card / driver / area).read_text()
    _, mark, rest = (card / "trace").read_text().rpartition(f"# {driver}\n")
    return rest.partition("# end\n")[0] if mark else ""


def differences(area: str, c_text: str, rust_text: str) -> list[str]:
    """Lists the facts of the C driver alone, with "-", and of the Rust one alone, with "+"."""
    if area in TRACED:
        c, rust = trace_facts(area, c_text, rust_text)
    else:
        c, rust = set(c_text.splitlines()), set(rust_text.splitlines())
    if not c or not rust:
        raise ValueError(f"a run left nothing in '{area}'")
    return [f"{'-' if fact in c else '+'} {area} {fact}" for fact in sorted(c ^ rust)]


def failures(results: str) -> list[str]:
    """A test that fails under both drivers is no difference, but must not pass unseen."""
    return [line for line in results.splitlines() if line.endswith(": not ok")]


def report(allowances: list[Allowance], cards: list[Path]) -> bool:
    """Prints KTAP, and returns whether the tests passed and every difference is explained."""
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
        for failure in failures(c + rust) if area == "results" else []:
            print(f"# {failure}")
            explained = False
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
