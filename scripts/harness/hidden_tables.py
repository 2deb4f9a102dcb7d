# SPDX-License-Identifier: GPL-2.0
"""Runs a program on copies of its files that have no unwind tables.

The copies are mounted over the originals, in a mount namespace of their own. So a recording names
the usual paths, and the host's perf unwinds its DWARF samples with the tables of the originals.
"""

import re
import shlex
import struct
from pathlib import Path

from testbed.process import run

from . import scenes
from .machine import Machine

_PT_NULL = 0
_PT_GNU_EH_FRAME = 0x6474e550
_TABLES = (b".eh_frame", b".eh_frame_hdr", b".debug_frame")


def without_tables(original: bytes) -> bytes:
    """A 64-bit ELF file with the tables zeroed and no header naming them. Nothing else moves."""
    image = bytearray(original)
    segments, sections = struct.unpack_from("<QQ", image, 0x20)
    segment_size, nr_segments, section_size, nr_sections, names_index = struct.unpack_from(
        "<5H", image, 0x36)
    for header in range(segments, segments + nr_segments * segment_size, segment_size):
        if struct.unpack_from("<I", image, header)[0] == _PT_GNU_EH_FRAME:
            struct.pack_into("<I", image, header, _PT_NULL)
    [names] = struct.unpack_from("<Q", image, sections + names_index * section_size + 0x18)
    for header in range(sections, sections + nr_sections * section_size, section_size):
        name, offset, size = struct.unpack_from("<I20xQQ", image, header)
        if image[names + name:image.index(0, names + name)] in _TABLES:
            image[offset:offset + size] = bytes(size)
            image[header:header + section_size] = bytes(section_size)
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
        copy.write_bytes(without_tables(file.read_bytes()))
        copy.chmod(0o755)
        assert not re.search("EH_FRAME|_frame", run("readelf", "--segments", "--sections", copy))
    home = scenes.local_copy(machine, *copies)
    script = machine.new_file("hide.sh")
    script.write_text("".join(f"mount --bind {home / copy.name} {file}\n"
                              for file, copy in zip(files, copies)) + 'exec "$@"\n')
    return f"unshare --mount sh -e {script}"
