"""One archive that runs gpu-check on Ubuntu 24.04 with only NVIDIA's libraries and PyTorch."""

import gzip
import lzma
import math
import os
import re
import shutil
import struct
import subprocess
import tarfile
import tempfile
from pathlib import Path

from lib.gpu_checks import DEVICE_TESTS
from lib.nvidia_paths import libraries_of
from lib.report import CommandFailed, Report

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path("build-gpu-check")
LABEL = Path("packed.txt")  # only an archive has it
LARGEST = 50 * 2**20
TRAINING_IMAGES = 12_000

SOURCES = ("LICENSE", "docs/gpu-check.md", "scripts", "tests/golden", "tests/peer")
TESTS = [f"{folder}_tests" for folder in (*DEVICE_TESTS, "apps")]
# The other machine has its own.
SYSTEM = re.compile(r"lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s)\.so")
NVIDIA = re.compile(r"lib(cuda|cublas|cudnn|nccl|nvrtc)")
UBUNTU_24_04 = {"GLIBC": (2, 39), "GLIBCXX": (3, 4, 33)}


def build(report: Report, architectures: str) -> None:
    options = {
        "CMAKE_CUDA_ARCHITECTURES": architectures,
        "CMAKE_UNITY_BUILD": "ON",
        # Unlike the newer RUNPATH, an RPATH also serves the libraries' own needs.
        "CMAKE_BUILD_RPATH": "$ORIGIN/lib;$ORIGIN/../lib",
        "CMAKE_EXE_LINKER_FLAGS": "-s -Wl,--disable-new-dtags",
        "DDPM_CUDA": "ON",
        **dict.fromkeys(("DDPM_NATIVE", "DDPM_MPI", "DDPM_VIPS", "DDPM_WERROR"), "OFF"),
        **dict.fromkeys(("DDPM_CSV", "DDPM_HUB"), "OFF"),
    }
    report.run(ROOT / "scripts/install-packages", "build", "data", "test")
    flags = [f"-D{name}={value}" for name, value in options.items()]
    report.run("cmake", "--preset", "default", "-S", ROOT, "-B", ROOT / BUILD, *flags)
    jobs = len(os.sched_getaffinity(0))
    report.run("cmake", "--build", ROOT / BUILD, "--parallel", jobs, "--target", "ddpm", *TESTS)


def copy_first_items(source: Path, target: Path, count: int) -> None:
    """From one gzipped IDX file of bytes to another."""
    with gzip.open(source) as idx:
        magic = idx.read(4)
        length, *item = struct.unpack(f">{magic[3]}I", idx.read(4 * magic[3]))
        count = min(count, length)
        items = idx.read(count * math.prod(item))
    target.write_bytes(gzip.compress(magic + struct.pack(f">{magic[3]}I", count, *item) + items))


def too_new(symbols: str) -> list[str]:
    """The symbol versions in objdump's listing that Ubuntu 24.04 lacks."""
    needs = set(re.findall(r"\b(GLIBC|GLIBCXX)_(\d+(?:\.\d+)+)", symbols))
    return sorted(
        f"{library} {version}"
        for library, version in needs
        if tuple(map(int, version.split("."))) > UBUNTU_24_04[library]
    )


def gather(top: Path, data: Path) -> None:
    def put(source: Path, name: Path | str) -> None:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, top / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, top / name)

    for source in SOURCES:
        put(ROOT / source, source)
    names = ["ddpm", "tests/libfault_library.so", *(f"tests/{test}" for test in TESTS)]
    names += [f"examples/{example.stem}" for example in (ROOT / "apps/examples").iterdir()]
    libraries: dict[str, Path | None] = {}
    for name in names:
        put(ROOT / BUILD / name, BUILD / name)
        libraries |= libraries_of(ROOT / BUILD / name)
    for name, path in libraries.items():
        if not (SYSTEM.match(name) or NVIDIA.match(name)):
            if path is None:
                raise CommandFailed(f"{name} was not found on this machine")
            put(path, BUILD / "lib" / name)
    binaries = [path for path in (top / BUILD).rglob("*") if path.is_file()]
    if lacking := too_new(subprocess.check_output(["objdump", "-p", *binaries], text=True)):
        raise CommandFailed(f"Ubuntu 24.04 lacks {', '.join(lacking)}: pack on an older system")

    (top / "data").mkdir()
    for part in ("images-idx3-ubyte.gz", "labels-idx1-ubyte.gz"):
        copy_first_items(data / f"train-{part}", top / f"data/train-{part}", TRAINING_IMAGES)
        put(data / f"t10k-{part}", f"data/t10k-{part}")
    describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip()
    needs = ", ".join(name for name in libraries if NVIDIA.match(name))
    (top / LABEL).write_text(f"Packed from commit {commit or 'unknown'}. It needs {needs}.\n")


def pack(report: Report, archive: Path, data: Path, architectures: str) -> None:
    report.begin("build")
    report.note(f"This takes some minutes. The log is {report.log}")
    build(report, architectures)
    report.begin("pack")
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch) / "ddpm-gpu-check"
        gather(top, data)
        report.note((top / LABEL).read_text().strip())
        # The programs are mostly the same code, so the window must reach from one to the next.
        largest = max(path.stat().st_size for path in top.rglob("*"))
        xz = {"id": lzma.FILTER_LZMA2, "mf": lzma.MF_HC4, "nice_len": 273, "depth": 24}
        with lzma.open(archive, "wb", filters=[xz | {"dict_size": 2 * largest}]) as packed:
            with tarfile.open(fileobj=packed, mode="w") as tar:
                tar.add(top, top.name)
    size = archive.stat().st_size
    report.judge(size <= LARGEST, f"{archive} has {size / 2**20:.1f} MiB, at most {LARGEST >> 20}")
