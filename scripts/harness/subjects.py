# SPDX-License-Identifier: GPL-2.0
"""Builds and placements of programs/tables_stack.c, and their true stacks."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import elf, judge, odd_frames
from .judge import Stack
from .machine import Machine
from .recording import Frame, Sample

MODES = ("shallow", "primed", "deep", "under")
# A segment of its own for .far, whose code can then replace the rest of the text.
FAR = ("-Wl,--section-start=.far=0x1000000", "-fno-plt")


@dataclass(frozen=True)
class Subject:
    flags: Sequence[str] = ()
    action: str = ""
    # Shell text that runs $program with $arguments in its own process. $scratch is an empty
    # directory on tmpfs.
    launch: str = "exec $program $arguments"

    def build(self, machine: Machine) -> Path:
        return machine.program("tables_stack", *self.flags)

    def stacks(self, mode: str) -> list[Stack]:
        root = judge.stack("survivor" if self.action == "main_exits" else "main")
        known = odd_frames.stacks(mode, [("subject",)], (), root, recursive=True)
        if "-DVDSO" in self.flags:
            # The 32-bit function calls the one for a 64-bit time_t.
            libc = ["clock_gettime"] * (2 if "-m32" in self.flags else 1)
            [callers] = [stack for stack in known if stack[0] == "subject"]
            known += [(*["[vdso]"] * frames, *libc, *callers) for frames in range(4)]
            known.append(("clock_gettime", *callers))
        return known


def named(samples: Iterable[Sample], program: Path, bias: int) -> list[Sample]:
    """Name the frames of a process by `program`. perf cannot, if it ran a copy or moved it."""
    file = elf.read(program)

    def name(frame: Frame, caller: Frame) -> str:
        if frame.file.startswith("[vdso"):
            # The 32-bit C library makes its other system calls through the vDSO too.
            other = "/lib32/" in caller.file and "clock_gettime" not in caller.symbol
            return "__kernel_vsyscall" if other else "[vdso]"
        if frame.file.startswith("/usr/"):
            # The 32-bit C library comes without the names of its local functions.
            if "/lib32/" in frame.file and caller.symbol == "__libc_start_main":
                return "__libc_start_call_main"
            return "clock_gettime" if "clock_gettime" in frame.symbol else frame.symbol
        anonymous = frame.file.startswith(("/tmp/perf-", "/anon_hugepage", "[unknown]"))
        return file.function(frame.address - bias if anonymous else file.address(frame.address))

    return [dataclasses.replace(sample, frames=tuple(
        dataclasses.replace(frame, symbol=name(frame, caller))
        for frame, caller in zip(sample.frames, (*sample.frames[1:], Frame(0, "", "")))))
        for sample in samples]
