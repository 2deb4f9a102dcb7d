# SPDX-License-Identifier: GPL-2.0
"""Runs a program on copies of its files that have no unwind tables.

The copies are mounted over the originals, in a mount namespace of their own. So a recording names
the usual paths, and the host's perf unwinds its DWARF samples with the tables of the originals.
"""

import re
import shlex
from pathlib import Path

from testbed.process import run

from . import elf, scenes
from .machine import Machine

_TABLES = (".eh_frame", ".eh_frame_hdr", ".debug_frame")


def without_tables(original: Path) -> bytes:
    """An ELF file with the tables zeroed and no header naming them. Nothing else moves."""
    file, image = elf.read(original), bytearray(original.read_bytes())
    parts = [range(at, at + 4) for kind, at in file.segment_headers if kind == "PT_GNU_EH_FRAME"]
    for name in file.section_headers.keys() & _TABLES:
        parts += file.section(name), file.section_headers[name]
    for part in parts:
        image[part.start:part.stop] = bytes(len(part))
    return bytes(image)


def files_of(command: str) -> list[Path]:
    """The program, the dynamic linker and every library, found by running `command` on the host."""
    words = shlex.split(command)
    log = run("env", "LD_DEBUG=files", *words, merge=True)
    return sorted({Path(name).resolve()
                   for name in [words[0], *re.findall(r"calling init: (/.*)", log)]})


def wrapper(machine: Machine, files: list[Path]) -> str:
    """A prefix for a command line, under which `files` have no tables."""
    copies = [machine.new_file(file.name) for file in files]
    for file, copy in zip(files, copies):
        copy.write_bytes(without_tables(file))
        copy.chmod(0o755)
        assert not re.search("EH_FRAME|_frame", run("readelf", "--segments", "--sections", copy))
    home = scenes.local_copy(machine, *copies)
    script = machine.new_file("hide.sh")
    script.write_text("".join(f"mount --bind {home / copy.name} {file}\n"
                              for file, copy in zip(files, copies)) + 'exec "$@"\n')
    return f"unshare --mount sh -e {script}"
