# SPDX-License-Identifier: GPL-2.0
"""Writes scripts for programs/tables_steps.c, and checks each sample that they take."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from testbed import apt

from . import roots, sampler, scenes
from .judge import Stack
from .machine import MODULE, Machine
from .recording import Recording, Sample
from .scenes import STATS

MARK = scenes.tracepoint("syscalls/sys_enter_getsid")
FIRST_SLOT = 0x70000000
# Two frame sizes, in words. The smaller one's rule finds a decoy in the larger frame.
SMALL, LARGE = 20, 60
# From this number on, the files of tables_fuse.c bypass the page cache.
FIRST_DIRECT = 100

_DIVE = ("mark", *["descend"] * 40, "dive")
# Without the frames of the C library and the dynamic linker.
_STACKS = {
    "dive": (*_DIVE, "step_dive"),
    "deep": (*_DIVE, "library", "enter", "step_deep"),
    "shallow": ("mark", "paddle", "library", "enter", "step_shallow"),
    "dlopen": (*_DIVE, "library", "step_dlopen"),
    "workers": (*_DIVE, "step_workers"),
}


class Chain(Enum):
    """What a sample must have. None may be wrong."""

    COMPLETE = "complete"
    TO_LIBRARY = "ending in the library"
    SHORT = "short"
    ANY = "complete or short"


def program(machine: Machine, *flags: str) -> Path:
    return machine.program("tables_steps", "-no-pie", "-Wl,--export-dynamic-symbol=dive", *flags)


def library(machine: Machine, words: int = SMALL, rows: int = 0, *flags: str) -> Path:
    return machine.program("tables_library", "-shared", "-fPIC", "-nostdlib", "-Wl,-e,relay",
                           f"-Wl,-Ttext-segment={FIRST_SLOT:#x}", f"-DWORDS={words}",
                           f"-DROWS={rows}", *flags)


def large_library(machine: Machine) -> Path:
    """Its table takes 4 MB, and little time to load."""
    return library(machine, SMALL, 0, "-DFUNCTIONS=150000")


def fuse_server(machine: Machine, directory: Path, file: Path) -> str:
    """Shell text that becomes programs/tables_fuse.c."""
    apt.install("libfuse3-dev")
    return (f"{{ [ -c /dev/fuse ] || modprobe fuse; }} && mkdir -p {directory} && "
            f"exec {machine.program('tables_fuse', '-lfuse3')} {directory} {file}")


def hold_memory(machine: Machine, spare_mb: int) -> None:
    """Until the test ends, leave only that much memory that is free or can be reclaimed."""
    place = machine.new_file("ballast")
    place.mkdir()
    # Huge pages, where the kernel has them, only make it faster.
    machine.run(f"mount -t tmpfs -o size=100%,huge=always none {place} || "
                f"mount -t tmpfs -o size=100% none {place}")
    machine.defer(f"umount {place}")
    available_kb = int(machine.run("grep MemAvailable /proc/meminfo").stdout.split()[1])
    machine.run(f"fallocate -l {available_kb // 1024 - spare_mb}M {place}/ballast")


def unread_copy(machine: Machine, file: Path) -> Path:
    """A copy that cannot have a table yet, and in which perf finds the same names."""
    return Path(shutil.copy(file, machine.new_file(file.name)))


def resident(machine: Machine, file: Path) -> Path:
    """An unread copy that the guest has in its memory, like the C library that it may need.

    A table from the shared directory takes I/O, for which a task hardly waits.
    """
    copy = unread_copy(machine, file)
    machine.run(f"mount --bind {scenes.local_copy(machine, copy) / copy.name} {copy} && "
                "cd /usr/lib/x86_64-linux-gnu && cat ld-linux-x86-64.so.2 libc.so.6 >/dev/null")
    machine.defer(f"umount --lazy {copy}")
    return copy


def own_frames(sample: Sample) -> Stack:
    """The frames outside /usr. All that are not the program's are named "library"."""
    return tuple(frame.symbol if frame.file.endswith("tables_steps") else "library"
                 for frame in sample.frames if not frame.file.startswith("/usr/"))


@dataclass
class Script:
    """Steps for one run. Each method adds some."""

    machine: Machine
    words: list[str] = field(default_factory=list)
    _expected: list[tuple[str, Stack, Chain]] = field(default_factory=list)
    _shown: list[str] = field(default_factory=list)

    def do(self, *words: object) -> None:
        """Steps that take no sample."""
        self.words += map(str, words)

    def sample(self, label: str, step: str = "deep", *arguments: object,
               chain: Chain = Chain.COMPLETE) -> None:
        """A step that takes samples, and what they must have."""
        self.do(step, *arguments)
        count = int(str(arguments[0])) if step == "workers" else 1
        self._expected += [(label, (*_STACKS[step], "main", "_start"), chain)] * count

    def set_parameter(self, name: str, value: object) -> None:
        self.do("shell", f"echo {value} >{MODULE}/parameters/{name}")

    def await_loads(self) -> None:
        self.do("await_zero", f"{STATS}/tables_pending")

    def show(self, label: str, *files: str) -> None:
        """Read files of lbr_callstack_stats/. run() returns their values as "LABEL FILE"."""
        for name in files:
            self.do("show", f"{STATS}/{name}")
            self._shown.append(f"{label} {name}")

    def show_sleeps(self, label: str) -> None:
        """How often the calls that map code or fork have slept since the last such step."""
        self.do("sleeps")
        self._shown.append(label)

    def command(self, path: Path | None = None) -> str:
        return shlex.join([str(path or program(self.machine)), *self.words])

    def watched(self, inherit: bool = False) -> str:
        """The command, under an event that wants its stacks but never takes a sample."""
        return sampler.command_line(self.machine, Path("/dev/null"), self.command(), scenes.SILENT,
                                    inherit=inherit)

    def run(self, inherit: bool = False) -> dict[str, int]:
        """Record, check the samples, and return what was shown.

        Without `inherit`, nobody asks for the stacks of "shell" steps, so they load no table.
        """
        output = self.machine.new_file("sampler.data")
        result = self.machine.run(
            sampler.command_line(self.machine, output, self.command(), MARK, inherit=inherit))
        self.check(Recording(output).samples)
        return self.shown(result.stdout)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record and check, like run(). The body runs during the script's one "pause" step."""
        output = self.machine.new_file("sampler.data")
        job = self.machine.start("exec " + sampler.command_line(
            self.machine, output, self.command(), MARK, inherit=False))
        job.wait_for_output("paused")
        yield
        self.machine.run(f"pkill -USR1 --parent {job.pid}")
        job.wait()
        self.check(Recording(output).samples)

    def shown(self, output: str) -> dict[str, int]:
        return dict(zip(self._shown, map(int, output.split()), strict=True))

    def check(self, samples: Sequence[Sample]) -> None:
        faults = []
        for sample, (label, true, chain) in zip(samples, self._expected, strict=True):
            found = own_frames(sample)
            fits = {Chain.COMPLETE: found == true and roots.is_rooted(sample.frames),
                    Chain.TO_LIBRARY: found[-1:] == ("library",),
                    Chain.SHORT: found != true, Chain.ANY: True}[chain]
            if not fits or not found or found != true[:len(found)]:
                faults.append(f"{label}: wanted a chain that is {chain.value}, got "
                              + " < ".join(map(str, sample.frames)))
        assert not faults, "\n".join(dict.fromkeys(faults))
