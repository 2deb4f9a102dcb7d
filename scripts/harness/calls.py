# SPDX-License-Identifier: GPL-2.0
"""Judges a chain by the machine code of its frames, where no true stack is known.

A return address has to follow a call. If the call names its target, directly or through the GOT,
then jumps alone have to lead from there to the next frame inwards. A frame that is left out or made
up nearly always breaks this rule, except below a call through a pointer, which may lead anywhere.
"""

import functools
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import capstone  # type: ignore

from testbed.process import run

from . import elf
from .recording import Frame

_DECODER = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_CALL_LENGTHS = range(2, 9)
# Code without an FDE is decoded this many bytes at a time.
_STRETCH = 256


class Instruction(NamedTuple):
    address: int
    end: int
    operation: str
    operand: str

    @property
    def target(self) -> int | None:
        """Where a direct branch leads."""
        return int(self.operand, 16) if re.fullmatch("0x[0-9a-f]+", self.operand) else None

    @property
    def slot(self) -> int | None:
        """The address of an operand that is relative to %rip."""
        match = re.fullmatch(r"qword ptr \[rip ([+-]) (\w+)\]", self.operand)
        return self.end + int(match[1] + match[2], 16) if match else None


def _decode(code: bytes, address: int) -> Iterator[Instruction]:
    for start, size, mnemonic, operand in _DECODER.disasm_lite(code, address):
        yield Instruction(start, start + size, mnemonic.split()[-1], operand)


def _calls_ending(code: bytes, end: int) -> list[Instruction]:
    """Each way to read the last bytes of `code`, which ends at `end`, as a call."""
    firsts = (next(_decode(code[-length:], end - length), None) for length in _CALL_LENGTHS)
    return [first for first in firsts if first and first.operation == "call" and first.end == end]


@functools.cache
def _cfa_rows(listing: str) -> list[tuple[int, str]]:
    return [(int(start, 16), cfa) for start, cfa in re.findall(r"^(\w{16}) (\S+)", listing, re.M)]


def is_generated(frame: Frame) -> bool:
    """perf expects a map of symbols for any executable memory that belongs to no file."""
    return bool(re.fullmatch(r"/tmp/perf-\d+\.map", frame.file))


class File:
    """The code of an ELF file. Addresses are those of link time."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.elf = elf.read(path)

    def has_frame(self, address: int) -> bool:
        """Whether the CFI says that more than a return address is on the stack."""
        fde = self.elf.fde(address)
        rows = _cfa_rows(fde[2]) if fde else []
        index = bisect_right(rows, address, key=lambda row: row[0])
        return index > 0 and rows[index - 1][1] not in ("rsp+8", "exp")

    @cached_property
    def _plts(self) -> list[range]:
        return [self.elf.section(name) for name in (".plt", ".plt.got", ".plt.sec")]

    def in_plt(self, address: int) -> bool:
        return any(self.elf.offset(address) in plt for plt in self._plts)

    @cached_property
    def imports(self) -> dict[int, str]:
        """The symbol that each slot of the GOT is bound to."""
        listing = run("readelf", "--wide", "--relocs", self.path)
        return {int(slot, 16): name for slot, name in re.findall(
            r"^(\w+) +\w+ R_X86_64_(?:JUMP_SLOT|GLOB_DAT) +\w+ ([^@\s]+)", listing, re.M)}

    @cached_property
    def exports(self) -> dict[str, list[int | None]]:
        """The addresses of each function's versions; None where a resolver chooses one."""
        found: dict[str, list[int | None]] = {}
        for address, kind, name in re.findall(
                r": (\w+) +\w+ (FUNC|IFUNC|NOTYPE) +\w+ +\w+ +\d+ ([^@\s]+)",
                run("readelf", "--wide", "--dyn-syms", self.path)):
            found.setdefault(name, []).append(None if kind == "IFUNC" else int(address, 16))
        return found

    def piece(self, address: int) -> tuple[range, list[Instruction]] | None:
        """The function or stretch of code at `address` and the jumps that may leave it.

        Running off its end counts as a jump. The result is None if it cannot be decoded.
        """
        fde = self.elf.fde(address)
        # One FDE covers all the entries of a PLT.
        return self._piece(*fde[:2]) if fde and not self.in_plt(address) else self._piece(address)

    @functools.cache
    def _piece(self, address: int, limit: int = 0) -> tuple[range, list[Instruction]] | None:
        if limit:
            code = list(_decode(self.elf.read(address, limit), address))
            if not code or code[-1].end != limit:
                return None
            runs_on = code[-1].operation not in ("jmp", "ret", "call", "ud2", "hlt", "int3")
        else:
            code = []
            for instruction in _decode(self.elf.read(address, address + _STRETCH), address):
                code.append(instruction)
                if not (runs_on := instruction.operation not in ("jmp", "ret", "ud2", "hlt")):
                    break
            if not code:
                return None
        end = code[-1].end
        jumps = [jump for jump in code
                 if jump.operation.startswith("j") and not address <= (jump.target or -1) < end]
        if runs_on:
            jumps.append(Instruction(end, end, "jmp", hex(end)))
        return range(address, end), jumps


