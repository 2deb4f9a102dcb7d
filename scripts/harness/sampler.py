# SPDX-License-Identifier: GPL-2.0
"""Records with programs/sampler.c, which starts much faster than perf."""

from enum import IntFlag
from pathlib import Path

from .machine import Machine
from .perf import PERIOD
from .recording import Recording


class Branch(IntFlag):
    """Values of branch_sample_type."""

    USER = 1 << 0
    KERNEL = 1 << 1
    ANY = 1 << 3
    CALL_STACK = 1 << 11
    NO_FLAGS = 1 << 14
    NO_CYCLES = 1 << 15
    TYPE_SAVE = 1 << 16
    HW_INDEX = 1 << 17
    CALL_GRAPH_LBR = USER | CALL_STACK | NO_FLAGS | NO_CYCLES | HW_INDEX


def event(name: str = "fp", **fields: int | str) -> str:
    """An event with a callchain; by default what `-g -e instructions:u` opens.

    sampler.c lists the fields.
    """
    fields = {"name": name, "type": 0, "config": 1, "period": PERIOD, "exclude_kernel": 1, **fields}
    return ",".join(f"{key}={value}" for key, value in fields.items())


def twins(*others: str) -> tuple[str, ...]:
    """A DWARF event, and the events to judge against it: by default one like -g."""
    return event("dwarf", dwarf=1, exclude_callchain_user=1), *(others or [event()])


def command_line(machine: Machine, output: Path, command: str, *events: str,
                 all_cpus: bool = False, inherit: bool = True) -> str:
    options = [f"-e {spec}" for spec in events or [event()]]
    options += ["-a"] * all_cpus + ["-i"] * (not inherit)
    return f"{machine.program('sampler')} -o {output} {' '.join(options)} -- {command}"


def record(machine: Machine, command: str, *events: str, all_cpus: bool = False,
           inherit: bool = True) -> Recording:
    """Sample `command` and, with `inherit`, its threads and children; or all CPUs meanwhile."""
    output = machine.new_file("sampler.data")
    machine.run(command_line(machine, output, command, *events, all_cpus=all_cpus, inherit=inherit))
    return Recording(output)
