# SPDX-License-Identifier: GPL-2.0
"""Runs scripts/programs/bench_workload.c under the stock perf, in each call-graph mode."""

import json
import statistics
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import perf
from harness.machine import Machine
from harness.recording import Recording
from testbed import say

from .manual import plain

NOTHING = "no recording"
STOCK_FP = "stock ``-g``"
STOCK_LBR = "stock ``lbr``"
STOCK_DWARF = "stock ``dwarf``"
IDLE = "loaded, nobody asking"
LBR_ALONE = "``-g``, ``tables=0``"
MODULE = "``-g``, module"

_OPTIONS = {STOCK_FP: "-g", STOCK_LBR: "--call-graph lbr", STOCK_DWARF: "--call-graph dwarf",
            LBR_ALONE: "-g", MODULE: "-g"}
_NEVER = 2**31 - 1  # a period that no thread of the switch benchmark reaches
_PIPE_HEADER = 16
_RECORD_SAMPLE = 9

Figures = dict[str, float]


@dataclass(frozen=True)
class Plan:
    meter: str  # "count" or "time"
    depths: Sequence[int]
    threads: Sequence[int]
    switches: int
    samples: int
    period: int


@dataclass
class Results:
    switches: dict[tuple[str, int, int], Figures] = field(default_factory=dict)  # depth, threads
    samples: dict[tuple[str, int], Figures] = field(default_factory=dict)  # by mode and depth


def _run(machine: Machine, mode: str, period: int, commands: Sequence[str]) -> list[Figures]:
    """Leave the recording in perf.data. perf has the first CPU, and the workload the last."""
    program = machine.program("bench_workload")
    script = machine.new_file("workload.sh")
    script.write_text("".join(f"taskset -c $1 {program} {command} >&3 || exit\n"
                              for command in commands))
    line = f"sh {script} $last"
    if mode in _OPTIONS:
        options = f"--mmap-pages 16M {_OPTIONS[mode]} -e instructions:u -c {period}"
        line = f"taskset -c 0 {perf.command_line(Path('-'), options, line)}"
    output = machine.run(f"last=$(($(nproc) - 1)); {line} 3>&1 >perf.data").stdout
    return [json.loads(result) for result in output.splitlines()]


def _sample_sizes(data: bytes) -> Iterator[int]:
    position = _PIPE_HEADER
    while position < len(data):
        kind, _, size = struct.unpack_from("<IHH", data, position)
        if kind == _RECORD_SAMPLE:
            yield size
        position += size


def _samples(machine: Machine, plan: Plan, mode: str, depth: int) -> Figures:
    [figures] = _run(machine, mode, plan.period,
                     [f"{plan.meter} sample {depth} {plan.period} {plan.samples}"])
    data = machine.directory / "perf.data"
    measured = slice(-plan.samples, None)
    figures["bytes"] = statistics.median([*_sample_sizes(data.read_bytes())][measured])
    figures["callers"] = statistics.median(len(sample.frames) - 1
                                           for sample in Recording(data).samples[measured])
    return figures


def measure(machine: Machine, plan: Plan, modes: Sequence[str] | None = None) -> Results:
    """The stock modes run before the module is loaded."""
    results = Results()
    for mode in NOTHING, STOCK_FP, STOCK_LBR, STOCK_DWARF, IDLE, LBR_ALONE, MODULE:
        if mode == IDLE:
            machine.load()
        if modes and mode not in modes:
            continue
        say(f"{machine.cpu}: {plain(mode)}")
        if mode in (LBR_ALONE, MODULE):
            machine.set_parameter("tables", int(mode == MODULE))
        keys = [(mode, depth, threads) for depth in plan.depths for threads in plan.threads]
        results.switches.update(zip(keys, _run(machine, mode, _NEVER, [
            f"{plan.meter} switch {depth} {threads} {plan.switches}"
            for _, depth, threads in keys]), strict=True))
        for depth in plan.depths if mode in _OPTIONS else ():
            results.samples[mode, depth] = _samples(machine, plan, mode, depth)
    return results
