# SPDX-License-Identifier: GPL-2.0
"""The comparisons that the benchmark makes, and the target of each."""

import argparse
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .runs import Results, Run
from .workloads import (LIBRARIES, SHAPES, Build, Cold, Crowd, Ladder, Lifetime, Load, Mappings,
                        Mode, Result, Samples, Switches, Workload)

GROUPS = ("warm", "cold", "switch", "lbr0", "tables0", "build", "load", "scale", "mappings",
          "idle", "modes")
DEPTHS = (5, 20, 100)
MIDDLE_DEPTH = 20

_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


@dataclass(frozen=True)
class Figure:
    name: str
    value: Callable[..., float]  # of the results of one case's runs
    digits: int
    relation: str = "<="  # which also says what the worst is
    limit: float | None = None

    def show(self, value: float) -> str:
        return "-" if math.isnan(value) else f"{round(value, self.digits) + 0:,.{self.digits}f}"

    @property
    def target(self) -> str:
        return "-" if self.limit is None else f"{self.relation}{self.limit:,}"

    def misses(self, value: float) -> bool:
        """Judged as it is printed."""
        return self.limit is not None and not _RELATIONS[self.relation](round(value, self.digits),
                                                                        self.limit)


Case = Sequence[Run]  # the module's run, and those that it is compared with


class Worst(NamedTuple):
    figure: Figure
    value: float
    case: Case


@dataclass(frozen=True)
class Row:
    group: str
    title: str
    cases: Sequence[Case]
    figures: Sequence[Figure]

    def worst(self, results: Results) -> Iterator[Worst]:
        for figure in self.figures:
            found = [Worst(figure, figure.value(*(results[run] for run in case)), case)
                     for case in self.cases]
            yield (min if figure.relation == ">=" else max)(found, key=lambda each: each.value)


def _own(name: str) -> Callable[..., float]:
    return lambda ours, *others: ours[name]


def _ratio(ours: Result, base: Result) -> float:
    return ours["cost"] / base["cost"]


def _extra(ours: Result, base: Result) -> float:
    return ours["cost"] - base["cost"]


def _growth(ours: Result, base: Result) -> float:
    return ours["growth"] / 100


def _accesses(limit: float | None = None) -> Figure:
    return Figure("MSRs", _own("accesses"), 1, limit=limit)


def _complete(name: str) -> Figure:
    return Figure(name, _own("complete"), 1, ">=", 99)


def _against(ours: Mode, base: Mode, workloads: Sequence[Workload]) -> list[Case]:
    return [[Run(ours, workload), Run(base, workload)] for workload in workloads]


def _tenfold(title: str, ladder: Ladder, few: Crowd) -> Row:
    many = Crowd(**{name: 10 * count for name, count in vars(few).items()})
    large, small = (Ladder(ladder.shape, ladder.pie, MIDDLE_DEPTH, crowd) for crowd in (many, few))
    case = [*(Run(mode, Lifetime(each)) for each in (large, small)
              for mode in (Mode.MODULE, Mode.STOCK)),
            Run(Mode.MODULE, Samples(large)), Run(Mode.MODULE, Samples(small))]

    def time(*found: Result) -> float:
        # Noise that swamps either difference must not pass for a good ratio.
        more, less = _extra(*found[:2]), _extra(*found[2:4])
        return more / less if min(more, less) > 0 else math.inf

    return Row("scale", f"Ten times the {title}", [case], [
        Figure("x added cost", time, 1, limit=10),
        Figure("x memory", lambda *found: found[4]["memory"] / found[5]["memory"], 1, limit=10),
        Figure("x sample", lambda *found: _ratio(*found[4:]), 2, limit=1.02)])


def _mapping_rows() -> Iterator[Row]:
    def row(title: str, limit: float, workloads: Sequence[Workload], *others: Figure) -> Row:
        return Row("mappings", title, _against(Mode.MODULE, Mode.STOCK, workloads),
                   [Figure("x stock", _ratio, 2, limit=limit), *others])

    kinds = "anonymous", "file"
    for count in 100, 10_000:
        yield row(f"RW-to-RX flip, {count:,} mappings", 1.15,
                  [Mappings(action, 3000, among=count, kind=kind)
                   for action in ("flip", "flip-in-arena") for kind in kinds])
    yield row("Threaded fork, 10,000 mappings", 1.15,
              [Mappings("fork", 2, among=10_000, kind=kind) for kind in kinds])
    yield row("Fresh memfd as code", 1.5, [Mappings("memfd", 500, file) for file in LIBRARIES])
    yield row("File rewritten 3,000 times", 2,
              [*(Mappings("overwrite", 3000, file) for file in LIBRARIES),
               Mappings("truncate", 3000)],
              Figure("x first tenth", _growth, 2, limit=1.1))
    yield row("Warm exec", 1.05, [Mappings("exec", 50, link) for link in ("static", "dynamic")])


