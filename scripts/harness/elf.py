# SPDX-License-Identifier: GPL-2.0
"""Where things are in an ELF file, and the names of its addresses."""

import functools
import io
import re
from bisect import bisect_right
from functools import cached_property
from pathlib import Path
from typing import Any

from elftools.elf.constants import P_FLAGS  # type: ignore
from elftools.elf.elffile import ELFFile  # type: ignore

from testbed.process import run

from .recording import Frame, Sample, sample_of

# No _start is longer, even with the dynamic linker's _dl_start_user that follows it.
_ENTRY_CODE = 0x60


class Elf:
    def __init__(self, path: Path | str) -> None:
        self.path = path
        self._bytes = Path(path).read_bytes()
        self._file = ELFFile(io.BytesIO(self._bytes))
        self._loads = [segment.header for segment in self._file.iter_segments("PT_LOAD")]
        self._sections = {section.name: section for section in self._file.iter_sections()}

    @property
    def executable_segments(self) -> int:
        return sum(bool(load.p_flags & P_FLAGS.PF_X) for load in self._loads)

    @property
    def segment_headers(self) -> list[tuple[str, int]]:
        """The type and the file offset of each."""
        return [(segment["p_type"], self._file["e_phoff"] + n * self._file["e_phentsize"])
                for n, segment in enumerate(self._file.iter_segments())]

    @property
    def section_headers(self) -> dict[str, range]:
        """The file offsets of each, by name."""
        first, size = self._file["e_shoff"], self._file["e_shentsize"]
        return {section.name: range(first + n * size, first + (n + 1) * size)
                for n, section in enumerate(self._file.iter_sections())}

    def section(self, name: str) -> range:
        """A section's file offsets; none if the file lacks it."""
        found = self._sections.get(name, {"sh_offset": 0, "sh_size": 0})
        return range(found["sh_offset"], found["sh_offset"] + found["sh_size"])

    def address(self, offset: int) -> int:
        """The link-time address of a file offset, or 0 if no segment has it."""
        return next((load.p_vaddr + offset - load.p_offset for load in self._loads
                     if 0 <= offset - load.p_offset < load.p_filesz), 0)

    def offset(self, address: int) -> int:
        """The file offset of a link-time address, or 0 if no segment has it."""
        return next((load.p_offset + address - load.p_vaddr for load in self._loads
                     if 0 <= address - load.p_vaddr < load.p_filesz), 0)

    def read(self, start: int, end: int) -> bytes:
        """The bytes between two link-time addresses."""
        offset = self.offset(start)
        return self._bytes[offset:offset + end - start]

    def in_entry_code(self, address: int) -> bool:
        entry: int = self._file["e_entry"]
        return 0 < entry <= address < entry + _ENTRY_CODE

    @cached_property
    def _fdes(self) -> list[tuple[int, int, str]]:
        # pyelftools takes a minute for the CFI of a large library.
        listing = run("readelf", "--debug-dump=frames-interp,no-follow-links", self.path)
        return sorted((int(start, 16), int(end, 16), rows) for start, end, rows
                      in re.findall(r" FDE cie=\w+ pc=(\w+)\.\.(\w+)\n((?:.+\n)*)", listing))

    def fde(self, address: int) -> tuple[int, int, str] | None:
        """The start, the end and readelf's rows of the FDE that covers `address`."""
        index = bisect_right(self._fdes, address, key=lambda fde: fde[0])
        return self._fdes[index - 1] if index and address < self._fdes[index - 1][1] else None

    def instructions(self, function: str) -> dict[int, str]:
        """A function's disassembly, by link-time address."""
        listing = run("objdump", "--no-show-raw-insn", f"--disassemble={function}", self.path)
        return {int(address, 16): text
                for address, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.M)}

    @cached_property
    def _defined(self) -> list[Any]:
        return [symbol for symbol in self._sections[".symtab"].iter_symbols()
                if symbol.name and isinstance(symbol["st_shndx"], int)]

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The link-time address of each."""
        return {symbol.name: symbol["st_value"] for symbol in self._defined}

    @cached_property
    def _functions(self) -> list[tuple[int, int, str]]:
        # Of the names for one function, the shortest sorts last.
        return sorted(((symbol["st_value"], symbol["st_size"], symbol.name.partition(".")[0])
                       for symbol in self._defined if symbol["st_info"]["type"] == "STT_FUNC"),
                      key=lambda row: (row[0], -len(row[2])))

    def function(self, address: int) -> str:
        """The function at a link-time address. A final call returns to just past its end."""
        index = bisect_right(self._functions, address, key=lambda row: row[0])
        start, size, name = self._functions[index - 1]
        # Assembly may not give a size.
        inside = address <= start + size if size else self.offset(address)
        return name if index and inside else "[unknown]"

    def sample(self, text: str) -> Sample:
        """A static program's chain, from words in hexadecimal, or like bpftrace's main+12."""
        return sample_of(tuple(
            Frame(0, word.partition("+")[0].removesuffix("_impl"), "") if "+" in word else
            Frame(int(word, 16), self.function(int(word, 16)), "") for word in text.split()))


@functools.cache
def read(path: Path | str) -> Elf:
    """For a file that does not change."""
    return Elf(path)
