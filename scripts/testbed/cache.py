# SPDX-License-Identifier: GPL-2.0
"""Downloads and build products, kept outside the checkout and shared by concurrent runs."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import say

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "lbr_callstack"


def digest(*parts: str | bytes) -> str:
    """A short key for the given inputs."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """Exclusive use of the cache's directory `name`, which need not exist."""
    ROOT.mkdir(parents=True, exist_ok=True)
    with open(ROOT / f"{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process to finish with {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield ROOT / name


def provide(name: str, make: Callable[[Path], None], key: str = "",
            incremental: bool = False) -> Path:
    """Return the directory `name`, after `make` has filled it once for this `key`.

    `make` gets an empty directory, or with `incremental` whatever an earlier call left.
    """
    with locked(name) as directory:
        stamp = directory / ".complete"
        if not stamp.exists() or stamp.read_text() != key:
            stamp.unlink(missing_ok=True)
            if directory.exists() and not incremental:
                shutil.rmtree(directory)
            directory.mkdir(exist_ok=True)
            make(directory)
            stamp.write_text(key)
        return directory
