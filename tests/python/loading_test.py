"""Importing beside an interpreter that has libraries of its own, and on too old a CPU."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import ddpm
import pytest

PACKAGE = Path(ddpm.__file__).parent


def build_library(path, versions, needs=()):
    """It has a function for each of its `versions`, and `needs` other libraries' in a version."""
    path.parent.mkdir(exist_ok=True)
    name = path.name.partition(".")[0]
    source = "".join(f"void {name}_{v}() {{}}" for v in versions)
    for i, (other, version) in enumerate(needs):
        function = f"{other.partition('.')[0]}_{version}"
        source += f"void {function}(); void use_{i}() {{ {function}(); }}"
    script = path.with_name("versions")
    script.write_text("".join(f"{name}_V{v} {{ global: {name}_{v}; }};" for v in versions))
    flags = f"-Wl,-soname,{path.name},--version-script,{script},-rpath,{path.parent}"
    command = ["c++", "-shared", "-fPIC", flags, "-o", path, "-xc", "-", "-xnone"]
    others = [path.with_name(other) for other, _ in needs]
    subprocess.run(command + others, input=source.encode(), check=True)


def run_python(code, **options):
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize(
    ("own_version", "loaded_first", "expected"),
    [
        (3, "", {"own/libhash.so.3", "own/libtls.so.3"}),
        (1, "", {"system/libhash.so.3", "own/libtls.so.3"}),
        (3, "system/libhash.so.3", {"system/libhash.so.3", "system/libtls.so.3"}),
    ],
)
def test_the_interpreters_copies_are_taken_unless_they_cannot_serve(
    tmp_path, own_version, loaded_first, expected
):
    for place, version in ("system", 2), ("own", own_version):
        build_library(tmp_path / place / "libhash.so.3", range(1, version + 1))
        build_library(tmp_path / place / "libtls.so.3", [1], [("libhash.so.3", version)])
    module = tmp_path / "system/module.so"
    build_library(module, [1], [("libhash.so.3", 2), ("libtls.so.3", 1)])
    code = f"""
from ddpm._loading import *
if "{loaded_first}":
    ctypes.CDLL("./{loaded_first}")
for library in interpreters_libraries(Path("{module}"), Path("{tmp_path}/own")) + ["{module}"]:
    ctypes.CDLL(library)
print(*(path.relative_to("{tmp_path}") for path in loaded_files() if "{tmp_path}" in str(path)))
"""
    assert set(run_python(code, cwd=tmp_path).split()) == expected | {"system/module.so"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="XOP is of x86-64")
def test_a_build_for_another_cpu_is_an_import_error(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "ddpm", ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "ddpm/_core.so").write_text("loading this would be the fault")
    source = Path(__file__).parents[2] / "apps/cpu_check.cpp"
    check = tmp_path / "ddpm/libcpu_check.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-mxop", "-DDDPM_ONLY_ANSWERS", source, "-o", check])
    code = "try:\n import ddpm\nexcept ImportError as error:\n print(error)"
    assert "built for a CPU with XOP" in run_python(code, cwd=tmp_path)
