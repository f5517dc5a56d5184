"""The toolkit that scripts/fetch-cuda takes for a machine."""

import os
import unittest
from pathlib import Path
from unittest import mock

from lib.cuda_choice import (
    Machine,
    Unsuitable,
    choose,
    objection_to_installed,
    this_machine,
)

PASCAL, T4, RTX_4090, H100, RTX_5090, FUTURE = (6, 1), (7, 5), (8, 9), (9, 0), (12, 0), (14, 0)


class Choice(unittest.TestCase):
    def test_the_newest_toolkit_that_is_not_ahead_of_the_driver(self) -> None:
        for driver, toolkit in [((12, 4), (12, 4)), ((12, 7), (12, 4)), ((12, 9), (12, 8))]:
            self.assertEqual(choose(Machine(driver, (T4,), gxx=12)), toolkit)
        for driver in [(13, 0), (13, 3), (14, 0)]:
            self.assertEqual(choose(Machine(driver, (T4,), gxx=12)), (13, 0))

    def test_an_early_driver_gets_the_nearest_toolkit_of_its_major_version(self) -> None:
        self.assertEqual(choose(Machine((12, 0), (H100,), gxx=13)), (12, 4))

    def test_a_new_compiler_or_card_needs_a_newer_toolkit(self) -> None:
        self.assertEqual(choose(Machine((12, 4), (RTX_4090,), gxx=14)), (12, 8))
        self.assertEqual(choose(Machine((12, 7), (RTX_4090, RTX_5090), gxx=12)), (12, 8))
        self.assertEqual(choose(Machine((13, 0), (FUTURE,), gxx=15)), (13, 0))

    def test_a_compiler_that_the_drivers_toolkits_refuse(self) -> None:
        with self.assertRaisesRegex(Unsuitable, r"12.8 needs g\+\+ 14 or older.*13.0 is too new"):
            choose(Machine((12, 8), (H100,), gxx=15))

    def test_a_card_before_turing_is_refused_unless_there_is_another(self) -> None:
        with self.assertRaisesRegex(Unsuitable, "capability 6.1"):
            choose(Machine((12, 4), (PASCAL,), gxx=12))
        self.assertEqual(choose(Machine((12, 4), (PASCAL, T4), gxx=12)), (12, 4))

    def test_an_installed_toolkit_is_kept_if_its_program_can_run(self) -> None:
        old_driver, new_card = Machine((12, 2), (T4,), 12), Machine((13, 0), (RTX_5090,), 12)
        self.assertIsNone(objection_to_installed((12, 9), old_driver))
        self.assertIsNone(objection_to_installed((12, 8), new_card))
        self.assertIn("too new", objection_to_installed((13, 0), old_driver) or "")
        self.assertIn("too old", objection_to_installed((12, 6), new_card) or "")


def machine_with(driver: str, cards: str) -> Machine:
    path = f"{Path(__file__).parent / 'mock'}:{os.environ['PATH']}"
    with mock.patch.dict(os.environ, PATH=path, MOCK_CUDA=driver, MOCK_CARDS=cards):
        return this_machine()


class Reading(unittest.TestCase):
    def test_the_driver_and_every_card(self) -> None:
        machine = machine_with("12.10", "8.9 12.0")
        self.assertEqual((machine.driver, machine.cards), ((12, 10), (RTX_4090, RTX_5090)))

    def test_a_driver_that_cannot_serve(self) -> None:
        for driver, reason in [("11.8", "525 or later"), ("N/A", "no CUDA"), ("", "communicate")]:
            with self.assertRaisesRegex(Unsuitable, reason):
                machine_with(driver, "7.5")


if __name__ == "__main__":
    unittest.main()
