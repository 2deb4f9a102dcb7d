# SPDX-License-Identifier: GPL-2.0
"""Judge the stacks of Debian's programs and of the control-flow cases on the emulated PMU.

With no option but --guests, it also rewrites the table of Documentation/accuracy.rst.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness import cases, jobs, judge, lbrctl, sampler
from harness.judge import Verdict
from harness.machine import Machine
from harness.recording import Sample
from harness.sampler import Branch
from testbed import TestbedError, kernels, say

from . import machines, manual
from .manual import CPU_NAMES, Table

CPUS = ("skylake", "haswell")
COLUMNS = ("Stock ``-g``", "Stock ``lbr``", "Module", "Helper, whole run", "Helper, 2nd half")
JOB_INSTRUCTIONS = 280_000_000
REFUSED, UNJUDGED = "refused", "not judged"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    record: Callable[[Machine, bool], Sequence[Sample]]  # with or without the stock LBR mode
    verdict: Callable[[Sequence[Sample], str], Verdict]
    on_pmu: bool = True


def _program_row(name: str) -> Row:
    def record(machine: Machine, stock_lbr: bool) -> Sequence[Sample]:
        directory = machine.new_file(name)
        directory.mkdir()
        events = [sampler.event(), sampler.event("lbr", branch=Branch.CALL_GRAPH_LBR)]
        recording = cases.capture(machine, jobs.command(name, directory, JOB_INSTRUCTIONS),
                                  sampler.twins(*events[:1 + stock_lbr]))
        samples = recording.samples
        recording.path.unlink()
        return samples

    return Row(name, name, record, judge.against_dwarf)


def _case_row(case: cases.Case) -> Row:
    run = cases.long_run(case) if case in cases.LOOPS else case
    return Row(case.name, case.title + " (*)" * bool(case.through),
               lambda machine, stock_lbr: cases.record(machine, run, stock_lbr),
               lambda samples, event: cases.verdict(case, samples, event), case.on_pmu)


ROWS = [*map(_program_row, jobs.NAMES),
        *(_case_row(case) for group in cases.GROUPS.values() for case in group)]


def measure(machine: Machine, rows: Sequence[Row]) -> dict[str, list[str]]:
    """The cells of each row, by its name."""
    cells: dict[str, list[str]] = {row.name: [] for row in rows}

    def add(row: Row, samples: Sequence[Sample], event: str = "fp") -> None:
        try:
            verdict = row.verdict(samples, event)
            cell = (f"{verdict.complete_percent:.1f} / {verdict.wrong_percent:.1f} / "
                    f"{verdict.mean_callers:.1f}")
        except AssertionError as error:
            cell = UNJUDGED
            say(str(error))
        say(f"{machine.cpu}, {row.name}, {manual.plain(COLUMNS[len(cells[row.name])])}: {cell}")
        cells[row.name].append(cell)

    for row in rows:
        samples = row.record(machine, row.on_pmu)
        add(row, samples)
        if row.on_pmu:
            add(row, samples, "lbr")
        else:
            cells[row.name].append(REFUSED)
    machine.load()
    for row in rows:
        add(row, row.record(machine, False))
    for row in rows:
        # No row gains from what the helper has read for an earlier one.
        helper = lbrctl.serve(machine)
        samples = row.record(machine, False)
        if complaints := lbrctl.stop(helper):
            say(f"{machine.cpu}, {row.name}: {complaints}")
        add(row, samples)
        add(row, cases.second_half(samples))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines.add_options(parser, CPUS)
    parser.add_argument("--row", action="append", choices=[row.name for row in ROWS],
                        metavar="NAME", help="may be repeated: one of %(choices)s")
    options = parser.parse_args()

    rows = [row for row in ROWS if not options.row or row.name in options.row]
    by_cpu = machines.on_each(options, CPUS, lambda machine: measure(machine, rows))
    table = Table(["Case", "CPU", *COLUMNS],
                  [[row.title, CPU_NAMES[cpu], *cells[row.name]]
                   for cpu, cells in by_cpu.items() for row in rows])
    print(f"\nEmulated PMU, Linux {options.kernel}. "
          f"A cell is % complete / % wrong / right callers a sample.\n{table}", end="")
    if not (options.cpu or options.row) and options.kernel == kernels.DEFAULT:
        manual.rewrite("accuracy.rst", "make table", {"table": table})
    if any(UNJUDGED in row for row in table.rows):
        raise TestbedError("too few samples of some runs could be judged")
