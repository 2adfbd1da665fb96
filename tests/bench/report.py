# SPDX-License-Identifier: GPL-2.0
"""Turns the raw measurements of tests/bench/run into a table, JSON, a chart and profiles.

usage: report.py RAW-FOLDER OUTPUT-STEM

A missed target is reported, and is no failure. Counts of the C driver that differ between
boots are one, since then no ratio can be trusted.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from statistics import mean

from samples import Measurement, demangle, is_drivers, read_boot

REPEATABLE = 0.02
FLAT = 0.2
PROFILE_LINES = 25
VERBS = ("post_send", "post_recv", "poll_cq")
SERVICES = ("rc", "ud", "sge4", "write", "read", "srq")

# Measurements by card and row, then by driver; one for each boot.
Results = dict[tuple[str, str], dict[str, list[Measurement]]]

# With a depth, the Rust driver has fast registration. The C driver has no NVMe or NFS at all.
READS: list[tuple[str, str, str, float | None]] = [
    ("srp", "SRP", "", 1.0),
    ("srp.deep", "SRP", " x32", 1.25),
    ("srp.lone", "SRP", " x1", None),
    ("nvme", "NVMe", " x32", None),
    ("nfs", "NFS", " x32", None),
]
# The row, its title, and the most that Rust / C should be for the whole call.
TARGETS: list[tuple[str, str, float | None]] = [
    *(
        (f"{verb}.{service}.{batch}", f"{verb} {service.upper()} x{batch}", target)
        for verb in VERBS
        for service in SERVICES
        for batch, target in ((1, 0.85), (32, 0.8 if verb == "poll_cq" else 0.5))
    ),
    *((f"{verb}.rc.2", f"{verb} RC x2", 1.0) for verb in VERBS),
    *(
        (f"{verb}.cpus.{batch}", f"{verb} two CPUs x{batch}", 1.0)
        for verb in VERBS
        for batch in (1, 32)
    ),
    ("interrupt", "completion interrupt", 1.0),
    ("reg_mr.4k", "reg_mr 4 KiB", 0.85),
    ("reg_mr.16m", "reg_mr 16 MiB", 0.9),
    ("reg_mr.huge", "reg_mr 64 MiB huge", None),
    ("connect", "QP create to destroy", 0.9),
    ("exit", "exit with 10,000 objects", 1.0),
    ("unload", "unload", 1.0),
    ("ipoib", "IPoIB datagram", 1.0),
    ("tcp.datagram", "TCP MiB, datagram", 0.98),
    ("tcp.connected", "TCP MiB, connected", 0.98),
    ("query.performance", "performance query", 0.9),
    ("query.subnet", "subnet query", 0.9),
    *(
        (f"{row}.{size}k", f"{title} {size} KiB{depth}", target)
        for row, title, depth, target in READS
        for size in (4, 256)
    ),
    *(
        (f"{row}.{size}k.commands", f"{title} {size} KiB{depth}: commands/100", None)
        for row, title, depth, _ in READS[1:]
        for size in (4, 256)
    ),
    ("reg_mr.entries", "64 MiB huge: entries", 0.01),
    ("reregister.commands", "reregister: commands", 0.15),
    # At load the driver does what real cards are known to accept, whatever that costs.
    ("load.commands", "load: commands", None),
    ("unload.commands", "unload: commands", 1.0),
    ("load.memory", "load: bytes", 0.9),
    ("qp.memory", "QP: bytes", 1.05),
    ("stack", "probe: stack bytes", 1.25),
]


@dataclass
class Figure:
    """One metric under both drivers, boot by boot."""

    c: list[float]
    rust: list[float]

    @property
    def ratio(self) -> float | None:
        if not self.c or not self.rust:
            return None
        if mean(self.c) == 0:
            return None if any(self.rust) else 1.0
        return mean(self.rust) / mean(self.c)

    def cells(self) -> list[str]:
        ratio = (
            "-"
            if self.ratio is None
            else f"{self.ratio:.{3 if self.ratio < 0.1 else 2}f}"
        )
        if len(self.c) > 1 and self.ratio:
            ratio += f" ±{self.ratio * (spread(self.c) + spread(self.rust)) / 2:.2f}"
        return [amount(self.c), amount(self.rust), ratio]


@dataclass
class Row:
    card: str
    work: str
    target: float | None
    judged: Figure
    share: Figure | None
    registers: Figure | None

    @property
    def missed(self) -> bool:
        return self.target is not None and (self.judged.ratio or 0) > self.target


def spread(values: list[float]) -> float:
    return (max(values) - min(values)) / mean(values) if any(values) else 0.0


def amount(values: list[float]) -> str:
    if not values:
        return "-"
    value = mean(values)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(drivers: dict[str, list[Measurement]], metric: str) -> Figure | None:
    c, rust = (
        [one.metrics[metric] for one in drivers[name] if metric in one.metrics]
        for name in ("c", "rust")
    )
    return Figure(c, rust) if c or rust else None


def make_rows(results: Results) -> Iterator[Row]:
    # The calls of a process are named by calls.c, and none should cost more than under C.
    calls = {
        row: (row, "user " + row.removeprefix("call.").replace(".", ", "), 1.0)
        for _, row in results
        if row.startswith("call.")
    }
    for card in sorted({card for card, _ in results}):
        for row, title, target in [*TARGETS, *calls.values()]:
            drivers = results.get((card, row))
            if drivers and (
                judged := figure(drivers, "whole") or figure(drivers, "value")
            ):
                yield Row(
                    card,
                    title,
                    target,
                    judged,
                    figure(drivers, "driver"),
                    figure(drivers, "registers"),
                )


@dataclass
class EhcaRow:
    """The eHCA has no C driver. Each figure has a value for each boot."""

    work: str
    whole: list[float]
    floor: list[float]
    share: list[float]
    registers: list[float]
    hcalls: list[float]


def make_ehca_rows(results: Results) -> Iterator[EhcaRow]:
    boots = {row: it["ehca"] for (card, row), it in results.items() if card == "ehca"}

    def values(row: str, metric: str) -> list[float]:
        return [one.metrics[metric] for one in boots.get(row, [])]

    plugin, model = values("check.plugin", "commands"), values("check.model", "value")
    if plugin != model:
        raise ValueError(f"{model} hypervisor calls were counted as {plugin}")
    titles = {row: title for row, title, _ in TARGETS if row in boots} | {
        row: row.removeprefix("control.").replace(".", ", ")
        for row in boots
        if row.startswith("control.")
    }
    for row, title in titles.items():
        floor = f"{row.partition('.')[0]}.floor.{row.rpartition('.')[2]}"
        yield EhcaRow(
            title,
            values(row, "whole"),
            values(floor, "whole"),
            values(row, "driver"),
            values(row, "registers"),
            values(row, "commands"),
        )


def table(title: str, lines: list[list[str]]) -> str:
    """A table that reads well in a terminal and is reStructuredText too."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["=" * width for width in widths]
    text = [
        " ".join(
            [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        ).rstrip()
        for line in (rule, lines[0], rule, *lines[1:], rule)
    ]
    return "\n".join([title, "~" * len(title), "", *text, ""])


def ratio_tables(rows: list[Row]) -> Iterator[str]:
    for card in sorted({row.card for row in rows}):
        lines = [["Work", "C", "Rust", "Ratio", "Driver's share", "Registers"]]
        for row in (row for row in rows if row.card == card):
            pairs = (
                " / ".join(pair.cells()[:2]) if pair else ""
                for pair in (row.share, row.registers)
            )
            lines.append([row.work, *row.judged.cells(), *pairs])
        yield table(card, lines)


def floor_tables(results: Results) -> Iterator[str]:
    """The floor depends on the architecture, but not on the card or the driver."""
    for title, arm64 in (("The floor", False), ("The floor on arm64", True)):
        floors = {
            row: amount([one.metrics["whole"] for turn in it.values() for one in turn])
            for (card, row), it in results.items()
            if ".floor." in row and card.endswith("-arm64") == arm64
        }
        if floors:
            lines = [
                [verb, floors[f"{verb}.floor.1"], floors[f"{verb}.floor.32"]]
                for verb in VERBS
            ]
            yield table(title, [["Work", "x1", "x32"], *lines])


def ehca_table(rows: list[EhcaRow]) -> str:
    lines = [
        [it.work, *map(amount, (it.whole, it.floor, it.share, it.registers, it.hcalls))]
        for it in rows
    ]
    heading = [
        "Work",
        "Rust",
        "Floor",
        "Driver's share",
        "Registers",
        "Hypervisor calls",
    ]
    return table("ehca", [heading, *lines])


def scaling(results: Results) -> dict[str, dict[int, float]]:
    """The driver's instructions to create an object, by how many there are."""
    costs: dict[str, dict[int, float]] = defaultdict(dict)
    for (card, row), drivers in results.items():
        if row.startswith("populate."):
            _, kind, count = row.split(".")
            for driver, boots in drivers.items():
                costs[f"{card}, {kind.upper()}, {driver}"][int(count)] = mean(
                    one.metrics["driver"] for one in boots
                )
    return costs


def scaling_table(costs: dict[str, dict[int, float]]) -> str:
    lines = [
        [
            "Card, object, driver",
            *(f"{count:,}" for count in next(iter(costs.values()))),
            "Flat",
        ]
    ]
    for name, levels in costs.items():
        values = list(levels.values())
        flat = all(abs(value / values[0] - 1) <= FLAT for value in values)
        lines.append(
            [name, *(amount([value]) for value in values), "yes" if flat else "no"]
        )
    return table("Cost by number of objects", lines)


def model_figures(path: Path) -> dict[str, float]:
    raw = {
        name: float(value)
        for name, value in map(str.split, path.read_text().splitlines())
    }
    idle = (
        (raw["busy-ticks"] - raw["idle-ticks"])
        / raw["tick-rate"]
        / (raw["busy"] - raw["idle"])
    )
    return {
        "Two nodes up to the script's first line, seconds": raw["booted"]
        - raw["start"],
        "Two idle cards and the switch, % of a core": 100 * idle,
        "RDMA write in 2048-byte packets, MiB/s": raw["rate.2048"],
        "RDMA write in 256-byte packets, packets/s": raw["rate.256"] * 2**20 / 256,
    }


def chart(rows: list[Row]) -> str:
    """A bar for each ratio."""
    left, scale, height, limit = 170, 300, 8, 1.5
    colours = dict(
        zip(
            sorted({row.card for row in rows}),
            ("#1f6fb2", "#e08a1e", "#4a9b4a", "#b2403f", "#7a5aa8"),
            strict=False,
        )
    )
    step = 6 + height * max(len(colours), 2)
    rows = [row for row in rows if any(row.judged.c)]
    works = list(dict.fromkeys(row.work for row in rows))
    bottom = 30 + step * len(works)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (0, 0.5, 1, 1.5):
        x = left + tick * scale
        parts.append(
            f'<path d="M{x} 28V{bottom}" stroke="#bbb"/><text x="{x - 6}" y="{bottom + 14}">{tick}</text>'
        )
    parts.append(
        f'<text x="{left}" y="{bottom + 32}">Rust / C: shorter is better.</text>'
    )
    for index, (card, colour) in enumerate(colours.items()):
        parts.append(
            f'<text x="{10 + index * 130}" y="16" fill="{colour}">■ {card}</text>'
        )
    for row in rows:
        y = 33 + step * works.index(row.work) + height * list(colours).index(row.card)
        width = min(row.judged.ratio or 0, limit) * scale
        parts.append(
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="{height}" fill="{colours[row.card]}"/>'
        )
        parts.append(
            f'<text x="{left + limit * scale + 6}" y="{y + 7}" font-size="8">{row.judged.ratio or 0:.2f}</text>'
        )
    for index, work in enumerate(works):
        y = 31 + step * index
        parts.append(
            f'<text x="{left - 6}" y="{y + 14}" text-anchor="end">{escape(work)}</text>'
        )
    size = f'width="{left + limit * scale + 40}" height="{bottom + 42}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
            *parts,
            "</svg>\n",
        ]
    )


