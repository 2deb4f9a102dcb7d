# SPDX-License-Identifier: GPL-2.0
"""Finds which files use which, and what in that goes against the order of their directories."""

import ast
import graphlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from testbed.process import run

Use = tuple[Path, Path]  # a file, and one that it needs; both relative to the top of the tree

# A file may use those of its own directory, and those of a lower rank.
MODULE_RANKS = {room: rank for rank, room in enumerate([
    "include", "arch-x86-lbr", "callstack/util", "callstack/cfi", "callstack/code",
    "callstack/unwind", "callstack/tables", "callstack/lbr", "callstack/perf", "callstack"])}
PYTHON_RANKS = {"scripts/testbed": 0, "scripts/harness": 1, "scripts/bench": 2, "selftests": 2,
                "scripts": 3}


def includes(top: Path, files: Sequence[Path]) -> Iterator[Use]:
    for file in files:
        for name in re.findall(r'^#\s*include "(.*)"', (top / file).read_text(), re.M):
            places = [Path(os.path.normpath(directory / name))
                      for directory in (file.parent, Path("include"), Path("callstack"))]
            yield from [(file, place) for place in places if place in files][:1]


def references(top: Path, files: Sequence[Path]) -> Iterator[Use]:
    """Uses of another file's functions and variables. Each .c file must have its .o beside it."""
    def symbols(file: Path, which: str) -> list[str]:
        return run("nm", "--just-symbols", "--extern-only", which,
                   top / file.with_suffix(".o")).split()

    sources = [file for file in files if file.suffix == ".c"]
    homes = {name: file for file in sources for name in symbols(file, "--defined-only")}
    for file in sources:
        yield from ((file, homes[name]) for name in symbols(file, "--undefined-only")
                    if name in homes)


def imports(top: Path, files: Sequence[Path]) -> Iterator[Use]:
    def find(roots: Sequence[Path], *names: str) -> list[Path]:
        paths = [root.joinpath(*name.split(".")) for name in names for root in roots]
        return [file for path in paths for file in (Path(f"{path}.py"), path / "__init__.py")
                if file in files][:1]

    search_path = [Path("scripts"), Path("selftests")]
    for file in files:
        for node in ast.walk(ast.parse((top / file).read_text())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from ((file, used) for used in find(search_path, alias.name))
            elif isinstance(node, ast.ImportFrom):
                roots = [file.parents[node.level - 1]] if node.level else search_path
                package = node.module or ""
                for alias in node.names:
                    yield from ((file, used)
                                for used in find(roots, f"{package}.{alias.name}", package))


def faults(uses: Sequence[Use], ranks: Mapping[str, int]) -> str:
    """The uses that go against `ranks`, and one circle if there is any. x.c and x.h are one."""
    found = set()
    graph: graphlib.TopologicalSorter[Path] = graphlib.TopologicalSorter()
    examples = {}
    for user, used in uses:
        here, there = str(user.parent), str(used.parent)
        if unknown := {here, there} - ranks.keys():
            found.add(f"{min(unknown)}/ has no place in the order")
        elif here != there and ranks[here] <= ranks[there]:
            found.add(f"{user} uses {used}, which is not below it")
        units = user.with_suffix(""), used.with_suffix("")
        if units[0] != units[1]:
            graph.add(*units)
            examples[units] = f"{user} uses {used}"
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        steps = pairwise(reversed(error.args[1]))
        found.add(f"a circle: {', '.join(examples[step] for step in steps)}")
    return "\n".join(sorted(found))
