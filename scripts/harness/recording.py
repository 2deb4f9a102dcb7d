# SPDX-License-Identifier: GPL-2.0
"""Reads a perf.data file on the host, through the stock perf tool."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from testbed import apt
from testbed.process import run

CONTEXT_KERNEL = 2**64 - 128
CONTEXT_USER = 2**64 - 512
CONTEXT_MAX = 2**64 - 4095  # every marker is at or above this
CUT_MARK = 0xc07  # the last frame of a chain that ends before its root

_HEADER = re.compile(r"\s*(.*?)\s+(-?\d+)/(-?\d+)\s+(\d+\.\d+):\s+(\S+):\s*(.*)")
# A C++ name may have parentheses of its own.
_FRAME = re.compile(r"\s*([0-9a-f]+) (.*?) \(([/\[].*|[^()]*)\)")
# glibc's internal aliases, symbol versions and GCC's clones all name the same function.
_DECORATION = re.compile(r"^__GI_|@@?GLIBC.*$|(?<=^__libc_start_main)_\w+$|"
                         r"\.(constprop|isra|part|cold)\b.*$")


@dataclass(frozen=True)
class Frame:
    address: int  # an offset into `file`, if perf knows the file
    symbol: str
    file: str

    @property
    def in_kernel(self) -> bool:
        return self.address >= 2**63 or bool(re.search(r"\.ko(\.\w+)?$", self.file))

    def __str__(self) -> str:
        if self.symbol == "[unknown]":
            return f"{Path(self.file).name}+{self.address:#x}"
        return self.symbol


@dataclass(frozen=True)
class Sample:
    """A sample as `perf script` shows it."""

    event: str
    comm: str
    pid: int
    tid: int
    time: float
    ip: int
    frames: tuple[Frame, ...]  # the user part, innermost first
    is_cut: bool = False  # CUT_MARK followed them

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(frame.symbol for frame in self.frames)


@dataclass(frozen=True)
class RawSample:
    """A sample as `perf report -D` shows it, with addresses as the kernel wrote them."""

    tid: int
    ip: int
    precise: bool
    chain: tuple[int, ...]  # PERF_SAMPLE_CALLCHAIN, with its context markers
    branches: tuple[tuple[int, int], ...]  # from and to, for `perf record -b`
    calls: tuple[int, ...]  # each record's from, for `--call-graph lbr`

    def part(self, context: int) -> tuple[int, ...]:
        """The chain between the marker `context` and the next one, without CUT_MARK."""
        found = []
        current = None
        for entry in self.chain:
            if entry >= CONTEXT_MAX:
                current = entry
            elif current == context and entry != CUT_MARK:
                found.append(entry)
        return tuple(found)


def _frames(lines: list[str]) -> tuple[Frame, ...]:
    frames = []
    for line in lines:
        match = _FRAME.fullmatch(line)
        assert match, f"cannot read this frame: {line!r}"
        frames.append(Frame(int(match[1], 16), _DECORATION.sub("", match[2]), match[3]))
    # The DWARF unwinder closes a chain with 0 - 1.
    if frames and frames[-1].address == 2**64 - 1:
        frames.pop()
    while frames and frames[0].in_kernel:
        frames.pop(0)
    return tuple(frames)


def sample_of(frames: tuple[Frame, ...], event: str = "bpf", comm: str = "", pid: int = 0,
              tid: int = 0, time: float = 0, ip: int = 0) -> Sample:
    """The `frames` may end with CUT_MARK."""
    is_cut = len(frames) > 1 and frames[-1].address == CUT_MARK
    return Sample(event, comm, pid, tid, time, ip, frames[:len(frames) - is_cut], is_cut)


def _dump_section(record: str, title: str) -> list[list[int]]:
    """The addresses on each line of one list in a dumped sample."""
    match = re.search(rf"^\.\.\. {title}: nr:\d+\n((?:\.{{5}} .*\n)*)", record, re.M)
    return [[int(address, 16) for address in re.findall(r"\b[0-9a-f]{16}\b", line)]
            for line in (match[1].splitlines() if match else [])]


class Recording:
    def __init__(self, path: Path) -> None:
        # Without libc6-dbg, the outermost frames of a stack have no names.
        apt.install("linux-perf", "libc6-dbg")
        self.path = path

    def perf(self, subcommand: str, *options: str) -> str:
        """The output of `perf script`, `perf report` or the like for this file."""
        return run("env", "PERF_CONFIG=/dev/null", "DEBUGINFOD_URLS=", "perf", subcommand,
                   "--force", "--input", self.path, *options)

    @cached_property
    def samples(self) -> list[Sample]:
        """Every sample in time order. All events of the recording must have call graphs."""
        fields = "comm,pid,tid,time,event,ip"
        headers = self.perf("script", "--ns", "--hide-call-graph", "-F", fields).splitlines()
        stacks = self.perf("script", "--ns", "--no-inline", "--max-stack=1024",
                           "-F", f"{fields},sym,dso").split("\n\n")[:-1]
        samples = []
        for header, stack in zip(headers, stacks, strict=True):
            match = _HEADER.fullmatch(header)
            assert match, f"cannot read this sample: {header!r}"
            comm, pid, tid, time, event, ip = match.groups()
            samples.append(sample_of(_frames(stack.strip("\n").splitlines()[1:]), event, comm,
                                     int(pid), int(tid), float(time), int(ip, 16)))
        return samples

    def select(self, **fields: object) -> list[Sample]:
        """The samples with these values, as in select(comm="xz")."""
        return [sample for sample in self.samples
                if all(getattr(sample, name) == value for name, value in fields.items())]

    @cached_property
    def raw(self) -> list[RawSample]:
        samples = []
        for record in self.perf("report", "-D").split("PERF_RECORD_SAMPLE(")[1:]:
            match = re.match(r"IP, (\w+)\): -?\d+/(-?\d+): (\w+)", record)
            assert match, f"cannot read this sample: {record[:80]!r}"
            samples.append(RawSample(
                int(match[2]), int(match[3], 16), bool(int(match[1], 16) & 1 << 14),
                tuple(line[0] for line in _dump_section(record, "FP chain")),
                tuple((line[0], line[1]) for line in _dump_section(record, "branch stack")),
                tuple(line[0] for line in _dump_section(record, "branch callstack")[1:])))
        return samples
