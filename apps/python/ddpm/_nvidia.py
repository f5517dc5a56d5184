"""Loads the NVIDIA libraries that pip has installed, before the engine can load the system's.

A process holds one library of each name. PyTorch needs the versions that it came with, and would
fail to import after the engine had loaded older ones.
"""

import ctypes
import importlib.util
from pathlib import Path

_packages = importlib.util.find_spec("nvidia")
for _folder in (_packages and _packages.submodule_search_locations) or []:
    for _name in ("libcublasLt", "libcudnn", "libnccl"):
        for _library in Path(_folder).glob(f"*/lib/{_name}.so.*"):
            ctypes.CDLL(str(_library))
