# SPDX-License-Identifier: GPL-2.0
"""Turns the PMU model's counts by address into counts by function."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping

from harness.machine import Machine

from .manual import Table, number

_MODULE = "[lbr_callstack]"
_LINES = 45
_BLOCKS = 20


class Symbols:
    def __init__(self, machine: Machine) -> None:
        listing = machine.run("cat /proc/kallsyms >/tmp/kallsyms && cat /tmp/kallsyms").stdout
        self._symbols = sorted((int(address, 16), " ".join(name)) for address, kind, *name
                               in map(str.split, listing.splitlines())
                               if kind in "tTW" and not name[0].startswith("__pfx_"))

    def find(self, address: int) -> tuple[str, int]:
        """A function, and the offset into it."""
        start, name = self._symbols[bisect_right(self._symbols, address, key=lambda s: s[0]) - 1]
        # No kernel function is as large. ftrace's trampolines have no symbol in older kernels.
        return (name, address - start) if 0 <= address - start < 1 << 16 else ("[unknown]", 0)

    def by_function(self, profile: Mapping[int, float]) -> dict[str, float]:
        counts: dict[str, float] = defaultdict(float)
        for address, count in profile.items():
            counts[self.find(address)[0]] += count
        return counts

    def in_module(self, profile: Mapping[int, float]) -> float:
        return sum(count for name, count in self.by_function(profile).items()
                   if name.endswith(_MODULE))


def functions(symbols: Symbols, ours: Mapping[int, float], base: Mapping[int, float]) -> Table:
    """The functions that differ most between two profiles."""
    own, other = symbols.by_function(ours), symbols.by_function(base)
    names = sorted({*own, *other}, key=lambda name: -abs(own[name] - other[name]))
    shown = [name for name in names[:_LINES] if abs(own[name] - other[name]) >= 0.5]
    parts = {**{name: [name] for name in shown},
             "the rest": [name for name in names if name not in shown],
             "all of the module": [name for name in names if name.endswith(_MODULE)], "all": names}
    totals = {title: [sum(counts[name] for name in part) for counts in (own, other)]
              for title, part in parts.items()}
    return Table(["Function", "Instructions", "Compared run", "Difference"],
                 [[title, number(first), number(second), number(first - second)]
                  for title, (first, second) in totals.items()])


def blocks(symbols: Symbols, profile: Mapping[int, float]) -> Table:
    """The module's costliest runs of instructions without a branch, for scripts/faddr2line."""
    found = [(count, *symbols.find(address)) for address, count in profile.items()]
    own = sorted((each for each in found if each[1].endswith(_MODULE)), reverse=True)
    return Table(["The module's block at", "Instructions"],
                 [[f"{name.split()[0]}+{offset:#x}", number(count)]
                  for count, name, offset in own[:_BLOCKS]])
