# SPDX-License-Identifier: GPL-2.0
"""Lays out tables, and puts them between two comments in a page of the manual."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from testbed import TOP, TestbedError, say

CPU_NAMES = {"haswell": "Haswell", "skylake": "Skylake", "sapphirerapids": "Sapphire Rapids"}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markup(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        rule = ["=" * width for width in widths]
        return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n"
                       for row in (rule, self.header, rule, *self.rows, rule))

    def __str__(self) -> str:
        header, *rows = ([plain(cell) for cell in row] for row in (self.header, *self.rows))
        return Table(header, rows).markup()


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.{int(abs(value) < 1000)}f}".removesuffix(".0")


def plain(text: str) -> str:
    return text.replace("``", "")


def rewrite(page: str, command: str, tables: dict[str, Table]) -> None:
    """Replace what follows each `.. begin NAME, written by COMMAND` up to `.. end NAME`."""
    path = TOP / "Documentation" / page
    text = path.read_text()
    for name, table in tables.items():
        begin, end = f".. begin {name}, written by {command}\n", f".. end {name}\n"
        match = re.search(f"{re.escape(begin)}(.*?){re.escape(end)}", text, re.S)
        if not match:
            raise TestbedError(f"{path} lacks the lines {begin!r} and {end!r}")
        text = f"{text[:match.start(1)]}\n{table.markup()}\n{text[match.end(1):]}"
    path.write_text(text)
    say(f"rewrote Documentation/{page}")
