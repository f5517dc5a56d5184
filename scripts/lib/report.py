"""Runs commands for gpu-check, and writes each result down as soon as it is known."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path
from typing import IO, Any


class CommandFailed(Exception):
    pass


class Report:
    """Fills `folder` with summary.txt, figures.jsonl and one log for each part."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.failed: list[str] = []
        self.start = time.monotonic()
        self.log = folder / "start.log"
        self.deadline: float | None = None

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def append(self, name: str, line: str) -> None:
        with open(self.folder / name, "a") as file:
            print(line, file=file)

    def say(self, line: str) -> None:
        print(line, flush=True)
        self.append("summary.txt", line)

    def begin(self, part: str, deadline: float | None = None) -> None:
        """`deadline` is in seconds from the start of the report."""
        self.say(f"== {part} (at {self.seconds():.0f} s)")
        self.log, self.deadline = self.folder / f"{part}.log", deadline
        self.log.write_text("")

    def note(self, line: str) -> None:
        self.say(f"       {line}")

    def judge(self, passed: bool, claim: str) -> None:
        self.say(f"{'ok    ' if passed else 'FAILED'} {claim}")
        if not passed:
            self.failed.append(claim)

    def figures(self, name: str, values: dict[str, Any]) -> None:
        self.append("figures.jsonl", json.dumps({"name": name, **values}))

    def run(self, *words: object, stdout: IO[str] | None = None) -> None:
        """Output goes to the part's log. The deadline ends the command and all that it started."""
        command = [str(word) for word in words]
        limit = None if self.deadline is None else self.deadline - self.seconds()
        if limit is not None and limit <= 0:
            raise CommandFailed("no time was left for it")
        with open(self.log, "a") as log:
            print("+", shlex.join(command), file=log, flush=True)
            process = subprocess.Popen(
                command, stdout=stdout or log, stderr=log, start_new_session=True
            )
            try:
                status = process.wait(limit)
            except subprocess.TimeoutExpired:
                raise CommandFailed(f"stopped after {limit:.0f} s, see {self.log}") from None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)  # a hung GPU can keep a process from dying
        if status != 0:
            raise CommandFailed(f"status {status}, see {self.log}")

    def passes(self, claim: str, *words: object) -> bool:
        try:
            self.run(*words)
        except (CommandFailed, OSError) as failure:
            self.judge(False, f"{claim}: {failure}")
            return False
        self.judge(True, claim)
        return True