def profiles(results: Results) -> Iterator[str]:
    for (card, row), drivers in results.items():
        for driver, boots in drivers.items():
            if boots and boots[0].profile:
                yield f"\n{card} {row} {driver} (* is the driver's share)"
                for rank, (name, count) in enumerate(boots[0].profile.items()):
                    if rank < PROFILE_LINES or is_drivers(name):
                        yield f"{count:12.1f} {'*' if is_drivers(name) else ' '} {demangle(name)}"


def main(raw: Path, stem: Path) -> int:
    results: Results = defaultdict(lambda: defaultdict(list))
    for folder in sorted(path.parent for path in raw.glob("*/log")):
        for row, driver, measurement in read_boot(folder):
            results[folder.stem, row][driver].append(measurement)
    if not results and not (raw / "model").exists():
        raise ValueError("none of those cards has any of those parts")
    rows, costs = list(make_rows(results)), scaling(results)
    ehca = list(make_ehca_rows(results))
    model = model_figures(raw / "model") if (raw / "model").exists() else {}

    text = [*ratio_tables(rows), *floor_tables(results)]
    if ehca:
        text.append(ehca_table(ehca))
    if costs:
        text.append(scaling_table(costs))
    if model:
        text.append(
            table(
                "The lab itself",
                [
                    ["Figure", "Value"],
                    *([name, amount([value])] for name, value in model.items()),
                ],
            )
        )
    repeated = [(row, row.share) for row in rows if row.share and len(row.share.c) > 1]
    worst = max((spread(share.c) for _, share in repeated), default=0.0)
    if repeated:
        whole = max(spread(row.judged.c) for row, _ in repeated)
        text.append(
            f"C against C across boots differs by at most {worst:.1%} in the driver's share,\nand {whole:.1%} in the whole call.\n"
        )
    print("\n".join(text))
    for it in (row for row in rows if row.missed):
        print(f"{it.card}: {it.work} is {it.judged.ratio:.2f}, above {it.target}")

    records = [
        {**asdict(row), "ratio": row.judged.ratio, "missed": row.missed} for row in rows
    ]
    figures = {
        "rows": records,
        "ehca": [asdict(row) for row in ehca],
        "scaling": costs,
        "lab": model,
    }
    stem.with_suffix(".txt").write_text("\n".join(text))
    stem.with_suffix(".json").write_text(json.dumps(figures, indent=1) + "\n")
    stem.with_suffix(".svg").write_text(chart(rows))
    stem.with_suffix(".profile").write_text("\n".join(profiles(results)) + "\n")
    print(f"Wrote {stem}.txt, .json, .svg and .profile")
    if worst > REPEATABLE:
        print(
            f"report.py: the C driver's counts differ by more than {REPEATABLE:.0%}; try an idle host",
            file=sys.stderr,
        )
    return int(worst > REPEATABLE)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
    except ValueError as error:
        sys.exit(f"report.py: {error}")
