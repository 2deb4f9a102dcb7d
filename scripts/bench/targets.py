# SPDX-License-Identifier: GPL-2.0
"""The comparisons that the benchmark makes, and the target of each."""

import argparse
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .runs import Results, Run
from .workloads import (KINDS, LIBRARIES, SHAPES, Build, Calls, Cold, Crowd, Ladder, Lifetime, Load,
                        Mappings, Mode, Result, Samples, Switches, Workload)

GROUPS = ("warm", "other", "tracepoint", "cold", "lines", "switch", "lbr0", "tables0", "build",
          "load", "scale", "mappings", "idle", "modes")
DEPTHS = (5, 20, 100)
MIDDLE_DEPTH = 20
# The target for each program's whole run.
PROGRAMS = {"python3": 1.5, "perl": 1.5, "Go": 1.5, "Java": 1.5, "node": 1.5, "ffmpeg": 1.5,
            "cc1plus": 2, "Python, -X perf": 2}

# A row runs on one CPU unless the LBR's kind matters. Those that touch no LBR have another.
LBR_CPUS = ("skylake", "sapphirerapids", "haswell")
MAIN_CPU, OTHER_CPU, _ = LBR_CPUS
LINES_CPU = "skylake,lines=on"
CPUS = (*LBR_CPUS, "amd", LINES_CPU)

# Where a target is out of reach, the benchmark holds the figure that has been reached, with
# room for what varies between runs. Documentation/cost.rst says why each is out of reach.
_HELD: dict[tuple[str, str], float] = {
    **{(f"Warm, {row}", "x stock"): ratio for row, ratio in {
        "tables, depth 5": 1.17, "tables, depth 20": 1.17, "tables, depth 100": 1.3,
        "frame pointers, no table": 1.58, "neither": 1.58, "generated": 1.87, "fiber": 1.56,
        "signal": 1.82, "32-bit": 2.12, "``tables=0``, depth 20": 2.05}.items()},
    **{(f"Whole run, {job}{mode}", "x stock"): ratio for job, ratios in {
        "python3": (2.1, 2.2), "perl": (2.25, 2.3), "Java": (4.8, 4.8), "node": (4.3, 4.3),
        "ffmpeg": (2.2, 2.25), "cc1plus": (3.4, 3.8)}.items()
       for mode, ratio in zip(("", ", ``lbr=0``"), ratios)},
    ("Whole run, Python, -X perf, ``lbr=0``", "x stock"): 2.1,
    **{(f"Tracepoint, {kind}", "% complete"): 96
       for kind in ("tables", "frame pointers, no table", "neither", "generated")},
    ("Context switch, tables", "added cost"): 420,
    ("First load of cc1plus's table", "added cost"): 9_500_000,
    ("Ten times the mappings", "x added cost"): 13.5,
    ("File rewritten 3,000 times", "x stock"): 2.25,
}

_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


@dataclass(frozen=True)
class Figure:
    name: str
    value: Callable[..., float]  # of the results of one case's runs
    digits: int
    relation: str = "<="  # which also says what the worst is
    limit: float | None = None
    held: float | None = None

    def show(self, value: float) -> str:
        return "-" if math.isnan(value) else f"{round(value, self.digits) + 0:,.{self.digits}f}"

    @property
    def target(self) -> str:
        return "-" if self.limit is None else f"{self.relation}{self.limit:,}"

    @property
    def holding(self) -> str:
        return "-" if self.held is None else f"{self.relation}{self.held:,}"

    def fails(self, value: float) -> bool:
        """Judged as it is printed."""
        limit = self.limit if self.held is None else self.held
        return limit is not None and not _RELATIONS[self.relation](round(value, self.digits), limit)


Case = Sequence[Run]  # the module's run, and those that it is compared with


class Worst(NamedTuple):
    figure: Figure
    value: float
    cpu: str
    case: Case


@dataclass(frozen=True)
class Row:
    group: str
    title: str
    cases: Sequence[Case]
    figures: Sequence[Figure]
    cpus: Sequence[str] = (MAIN_CPU,)

    def worst(self, by_cpu: Mapping[str, Results]) -> Iterator[Worst]:
        for figure in self.figures:
            found = [Worst(figure, figure.value(*(by_cpu[cpu][run] for run in case)), cpu, case)
                     for cpu in self.cpus for case in self.cases]
            yield (min if figure.relation == ">=" else max)(found, key=lambda each: each.value)


def _own(name: str) -> Callable[..., float]:
    return lambda ours, *others: ours[name]


def _ratio(ours: Result, base: Result) -> float:
    return ours["cost"] / base["cost"]


def _extra(ours: Result, base: Result) -> float:
    return ours["cost"] - base["cost"]


def _ratio_beyond(ours: Result, base: Result, unsampled: Result) -> float:
    return _extra(ours, unsampled) / _extra(base, unsampled)


