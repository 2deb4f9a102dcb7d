# SPDX-License-Identifier: GPL-2.0
"""Installs programs that are newer than Debian's from conda-forge, each into the cache."""

import shutil
from pathlib import Path

from . import cache, say
from .process import run


def available() -> bool:
    """Debian 12 has no package of micromamba, so the user has to bring it."""
    return shutil.which("micromamba") is not None


def install(package: str, version: str) -> Path:
    """The prefix under which the latest release of `version`, such as "3.12", is installed."""
    def create(directory: Path) -> None:
        say(f"installing {package} {version} from conda-forge")
        run("micromamba", "create", "--yes", "--root-prefix", directory / "root", "--prefix",
            directory / "prefix", "--override-channels", "--channel", "conda-forge",
            f"{package}={version}")
        shutil.rmtree(directory / "root")

    return cache.provide(f"conda-{package}-{version}", create) / "prefix"
