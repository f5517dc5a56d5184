"""Where NVIDIA's libraries and tools lie on a machine that did not build the program."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from lib.report import Report

ROOT = Path(__file__).resolve().parents[2]


def libraries_of(program: Path) -> dict[str, Path | None]:
    """Every shared library that `program` loads as it starts; None for one that is not found."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    pairs = re.findall(r"^\s*(\S+) => (?:not found|(.+) \(0x\w+\))$", listing, re.MULTILINE)
    return {name: Path(path) if path else None for name, path in pairs}


def missing_libraries(program: Path) -> list[str]:
    return [name for name, path in libraries_of(program).items() if path is None]


def library_folders() -> list[Path]:
    """Those of this Python's NVIDIA wheels, which PyTorch brings, and then the toolkits'."""
    wheels = importlib.util.find_spec("nvidia")
    homes = (wheels.submodule_search_locations or []) if wheels else []
    folders = [folder for home in homes for folder in sorted(Path(home).glob("*/lib"))]
    return folders + sorted(Path("/usr/local").glob("cuda*/lib64"))


def make_loadable(program: Path, report: Report) -> bool:
    if missing_libraries(program):
        # All of them, because cuDNN opens cuBLAS and NVRTC only when it needs them.
        folders = [os.environ.get("LD_LIBRARY_PATH"), *map(str, library_folders())]
        path = os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        (report.folder / "environment.sh").write_text(
            f"export LD_LIBRARY_PATH={shlex.quote(path)}\n"
        )
    if missing := missing_libraries(program):
        advice = "run this with PyTorch's Python, or set LD_LIBRARY_PATH"
        report.judge(False, f"{', '.join(missing)} not found: {advice}")
    return not missing


def find_sanitizer(report: Report, rehearsing: bool) -> Path:
    """Fetches compute-sanitizer if the machine has none."""
    fetched = ROOT / ".cuda/sanitizer/bin"
    places = f"{os.environ['PATH']}:/usr/local/cuda/bin:{fetched}"
    if found := shutil.which("compute-sanitizer", path=places):
        return Path(found)
    report.note("There is no compute-sanitizer. Fetching it, about 10 MB.")
    version = ["--cuda", "13.0"] if rehearsing else []  # otherwise the driver decides
    report.run(ROOT / "scripts/fetch-cuda", "--sanitizer", *version)
    return fetched / "compute-sanitizer"
