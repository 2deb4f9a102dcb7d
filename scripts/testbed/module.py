# SPDX-License-Identifier: GPL-2.0
"""Builds the module for a test kernel, incrementally and outside the checkout."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import TOP, TestbedError, cache
from .kernels import Kernel

_ROOMS = ("arch-x86-lbr", "callstack", "include", "kunit-tests")


def _sources(top: Path) -> set[Path]:
    """What kbuild reads under `top`, relative to it."""
    files = [*top.glob("Kbuild")]
    for room in _ROOMS:
        files += [*(top / room).rglob("*.[chS]"), *(top / room).rglob("Kbuild")]
    return {file.relative_to(top) for file in files if not file.name.endswith(".mod.c")}


@contextmanager
def workspace(name: str, suffix: Callable[[Path], str] = lambda file: "") -> Iterator[Path]:
    """A locked copy of the module's sources, in which unchanged files keep their dates.

    `suffix` gives text to append to a file.
    """
    with cache.locked(name) as copy:
        wanted = _sources(TOP)
        for file in _sources(copy) - wanted:
            (copy / file).unlink()
        for file in wanted:
            content = (TOP / file).read_bytes() + suffix(file).encode()
            if not (copy / file).exists() or (copy / file).read_bytes() != content:
                (copy / file).parent.mkdir(parents=True, exist_ok=True)
                (copy / file).write_bytes(content)
        try:
            yield copy
        except TestbedError as error:
            raise TestbedError(str(error).replace(f"{copy}/", "")) from None


def build(kernel: Kernel, destination: Path) -> Path:
    """Leave every module built for `kernel` in `destination`; return lbr_callstack.ko."""
    if not (TOP / "Kbuild").exists():
        raise TestbedError(f"{TOP} has no Kbuild file")
    with workspace(f"module-{kernel.name}") as copy:
        sys.stderr.write(kernel.make(copy, "-s", "modules").replace(f"{copy}/", ""))
        for built in copy.rglob("*.ko"):
            shutil.copy(built, destination)
    return destination / "lbr_callstack.ko"