def _at_depth(name: str) -> Callable[..., float]:
    """Real programs have no build with frame pointers, so two ladders give the stock figure."""
    def ratio(ours: Result, shallow: Result, deep: Result) -> float:
        slope = (deep[name] - shallow[name]) / (deep["callers"] - shallow["callers"])
        return ours[name] / (shallow[name] + slope * (ours["callers"] - shallow["callers"]))

    return ratio


def _growth(ours: Result, base: Result) -> float:
    return ours["growth"] / 100


def _accesses(limit: float | None = None) -> Figure:
    return Figure("MSRs", _own("accesses"), 1, limit=limit)


def _complete(name: str = "% complete", limit: float = 99) -> Figure:
    return Figure(name, _own("complete"), 1, ">=", limit)


def _against(ours: Mode, base: Mode, workloads: Sequence[Workload]) -> list[Case]:
    return [[Run(ours, workload), Run(base, workload)] for workload in workloads]


def _tenfold(title: str, ladder: Ladder, few: Crowd) -> Row:
    many = Crowd(**{name: 10 * count for name, count in vars(few).items()})
    ladders = [Ladder(ladder.shape, ladder.pie, MIDDLE_DEPTH, crowd) for crowd in (many, few)]
    case = [Run(Mode.MODULE, Samples(each)) for each in ladders]

    def added(*found: Result) -> float:
        # Noise that swamps either difference must not pass for a good ratio.
        more, less = _extra(*found[2:4]), _extra(*found[4:])
        return more / less if min(more, less) > 0 else math.inf

    if few.processes:
        case += [Run(Mode.MODULE, Lifetime(each, own=True)) for each in ladders]
        cost = Figure("x own cost", lambda *found: found[2]["own"] / found[3]["own"], 1, limit=10)
    else:
        case += [Run(mode, Lifetime(each)) for each in ladders
                 for mode in (Mode.MODULE, Mode.STOCK)]
        cost = Figure("x added cost", added, 1, limit=10)
    return Row("scale", f"Ten times the {title}", [case], [
        cost,
        Figure("x memory", lambda *found: found[0]["memory"] / found[1]["memory"], 1, limit=10),
        Figure("x sample", lambda *found: _ratio(*found[:2]), 2, limit=1.02)], [OTHER_CPU])


def _mapping_rows() -> Iterator[Row]:
    def row(title: str, limit: float, workloads: Sequence[Workload], *others: Figure) -> Row:
        return Row("mappings", title, _against(Mode.MODULE, Mode.STOCK, workloads),
                   [Figure("x stock", _ratio, 2, limit=limit), *others], [OTHER_CPU])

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


def _other_ladders(ladders: Sequence[Ladder], kind: str) -> list[Ladder]:
    """With no table to go by, the dearest shapes are indirect calls and dead return addresses."""
    return list(dict.fromkeys(
        replace(ladder, kind=kind, shape="generated" if kind == "generated" else ladder.shape)
        for ladder in ladders if ladder.pie and ladder.shape in ("indirect", "dead")))


def _sample_rows(ladders: Sequence[Ladder], kinds: Sequence[str]) -> Iterator[Row]:
    def figures(limit: float | None) -> list[Figure]:
        return [Figure("x stock", _ratio, 2, limit=limit), _accesses(2), _complete()]

    def calls(ours: Sequence[Ladder], by_bpftrace: bool) -> list[Case]:
        return [[*(Run(mode, Calls(ladder, by_bpftrace)) for mode in (Mode.MODULE, Mode.STOCK)),
                 Run(Mode.NOTHING, Calls(replace(ours[0], kind="tables")))] for ladder in ours]

    for depth in DEPTHS:
        yield Row("warm", f"Warm, tables, depth {depth}",
                  _against(Mode.MODULE, Mode.STOCK,
                           [Samples(ladder) for ladder in ladders if ladder.depth == depth]),
                  figures(1.05), LBR_CPUS)
    for kind in kinds:
        own = [*map(Samples, _other_ladders(ladders, kind))] * (kind != "tables")
        yield Row("other", f"Warm, {kind}", _against(Mode.MODULE, Mode.STOCK, own),
                  figures(None if kind == "32-bit" else 1.25))
    traced = [Figure("x stock", _ratio_beyond, 2), _complete()]
    for kind in kinds:
        if kind not in ("fiber", "signal", "32-bit"):
            yield Row("tracepoint", f"Tracepoint, {kind}",
                      calls(_other_ladders(ladders, kind), False), traced, ["amd"])
    middle = [ladder for ladder in _other_ladders(ladders, "tables")
              if ladder.depth == MIDDLE_DEPTH]
    yield Row("tracepoint", "Tracepoint, bpftrace", calls(middle[:1], True), traced,
              [MAIN_CPU, "amd"])


