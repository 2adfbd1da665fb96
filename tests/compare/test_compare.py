# SPDX-License-Identifier: GPL-2.0
"""That the comparison sees differences, and accepts only those that have a reason."""

import unittest

from compare import differences, read_allowances

PAGE = "Title\n-----\n\n{}\n\n.. code-block:: diff\n\n   + commands MAP_EQ input=0x4*\n"


class Differences(unittest.TestCase):
    def test_a_field_that_one_driver_leaves_zero_differs(self) -> None:
        self.assertEqual(
            differences("commands", "NOP modifier=0x1f\n", "NOP\n"),
            ["+ commands NOP modifier=0", "- commands NOP modifier=0x1f"],
        )

    def test_counts_do_not_matter(self) -> None:
        self.assertEqual(differences("commands", "NOP\nNOP\n", "NOP\n"), [])

    def test_the_order_of_start_up_matters(self) -> None:
        found = differences("commands", "MAP_FA\nRUN_FW\n", "RUN_FW\nMAP_FA\n")
        self.assertIn("+ commands in order: RUN_FW MAP_FA", found)

    def test_a_run_that_saw_nothing_is_an_error(self) -> None:
        self.assertRaises(ValueError, differences, "sysfs", "", "")


class Allowances(unittest.TestCase):
    def test_a_pattern_covers_one_side_and_one_field(self) -> None:
        (allowance,) = read_allowances(PAGE.format("The reason."))
        self.assertTrue(allowance.covers("+ commands MAP_EQ input=0x400"))
        self.assertFalse(allowance.covers("- commands MAP_EQ input=0x400"))
        self.assertFalse(allowance.covers("+ commands MAP_EQ variant=0x4"))

    def test_a_pattern_needs_a_reason(self) -> None:
        self.assertRaises(ValueError, read_allowances, PAGE.format(""))
