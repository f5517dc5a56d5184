"""Which CUDA toolkit suits a machine's driver, cards and compiler."""

import os
import re
import subprocess
from dataclasses import dataclass

Version = tuple[int, int]

OLDEST_CARD = (7, 5)
FIRST_BLACKWELL = (10, 0)


class Unsuitable(Exception):
    """The message is for the user."""


@dataclass(frozen=True)
class Machine:
    driver: Version  # the newest CUDA that the driver was released with
    cards: tuple[Version, ...]  # compute capabilities
    gxx: int


@dataclass(frozen=True)
class Toolkit:
    version: Version
    newest_gxx: int
    newest_card: Version | None  # None: later cards run its PTX


# Those that the project is known to compile with, oldest first.
TOOLKITS = (
    Toolkit((12, 4), newest_gxx=13, newest_card=(9, 0)),
    Toolkit((12, 8), newest_gxx=14, newest_card=(12, 0)),
    Toolkit((13, 0), newest_gxx=15, newest_card=None),
)


def parse_version(text: str) -> Version:
    if not (found := re.fullmatch(r"(\d+)\.(\d+)(\.\d+)*", text.strip())):
        raise ValueError(f"'{text}' is no version")
    return int(found[1]), int(found[2])


def show(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def ask(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unsuitable(f"{command[0]} was not found") from None
    if done.returncode != 0:
        raise Unsuitable(f"{command[0]} failed: {(done.stdout + done.stderr).strip()}")
    return done.stdout


def this_machine() -> Machine:
    driver = re.search(r"CUDA (?:UMD )?Version *: *(\d+\.\d+)", ask("nvidia-smi"))
    if not driver:
        raise Unsuitable("nvidia-smi names no CUDA version, so the driver lacks its CUDA part")
    # Older drivers cannot list capabilities.
    if parse_version(driver[1]) < (12, 0):
        raise Unsuitable(f"the driver is for CUDA {driver[1]}: install release 525 or later")
    listing = ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    gxx = ask(os.environ.get("CUDAHOSTCXX", "g++"), "-dumpversion")
    return Machine(
        driver=parse_version(driver[1]),
        cards=tuple(parse_version(card) for card in re.findall(r"\d+\.\d+", listing)),
        gxx=int(gxx.split(".")[0]),
    )


def newest_card(machine: Machine) -> Version:
    if not machine.cards:
        raise Unsuitable("nvidia-smi lists no GPU")
    if (card := max(machine.cards)) < OLDEST_CARD:
        raise Unsuitable(f"the GPU has capability {show(card)}, and 7.5 (Turing) is the least")
    return card


def objection_to_installed(version: Version, machine: Machine) -> str | None:
    """Why a toolkit that compiles here would make a program that cannot run here."""
    card = newest_card(machine)
    # Within a major version, any driver runs machine code from any toolkit.
    if version[0] > machine.driver[0]:
        return f"CUDA {show(version)} is too new for a driver of CUDA {show(machine.driver)}"
    if card >= FIRST_BLACKWELL and version < (12, 8):
        return f"CUDA {show(version)} is too old for a GPU of capability {show(card)}"
    return None


def objection(toolkit: Toolkit, machine: Machine) -> str | None:
    name, card = f"CUDA {show(toolkit.version)}", newest_card(machine)
    if toolkit.newest_card and card > toolkit.newest_card:
        return f"{name} is too old for a GPU of capability {show(card)}"
    if machine.gxx > toolkit.newest_gxx:
        return f"{name} needs g++ {toolkit.newest_gxx} or older (set CUDAHOSTCXX to one)"
    return objection_to_installed(toolkit.version, machine)


def choose(machine: Machine) -> Version:
    """The newest toolkit that is not ahead of the driver, or else the least ahead."""
    objections = {toolkit.version: objection(toolkit, machine) for toolkit in TOOLKITS}
    suitable = [version for version, reason in objections.items() if reason is None]
    if not suitable:
        raise Unsuitable("; ".join(filter(None, objections.values())))
    return max((version for version in suitable if version <= machine.driver), default=suitable[0])
