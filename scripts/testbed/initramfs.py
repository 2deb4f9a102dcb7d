# SPDX-License-Identifier: GPL-2.0
"""Packs what a guest needs to mount the host's files and start its agent."""

import lzma
import shutil
from pathlib import Path

from . import TOP, apt, cache
from .kernels import BOOT_MODULES, Kernel
from .process import run

_BOOT = Path(__file__).parent / "boot"


def _agent() -> Path:
    source = _BOOT / "agent.c"

    def build(directory: Path) -> None:
        run("gcc", "-O2", "-Wall", "-Werror", "-static", "-s", "-o", directory / "agent", source)

    return cache.provide("agent", build, cache.digest(source.read_bytes())) / "agent"


def _copy_drivers(kernel: Kernel, directory: Path) -> None:
    """Copy the drivers that are not built in, under names that sort in loading order."""
    for index, path in enumerate(kernel.module_files(BOOT_MODULES)):
        content = path.read_bytes()
        (directory / f"{index:02}.ko").write_bytes(
            lzma.decompress(content) if path.suffix == ".xz" else content)


def build(kernel: Kernel, shared: Path, directory: Path) -> Path:
    """Write the archive into `directory` and return it."""
    apt.install("busybox-static", "cpio", "gcc", "libc6-dev", "kmod")
    tree = directory / "initramfs"
    (tree / "bin").mkdir(parents=True)
    (tree / "modules").mkdir()
    shutil.copy("/bin/busybox", tree / "bin")
    shutil.copy(_BOOT / "init", tree)
    shutil.copy(_agent(), tree)
    _copy_drivers(kernel, tree / "modules")

    # The guest's own /tmp would hide these.
    binds = [(path, path) for path in sorted({TOP, cache.ROOT, Path.cwd()})
             if Path("/tmp") in path.parents]
    if kernel.root is not None:
        modules = Path("/lib/modules", kernel.release)
        binds.append(((kernel.root / modules.relative_to("/")).resolve(), modules))
    (tree / "binds").write_text("".join(f"{source}\n{place}\n" for source, place in binds))
    (tree / "shared-path").write_text(str(shared))

    archive = directory / "initramfs.cpio"
    run("sh", "-c", 'find . | cpio --quiet -o -H newc -R 0:0 >"$0"', archive, cwd=tree)
    return archive
