# SPDX-License-Identifier: GPL-2.0
"""Count what the module costs on the emulated PMU, and fail if it misses a target.

A run of the whole benchmark on the default kernel rewrites the tables of Documentation/cost.rst.
"""

import argparse

from harness.machine import Machine
from harness.perf import PERIOD
from testbed import TestbedError, kernels

from . import machines, manual, profile, report, runs, targets
from .manual import CPU_NAMES, plain
from .runs import Results
from .targets import Selection
from .workloads import Plan

MODES_CPU = "skylake"  # the manual compares the modes on this one


def _print_profiles(selection: Selection, results: Results, symbols: profile.Symbols) -> None:
    for row in selection.rows:
        ours, *others = next(row.worst(results)).case
        base = results[others[0]].profile if others else {}
        print(f"\n{plain(row.title)}; {ours}" + "".join(f"; against {run}" for run in others[:1]))
        print(profile.functions(symbols, results[ours].profile, base))
        print(profile.blocks(symbols, results[ours].profile), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines.add_options(parser, list(CPU_NAMES))
    targets.add_options(parser)
    parser.add_argument("--quick", action="store_true",
                        help="only the indirect and recursive non-PIE ladders, unless chosen")
    parser.add_argument("--profile", action="store_true",
                        help="list the instructions of each row's costliest case by function")
    options = parser.parse_args()
    if options.quick:
        options.shape = options.shape or ["indirect", "recursion"]
        options.link = options.link or ["non-pie"]
    selection = Selection.of(options)
    if not selection.runs:
        parser.error("no row has such a case")
    plan = Plan("profile" if options.profile else "count", PERIOD, samples=200, switches=400,
                repeats=3)
    symbols: dict[str, profile.Symbols] = {}

    def measure(machine: Machine) -> Results:
        results = runs.measure(machine, plan, selection.runs)
        if options.profile:
            symbols[machine.cpu] = profile.Symbols(machine)
        return results

    by_cpu = machines.on_each(options, list(CPU_NAMES), measure)
    for cpu, results in by_cpu.items():
        print(f"\n## {CPU_NAMES[cpu]}")
        for grid in runs.grids(results, "Instructions"):
            print(f"\n{grid}", end="")
        if selection.modes:
            print(f"\n{report.modes(selection.modes, results, 'instructions')}", end="")
        if options.profile:
            _print_profiles(selection, results, symbols[cpu])

    by_name = {CPU_NAMES[cpu]: results for cpu, results in by_cpu.items()}
    summary = report.summary(selection.rows, by_name, with_targets=True)
    print(f"\nEmulated PMU, Linux {options.kernel}. Costs are in instructions, each figure is its "
          f"row's worst, and ! marks a miss.\n{summary}", end="", flush=True)
    if selection == Selection() and not options.cpu and options.kernel == kernels.DEFAULT:
        manual.rewrite("cost.rst", "make bench", {
            "targets": summary,
            "modes": report.modes(selection.modes, by_cpu[MODES_CPU], "instructions")})
    if misses := report.misses(selection.rows, by_name):
        raise TestbedError("missed targets:\n  " + "\n  ".join(misses))
