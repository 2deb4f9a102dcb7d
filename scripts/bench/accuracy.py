# SPDX-License-Identifier: GPL-2.0
"""Judge the stacks of Debian's programs and of the control-flow cases on the emulated PMU.

With no option but --guests, it also rewrites the table of Documentation/accuracy.rst.
"""

import argparse
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from harness import cases, jobs, judge, odd_frames, sampler
from harness.judge import Verdict
from harness.machine import Machine
from harness.recording import Sample
from harness.sampler import Branch
from testbed import TestbedError, kernels, say

from . import machines, manual
from .manual import CPU_NAMES, Table

CPUS = ("skylake", "haswell")
COLUMNS = ("Stock ``-g``", "Stock ``lbr``", "DWARF", "``tables=0``", "Module", "Unjudged")
JOB_INSTRUCTIONS = 280_000_000
REFUSED, UNJUDGED = "refused", "not judged"

Events = Mapping[str, Mapping[str, int]]
# What --call-graph lbr and --call-graph dwarf open.
STOCK_LBR = {"branch": Branch.CALL_GRAPH_LBR}
STOCK_DWARF = {"dwarf": 1, "stack_size": 8192, "exclude_callchain_user": 1}


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    record: Callable[[Machine, Events], Sequence[Sample]]  # -g, and these events beside it
    verdict: Callable[[Sequence[Sample], str], Verdict]
    on_pmu: bool = True
    roots: Collection[str] = ()  # besides those that the judge knows


def _program_row(name: str) -> Row:
    def record(machine: Machine, others: Events) -> Sequence[Sample]:
        directory = machine.new_file(name)
        directory.mkdir()
        events = [sampler.event(), *(sampler.event(other, **own) for other, own in others.items())]
        recording = cases.capture(machine, jobs.command(name, directory, JOB_INSTRUCTIONS),
                                  sampler.twins(*events))
        samples = recording.samples
        recording.path.unlink()
        return samples

    return Row(name, name, record, judge.against_dwarf)


def _case_row(case: cases.Case) -> Row:
    roots = {case.through} if case.through else {true[-1] for true in case.stacks}
    # A fiber returns to the first byte of this function. DWARF names the byte before it.
    roots |= {true[-2] for true in case.stacks if true[-1] == "__start_context"}
    return Row(case.name, case.title + " (*)" * bool(case.through),
               lambda machine, others: cases.record(machine, case, others),
               lambda samples, event: cases.verdict(case, samples, event), case.on_pmu,
               roots)


ROWS = [*map(_program_row, jobs.NAMES),
        *(_case_row(case) for group in cases.GROUPS.values() for case in group),
        *(_case_row(kind.case(mode)) for kind in odd_frames.KINDS for mode in odd_frames.MODES)]


def _rooted(row: Row, samples: Sequence[Sample], event: str) -> str:
    share = fmean(judge.reaches_root(sample.frames)
                  or any(name in row.roots for name in sample.symbols)
                  for sample in samples if sample.event == event)
    return f"{100 * share:.1f}"


def measure(machine: Machine, rows: Sequence[Row]) -> dict[str, list[str]]:
    """The cells of each row, by its name."""
    cells: dict[str, list[str]] = {row.name: [] for row in rows}
    unjudged: dict[str, float] = {row.name: 0 for row in rows}

    def add(row: Row, cell: str) -> None:
        say(f"{machine.cpu}, {row.name}, {manual.plain(COLUMNS[len(cells[row.name])])}: {cell}")
        cells[row.name].append(cell)

    def judged(row: Row, samples: Sequence[Sample], event: str = "fp") -> str:
        try:
            verdict = row.verdict(samples, event)
        except AssertionError as error:
            say(str(error))
            return UNJUDGED
        unjudged[row.name] = max(unjudged[row.name], verdict.unjudged_percent)
        return (f"{verdict.complete_percent:.1f} / {verdict.wrong_percent:.1f} / "
                f"{verdict.mean_callers:.1f}")

    for row in rows:
        if row.on_pmu:
            samples = row.record(machine, {"dwarf8k": STOCK_DWARF, "lbr": STOCK_LBR})
            add(row, judged(row, samples))
            add(row, judged(row, samples, "lbr"))
            add(row, _rooted(row, samples, "dwarf8k"))
        else:
            # Two software events that fire together cannot be told apart in a recording.
            add(row, judged(row, row.record(machine, {})))
            add(row, REFUSED)
            add(row, _rooted(row, row.record(machine, {"fp": STOCK_DWARF}), "fp"))
    machine.load()
    for row in rows:
        # This also drops the tables, so that no row gains from an earlier one's.
        for tables in 0, 1:
            machine.set_parameter("tables", tables)
            add(row, judged(row, row.record(machine, {})))
        add(row, f"{unjudged[row.name]:.1f}")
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
          "A cell is % complete / % wrong / right callers a sample.\n"
          f"DWARF is the % of its stacks that reach the root. Unjudged is in %.\n{table}", end="")
    if not (options.cpu or options.row) and options.kernel == kernels.DEFAULT:
        manual.rewrite("accuracy.rst", "make table", {"table": table})
    if any(UNJUDGED in row for row in table.rows):
        raise TestbedError("too few samples of some runs could be judged")
