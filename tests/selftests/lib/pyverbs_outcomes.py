#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's own tests with a fixed seed, and prints each test's outcome.

Standard output gets a line "NAME passed|failed|skipped" for each test, and
standard error the reasons for failures.
"""

import argparse
import gzip
import importlib
import os
import random
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

SHIPPED_TESTS = Path("/usr/share/doc/rdma-core/tests")
# These need another vendor's adapter or a GPU, and take long to import.
OTHER_HARDWARE = ("test_mlx5_", "test_efa", "test_cuda_")
# By a child's exit status.
OUTCOMES = ("passed", "failed", "skipped")


def unpack(package: Path) -> None:
    """Copies the tests, which Debian ships compressed."""
    package.mkdir()
    for path in SHIPPED_TESTS.iterdir():
        name = path.name.removesuffix(".gz")
        if name.endswith(".py") and not name.startswith(OTHER_HARDWARE):
            content = path.read_bytes()
            (package / name).write_bytes(
                content if name == path.name else gzip.decompress(content)
            )


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def outcome(case: unittest.TestCase, seed: int) -> str:
    # Seeded for each test, so that one's failure cannot change the next one's input.
    random.seed(f"{seed} {case.id()}")
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    for _, trace in result.errors + result.failures:
        print(f"{case.id()}: {trace.strip().splitlines()[-1]}", file=sys.stderr)
    if not result.wasSuccessful():
        return "failed"
    return "skipped" if result.skipped else "passed"


def isolated_outcome(case: unittest.TestCase, seed: int) -> str:
    """Runs it in a child: pyverbs can crash when it collects an earlier test's objects."""
    child = os.fork()
    if child == 0:
        os._exit(OUTCOMES.index(outcome(case, seed)))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status in range(len(OUTCOMES)):
        return OUTCOMES[status]
    print(f"{case.id()}: ended with status {status}", file=sys.stderr)
    return "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("seed", type=int)
    arguments = parser.parse_args()

    # Tests print too; keep standard output for the outcomes.
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "tests")
        unpack(package)
        sys.path[:0] = [folder, str(package)]
        sys.argv[1:] = ["--dev", arguments.device]
        importlib.import_module("args_parser").parser.parse_args()
        suite = unittest.defaultTestLoader.loadTestsFromModule(
            importlib.import_module("tests")
        )
        for case in cases(suite):
            print(case.id(), isolated_outcome(case, arguments.seed), file=report)


if __name__ == "__main__":
    main()
