"""Loads the engine so that the rest of the process keeps working, whatever is imported after it.

A process holds one library of each name, and the first to ask for it chooses the copy. The engine
is built against the system's. But PyTorch needs the NVIDIA libraries that pip gave it, and a Python
from conda needs its own OpenSSL, C++ library and many more. So those copies are loaded first.
"""

import ctypes
import importlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path


def require_suitable_cpu(check: Path) -> None:
    ask = ctypes.CDLL(str(check)).ddpm_cpu_refusal
    ask.restype = ctypes.c_char_p
    if refusal := ask():
        raise ImportError(f"ddpm {refusal.decode()} pip's -C cmake.define.DDPM_NATIVE=OFF")


def nvidia_libraries() -> list[Path]:
    packages = importlib.util.find_spec("nvidia")
    return [
        library
        for folder in (packages and packages.submodule_search_locations) or []
        for name in ("libcublasLt", "libcudnn", "libnccl")
        for library in Path(folder).glob(f"*/lib/{name}.so.*")
    ]


def loaded_files() -> set[Path]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return {Path(path) for path in re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)}


def trace_loading(module: Path, *options: str) -> tuple[dict[str, Path], list[tuple[Path, Path]]]:
    """Asks the system's loader, as ldd does, what `module` needs, directly or not. Returns the copy
    of each name, and each copy that is too old for another, with that other."""
    loader = next(path for path in loaded_files() if path.name.startswith(("ld-", "ld64.")))
    traced = subprocess.run(
        [loader, *options, module],
        env=os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    said = os.fsdecode(traced.stdout)
    copies = re.findall(r"^\t(\S+) => (/.*) \(0x", said, re.MULTILINE)
    clashes = re.findall(r": (/.*): version \S+ not found \(required by (.*)\)", said)
    return {name: Path(path) for name, path in copies}, [(Path(a), Path(b)) for a, b in clashes]


def is_older(library: Path, other: Path) -> bool:
    """By the numbers after ".so", where both files have more than their shared name gives."""
    own, others = (
        [int(number) for number in re.findall(r"\d+", path.resolve().name.partition(".so")[2])]
        for path in (library, other)
    )
    return len(own) > 1 and own < others


def interpreters_libraries(module: Path, folder: Path) -> list[Path]:
    """What to load before `module`: the copies in the interpreter's `folder` of all that it needs.
    Before them comes the system's copy of any that is too old there, or that does not suit a
    library which is loaded already."""
    names = {path.name for path in folder.glob("lib*.so.*")}
    if folder == Path("/usr/lib") or all(name.startswith("libpython") for name in names):
        return []
    systems, _ = trace_loading(module)
    shared = names & systems.keys()
    loaded = {
        name: path
        for path in loaded_files()
        for name in shared
        if f"{path.name}.".startswith(f"{name}.")
    }
    shared -= loaded.keys()
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    passed_over = {name for name in shared if is_older(folder / name, systems[name])}
    while True:
        first = [path for name, path in reversed(systems.items()) if name in passed_over]
        preloaded = os.pathsep.join(map(str, [*loaded.values(), *first]))
        copies, clashes = trace_loading(module, "--library-path", search, "--preload", preloaded)
        causes = {old.name if old.name in shared - passed_over else by.name for old, by in clashes}
        if causes & shared <= passed_over:
            return first + [path for path in copies.values() if path.parent == folder]
        passed_over |= causes & shared


def load_engine() -> None:
    engine = importlib.util.find_spec("._core", __package__)
    if engine is None or engine.origin is None:
        raise ImportError("this is ddpm's source, without its engine: install it with pip")
    module, folder = Path(engine.origin), Path(sys.base_prefix, "lib")
    require_suitable_cpu(module.with_name("libcpu_check.so"))
    for library in interpreters_libraries(module, folder) + nvidia_libraries():
        ctypes.CDLL(str(library))
    try:
        importlib.import_module(engine.name)
    except ImportError as error:
        old, has_clash, _ = str(error).partition(": version ")
        if not has_clash or Path(old).resolve().parent != folder.resolve():
            raise
        cause = "That library was loaded already, and is older than the system's"
        raise ImportError(f"{error}. {cause}: update it, or import ddpm first") from None


load_engine()
