# SPDX-License-Identifier: GPL-2.0
"""The benchmark's summaries."""

from collections.abc import Mapping, Sequence

from .manual import Table, plain
from .runs import Results, Run, number
from .targets import Row
from .workloads import Mode, Samples, Switches


def summary(rows: Sequence[Row], by_cpu: Mapping[str, Results], with_targets: bool) -> Table:
    """Each figure is the worst of its row's cases."""
    def cells(row: Row) -> list[str]:
        targets = [" / ".join(figure.target for figure in row.figures)] * with_targets
        return [row.title, " / ".join(figure.name for figure in row.figures), *targets,
                *(" / ".join(figure.show(value) + "!" * (with_targets and figure.misses(value))
                             for figure, value, _ in row.worst(results))
                  for results in by_cpu.values())]

    return Table(["Measure", "Figures", *["Target"] * with_targets, *by_cpu],
                 [cells(row) for row in rows])


def misses(rows: Sequence[Row], by_cpu: Mapping[str, Results]) -> list[str]:
    return [plain(f"{cpu}, {row.title}: {figure.show(value)} {figure.name}, not {figure.target} "
                  f"({case[0].workload})")
            for cpu, results in by_cpu.items() for row in rows
            for figure, value, case in row.worst(results) if figure.misses(value)]


def modes(runs: Mapping[Mode, Sequence[Run]], results: Results, unit: str) -> Table:
    """Each mode's costliest ladder for a sample, and that for a switch."""
    def cells(own: Sequence[Run], kind: type, *names: str) -> list[str]:
        worst = max((results[run] for run in own if isinstance(run.workload, kind)),
                    key=lambda result: result["cost"])
        return [number(worst[name]) or "-" for name in names]

    return Table(["Mode", f"Sample: {unit}", "MSRs", "REP bytes", "STACs", "% complete",
                  f"Switch: {unit}", "MSRs"],
                 [[mode.value,
                   *cells(own, Samples, "cost", "accesses", "bytes", "stacs", "complete"),
                   *cells(own, Switches, "cost", "accesses")] for mode, own in runs.items()])