def _whole_run_rows(programs: Sequence[str]) -> Iterator[Row]:
    ladders = [Samples(Ladder("direct", True, depth)) for depth in (DEPTHS[0], DEPTHS[-1])]
    stock = [Run(Mode.STOCK, ladder) for ladder in ladders]
    for job in programs:
        for mode, cpu in (Mode.MODULE, MAIN_CPU), (Mode.NO_LBR, OTHER_CPU):
            yield Row("cold", f"Whole run, {job}" + f", {mode.value}" * (mode == Mode.NO_LBR),
                      [[Run(mode, Cold(job)), *stock]],
                      [Figure("x stock", _at_depth("cost"), 2, limit=PROGRAMS[job]), _accesses(),
                       _complete("% rooted", 95 if job in ("Java", "node") else 99)], [cpu])

    lines = [figure for kind in ("data", "code") for figure in (
        Figure(kind, _own(f"{kind}_lines"), 0), Figure("x stock", _at_depth(f"{kind}_lines"), 2))]
    workloads: dict[str, Workload] = {"warm": Samples(Ladder("indirect", True, MIDDLE_DEPTH)),
                                      "python3": Cold("python3")}
    for title, workload in workloads.items():
        yield Row("lines", f"Cache lines, {title}", [[Run(Mode.MODULE, workload), *stock]], lines,
                  [LINES_CPU])


def _rows(ladders: Sequence[Ladder], kinds: Sequence[str],
          programs: Sequence[str]) -> Iterator[Row]:
    def samples(depth: int) -> list[Samples]:
        return [Samples(ladder) for ladder in ladders if ladder.depth == depth]

    switches = [Switches(ladder) for ladder in ladders if ladder.pie]
    no_accesses = Figure("MSRs", _own("accesses"), 3, limit=0)
    yield from _sample_rows(ladders, kinds)
    yield from _whole_run_rows(programs)
    yield Row("tables0", f"Warm, ``tables=0``, depth {MIDDLE_DEPTH}",
              _against(Mode.NO_TABLES, Mode.STOCK, samples(MIDDLE_DEPTH)),
              [Figure("x stock", _ratio, 2, limit=1.25), _accesses(2), _complete()])
    switching = [Figure("added cost", _extra, 0, limit=400), _accesses(15)]
    yield Row("switch", "Context switch, tables", _against(Mode.MODULE, Mode.STOCK, switches),
              switching, LBR_CPUS)
    others = [Switches(ladder) for kind in ("frame pointers, no table", "neither", "generated")
              if kind in kinds for ladder in _other_ladders(ladders, kind)]
    yield Row("switch", "Context switch, no table", _against(Mode.MODULE, Mode.STOCK, others),
              switching)
    yield Row("lbr0", "Context switch, ``lbr=0``", _against(Mode.NO_LBR, Mode.STOCK, switches[:1]),
              [Figure("added cost", _extra, 0, "<", 50), no_accesses])
    yield Row("idle", "Context switch, nobody asking",
              _against(Mode.IDLE, Mode.NOTHING, switches[:1]),
              [Figure("added cost", _extra, 0, limit=0), no_accesses])
    yield Row("build", "Build, outside samples", _against(Mode.MODULE, Mode.STOCK, [Build()]),
              [Figure("% added cost", lambda *found: 100 * _ratio(*found) - 100, 1, limit=2),
               _complete("% rooted")], [OTHER_CPU])
    yield Row("load", "First load of cc1plus's table", _against(Mode.MODULE, Mode.STOCK, [Load()]),
              [Figure("added cost", _extra, 0, limit=5_000_000)], [OTHER_CPU])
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
    group.add_argument("--program", action="append", choices=PROGRAMS)
    group.add_argument("--kind", action="append", choices=KINDS)


@dataclass(frozen=True)
class Selection:
    only: Sequence[str] = GROUPS
    depth: Sequence[int] = DEPTHS
    shape: Sequence[str] = SHAPES
    link: Sequence[str] = ("pie", "non-pie")
    program: Sequence[str] = tuple(PROGRAMS)
    kind: Sequence[str] = tuple(KINDS)
    cpu: Sequence[str] = ()  # in place of each row's own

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
        return [replace(row, cpus=self.cpu or row.cpus,
                        figures=[replace(figure, held=_HELD.get((row.title, figure.name)))
                                 for figure in row.figures])
                for row in _rows(self.ladders, self.kind, self.program)
                if row.cases and row.group in self.only]

    @property
    def modes(self) -> dict[Mode, list[Run]]:
        """The runs that compare all ways to get a stack, at one depth."""
        ladders = [ladder for ladder in self.ladders if ladder.depth == MIDDLE_DEPTH and ladder.pie]
        workloads: list[Workload] = [*map(Samples, ladders), *map(Switches, ladders)]
        return {mode: [Run(mode, workload) for workload in workloads]
                for mode in Mode if mode not in (Mode.NOTHING, Mode.IDLE)
                and ladders and "modes" in self.only}

    @property
    def modes_cpu(self) -> str:
        return self.cpu[0] if self.cpu else MAIN_CPU

    def runs(self, cpu: str) -> list[Run]:
        return [*(run for row in self.rows if cpu in row.cpus
                  for case in row.cases for run in case),
                *(run for runs in self.modes.values() if cpu == self.modes_cpu for run in runs)]
