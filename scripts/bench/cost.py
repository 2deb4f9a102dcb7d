# SPDX-License-Identifier: GPL-2.0
"""Count what a context switch and a sample cost on the emulated PMU, with the module and without.

With no option but --guests, it also rewrites the tables of Documentation/cost.rst.
"""

import argparse
from collections.abc import Callable

from harness.perf import PERIOD
from testbed import kernels

from . import machines, manual, workloads
from .manual import CPU_NAMES, Table
from .workloads import IDLE, LBR_ALONE, MODULE, NOTHING, STOCK_FP, STOCK_LBR, Plan, Results

DEPTHS = (4, 20, 100)
THREADS = (2, 1000)
TARGET_DEPTH = 20

ByCpu = dict[str, Results]
Measure = Callable[[Results, Plan, int], float]  # the last is the depth


def _switch_ratio(ours: str, figure: str, base: str | None) -> Measure:
    def ratio(results: Results, plan: Plan, depth: int) -> float:
        def extra(mode: str, threads: int) -> float:
            return (results.switches[mode, depth, threads][figure]
                    - (results.switches[base, depth, threads][figure] if base else 0))
        return max(extra(ours, threads) / extra(STOCK_LBR, threads) for threads in plan.threads)
    return ratio


def _sample_ratio(ours: str, figure: str) -> Measure:
    return lambda results, plan, depth: (results.samples[ours, depth][figure]
                                         / results.samples[STOCK_LBR, depth][figure])


def _idle(figure: str) -> Measure:
    return lambda results, plan, depth: max(
        results.switches[IDLE, depth, threads][figure]
        - results.switches[NOTHING, depth, threads][figure] for threads in plan.threads)


# Each measure, its mode, and its target on Haswell, Skylake and Sapphire Rapids.
TARGETS = [
    *(row for mode in (LBR_ALONE, MODULE) for row in [
        ("MSR accesses per switch", mode, _switch_ratio(mode, "accesses", None), (0.65, 0.5, 0.5)),
        ("MSR accesses per sample", mode, _sample_ratio(mode, "accesses"), (0.7, 0.7, 0.7)),
        ("Extra instructions per switch", mode, _switch_ratio(mode, "cost", STOCK_FP),
         (0.7, 0.7, 0.7)),
        ("Instructions per sample", mode, _sample_ratio(mode, "cost"), (0.6, 0.6, 1.0))]),
    ("MSR accesses per switch", IDLE, _idle("accesses"), (0, 0, 0)),
    ("Instructions per switch", IDLE, _idle("cost"), (0, 0, 0)),
]


def ratios(by_cpu: ByCpu, plan: Plan, depth: int) -> Table:
    def cell(value: float, target: float) -> str:
        if depth != TARGET_DEPTH:
            return f"{value:.2f}"
        return f"{value:.2f} ({'' if value <= target else 'misses '}{target:g})"

    return Table(
        [f"Depth {depth}" + " (target)" * (depth == TARGET_DEPTH),
         "Mode", *map(CPU_NAMES.__getitem__, by_cpu)],
        [[title, mode, *(cell(measure(results, plan, depth), dict(zip(CPU_NAMES, targets))[cpu])
                         for cpu, results in by_cpu.items())]
         for title, mode, measure, targets in TARGETS])


def switches(by_cpu: ByCpu, plan: Plan) -> Table:
    def cell(figures: workloads.Figures) -> str:
        return f"{figures['accesses']:.0f} / {figures['cost']:,.0f}"

    return Table(
        ["CPU", "Mode", "Threads", *(f"Depth {depth}" for depth in plan.depths)],
        [[CPU_NAMES[cpu], mode, f"{threads:,}",
          *(cell(results.switches[mode, depth, threads]) for depth in plan.depths)]
         for cpu, results in by_cpu.items() for mode, first, threads in results.switches
         if first == plan.depths[0]])


def samples(by_cpu: ByCpu) -> Table:
    return Table(
        ["CPU", "Mode", "Depth", "Mean", "Worst", "Bytes", "Callers"],
        [[CPU_NAMES[cpu], mode, str(depth), f"{found['accesses']:.0f} / {found['cost']:,.0f}",
          f"{found['worst_accesses']:.0f} / {found['worst_cost']:,.0f}",
          f"{found['bytes']:,.0f}", f"{found['callers']:.0f}"]
         for cpu, results in by_cpu.items() for (mode, depth), found in results.samples.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines.add_options(parser, list(CPU_NAMES))
    parser.add_argument("--depth", action="append", type=int, choices=DEPTHS,
                        help="may be repeated")
    parser.add_argument("--quick", action="store_true",
                        help="only what the ratios need, with two threads")
    options = parser.parse_args()

    plan = Plan("count", sorted(set(options.depth or DEPTHS)), THREADS[:1 if options.quick else 2],
                switches=2000, samples=300, period=PERIOD)
    modes = [NOTHING, STOCK_FP, STOCK_LBR, IDLE, LBR_ALONE, MODULE] if options.quick else None
    by_cpu = machines.on_each(options, list(CPU_NAMES),
                              lambda machine: workloads.measure(machine, plan, modes))

    depth = TARGET_DEPTH if TARGET_DEPTH in plan.depths else plan.depths[0]
    tables = {"switches": switches(by_cpu, plan), "samples": samples(by_cpu),
              "ratios": ratios(by_cpu, plan, depth)}
    print(f"\nEmulated PMU, Linux {options.kernel}. "
          "A pair is LBR MSR accesses / kernel instructions.")
    for title, table in zip(("Per context switch", "Per sample",
                             "The module's -g over stock --call-graph lbr"), tables.values()):
        print(f"\n{title}\n{table}", end="")
    if not (options.cpu or options.depth or options.quick) and options.kernel == kernels.DEFAULT:
        manual.rewrite("cost.rst", "make bench", tables)
