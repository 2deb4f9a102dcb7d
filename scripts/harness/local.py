# SPDX-License-Identifier: GPL-2.0
"""Runs the tests' commands on this very machine, for a real Intel PMU."""

import contextlib
import functools
import os
import signal
import subprocess
from pathlib import Path

from testbed import TestbedError, kernel_log
from testbed.runner import MachineFailed, Runner

PMUS = Path("/sys/bus/event_source/devices")


class Local(Runner):
    def __init__(self, shared: Path) -> None:
        if os.geteuid():
            raise TestbedError("testing on hardware loads the module, which needs root")
        super().__init__(shared)
        self._jobs: dict[int, subprocess.Popen[bytes]] = {}
        self._log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._log, 0, os.SEEK_END)
        self._failure: MachineFailed | None = None

    def launch(self, directory: Path) -> int:
        self.check()
        with open(directory / "stdout", "a") as stdout, open(directory / "stderr", "a") as stderr:
            job = subprocess.Popen(["env", "-i", "/bin/sh", "script"], cwd=directory,
                                   stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr,
                                   start_new_session=True)
        self._jobs[job.pid] = job
        return job.pid

    def exit_code(self, pid: int, timeout: float) -> int | None:
        try:
            self._jobs[pid].wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self.check()
        return self._jobs.pop(pid).returncode

    def check(self) -> None:
        if self._failure:
            raise self._failure
        with contextlib.suppress(BlockingIOError):
            while record := os.read(self._log, 8192):
                if warning := kernel_log.first_warning(record.decode(errors="replace")):
                    raise self.failure(f"the kernel warned: {warning}")

    def failure(self, reason: str) -> MachineFailed:
        self._failure = MachineFailed(reason)
        return self._failure

    def close(self) -> None:
        for job in self._jobs.values():
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
        os.close(self._log)


@functools.cache
def has_lbr() -> bool:
    """Whether this machine has an LBR with the call-stack mode, which came with AVX2."""
    cpuinfo = Path("/proc/cpuinfo").read_text().split()
    return ({"GenuineIntel", "avx2"} <= set(cpuinfo) and
            any(int(file.read_text()) for file in PMUS.glob("cpu*/caps/branches")))


def has_pmu() -> bool:
    return any(PMUS.glob("cpu*/events/instructions"))
