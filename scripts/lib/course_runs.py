"""Runs the course for check-docs: the chapters' commands, and each exercise and its solution."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lib.pages import CHAPTERS, COURSE, ROOT, shell_blocks


def failed_chapter_commands(folder: Path) -> Iterator[str]:
    """They share one folder, since a chapter may use what an earlier one wrote."""
    folder.mkdir()
    for name in ("build", "docs", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    for chapter in CHAPTERS:
        for code in shell_blocks(chapter):
            start = time.monotonic()
            done = subprocess.run(["bash", "-ec", code], cwd=folder, capture_output=True, text=True)
            print(f"course/{chapter.name}: {time.monotonic() - start:.0f} s", flush=True)
            if done.returncode != 0:
                yield f"{chapter}: a command failed:\n{code}{done.stdout}{done.stderr}"


def wrong_verdicts(number: str) -> list[str]:
    start = time.monotonic()
    faults = []
    for flags, verdict in ((["--solution"], "is solved."), ([], "is not solved yet.")):
        command = [str(ROOT / "scripts/exercise"), number, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if verdict not in done.stdout:
            faults.append(
                f"{' '.join(command)} did not say '{verdict}':\n{done.stdout}{done.stderr}"
            )
    print(f"exercise {number}: {time.monotonic() - start:.0f} s", flush=True)
    return faults


def failed_exercises() -> Iterator[str]:
    simulated = []
    for file in sorted((COURSE / "exercises").iterdir()):
        number = file.name.split("_")[0]
        if file.suffix == ".cu" or (ROOT / f"tests/course/chapter{number}.cu").exists():
            simulated.append(number)
        else:  # These run alone, since they build in build/ and take no lock.
            yield from wrong_verdicts(number)
    with ThreadPoolExecutor(2) as pool:
        for faults in pool.map(wrong_verdicts, simulated):
            yield from faults