def _rows(ladders: Sequence[Ladder], programs: Sequence[str]) -> Iterator[Row]:
    def samples(depth: int) -> list[Samples]:
        return [Samples(ladder) for ladder in ladders if ladder.depth == depth]

    switches = [Switches(ladder) for ladder in ladders]
    no_accesses = Figure("MSRs", _own("accesses"), 3, limit=0)
    for depth in DEPTHS:
        yield Row("warm", f"Warm sample, depth {depth}",
                  _against(Mode.MODULE, Mode.STOCK, samples(depth)),
                  [Figure("x frame pointers", _ratio, 2, limit=1.15), _accesses(2),
                   _complete("% complete")])
    for job, cost, accesses in ("python3", 6000, 8), ("perl", 6000, 8), ("cc1plus", 9000, 12):
        yield Row("cold", f"Cold start, {job}", [[Run(Mode.MODULE, Cold(job))]] * (job in programs),
                  [Figure("cost", _own("cost"), 0, limit=cost), _accesses(accesses),
                   _complete("% rooted")])
    yield Row("tables0", f"Sample, ``tables=0``, depth {MIDDLE_DEPTH}",
              _against(Mode.NO_TABLES, Mode.STOCK_LBR, samples(MIDDLE_DEPTH)),
              [Figure("x stock ``lbr``", _ratio, 2, limit=0.7), _accesses(),
               Figure("right callers", _own("callers"), 1, ">=")])
    yield Row("switch", "Context switch", _against(Mode.MODULE, Mode.STOCK, switches),
              [Figure("added cost", _extra, 0), _accesses(20)])
    yield Row("lbr0", "Context switch, ``lbr=0``", _against(Mode.NO_LBR, Mode.STOCK, switches),
              [Figure("added cost", _extra, 0, "<", 50), no_accesses])
    yield Row("idle", "Context switch, nobody asking",
              _against(Mode.IDLE, Mode.NOTHING, switches[:1]),
              [Figure("added cost", _extra, 0, limit=0), no_accesses])
    yield Row("build", "Build, outside samples", _against(Mode.MODULE, Mode.STOCK, [Build()]),
              [Figure("% added cost", lambda *found: 100 * _ratio(*found) - 100, 1, limit=2),
               Figure("% rooted", _own("complete"), 1, ">=")])
    yield Row("load", "First load of cc1plus's table", _against(Mode.MODULE, Mode.STOCK, [Load()]),
              [Figure("added cost", _extra, 0, limit=5_000_000)])
    yield _tenfold("processes", ladders[0], Crowd(processes=30))
    yield _tenfold("mappings", ladders[0], Crowd(mappings=100))
    yield _tenfold("file size", ladders[0], Crowd(functions=20_000))
    yield from _mapping_rows()


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a part of the benchmark; each may be repeated")
    group.add_argument("--only", action="append", choices=GROUPS,
                       help="these rows; `modes` has the other modes' figures, with no target")
    group.add_argument("--depth", action="append", type=int, choices=DEPTHS)
    group.add_argument("--shape", action="append", choices=SHAPES)
    group.add_argument("--link", action="append", choices=("pie", "non-pie"))
    group.add_argument("--program", action="append", choices=("python3", "perl", "cc1plus"))


@dataclass(frozen=True)
class Selection:
    only: Sequence[str] = GROUPS
    depth: Sequence[int] = DEPTHS
    shape: Sequence[str] = SHAPES
    link: Sequence[str] = ("pie", "non-pie")
    program: Sequence[str] = ("python3", "perl", "cc1plus")

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Selection":
        return cls(**{name: chosen for name in cls.__annotations__
                      if (chosen := getattr(options, name))})

    @property
    def ladders(self) -> list[Ladder]:
        return [Ladder(shape, link == "pie", depth)
                for depth in self.depth for shape in self.shape for link in self.link]

    @property
    def rows(self) -> list[Row]:
        return [row for row in _rows(self.ladders, self.program)
                if row.cases and row.group in self.only]

    @property
    def modes(self) -> dict[Mode, list[Run]]:
        """The runs that compare all ways to get a stack, at one depth."""
        ladders = [ladder for ladder in self.ladders if ladder.depth == MIDDLE_DEPTH]
        workloads: list[Workload] = [*map(Samples, ladders), *map(Switches, ladders)]
        return {mode: [Run(mode, workload) for workload in workloads]
                for mode in Mode if mode not in (Mode.NOTHING, Mode.IDLE)
                and ladders and "modes" in self.only}

    @property
    def runs(self) -> list[Run]:
        return [*(run for row in self.rows for case in row.cases for run in case),
                *(run for runs in self.modes.values() for run in runs)]
