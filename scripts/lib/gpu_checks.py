"""The parts of gpu-check."""

import importlib.util
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lib.nvidia_paths import find_sanitizer
from lib.report import CommandFailed, Report

ROOT = Path(__file__).resolve().parents[2]
MEMORY_BOUND = "noise_add eps_mse reverse_step group_norm group_norm_backward adam_ema".split()
DEVICE_TESTS = ("backends", "kernels", "engine", "models")

# memcheck reports reads in cuBLAS that never happen. Our kernels have ddpm in their mangled names.
# initcheck watches every kernel, since ours read what the libraries' write.
OUR_KERNELS = ("--kernel-name", "kns=ddpm")
SANITIZERS = {"memcheck": OUR_KERNELS, "racecheck": OUR_KERNELS, "initcheck": ()}


class Checks:
    def __init__(
        self, report: Report, build: Path, data: Path, scratch: Path, rehearsing: bool
    ) -> None:
        self.report = report
        self.judge = report.judge
        self.build = build
        self.data = data
        self.scratch = scratch
        self.rehearsing = rehearsing
        self.device = "cpu" if rehearsing else "cuda"
        self.model = "tiny" if rehearsing else "cifar10"

    def ddpm(self, name: str, job: str, flags: str, *more: object) -> dict[str, Any]:
        words = [self.build / "ddpm", job, "--device", self.device, *flags.split(), *more, "--json"]
        with open(self.scratch / "printed", "w+") as printed:
            self.report.run(*words, stdout=printed)
            printed.seek(0)
            result: dict[str, Any] = json.load(printed)
        self.report.figures(name, result)
        return result

    def train(self, name: str, flags: str) -> dict[str, Any]:
        return self.ddpm(name, "train", flags, "--data", self.data, "--out", self.scratch / name)

    def steps(self, count: int) -> str:
        return f"--steps {max(count // 200, 2) if self.rehearsing else count}"

    def half_precision(self) -> str:
        """A card older than Ampere has only fp16."""
        usual = self.ddpm("precision", "bench", "sample --model tiny --batch 1 --runs 1")
        return "bf16" if usual["precision"] == "bf16" or self.rehearsing else "fp16"

    def gtest(self, folder: str, chosen: str, *wrapper: object, label: str = "") -> None:
        name, results = f"{folder}_tests{label}", self.scratch / "gtest.json"
        results.unlink(missing_ok=True)
        flags = [f"--gtest_filter={chosen}", f"--gtest_output=json:{results}"]
        try:
            self.report.run(*wrapper, self.build / f"tests/{folder}_tests", *flags)
        except CommandFailed as failure:
            self.judge(False, f"{name}: {failure}")
            return
        suites = json.loads(results.read_text())["testsuites"]
        ends = [test["result"] for suite in suites for test in suite["testsuite"]]
        passed = ends.count("COMPLETED")
        # GoogleTest also succeeds when every test skips, or none is chosen.
        self.judge(passed > 0, f"{name}: {passed} passed, {len(ends) - passed} skipped")

    def compare(self, claim: str, *flags: object) -> None:
        if self.rehearsing:
            claim, flags = "ddpm and PyTorch both run", (*flags, "--rehearse")
        command = [sys.executable, ROOT / "scripts/compare", "gpu", *flags]
        passed = self.report.passes(claim, *command, "--program", self.build / "ddpm")
        # If PyTorch did not finish, our own time is still worth having.
        worth_showing = "| " if passed else ("| ", "ddpm took")
        for line in self.report.log.read_text(errors="replace").splitlines():
            if line.startswith(worth_showing):
                self.report.note(line)

    def check(self) -> None:
        self.report.passes("ddpm check", self.build / "ddpm", "check", "--device", self.device)

    def tests(self) -> None:
        for folder in DEVICE_TESTS:
            self.gtest(folder, f"*/{self.device}*:*Nccl*")

    def timing(self) -> None:
        self.compare("a training step meets its target beside PyTorch", "--rows", 1)

    def apps(self) -> None:
        self.gtest("apps", "-Faults.*AnyCall*")

    def sanitizers(self) -> None:
        sanitizer = find_sanitizer(self.report, self.rehearsing)
        for tool, only in SANITIZERS.items():
            wrapper = [sanitizer, "--tool", tool, *only, "--error-exitcode", 1]
            if self.rehearsing:
                wrapper += ["--require-cuda-init", "no", "--report-api-errors", "no"]
            for folder in ("kernels", "engine"):
                self.gtest(folder, f"*/{self.device}*", *wrapper, label=f" under {tool}")

    def quality(self) -> None:
        recipe = f"--model tiny --recipe paper {self.steps(2000)}"
        loss = {"fp32": self.train("fp32", f"{recipe} --precision fp32")["held_out_loss"]}
        half = self.half_precision()
        loss[half] = self.train(half, f"{recipe} --precision {half}")["held_out_loss"]
        self.judge(
            abs(loss[half] / loss["fp32"] - 1) <= 0.02, f"{half} is within 2% of fp32: {loss}"
        )
        model = ["--model", self.scratch / half]
        whole = self.ddpm("loss", "eval", "", *model, "--data", self.data)["loss"]
        self.judge(
            whole <= 0.0445, f"the loss on the whole test split, {whole:.4f}, is 0.0445 or less"
        )
        self.ddpm(
            "samples",
            "sample",
            "--sampler ddim",
            *model,
            "--out",
            self.report.folder / "samples.png",
        )

    def repeats(self, model: str) -> None:
        # The other recipe's decay depends on the last step, which the resumed run changes.
        recipe = f"--model {model} --recipe paper --size 32 --batch 16 --preview-every 0"
        recipe += " --eval-every 0"
        self.train(f"{model}-whole", f"{recipe} --steps 20")
        self.train(f"{model}-streamed", f"{recipe} --steps 20 --stream")
        self.train(f"{model}-resumed", f"{recipe} --steps 7")
        self.train(f"{model}-resumed", "--resume --steps 20")

        def weights(run: str) -> bytes:
            (file,) = self.scratch.glob(f"{model}-{run}/model/*/diffusion_pytorch_model.*")
            return file.read_bytes()

        for run in ("streamed", "resumed"):
            same = weights(run) == weights("whole")
            self.judge(same, f"a {run} run of {model} has the bits of an unbroken one")
        moved = self.train(f"{model}-resumed", "--resume --steps 21 --device cpu --precision fp32")
        self.judge(moved["step"] == 21, "the run goes on on the CPU")

    def repeatability(self) -> None:
        self.repeats(self.model)

    def transformer(self) -> None:
        flags = ["--device", self.device, "--model", "dit-tiny" if self.rehearsing else "dit-s"]
        self.report.passes("ddpm check", self.build / "ddpm", "check", *flags, "--batch", 2)
        self.repeats("dit-tiny")

    def autoencoder(self) -> None:
        import numpy as np  # only this part needs it

        from lib.random_autoencoder import write_autoencoder

        side = 64 if self.rehearsing else 256
        folder, data, given = (self.scratch / name for name in ("vae", "all.npy", "two.npy"))
        write_autoencoder(folder)
        pictures = np.random.default_rng(0).uniform(-1, 1, (16, 3, side, side)).astype(np.float32)
        np.save(data, pictures)
        np.save(given, pictures[:2])
        flags = "--model dit-tiny --batch 4 --steps 2 --preview-every 0 --eval-every 0"
        paths = ["--autoencoder", folder, "--data", data, "--out", self.scratch / "latent"]
        model = self.ddpm("latent", "train", flags, *paths)["model"]

        def redrawn(flags: str) -> Any:
            """Encoded, taken through two steps, and decoded."""
            paths = ["--model", model, "--image", given, "--out", self.scratch / "redrawn.npy"]
            self.ddpm(
                "redrawn", "sample", f"--sampler ddim --steps 20 --strength 0.1 {flags}", *paths
            )
            return np.load(self.scratch / "redrawn.npy")

        plainly = "--device cpu --variant all=plain --precision"
        expected = redrawn(f"{plainly} fp32")

        def error_of(flags: str) -> float:
            return float(np.linalg.norm(redrawn(flags) - expected) / np.linalg.norm(expected))

        limits = {"fp32": 1e-4}  # as for a whole step in `ddpm check`
        if self.half_precision() == "bf16":  # a card without it decodes in fp32
            # Random weights magnify rounding, so the plain kernels' own error sets the limit.
            limits["bf16"] = 2 * error_of(f"{plainly} bf16")
        for precision, limit in limits.items():
            error = error_of(f"--precision {precision}")
            claim = f"pictures in {precision} err by {error:.1e}, at most {limit:.1e}"
            self.judge(error <= limit, claim)
        timed = self.ddpm("decode", "bench", f"decode --size {side} --profile", "--model", folder)
        self.report.note(f"decoding a picture of {side} pixels takes {timed['ms']:.3f} ms")

    def speed(self) -> None:
        flags = f"--model {self.model} --size 32 --channels 3"
        cold = self.ddpm("bench-cold", "bench", f"train {flags} --runs 1")["first_step_s"]
        step = self.ddpm("bench-train", "bench", f"train {flags} --profile")
        self.report.note(f"a step takes {step['ms']:.3f} ms; the first start took {cold:.1f} s")
        self.judge(step["gib"] <= 3.5, f"peak memory, {step['gib']:.2f} GiB, is 3.5 or less")
        self.judge(
            step["first_step_s"] <= 5,
            f"the first step, at {step['first_step_s']:.1f} s, is within 5",
        )
        for choice in ("--no-overlap", "--variant all=plain"):
            other = self.ddpm("bench" + choice.split()[0], "bench", f"train {flags} {choice}")
            self.report.note(f"with {choice}: {other['ms']:.3f} ms")
        for batch in (1, 256):
            self.ddpm(f"bench-sample-{batch}", "bench", f"sample {flags} --batch {batch} --profile")
        # The difference of two runs leaves out what every run spends on starting and ending.
        seconds: list[float] = []
        taken: list[int] = []
        for count in (200, 200, 2000):
            start = time.perf_counter()
            name = f"real-{len(taken)}"
            taken.append(
                self.train(
                    name,
                    f"{flags} {self.steps(count)} --save-every 4000 --preview-every 4000 --eval-every 4000",
                )["step"]
            )
            seconds.append(time.perf_counter() - start)
        share = 1e3 * (seconds[2] - seconds[1]) / (taken[2] - taken[1]) / step["ms"]
        self.judge(
            share <= 1.03, f"ddpm train takes {share:.3f} of the benchmark's time, at most 1.03"
        )

    def kernels(self) -> None:
        rows = self.ddpm("bench-kernels", "bench", f"kernels --model {self.model}")["kernels"]
        for name in MEMORY_BOUND:
            large = [row for row in rows if (row["kernel"], row["inputs"]) == (name, "large")]
            share = next(row for row in large if row["chosen"])["share_of_copy"]
            self.judge(share >= 0.8, f"{name} reaches {share:.0%} of a copy, at least 80%")

    def peer(self) -> None:
        chart = ["--chart", self.report.folder / "step.png"]
        if not importlib.util.find_spec("matplotlib"):
            self.report.note("There is no matplotlib, so no chart is drawn.")
            chart = []
        self.compare("every row meets its target beside PyTorch", *chart)

    def recipes(self) -> None:
        seconds, batch, count = (4, 4, 4) if self.rehearsing else (120, 128, 1000)
        quiet = "--preview-every 0 --eval-every 0 --save-every 1000000 --no-flip"
        for recipe in ("paper", "fast"):
            flags = f"--model small --recipe {recipe} --batch {batch} {quiet}"
            # A decay must know its last step, so a short run says how many fit. The first run
            # also times the plans.
            self.train(f"{recipe}-plans", f"{flags} --steps 1")
            trial = self.train(f"{recipe}-trial", f"{flags} {self.steps(1000)}")
            steps = max(round(seconds * trial["images_per_second"] / batch), 1)
            run = self.train(recipe, f"{flags} --steps {steps}")
            samples = self.report.folder / f"{recipe}.npz"
            sampler = f"--sampler ddim --steps 20 --spacing trailing --count {count}"
            self.ddpm(
                f"{recipe}-samples", "sample", sampler, "--model", run["model"], "--out", samples
            )
            taken = steps * batch / run["images_per_second"]
            self.report.note(f"{recipe} took {steps} steps in {taken:.0f} s, and drew {samples}")


PARTS: dict[str, Callable[[Checks], None]] = {
    part.__name__: part
    for part in (
        Checks.check,
        Checks.tests,
        Checks.timing,
        Checks.apps,
        Checks.sanitizers,
        Checks.quality,
        Checks.repeatability,
        Checks.transformer,
        Checks.autoencoder,
        Checks.speed,
        Checks.kernels,
        Checks.peer,
        Checks.recipes,
    )
}
