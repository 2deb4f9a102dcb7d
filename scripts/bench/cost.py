# SPDX-License-Identifier: GPL-2.0
"""Count what the module costs on the emulated PMU, and fail if a figure is past its limit.

A run of the whole benchmark on the default kernel rewrites the tables of Documentation/cost.rst.
"""

import argparse
from collections.abc import Mapping

from harness.machine import Machine
from harness.perf import PERIOD
from testbed import TestbedError, kernels

from . import machines, manual, profile, report, runs, targets
from .manual import plain
from .runs import Results
from .targets import CPUS, Selection
from .workloads import Plan


def _print_profiles(selection: Selection, by_cpu: Mapping[str, Results],
                    symbols: Mapping[str, profile.Symbols]) -> None:
    for row in selection.rows:
        _, _, cpu, (ours, *others) = next(row.worst(by_cpu))
        results = by_cpu[cpu]
        base = results[others[0]].profile if others else {}
        print(f"\n{plain(row.title)}; {ours}" + "".join(f"; against {run}" for run in others[:1]))
        print(profile.functions(symbols[cpu], results[ours].profile, base))
        print(profile.blocks(symbols[cpu], results[ours].profile), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines.add_options(parser, CPUS)
    targets.add_options(parser)
    parser.add_argument("--quick", action="store_true",
                        help="only the indirect and recursive PIE ladders, unless chosen")
    parser.add_argument("--profile", action="store_true",
                        help="list the instructions of each row's costliest case by function")
    options = parser.parse_args()
    if options.quick:
        options.shape = options.shape or ["indirect", "recursion"]
        options.link = options.link or ["pie"]
    selection = Selection.of(options)
    cpus = [cpu for cpu in CPUS if selection.runs(cpu)]
    if not cpus:
        parser.error("no row has such a case")
    plan = Plan("profile" if options.profile else "count", PERIOD, samples=200, switches=400,
                repeats=3)
    symbols: dict[str, profile.Symbols] = {}

    def measure(machine: Machine) -> Results:
        results = runs.measure(machine, plan, selection.runs(machine.cpu))
        if options.profile:
            symbols[machine.cpu] = profile.Symbols(machine)
        return results

    by_cpu = machines.on_each(options, cpus, measure)
    for cpu, results in by_cpu.items():
        print(f"\n## {cpu}")
        for grid in runs.grids(results, "Instructions"):
            print(f"\n{grid}", end="")
    if options.profile:
        _print_profiles(selection, by_cpu, symbols)

    tables = {"targets": report.summary(selection.rows, by_cpu, with_targets=True)}
    if selection.modes:
        tables["modes"] = report.modes(selection.modes, by_cpu[selection.modes_cpu], "instructions")
    print(f"\nEmulated PMU, Linux {options.kernel}. Costs are in instructions, and each figure is "
          "its row's worst.", *tables.values(), sep="\n", end="", flush=True)
    if selection == Selection() and options.kernel == kernels.DEFAULT:
        manual.rewrite("cost.rst", "make bench", tables)
    if misses := report.misses(selection.rows, by_cpu):
        raise TestbedError("past their limits:\n  " + "\n  ".join(misses))
