# SPDX-License-Identifier: GPL-2.0
"""The benchmark's summaries."""

from collections.abc import Mapping, Sequence

from .manual import Table, number, plain
from .runs import Results, Run
from .targets import Row
from .workloads import Mode, Samples, Switches


def summary(rows: Sequence[Row], by_cpu: Mapping[str, Results], with_targets: bool) -> Table:
    """Each figure is the worst of its row's cases, on all of its CPUs."""
    def cells(row: Row) -> list[str]:
        found = list(row.worst(by_cpu))
        cells = [row.title, " / ".join(figure.name for figure in row.figures),
                 " / ".join(worst.figure.show(worst.value) for worst in found)]
        if with_targets:
            cells += [" / ".join(figure.target for figure in row.figures),
                      " / ".join(figure.holding for figure in row.figures)
                      * any(figure.held is not None for figure in row.figures)]
        return cells

    return Table(["Measure", "Figures", "Reached", *["Target", "Held at"] * with_targets],
                 [cells(row) for row in rows])


def misses(rows: Sequence[Row], by_cpu: Mapping[str, Results]) -> list[str]:
    return [plain(f"{cpu}, {row.title}: {figure.show(value)} {figure.name}, not "
                  f"{figure.target if figure.held is None else figure.holding} ({case[0]})")
            for row in rows for figure, value, cpu, case in row.worst(by_cpu)
            if figure.fails(value)]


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
