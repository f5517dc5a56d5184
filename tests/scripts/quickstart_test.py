"""The quickstart's decisions, in a copy of scripts/ where nothing is built or downloaded."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent

# Each notes its call in ./calls. The toolkit is $INSTALLED until ./fetched exists.
STAND_INS = {
    "scripts/install-packages": "",
    "scripts/fetch-cuda": """
        if [ "$1" = --judge ]; then exec scripts/real-fetch-cuda "$@"; fi
        if [ "$FAILING" = fetch ]; then exit 1; fi
        touch fetched""",
    "bin/cmake": """
        if [ "$1" = --build ]; then seq 1000; [ "$FAILING" != build ]; exit; fi
        if [ -e fetched ]; then INSTALLED=12.4.131; fi
        if [ "$INSTALLED" ]; then echo "-- ddpm: CUDA toolkit $INSTALLED, cuDNN 9.10.2"
        else echo "-- ddpm: building without CUDA: no nvcc. Get one."; fi""",
    "build/ddpm": '[ "$FAILING" != "$1" ]',
}


class Quickstart(unittest.TestCase):
    def start(
        self,
        *flags: str,
        driver: str = "12.4",
        installed: str = "",
        failing: str = "",
        card: str = "8.6",
    ) -> int:
        root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, root)
        shutil.copytree(HERE.parents[1] / "scripts", root / "scripts")
        (root / "scripts/fetch-cuda").rename(root / "scripts/real-fetch-cuda")
        for name, body in STAND_INS.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(f'#!/bin/sh\necho "{Path(name).name} $*" >> calls\n{body}\n')
            (root / name).chmod(0o755)
        environment = os.environ | {
            "PATH": f"{root / 'bin'}:{HERE / 'mock'}:{os.environ['PATH']}",
            "MOCK_CUDA": driver,
            "MOCK_CARDS": card,
            "INSTALLED": installed,
            "FAILING": failing,
        }
        done = subprocess.run(
            [root / "scripts/quickstart", *flags], env=environment, capture_output=True, text=True
        )
        self.printed = done.stdout + done.stderr
        self.fetched = (root / "fetched").exists()
        self.calls = (root / "calls").read_text()
        self.log = (root / "build/quickstart.log").read_text()
        return done.returncode

    def test_only_a_driver_gets_a_toolkit_and_a_check_before_training(self) -> None:
        self.assertEqual(self.start(), 0, self.printed)
        self.assertTrue(self.fetched)
        self.assertRegex(self.calls, r"(?s)CUDA=ON.*ddpm check.*ddpm train[^\n]* --device cuda")

    def test_only_the_precisions_that_the_card_will_use_are_checked(self) -> None:
        for card, precisions in [("12.0", ["bf16"]), ("7.5", ["fp16", "fp32"])]:
            self.assertEqual(self.start(driver="13.0", card=card), 0, self.printed)
            checks = [line for line in self.calls.splitlines() if line.startswith("ddpm check")]
            self.assertEqual([line.split()[-1] for line in checks], precisions)

    def test_a_toolkit_that_suits_is_used(self) -> None:
        self.assertEqual(self.start(installed="12.6.85"), 0, self.printed)
        self.assertFalse(self.fetched)
        self.assertIn("Using CUDA 12.6.85", self.printed)

    def test_a_toolkit_too_new_for_the_driver_is_passed_over(self) -> None:
        self.assertEqual(self.start(installed="13.0.88"), 0, self.printed)
        self.assertRegex(self.printed, r"(?s)13.0 is too new.*Using CUDA 12.4")

    def test_declining_stops(self) -> None:
        self.assertEqual(self.start("--no-fetch"), 1)
        self.assertFalse(self.fetched)
        self.assertNotIn("--build", self.calls)

    def test_the_cpu_can_be_asked_for(self) -> None:
        self.assertEqual(self.start("--cpu", driver=""), 0, self.printed)
        self.assertRegex(self.calls, r"(?s)CUDA=OFF.*ddpm train[^\n]* --device cpu")
        self.assertNotIn("ddpm check", self.calls)

    def test_trouble_with_the_gpu_never_leads_to_the_cpu(self) -> None:
        for driver, failing in [("", ""), ("12.4", "fetch"), ("12.4", "check")]:
            with self.subTest(driver=driver, failing=failing):
                self.assertEqual(self.start(driver=driver, failing=failing), 1)
                self.assertIn("quickstart --cpu", self.printed)
                self.assertNotIn("ddpm train", self.calls)

    def test_the_builds_output_goes_to_the_log(self) -> None:
        self.start()
        self.assertIn("\n500\n", self.log)
        self.assertLess(len(self.printed.splitlines()), 20)

    def test_a_failure_shows_the_end_of_the_log(self) -> None:
        self.assertEqual(self.start(failing="build"), 1)
        self.assertRegex(self.printed, r"\n999\n1000\n.*quickstart.log")
        self.assertNotIn("\n500\n", self.printed)


if __name__ == "__main__":
    unittest.main()
