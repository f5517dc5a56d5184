"""gpu-check's deadlines and verdicts, and the pieces of its archive."""

import contextlib
import gzip
import io
import json
import struct
import sys
import tempfile
import time
import unittest
from pathlib import Path

from lib import pack
from lib.gpu_checks import Checks
from lib.report import Report


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.report = Report(self.folder)

    def summary(self) -> str:
        return (self.folder / "summary.txt").read_text()


class Deadlines(InFolder):
    def test_a_command_that_hangs_is_ended_with_its_children_and_keeps_its_output(self) -> None:
        late = self.folder / "late"
        self.report.begin("slow", deadline=1)
        script = f"expr 6 '*' 7; (sleep 2; touch '{late}') & sleep 100"
        self.assertFalse(self.report.passes("it ends", "sh", "-c", script))
        self.assertIn("FAILED it ends: stopped after 1 s", self.summary())
        self.assertIn("\n42\n", (self.folder / "slow.log").read_text())
        time.sleep(2)
        self.assertFalse(late.exists())

    def test_the_next_part_has_its_own_time(self) -> None:
        self.report.begin("late", deadline=0)
        self.assertFalse(self.report.passes("first", "true"))
        self.report.begin("next", deadline=100)
        self.assertTrue(self.report.passes("second", "true"))
        self.assertEqual(self.report.failed, ["first: no time was left for it"])


class Verdicts(InFolder):
    def judge(self, *ends: str, status: int = 0) -> str:
        results = json.dumps({"testsuites": [{"testsuite": [{"result": end} for end in ends]}]})
        program = self.folder / "tests/kernels_tests"
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f"#!{sys.executable}\nimport sys\n"
            f"print({results!r}, file=open(sys.argv[2].split(':', 1)[1], 'w'))\nsys.exit({status})"
        )
        program.chmod(0o755)
        Checks(self.report, self.folder, self.folder, self.folder, False).gtest("kernels", "*")
        return self.summary().splitlines()[-1]

    def test_tests_count_only_if_some_ran_and_none_failed(self) -> None:
        self.assertRegex(self.judge("COMPLETED", "SKIPPED"), "^ok .*1 passed, 1 skipped")
        self.assertRegex(self.judge("SKIPPED", "SKIPPED"), "^FAILED .*0 passed, 2 skipped")
        self.assertRegex(self.judge("COMPLETED", status=1), "^FAILED .*status 1")

    def test_a_card_without_bf16_is_asked_for_fp16(self) -> None:
        answer = json.dumps({"precision": "fp32", "held_out_loss": 0.04, "loss": 0.04})
        program = self.folder / "ddpm"
        program.write_text(f"#!/bin/sh\ncase $* in *bf16*) exit 1 ;; esac\necho '{answer}'")
        program.chmod(0o755)
        Checks(self.report, self.folder, self.folder, self.folder, False).quality()
        self.assertRegex(self.summary(), "ok .*fp16 is within 2%")


class Archive(InFolder):
    def test_the_first_images_make_a_whole_idx_file(self) -> None:
        def idx(count: int) -> bytes:
            return b"\0\0\x08\x03" + struct.pack(">3I", count, 2, 3) + bytes(range(6 * count))

        source, target = self.folder / "all.gz", self.folder / "part.gz"
        source.write_bytes(gzip.compress(idx(5)))
        for asked, kept in [(2, 2), (9, 5)]:
            pack.copy_first_items(source, target, asked)
            self.assertEqual(gzip.decompress(target.read_bytes()), idx(kept))

    def test_symbols_that_ubuntu_lacks_are_named(self) -> None:
        needs = "GLIBC_2.4 GLIBC_2.39 GLIBC_2.41 GLIBCXX_3.4.9 GLIBCXX_3.4.34 GLIBC_PRIVATE"
        self.assertEqual(pack.too_new(needs), ["GLIBC 2.41", "GLIBCXX 3.4.34"])


if __name__ == "__main__":
    unittest.main()
