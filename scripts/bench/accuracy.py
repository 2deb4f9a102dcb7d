# SPDX-License-Identifier: GPL-2.0
"""Judge the stacks of Debian's programs and of the control-flow cases on the emulated PMU.

With no option but --guests, it also rewrites the summary in Documentation/accuracy.rst.
"""

import argparse
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from harness import cases, jobs, judge, odd_frames, sampler
from harness.judge import Verdict
from harness.machine import MODULE, Machine
from harness.recording import Sample
from harness.sampler import Branch
from testbed import TestbedError, kernels, say

from . import machines, manual
from .manual import CPU_NAMES, Table

CPUS = ("skylake", "haswell")
# The parameters that each column of the module's turns off.
SETTINGS = {"LBR alone": ("tables", "code"), "``lbr=0``": ("lbr",), "Module": ()}
# The first CPU has them all. The others differ from it only in the LBR.
COLUMNS = ("Stock ``-g``", "Stock ``lbr``", "DWARF", *SETTINGS)
OTHER_COLUMNS = ("LBR alone", "Module")
JOB_INSTRUCTIONS = 280_000_000
REFUSED, UNJUDGED = "refused", "not judged"

Events = Mapping[str, Mapping[str, int]]
# What --call-graph lbr and --call-graph dwarf open.
STOCK_LBR = {"branch": Branch.CALL_GRAPH_LBR}
STOCK_DWARF = {"dwarf": 1, "stack_size": 8192, "exclude_callchain_user": 1}
GROUP_TITLES = {"exits": "``longjmp``, ``throw``", "signals": "signals",
                "tasks": "new tasks, fibers", "calls": "stubs, thunks, tail calls",
                "frames": "prologues, large frames", "mixed": "some frame pointers",
                "frame_pointers": "frame pointers, Go", "hostile": "unreadable, forged stacks"}


class Cell(NamedTuple):
    complete: float
    wrong: float | None = None
    callers: float | None = None
    unjudged: float = 0

    def __str__(self) -> str:
        return " / ".join(f"{value:.1f}" for value in (self.complete, self.wrong, self.callers)
                          if value is not None)


Cells = Mapping[str, Mapping[str, Cell | str]]  # by the row's name, and by column


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    group: str  # its line in the summary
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

    return Row(name, name, name, record, judge.against_dwarf)


def _case_row(case: cases.Case, group: str) -> Row:
    roots = {case.through} if case.through else {true[-1] for true in case.stacks}
    # A fiber returns to the first byte of this function. DWARF names the byte before it.
    roots |= {true[-2] for true in case.stacks if true[-1] == "__start_context"}
    return Row(case.name, case.title + " (*)" * bool(case.through), group,
               lambda machine, others: cases.record(machine, case, others),
               lambda samples, event: cases.verdict(case, samples, event), case.on_pmu,
               roots)


def _odd_group(kind: odd_frames.Kind) -> str:
    return {odd_frames.Unrecorded.TABLE: "unusual CFI",
            odd_frames.Unrecorded.CODE: "no CFI",
            odd_frames.Unrecorded.CODE_AGAINST_TABLE: "wrong CFI",
            odd_frames.Unrecorded.EARLIER_RECORD: "no CFI, code that cannot be followed",
            }[kind.unrecorded]


ROWS = [*map(_program_row, jobs.NAMES),
        *(_case_row(case, GROUP_TITLES[name]) for name, group in cases.GROUPS.items()
          for case in group),
        *(_case_row(kind.case(mode), _odd_group(kind))
          for mode in ("shallow", "under", "deep") for kind in odd_frames.KINDS)]


def _rooted(row: Row, samples: Sequence[Sample], event: str) -> Cell:
    return Cell(100 * fmean(judge.reaches_root(sample.frames)
                            or any(name in row.roots for name in sample.symbols)
                            for sample in samples if sample.event == event))


def _judged(row: Row, samples: Sequence[Sample], event: str = "fp") -> Cell | str:
    try:
        verdict = row.verdict(samples, event)
    except AssertionError as error:
        say(str(error))
        return UNJUDGED
    return Cell(verdict.complete_percent, verdict.wrong_percent, verdict.mean_callers,
                verdict.unjudged_percent)