@functools.cache
def file_of(path: str) -> File | None:
    """None unless it is an ELF file. .NET maps its libraries' code from PE files."""
    if not path.startswith("/") or not Path(path).is_file():
        return None
    with open(path, "rb") as file:
        return File(path) if file.read(4) == b"\x7fELF" else None


@dataclass
class _Reach:
    """Where execution can be after a call, without a further call."""

    pieces: set[tuple[File, range]] = field(default_factory=set)
    anywhere: bool = False
    # An interpreter may jump into generated code, which then runs in the interpreter's frame.
    generated: bool = False
    # A slot that is not bound yet leads through the PLT into the dynamic linker.
    linker: bool = False


class Code:
    """The code of one process: its files, and what it generated, by start address."""

    def __init__(self, paths: Iterable[str], generated: Mapping[int, bytes]) -> None:
        self._files = [file for file in map(file_of, set(paths)) if file]
        self._generated = generated

    def around(self, frame: Frame, before: int, after: int) -> bytes:
        """The bytes at a frame's address, or none if they are not known."""
        if is_generated(frame):
            for start, code in self._generated.items():
                if before <= (offset := frame.address - start) < len(code):
                    return code[offset - before:offset + after]
        elif (file := file_of(frame.file)) and (address := file.elf.address(frame.address)):
            return file.elf.read(address - before, address + after)
        return b""

    @functools.cache
    def calls_before(self, caller: Frame) -> list[Instruction] | None:
        """Each call that could have `caller` as its return address; None for unknown code."""
        code = self.around(caller, max(_CALL_LENGTHS), 0)
        if not code:
            return None
        file = None if is_generated(caller) else file_of(caller.file)
        return _calls_ending(code, file.elf.address(caller.address) if file else caller.address)

    @functools.cache
    def _reach(self, file: File, call: Instruction) -> _Reach:
        reach = _Reach()
        branches = [(file, call)]
        while branches and not reach.anywhere:
            file, branch = branches.pop()
            targets: list[tuple[File, int | None]] = [(file, branch.target)]
            if name := file.imports.get(branch.slot or 0):
                reach.linker = True
                targets = [(other, address) for other in self._files
                           for address in other.exports.get(name, [])] or targets
            elif branch.target is None and branch is not call and file.has_frame(branch.address):
                # Not a tail call, so a switch: it stays in the function, which is reached already.
                reach.generated = True
                continue
            for file, address in targets:
                piece = None if address is None else file.piece(address)
                if piece is None:
                    reach.anywhere = True
                elif (file, piece[0]) not in reach.pieces:
                    reach.pieces.add((file, piece[0]))
                    branches += [(file, jump) for jump in piece[1]]
        return reach

    def _leads_to(self, reach: _Reach, callee: Frame, is_leaf: bool) -> bool:
        if reach.anywhere or (reach.linker and "/ld-linux" in callee.file):
            return True
        if is_generated(callee):
            return reach.generated
        if not (file := file_of(callee.file)):
            return False
        address = file.elf.address(callee.address) - (not is_leaf)
        if reach.linker and file.in_plt(address):
            return True
        addresses = [address]
        if reach.generated and (piece := file.piece(address)):
            # A switch may be the only way into the cold part of a function, which jumps back.
            addresses += [jump.target for jump in piece[1]
                          if jump.target and (fde := file.elf.fde(jump.target))
                          and jump.target != fde[0] and file.has_frame(jump.target)]
        return any(own is file and address in piece
                   for own, piece in reach.pieces for address in addresses)

    @functools.cache
    def objection(self, callee: Frame, caller: Frame, is_leaf: bool) -> str | None:
        """Why `caller` cannot be the return address of `callee`, if it cannot."""
        if caller.file == "[unknown]":
            return "is not code"
        calls = self.calls_before(caller)
        if calls is None:
            return None
        if not calls:
            return "follows no call"
        file = None if is_generated(caller) else file_of(caller.file)
        if not file or any(self._leads_to(self._reach(file, call), callee, is_leaf)
                           for call in calls):
            return None
        return "follows a call that leads elsewhere"
