# SPDX-License-Identifier: GPL-2.0
"""Runs commands on the host, quietly unless they fail."""

import shlex
import subprocess
from pathlib import Path

from . import TestbedError


def run(*command: str | Path, cwd: Path | None = None, merge: bool = False) -> str:
    """Return the command's output, with its standard error if `merge` is set."""
    result = subprocess.run(command, cwd=cwd, text=True, errors="replace",
                            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT if merge else subprocess.PIPE)
    if result.returncode:
        raise TestbedError(f"{shlex.join(map(str, command))}: exit status {result.returncode}\n"
                           f"{result.stdout[-20000:]}{result.stderr or ''}")
    return result.stdout
