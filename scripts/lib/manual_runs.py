"""Runs the manual's `build/ddpm` commands for check-docs, shortened and on small inputs."""

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from lib.pages import MANUAL, ROOT, shell_blocks

GOLDEN = ROOT / "tests/golden"
FASHION = "/usr/share/datasets/fashion-mnist"

# A command is left out if it contains one of these.
SKIPPED = {
    "--device cuda": "needs a GPU",
    "mpirun": "needs eight processes",
    "cifar-10-batches-bin": "needs CIFAR-10",
    "--model cifar ": "needs the model that was trained on CIFAR-10",
}

HUB_STAND_INS = {
    "google/ddpm-cifar10-32": GOLDEN / "cases/defaults/model",
    "stabilityai/sd-vae-ft-mse": GOLDEN / "latent/dit",
}


def commands(page: Path) -> Iterator[list[str]]:
    for block in shell_blocks(page):
        for line in block.replace("\\\n", " ").splitlines():
            if "build/ddpm " in line and not any(text in line for text in SKIPPED):
                yield shlex.split(line, comments=True)


def shortened(words: list[str]) -> list[str]:
    """Appends flags, since the last of a kind wins."""
    flags = {
        "train": ["--steps", "2", "--batch", "2", "--preview-every", "0", "--eval-every", "0"],
        "sample": ["--steps", "3", "--count", "2"],
        "eval": ["--count", "8"],
        "bench": ["--batch", "1", "--runs", "1", "--steps", "1", "--size", "8", "--large", "1"],
    }.get(words[1], [])
    if words[1] == "train" and "--size" in words:
        flags += ["--size", "16"]
    if words[1] == "bench" and "--shape" in words:
        flags += ["--shape", "8x8", "--model", "tiny"]
    if "fd" in words or "copies" in words:
        flags += ["--features", str(GOLDEN / "dinov2")]
    return [str(HUB_STAND_INS.get(word, word)) for word in words] + flags


def run(words: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    offline = {"HF_HUB_OFFLINE": "1", "DDPM_CACHE_DIR": str(folder.parent / "cache")}
    line = " ".join(word if word == ">" else shlex.quote(word) for word in words)
    return subprocess.run(
        line, shell=True, cwd=folder, env=os.environ | offline, capture_output=True, text=True
    )


def make_inputs(folder: Path) -> None:
    """The files that the manual names but does not make."""

    def ddpm(arguments: str) -> None:
        done = run(["build/ddpm", *arguments.split()], folder)
        if done.returncode != 0:
            raise RuntimeError(f"ddpm {arguments} failed:\n{done.stderr}")

    folder.mkdir(parents=True)
    (folder / "build").symlink_to(ROOT / "build")
    ddpm(f"data --data {FASHION} --count 128 --out clothes/")
    for out, size in ("large/", 8), ("small/", 4), ("cells/", 8), ("fields.npy", 8):
        ddpm(f"data --data clothes --size {size} --count 128 --pick first --out {out}")
    ddpm("data --data small --count 2 --out new-photos/")
    ddpm("data --data clothes --size 32 --channels 3 --count 16 --out any-tools.npz")
    ddpm("data --data clothes --size 16 --channels 3 --count 128 --out photos/")
    for index, file in enumerate(sorted((folder / "photos").glob("*.png"))):
        class_folder = file.parent / ("roses", "tulips")[index % 2]
        class_folder.mkdir(exist_ok=True)
        file.rename(class_folder / file.name)
    cells = sorted((folder / "cells").glob("*.png"))
    rows = [f"{file.name},{index % 9},{index % 40}\n" for index, file in enumerate(cells)]
    (folder / "cells/metadata.csv").write_text("file_name,radius,dose\n" + "".join(rows))
    for data, out in ("clothes", "run"), ("photos", "mine"):
        ddpm(f"train --data {data} --steps 2 --batch 2 --preview-every 0 --out {out}")


def failed_manual_commands(folder: Path) -> Iterator[str]:
    """Each page starts with a copy of the inputs, without the models that it trains itself."""
    make_inputs(folder / "inputs")
    for page in MANUAL:
        lines = list(commands(page))
        if not lines:
            continue
        start = time.monotonic()
        own = shutil.copytree(folder / "inputs", folder / page.stem, symlinks=True)
        for model in "run", "mine":
            if any(f" --out {model} " in f"{' '.join(words)} " for words in lines):
                shutil.rmtree(own / model)
        for words in map(shortened, lines):
            done = run(words, own)
            if done.returncode != 0:
                yield f"{page}: a command failed:\n{done.args}\n{done.stdout}{done.stderr}"
        print(f"{page.name}: {len(lines)} commands, {time.monotonic() - start:.0f} s", flush=True)
