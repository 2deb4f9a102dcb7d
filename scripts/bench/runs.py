# SPDX-License-Identifier: GPL-2.0
"""Runs workloads mode by mode on one machine, and lists their figures."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from harness.machine import Machine
from testbed import say

from .manual import Table, number, plain
from .workloads import Mode, Plan, Result, Session, Workload

_SWITCHED_OFF = {Mode.NO_TABLES: "tables", Mode.NO_LBR: "lbr"}
_COLUMNS = {"accesses": "MSR accesses", "bytes": "REP bytes", "stacs": "STAC pairs",
            "data_lines": "Data lines", "code_lines": "Code lines", "own": "In the module",
            "worst": "Worst NMI", "samples": "Samples", "complete": "% complete",
            "wrong": "% wrong", "callers": "Callers", "memory": "Table bytes",
            "growth": "Last tenth, % of first"}


class Run(NamedTuple):
    mode: Mode
    workload: Workload

    def __str__(self) -> str:
        return f"{plain(self.mode.value)}: {self.workload}"


Results = Mapping[Run, Result]


def measure(machine: Machine, plan: Plan, runs: Iterable[Run]) -> Results:
    """The module must not be loaded yet."""
    runs = list(dict.fromkeys(runs))
    session = Session(machine, plan)
    results: dict[Run, Result] = {}
    for session.mode in Mode:
        if session.mode == Mode.IDLE:
            machine.load()
            # Loading opens an event, and perf's own code in the scheduler outlasts it by a second.
            machine.run("sleep 3")
        own = [run for run in runs if run.mode == session.mode]
        parameter = _SWITCHED_OFF.get(session.mode) if own else None
        if parameter:
            machine.set_parameter(parameter, 0)
        for run in own:
            start = time.monotonic()
            results[run] = run.workload.run(session)
            say(f"{machine.cpu}, {type(run.workload).__name__.lower()}, {run} "
                f"({time.monotonic() - start:.1f} s)")
        if parameter:
            machine.set_parameter(parameter, 1)
    return results


def grids(results: Results, unit: str) -> Iterable[Table]:
    """Every figure, in one table for each kind of workload."""
    for kind in dict.fromkeys(type(run.workload) for run in results):
        own = {run: result for run, result in results.items() if type(run.workload) is kind}
        columns = {name: title for name, title in {"cost": unit, **_COLUMNS}.items()
                   if any(name in result.figures for result in own.values())}
        yield Table([kind.__name__, "Mode", *columns.values()],
                    [[str(run.workload), run.mode.value,
                      *(number(result[name]) for name in columns)] for run, result in own.items()])
