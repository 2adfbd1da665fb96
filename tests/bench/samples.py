# SPDX-License-Identifier: GPL-2.0
"""Reads what one boot measured, and attributes its instructions to functions."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low

MTHCA = "[ib_mthca]"
EHCA = "[ib_ehca]"
HARNESS = "[ib_bench]"
# The only functions of the harness that count.
FLOOR = "floor_"
# The first samples of a series pay for cold caches and page faults.
WARM_UP = 2
FEWEST_SAMPLES = 5
# What `workload calibrate` executes in a sample.
CALIBRATION = 2002


@dataclass
class Measurement:
    """One row for one driver: its metrics, and instructions by function."""

    metrics: dict[str, float]
    profile: dict[str, float] = field(default_factory=dict)


class Symbols:
    """The functions of a running kernel, from /proc/kallsyms."""

    def __init__(self, path: Path) -> None:
        lines = (line.split(maxsplit=2) for line in path.read_text().splitlines())
        table = sorted(
            (int(at, 16), name.replace("\t", " "))
            for at, kind, name in lines
            if kind in "tTwW"
        )
        self.addresses = [address for address, _ in table]
        self.names = [name for _, name in table]

    def name(self, address: int) -> str:
        index = bisect_right(self.addresses, address)
        return self.names[index - 1] if index else "(user space)"

    def driver(self) -> str:
        """Which driver is measured. The Rust ib_mthca is known by its mangled names."""
        if any(name.endswith(EHCA) for name in self.names):
            return "ehca"
        mangled = any(
            name.startswith("_R") and name.endswith(MTHCA) for name in self.names
        )
        return "rust" if mangled else "c"


def is_drivers(function: str) -> bool:
    """The kernel's own Rust code counts, since C would have had it inline."""
    return function.endswith((MTHCA, EHCA)) or function.startswith(
        ("_R", "rust_helper_")
    )


def demangle(function: str) -> str:
    """The identifiers in a Rust symbol: enough to find the function by."""
    symbol, _, module = function.partition(" ")
    if not symbol.startswith("_R"):
        return function
    rest = re.sub(
        r"Cs[0-9a-zA-Z]+_|B[0-9a-zA-Z]{0,2}_|Ms[0-9a-zA-Z]?_|Xs[0-9a-zA-Z]?_",
        "",
        symbol,
    )
    words = []
    while length := re.search(r"([1-9][0-9]*)_?", rest):
        end = length.end() + int(length[1])
        words.append(rest[length.end() : end])
        rest = rest[end:]
    return f"{'::'.join(words)} {module}".strip()


def read_sample(line: str, symbols: Symbols, units: int) -> Measurement:
    reads, writes, commands, *blocks = line.split()
    functions: Counter[str] = Counter()
    for block in blocks:
        address, count = block.split(":")
        functions[symbols.name(int(address, 16))] += int(count)
    profile = {
        name: count / units
        for name, count in functions.most_common()
        if name.startswith(FLOOR) or not name.endswith(HARNESS)
    }
    metrics = {
        "driver": sum(count for name, count in profile.items() if is_drivers(name)),
        "whole": sum(profile.values()),
        "registers": (int(reads) + int(writes)) / units,
        "commands": int(commands) / units,
    }
    return Measurement(metrics, profile)


def summarise(row: str, lines: list[str], symbols: Symbols, units: int) -> Measurement:
    """The median of each metric, with the profile of the median call."""
    samples = [read_sample(line, symbols, units) for line in lines[WARM_UP:]]
    if len(samples) < FEWEST_SAMPLES:
        raise ValueError(f"{row}: only {len(samples)} samples")
    metrics = {
        name: median_low(sample.metrics[name] for sample in samples)
        for name in samples[0].metrics
    }
    typical = next(
        sample for sample in samples if sample.metrics["whole"] == metrics["whole"]
    )
    return Measurement(metrics, typical.profile)


def split_series(path: Path) -> Iterator[list[str]]:
    series: list[str] = []
    for line in path.read_text().splitlines():
        if line:
            series.append(line)
        else:
            yield series
            series = []


def read_boot(folder: Path) -> Iterator[tuple[str, str, Measurement]]:
    """Yields the row, the driver and the measurement for all that a boot did."""
    series = split_series(folder / "samples")
    for turn in (folder / "log").read_text().split("driver ")[1:]:
        name, *lines = turn.splitlines()
        driver = name.partition("-")[0]
        symbols = Symbols(folder / f"{name}.symbols")
        if symbols.driver() != driver:
            raise ValueError(
                f"the {symbols.driver()} driver ran in place of the {driver} one"
            )
        for kind, row, number in map(str.split, lines):
            if kind == "value":
                yield row, driver, Measurement({"value": int(number)})
                continue
            samples = next(series, [])
            if kind != "single":
                measurement = summarise(row, samples, symbols, int(number))
            elif len(samples) == 1:
                measurement = read_sample(samples[0], symbols, int(number))
            else:
                raise ValueError(f"{row}: {len(samples)} samples in place of one")
            if row != "calibration":
                yield row, driver, measurement
            elif measurement.metrics["whole"] != CALIBRATION:
                raise ValueError(
                    f"{CALIBRATION} instructions were counted as {measurement.metrics['whole']}"
                )
    if next(series, None) is not None:
        raise ValueError("the plugin recorded more series than the guest named")
