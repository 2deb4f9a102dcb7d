# SPDX-License-Identifier: GPL-2.0
"""Builds tools/lbrctl outside the checkout, and runs its helper for a test."""

import functools
import os
import shutil
from pathlib import Path
from signal import SIGTERM

from testbed import TOP, apt, cache
from testbed.process import run
from testbed.runner import Job

from .machine import Machine

BUILD_PACKAGES = ("build-essential", "libdw-dev", "libseccomp-dev", "libcap-dev")
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"


@functools.cache
def build(shared: Path) -> Path:
    """lbrctl as the checkout has it, in a directory that a running guest sees afresh."""
    apt.install(*BUILD_PACKAGES)
    sources = [*sorted((TOP / "tools").glob("*.[ch]")), TOP / "tools/Makefile",
               TOP / "include/uapi/lbr_callstack.h"]

    def make(directory: Path) -> None:
        run("env", "-u", "MAKEFLAGS", "make", "-C", TOP / "tools", f"O={directory}",
            f"-j{len(os.sched_getaffinity(0))}", "CC=gcc -Werror")

    built = cache.provide("lbrctl", make, cache.digest(*map(Path.read_bytes, sources)))
    return Path(shutil.copy(built / "lbrctl", shared))


def binary(machine: Machine) -> str:
    """The path of lbrctl on `machine`: a local copy, which any user can run and starts fast."""
    built = build(machine.directory.parent)
    copy = f"/tmp/lbrctl-{cache.digest(str(built), built.read_bytes())}"
    machine.run(f"[ -e {copy}/lbrctl ] || {{ mkdir -m 755 {copy} && cp {built} {copy}; }}")
    return f"{copy}/lbrctl"


def serve(machine: Machine) -> Job:
    """Start the helper, once the module is loaded. It ends with the test, or with stop()."""
    helper = machine.start(f"exec {binary(machine)} serve")
    helper.wait_for_output("serving")
    return helper


def stop(helper: Job) -> str:
    """End the helper, so that the module can be unloaded, and return what it has logged."""
    helper.signal(SIGTERM)
    return helper.wait().stderr
