"""NVIDIA's packages from conda-forge, for a machine that has no conda."""

import asyncio
import site
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

CLIENT = "py-rattler==0.30.0"
# conda's own libstdc++, libgomp and zlib are left out: they would shadow the system's.
NVIDIA_PREFIXES = ("cuda-", "libcu", "libnv")


class CondaForge:
    """Keeps its client and its downloads in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.cache = folder / "cache"
        venv = folder / "venv"
        packages = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(venv)}))
        if not (packages / f"{CLIENT.replace('-', '_').replace('==', '-')}.dist-info").exists():
            print(f"Installing {CLIENT}, a conda client of about 30 MB, in {venv}", flush=True)
            installer = Path(__file__).parents[1] / "install-packages"
            subprocess.run([installer, "--quiet", "python"], check=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            quietly = ["--quiet", "--disable-pip-version-check"]
            subprocess.run([venv / "bin/pip", "install", *quietly, CLIENT], check=True)
        site.addsitedir(str(packages))

    def solve(self, specs: list[str], oldest: bool = False) -> list[Any]:
        import rattler

        # The caller has judged the driver, which may also be absent.
        overrides = rattler.VirtualPackageOverrides(cuda=rattler.Override.string("99"))
        solving = rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=self.cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(overrides),
            strategy="lowest-direct" if oldest else "highest",
        )
        records = asyncio.run(solving)
        return [r for r in records if r.name.normalized.startswith(NVIDIA_PREFIXES)]

    def install(self, records: list[Any], prefix: Path) -> None:
        import rattler

        installing = rattler.install(
            records,
            prefix,
            cache_dir=self.cache / "packages",
            client=rattler.Client.default_client(),  # it retries
            show_progress=sys.stderr.isatty(),
        )
        asyncio.run(installing)
