# SPDX-License-Identifier: GPL-2.0
"""Samples that are the same in every run, and so can be compared with the stock kernel's."""

from . import judge, sampler
from .machine import Machine
from .recording import RawSample, Recording

STACKS = judge.path("syscalls", "main")
# The calls in the program's loop, which only its exit follows.
LOOP = slice(-301, -1)


def record(machine: Machine, *flags: str, **fields: int) -> Recording:
    """Sample each system call of `tasks syscalls`, without address randomisation."""
    event = sampler.event("fp", tracepoint="raw_syscalls/sys_enter", period=1, exclude_kernel=0,
                          **fields)
    return sampler.record(machine, f"setarch -R {machine.program('tasks', *flags)} syscalls", event)


def the_sample(recording: Recording) -> RawSample:
    """A sample from the loop. All of them must have the same chain."""
    samples = recording.raw[LOOP]
    assert len(samples) == 300 and len({sample.chain for sample in samples}) == 1
    return samples[0]
