# SPDX-License-Identifier: GPL-2.0
"""What the tests of the pure code share: its sources, and files for the parser to read."""

from pathlib import Path

from testbed import TOP, apt

from . import programs

# These build parts of the module for user space. The last two need the headers.
HEADERS = ("-D_GNU_SOURCE", f"-I{TOP}/kunit-tests/fuzz", f"-I{TOP}/include", f"-I{TOP}/callstack")
PARSER = (*HEADERS, *map(str, sorted(TOP.glob("callstack/cfi/*.c"))))
READER = tuple(map(str, sorted(TOP.glob("callstack/code/*.c"))))
SIMULATOR = tuple(f"{TOP}/kunit-tests/{name}.c"
                  for name in ("builder", "compiler", "profiler", "program"))

_SHARED = ("-shared", "-fPIC")
_DEBUG_FRAME = (*_SHARED, "-g1", "-fno-asynchronous-unwind-tables")
_LINKERS = ("bfd", "gold", "lld", "mold")

# The ways to build cfi_shapes.c. Each also works with -m32.
LAYOUTS = {
    **{linker: (*_SHARED, f"-fuse-ld={linker}") for linker in _LINKERS},
    "ibt": (*_SHARED, "-fcf-protection", "-Wl,-z,ibtplt"),
    "not-pie": ("-fno-pie", "-no-pie", "-DNO_LIBRARY"),
    "two-segments": (*_SHARED, "-Wl,--section-start=far_text=0x800000"),
    "no-header": (*_SHARED, "-Wl,--no-eh-frame-hdr"),
    # bfd writes a header without a table if it does not understand an FDE.
    "no-table": (*_SHARED, "-DUNKNOWN_OPCODE"),
    "debug-frame": _DEBUG_FRAME,
    # The assembly is described in .eh_frame, and the C in .debug_frame.
    "both": (*_DEBUG_FRAME, "-fno-dwarf2-cfi-asm"),
}


def shapes(directory: Path, layout: str, *flags: str) -> Path:
    """Build cfi_shapes.c as a file of a few kilobytes."""
    apt.install("lld", "mold")
    return programs.build(directory, "cfi_shapes", "-nostdlib", "-ffunction-sections",
                          "-Wl,-e,entry,--gc-sections", *LAYOUTS[layout], *flags)
