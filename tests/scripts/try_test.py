"""scripts/try, on the simulator. DDPM_BUILD names the build's folder."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from lib.starters import kernel_names, starter_for  # noqa: E402


class Try(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_try(self, *arguments):
        return subprocess.run(
            [ROOT / "scripts/try", *arguments],
            cwd=self.folder,
            env=os.environ | {"DDPM_CACHE_DIR": str(self.folder / "cache")},
            capture_output=True,
            text=True,
        )

    def try_text(self, text, *flags):
        (self.folder / "mine.cu").write_text(text)
        return self.run_try("mine.cu", "--simulate", *flags)

    def test_every_kernel_has_a_starter(self):
        self.assertGreater(len(kernel_names()), 40)
        for kernel in kernel_names():
            self.assertIn("register_variant", starter_for(kernel))

    def test_a_new_file_is_right_and_an_ignored_operand_is_named(self):
        self.assertEqual(self.run_try("--new", "eps_mse").returncode, 0)
        self.assertIn("is there already", self.run_try("--new", "eps_mse").stderr)
        text = (self.folder / "eps_mse.cu").read_text()
        done = self.try_text(text)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        for part in ("mine is right against float64", "packed", "sectors", "registers"):
            self.assertIn(part, done.stdout)
        done = self.try_text(text.replace("args.weights[args.t[image]]", "1"))
        self.assertEqual(done.returncode, 1, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"mine is WRONG: on .*element \d+ is")

    def test_a_variant_trains_a_model(self):
        training = (
            "-- train --data /usr/share/datasets/fashion-mnist --size 4 --batch 1 --steps 1 "
            "--channels 1 --model micro.json --preview-every 0 --eval-every 0 --json "
            "--variant eps_mse=mine --out run"
        )
        (self.folder / "micro.json").write_text(
            '{"block_out_channels": [8], "norm_num_groups": 4, "layers_per_block": 1,'
            '"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}'
        )
        # A loss that no other variant would give.
        text = starter_for("eps_mse").replace("weight * sums[0]", "16 * 123")
        done = self.try_text(text, *training.split())
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(json.loads(done.stdout)["loss"], 123)

    def test_the_other_kinds_of_starter_are_right(self):
        kernels = os.environ.get("DDPM_TRIED", "group_norm,add_row,conv_data_gradient,attention")
        for kernel in kernel_names() if kernels == "all" else kernels.split(","):
            with self.subTest(kernel):
                done = self.try_text(starter_for(kernel), "--precision", "bf16")
                self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_a_variant_that_serves_nothing_fails(self):
        text = starter_for("matmul").replace("call.problem.join == 0", "call.problem.m < 0")
        done = self.try_text(text, "--product", "8,8,8")
        self.assertEqual(done.returncode, 1)
        self.assertIn("serves none", done.stdout)


if __name__ == "__main__":
    unittest.main()
