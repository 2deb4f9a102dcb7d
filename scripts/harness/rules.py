# SPDX-License-Identifier: GPL-2.0
"""Drives programs/rules_script.c, whose stacks are complete only with tables or rules."""

from pathlib import Path

from . import judge, sampler
from .judge import Verdict
from .machine import Machine
from .recording import Recording


def library(machine: Machine, *flags: str) -> Path:
    return machine.program("rules_library", "-shared", "-fPIC", *flags)


def script(machine: Machine, steps: str, *flags: str) -> str:
    """The command line for `steps`, with the program built with `flags`."""
    counter = f"{machine.switch_path}_stats/end_root"
    return f"{machine.program('rules_script', *flags)} {counter} {steps}"


def record(machine: Machine, steps: str, *flags: str) -> Recording:
    return sampler.record(machine, script(machine, steps, *flags))


def verdict(recording: Recording, name: str, caller: str = "main") -> Verdict:
    """Judge the samples of the step work=NAME or thread=NAME."""
    return judge.against_graph(recording.select(comm=name),
                               judge.path("work", "library_run", "drive", caller))


def require_complete(recording: Recording, name: str, caller: str = "main") -> None:
    verdict(recording, name, caller).require(complete=99, wrong=0)


def require_lbr_alone(recording: Recording, name: str) -> None:
    """The frames since the library's recursion are there, and the stack is not complete."""
    found = verdict(recording, name)
    found.require(callers=3, wrong=0)
    assert found.complete == 0
