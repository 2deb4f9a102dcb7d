# SPDX-License-Identifier: GPL-2.0
"""Where things are in an ELF file, according to binutils."""

import functools
import re
from bisect import bisect_right
from functools import cached_property
from pathlib import Path

from testbed.process import run

# No _start is longer, even with the dynamic linker's _dl_start_user that follows it.
_ENTRY_CODE = 0x60


class Elf:
    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._headers = run("readelf", "--wide", "--file-header", "--segments", "--sections", path)
        self._segments = [[int(word, 16) for word in row] for row in re.findall(
            r"^ +LOAD +(\w+) (\w+) \w+ (\w+)", self._headers, re.M)]

    @property
    def executable_segments(self) -> int:
        return len(re.findall(r"^ +LOAD .* R E ", self._headers, re.M))

    def section(self, name: str) -> range:
        """A section's file offsets; none if the file lacks it."""
        match = re.search(rf"\] {re.escape(name)} +\w+ +\w+ (\w+) (\w+)", self._headers)
        start, size = (int(word, 16) for word in match.groups()) if match else (0, 0)
        return range(start, start + size)

    def address(self, offset: int) -> int:
        """The link-time address of a file offset, or 0 if no segment has it."""
        return next((address + offset - start for start, address, size in self._segments
                     if start <= offset < start + size), 0)

    def offset(self, address: int) -> int:
        """The file offset of a link-time address, or 0 if no segment has it."""
        return next((start + address - first for start, first, size in self._segments
                     if first <= address < first + size), 0)

    def in_entry_code(self, address: int) -> bool:
        [entry] = re.findall(r"Entry point address: +(\w+)", self._headers)
        return 0 < int(entry, 16) <= address < int(entry, 16) + _ENTRY_CODE

    @cached_property
    def _fdes(self) -> list[range]:
        listing = run("readelf", "--debug-dump=frames,no-follow-links", self._path)
        return [range(int(start, 16), int(end, 16))
                for start, end in re.findall(r" FDE .* pc=(\w+)\.\.(\w+)", listing)]

    @functools.cache
    def has_cfi(self, address: int) -> bool:
        return any(address in fde for fde in self._fdes)

    def instructions(self, function: str) -> dict[int, str]:
        """A function's disassembly, by link-time address."""
        listing = run("objdump", "--no-show-raw-insn", f"--disassemble={function}", self._path)
        return {int(address, 16): text
                for address, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.M)}

    @cached_property
    def _functions(self) -> list[tuple[int, int, str]]:
        rows = re.findall(r"^(\w+) (\w+) [tTW] (\w+)", run("nm", "--print-size", self._path), re.M)
        # Of the names for one function, the shortest sorts last.
        return sorted(((int(start, 16), int(size, 16), name) for start, size, name in rows),
                      key=lambda row: (row[0], -len(row[2])))

    def function(self, address: int) -> str:
        """The function at a link-time address. A final call returns to just past its end."""
        index = bisect_right(self._functions, address, key=lambda row: row[0])
        start, size, name = self._functions[index - 1]
        return name if index and address <= start + size else "[unknown]"


@functools.cache
def read(path: Path | str) -> Elf:
    """For a file that does not change."""
    return Elf(path)
