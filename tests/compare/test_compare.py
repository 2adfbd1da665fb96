# SPDX-License-Identifier: GPL-2.0
"""That the comparison sees differences, and accepts only those that have a reason."""

import unittest

from compare import differences, failures, read_allowances

PAGE = "Title\n-----\n\n{}\n\n.. code-block:: diff\n\n   + commands MAP_EQ input=0x4*\n"
INIT_HCA = "commands INIT_HCA 0x34=0x10 0x54=0x100010 0xc4=0x200000\n"


def trace(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def commands(*lines: str) -> str:
    return trace(*(f"commands {line}" for line in lines))


class Differences(unittest.TestCase):
    def test_a_field_that_one_driver_leaves_zero_differs(self) -> None:
        self.assertEqual(
            differences("commands", commands("NOP modifier=0x1f"), commands("NOP")),
            ["+ commands NOP modifier=0", "- commands NOP modifier=0x1f"],
        )

    def test_counts_do_not_matter(self) -> None:
        found = differences("commands", commands("NOP", "NOP"), commands("NOP"))
        self.assertEqual(found, [])

    def test_the_order_of_start_up_matters(self) -> None:
        both = commands("MAP_FA", "RUN_FW"), commands("RUN_FW", "MAP_FA")
        self.assertEqual(differences("commands", *both), [])
        self.assertIn(
            "+ order start, after nothing: RUN_FW", differences("order", *both)
        )

    def test_a_configuration_write_counts_with_its_value(self) -> None:
        c, rust = (
            trace("# stop", f"registers config-write16@0x04 value={value}")
            for value in ("0x2", "0x6")
        )
        self.assertIn(
            "+ order stop, after nothing: config-write16@0x04=0x6",
            differences("order", c, rust),
        )

    def test_icm_is_compared_table_by_table(self) -> None:
        c, rust = (
            commands(f"MAP_ICM icm=0x200000 {fields}") + INIT_HCA
            for fields in ("pages=0x40", "pages=0x20 gaps=0x1")
        )
        found = differences("commands", c, rust)
        self.assertIn("+ commands MAP_ICM.mgm pages=0x20", found)
        self.assertIn("+ commands MAP_ICM.mgm gaps=0x1", found)

    def test_the_words_of_a_command_have_an_order(self) -> None:
        low, high, go = (f"registers bar0-write32@0x806{at}" for at in (80, 84, 98))
        found = differences("registers", trace(low, high, go), trace(high, low, go))
        self.assertEqual(len(found), 2)

    def test_only_a_read_before_the_words_counts(self) -> None:
        low, go = (f"registers bar0-write32@0x806{at}" for at in (80, 98))
        read = "registers bar0-read32@0x80698"
        proper = trace(read, low, go)
        self.assertFalse(differences("registers", proper, trace(read, low, read, go)))
        self.assertTrue(differences("registers", proper, trace(low, read, go)))

    def test_a_run_that_saw_nothing_is_an_error(self) -> None:
        self.assertRaises(ValueError, differences, "sysfs", "", "")
        self.assertRaises(ValueError, differences, "work", *[commands("NOP")] * 2)

    def test_a_failed_test_is_found(self) -> None:
        self.assertEqual(failures("a: ok\nb: not ok\nc: skipped\n"), ["b: not ok"])


class Allowances(unittest.TestCase):
    def test_a_pattern_covers_one_side_and_one_field(self) -> None:
        (allowance,) = read_allowances(PAGE.format("The reason."))
        self.assertTrue(allowance.covers("+ commands MAP_EQ input=0x400"))
        self.assertFalse(allowance.covers("- commands MAP_EQ input=0x400"))
        self.assertFalse(allowance.covers("+ commands MAP_EQ variant=0x4"))

    def test_a_pattern_needs_a_reason(self) -> None:
        self.assertRaises(ValueError, read_allowances, PAGE.format(""))
