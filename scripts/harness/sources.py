# SPDX-License-Identifier: GPL-2.0
"""Events that need no PMU, on programs/sources.c, and what their stacks must be."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from . import elf, judge, perf
from .judge import Stack, Verdict
from .machine import Machine
from .recording import Recording, Sample

ROUNDS = 200
SIDES = ("left", "right")
TRACING = "/sys/kernel/tracing"
# Only a static program has names for the frames of the 32-bit C library.
IA32 = ("-m32", "-static", "-Wl,--discard-locals")

# Where the instructions of probed() begin.
PUSH, MOVE, CALL = 0, 1, 6

# For each event of record_all(), the functions between it and all().
LEAVES: dict[str, Stack] = {
    "cpu-clock": (), "task-clock": (), "page-faults": ("touch",), "context-switches": ("doze",),
    "raw_syscalls:sys_enter": ("enter",), "selftest:kprobe": ("enter",),
    "selftest:uprobe": ("probed",), "selftest:uretprobe": (), "breakpoint": ("store",)}
# These fire exactly once a round.
EXACT = LEAVES.keys() - {"cpu-clock", "task-clock", "context-switches"}


def stacks(*functions: str) -> list[Stack]:
    """The true stacks that begin with `functions`, on either side."""
    return [(*functions, *judge.path(side, "main")[0]) for side in SIDES]


def _define(machine: Machine, kind: str, name: str, place: str) -> str:
    machine.run(f"echo '{kind}:selftest/{name} {place}' >>{TRACING}/dynamic_events")
    machine.defer(f"echo '-:selftest/{name}' >>{TRACING}/dynamic_events")
    return f"selftest/{name}"


def uprobe(machine: Machine, name: str, program: Path, offset: int = PUSH, kind: str = "p") -> str:
    """Define a tracepoint in probed(), or with the `kind` "r" on its return."""
    file = elf.read(program)
    start = file.offset(file.symbols["probed"])
    return _define(machine, kind, name, f"{program}:{start + offset:#x}")


def record_all(machine: Machine, options: str, *flags: str) -> Recording:
    """Sample each of LEAVES in one run of perf. `flags` are the compiler's."""
    program = machine.program("sources", *flags)
    _define(machine, "p", "kprobe", "__ia32_sys_getsid" if "-m32" in flags else "__x64_sys_getsid")
    uprobe(machine, "uprobe", program)
    uprobe(machine, "uretprobe", program, kind="r")
    # Faster clocks give fewer samples in a guest, whose kernel then holds the timers back.
    events = ["cpu-clock/period=1000000/", "task-clock/period=1000000/",
              "page-faults", "context-switches", "raw_syscalls:sys_enter", "selftest:kprobe",
              "selftest:uprobe", "selftest:uretprobe", "mem:0x10000000/1:w"]
    return perf.record(machine, f"{options} -m 8M -c 1 -e {' -e '.join(events)}",
                       f"{program} timed {ROUNDS}")


def at(samples: Iterable[Sample], *leaves: str) -> list[Sample]:
    """The samples that were taken in one of these functions."""
    return [sample for sample in samples if sample.frames and sample.symbols[0] in leaves]


def outside(samples: Iterable[Sample], entry: str) -> list[Sample]:
    """The samples taken in or below a library's function, from that function's caller on."""
    found = []
    for sample in samples:
        depths = [depth for depth, name in enumerate(sample.symbols) if re.fullmatch(entry, name)]
        if depths:
            found.append(replace(sample, frames=sample.frames[depths[-1] + 1:]))
    return found


def sides(samples: Sequence[Sample]) -> list[str]:
    """Which of SIDES each sample names."""
    return ["+".join(side for side in SIDES if f"{side}_leaf" in sample.symbols)
            for sample in samples]


def check_all(recording: Recording, figures: Callable[[str, Verdict], Verdict]) -> None:
    """Fail unless each event of record_all() has whole stacks, from the side whose turn it was."""
    faults = []
    for event, leaves in LEAVES.items():
        own = [sample for sample in recording.samples
               if sample.event.startswith("mem:" if event == "breakpoint" else event)]
        own = at(own, (*leaves, "all")[0])
        try:
            true = stacks(*leaves, "all")
            if event.endswith("clock"):
                # A chain may be short in a uretprobe's trampoline and the kernel below it, where
                # the kernel puts the return address in place of the user IP.
                judge.against_graph(own, true).require(complete=90, wrong=0)
                own = [sample for sample in own if sample.ip < 2**63
                       and (sample.ip - sample.frames[0].address) % 4096 == 0]
            verdict = figures(event, judge.against_graph(own, true))
            verdict.require(complete=100 if event in EXACT else 99)
            assert event not in EXACT or sides(own) == [*SIDES] * (ROUNDS // 2), "out of turn"
        except AssertionError as fault:
            faults.append(f"{event}: {fault}")
    assert not faults, "\n".join(faults)
