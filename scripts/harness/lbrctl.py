# SPDX-License-Identifier: GPL-2.0
"""Builds tools/lbrctl outside the checkout, as it is now and as it was first released."""

import functools
import os
import shutil
import subprocess
from pathlib import Path
from signal import SIGTERM

from testbed import TOP, apt, cache, kernels
from testbed.process import run
from testbed.runner import Job

from .machine import Machine

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"

# The release whose module read no unwind tables, and whose `lbrctl serve` gave it rules.
OLD_RELEASE = "0994506"
NO_HISTORY = f"needs commit {OLD_RELEASE} from the project's git history"


def _make(top: Path, objects: Path, *arguments: str) -> None:
    apt.install("build-essential")
    run("env", "-u", "MAKEFLAGS", "make", "-C", top / "tools", f"O={objects}",
        f"-j{len(os.sched_getaffinity(0))}", *arguments)


@functools.cache
def build(shared: Path) -> Path:
    """lbrctl as the checkout has it, in a directory that a running guest sees afresh."""
    sources = [*sorted((TOP / "tools").glob("*.[ch]")), TOP / "tools/Makefile",
               TOP / "include/uapi/lbr_callstack.h"]
    built = cache.provide("lbrctl", lambda directory: _make(TOP, directory, "CC=gcc -Werror"),
                          cache.digest(*map(Path.read_bytes, sources)))
    return Path(shutil.copy(built / "lbrctl", shared))


def _local_copy(machine: Machine, built: Path) -> str:
    """A copy on `machine` itself, which any user can run and starts fast."""
    copy = f"/tmp/lbrctl-{cache.digest(str(built), built.read_bytes())}"
    machine.run(f"[ -e {copy}/lbrctl ] || {{ mkdir -m 755 {copy} && cp {built} {copy}/lbrctl; }}")
    return f"{copy}/lbrctl"


def binary(machine: Machine) -> str:
    """The path of the checkout's lbrctl on `machine`."""
    return _local_copy(machine, build(machine.directory.parent))


def has_history() -> bool:
    """Whether OLD_RELEASE can be built. A shallow clone or a tarball lacks it."""
    return bool(shutil.which("git")) and not subprocess.run(
        ["git", "cat-file", "-e", f"{OLD_RELEASE}^{{commit}}"], cwd=TOP,
        capture_output=True).returncode


def unpack_old_release(directory: Path, *paths: str) -> None:
    run("git", "archive", f"--output={directory}/sources.tar", OLD_RELEASE, *paths, cwd=TOP)
    run("tar", "-xf", "sources.tar", cwd=directory)


def old_binary(machine: Machine) -> str:
    """The path of OLD_RELEASE's lbrctl on `machine`."""
    def make(directory: Path) -> None:
        unpack_old_release(directory, "tools", "include")
        _make(directory, directory)

    apt.install("libdw-dev", "libseccomp-dev", "libcap-dev")
    built = cache.provide("old-lbrctl", make, OLD_RELEASE) / "lbrctl"
    return _local_copy(machine, Path(shutil.copy(built, machine.directory / "old-lbrctl")))


def old_module(machine: Machine) -> Path:
    """OLD_RELEASE's lbr_callstack.ko, for the kernel of `machine`."""
    kernel = kernels.get(machine.kernel)

    def make(directory: Path) -> None:
        unpack_old_release(directory)
        kernel.make(directory, "-s", "modules")

    built = cache.provide(f"old-module-{kernel.name}", make, f"{OLD_RELEASE} {kernel.release}")
    return Path(shutil.copy(built / "lbr_callstack.ko", machine.directory))


def serve(machine: Machine, program: str | None = None) -> Job:
    """Start `serve` of `program`, or of the checkout. It ends with the test, or with stop()."""
    helper = machine.start(f"exec {program or binary(machine)} serve")
    helper.wait_for_output("serving as process")
    return helper


def stop(helper: Job) -> str:
    """End the helper, so that the module can be unloaded, and return what it has logged."""
    helper.signal(SIGTERM)
    return helper.wait().stderr
