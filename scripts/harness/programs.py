# SPDX-License-Identifier: GPL-2.0
"""Builds the programs in scripts/programs/ on the host, when a test asks for one."""

from pathlib import Path

from testbed import TOP, apt, cache
from testbed.process import run

SOURCES = TOP / "scripts/programs"
FRAME_POINTERS = ("-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer")
MUSL = "-specs=/usr/lib/x86_64-linux-musl/musl-gcc.specs"

# The package that a flag needs.
_PACKAGES = {"-m32": "gcc-multilib", MUSL: "musl-tools"}
_COMPILERS = {".c": "gcc", ".cc": "g++"}
_FLAGS = ("-O2", "-fomit-frame-pointer", "-Wall", "-Wextra", "-Werror", "-pthread")


def build(shared: Path, name: str, *flags: str) -> Path:
    """Build NAME.c, NAME.cc or NAME.go. `flags` follow the defaults, and so override them."""
    [source] = [file for file in SOURCES.glob(f"{name}.*") if file.suffix != ".h"]
    program = shared / "programs" / cache.digest(*flags) / name
    if program.exists():
        return program
    program.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix == ".go":
        apt.install("golang-go")
        run("env", f"GOCACHE={cache.ROOT}/go", "/usr/bin/go", "build", *flags, "-o", program,
            source)
    else:
        apt.install("build-essential", *(_PACKAGES[flag] for flag in flags if flag in _PACKAGES))
        run(_COMPILERS[source.suffix], *_FLAGS, "-o", program, source, *flags)
    return program
