# SPDX-License-Identifier: GPL-2.0
"""Builds tools/lbrctl outside the checkout."""

import functools
import json
import os
import shutil
from pathlib import Path
from typing import Any

from testbed import TOP, apt, cache, process

from .machine import Machine

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


def _make(objects: Path) -> None:
    apt.install("build-essential")
    process.run("env", "-u", "MAKEFLAGS", "make", "-C", TOP / "tools", f"O={objects}",
                f"-j{len(os.sched_getaffinity(0))}", "CC=gcc -Werror")


@functools.cache
def build(shared: Path) -> Path:
    """lbrctl as the checkout has it, in a directory that a running guest sees afresh."""
    sources = [*sorted((TOP / "tools").glob("*.[ch]")), TOP / "tools/Makefile",
               TOP / "include/lbrcs_version.h"]
    built = cache.provide("lbrctl", _make, cache.digest(*map(Path.read_bytes, sources)))
    return Path(shutil.copy(built / "lbrctl", shared))


def binary(machine: Machine) -> str:
    """The path of a copy on `machine` itself, which any user can run and starts fast."""
    built = build(machine.directory.parent)
    copy = f"/tmp/lbrctl-{cache.digest(str(built), built.read_bytes())}"
    machine.run(f"[ -e {copy}/lbrctl ] || {{ mkdir -m 755 {copy} && cp {built} {copy}/lbrctl; }}")
    return f"{copy}/lbrctl"


def run(machine: Machine, command: str) -> Any:
    """The JSON of `lbrctl run`."""
    result = machine.run(f"{binary(machine)} run --json {command}")
    return json.loads(result.stderr.splitlines()[-1])