def measure(machine: Machine, rows: Sequence[Row], columns: Sequence[str]) -> Cells:
    cells: dict[str, dict[str, Cell | str]] = {row.name: {} for row in rows}

    def add(row: Row, cell: Cell | str) -> None:
        column = columns[len(cells[row.name])]
        say(f"{machine.cpu}, {row.name}, {manual.plain(column)}: {cell}")
        cells[row.name][column] = cell

    for row in rows if "DWARF" in columns else ():
        if row.on_pmu:
            samples = row.record(machine, {"dwarf8k": STOCK_DWARF, "lbr": STOCK_LBR})
            add(row, _judged(row, samples))
            add(row, _judged(row, samples, "lbr"))
            add(row, _rooted(row, samples, "dwarf8k"))
        else:
            # Two software events that fire together cannot be told apart in a recording.
            add(row, _judged(row, row.record(machine, {})))
            add(row, REFUSED)
            add(row, _rooted(row, row.record(machine, {"fp": STOCK_DWARF}), "fp"))
    machine.load()
    for row in rows:
        for off in (SETTINGS[column] for column in columns if column in SETTINGS):
            # The first write drops the tables, so that no run gains from an earlier one's.
            machine.run(f"cd {MODULE}/parameters; echo 0 >tables; " + "; ".join(
                f"echo {name not in off:d} >{name}" for name in ("tables", "code", "lbr")))
            add(row, _judged(row, row.record(machine, {})))
    return cells


def _unjudged(cells: Iterable[Cell | str]) -> str:
    return f"{max((cell.unjudged for cell in cells if isinstance(cell, Cell)), default=100):.1f}"


def _worst(cells: Sequence[Cell | str]) -> str:
    found = [cell for cell in cells if isinstance(cell, Cell)]
    if not found or UNJUDGED in cells:
        return UNJUDGED
    return str(Cell(min(cell.complete for cell in found),
                    max((cell.wrong for cell in found if cell.wrong is not None), default=None)))


def summary(by_cpu: Mapping[str, Cells]) -> Table:
    """The worst of each group."""
    columns = [(cpu, column) for cpu in CPUS for column in by_cpu[cpu][ROWS[0].name]]

    def line(group: str) -> list[str]:
        cells = [[by_cpu[cpu][row.name][column] for row in ROWS if row.group == group]
                 for cpu, column in columns]
        return [group, *map(_worst, cells), _unjudged(cell for own in cells for cell in own)]

    return Table(["Case", *(column + f", {CPU_NAMES[cpu]}" * (cpu != CPUS[0])
                            for cpu, column in columns), "Unjudged"],
                 [line(group) for group in dict.fromkeys(row.group for row in ROWS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines.add_options(parser, list(CPU_NAMES))
    parser.add_argument("--row", action="append", choices=[row.name for row in ROWS],
                        metavar="NAME", help="may be repeated: one of %(choices)s")
    options = parser.parse_args()

    rows = [row for row in ROWS if not options.row or row.name in options.row]
    cpus = options.cpu or CPUS
    by_cpu = machines.on_each(options, cpus, lambda machine: measure(
        machine, rows, COLUMNS if machine.cpu == cpus[0] else OTHER_COLUMNS))
    table = Table(["Case", "CPU", *COLUMNS, "Unjudged"],
                  [[row.title, CPU_NAMES[cpu],
                    *(str(cells[row.name].get(column, "-")) for column in COLUMNS),
                    _unjudged(cells[row.name].values())]
                   for cpu, cells in by_cpu.items() for row in rows])
    print(f"\nEmulated PMU, Linux {options.kernel}. "
          "A cell is % complete / % wrong / right callers a sample.\n"
          f"DWARF is the % of its stacks that reach the root. Unjudged is in %.\n{table}", end="")
    if not (options.cpu or options.row) and options.kernel == kernels.DEFAULT:
        manual.rewrite("accuracy.rst", "make table", {"summary": summary(by_cpu)})
    if any(UNJUDGED in row for row in table.rows):
        raise TestbedError("too few samples of some runs could be judged")
