# SPDX-License-Identifier: GPL-2.0
"""The kernels that the module is tested on. All live in the cache; none is installed."""

import functools
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import TOP, TestbedError, apt, cache, say
from .process import run

NAMES = ("6.1", "6.12", "debug")
DEFAULT = "6.12"
JOBS = f"-j{len(os.sched_getaffinity(0))}"

_HEADERS_META_PACKAGE = {"6.1": "linux-headers-amd64", "6.12": "linux-headers-6.12-amd64"}
_BUILD_TOOLS = ("build-essential", "libelf-dev", "libssl-dev", "pahole", "kmod", "xz-utils")


@dataclass(frozen=True)
class Kernel:
    name: str
    release: str
    image: Path
    headers: Path  # the KDIR of an external module
    root: Path | None  # holds lib/modules, if the kernel has modules of its own

    def make(self, directory: Path, *arguments: str) -> str:
        """Run kbuild on the external module in `directory`, and return all that it printed."""
        apt.install(*_BUILD_TOOLS)
        return run("env", "-u", "MAKEFLAGS", "make", "-C", self.headers, f"M={directory}", JOBS,
                   *arguments, merge=True)


def source() -> Path:
    """Debian's Linux 6.12 source tree."""
    def unpack(tree: Path) -> None:
        apt.install("xz-utils")
        say("downloading the source of Linux 6.12")
        with apt.archive() as archive, tempfile.TemporaryDirectory(dir=cache.ROOT) as root:
            archive.unpack(["linux-source-6.12"], Path(root))
            run("tar", "-xf", f"{root}/usr/src/linux-source-6.12.tar.xz", "--strip-components=1",
                "-C", tree)

    return cache.provide("linux-source-6.12", unpack)


def _debian(name: str) -> Kernel:
    def unpack(root: Path) -> None:
        apt.install("kmod")
        say(f"downloading Debian's Linux {name}")
        meta = _HEADERS_META_PACKAGE[name]
        with apt.archive() as archive:
            archive.unpack(sorted({
                package for top in (meta, meta.replace("headers", "image"))
                for package in archive.dependencies(top, "linux-(headers|image|kbuild)")}), root)
        [modules] = (root / "lib/modules").iterdir()
        run("/sbin/depmod", "--basedir", root, modules.name)
        # The headers name their other half by the path it has when installed.
        makefile = root / f"usr/src/linux-headers-{modules.name}/Makefile"
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))

    root = cache.provide(f"debian-{name}", unpack)
    [modules] = (root / "lib/modules").iterdir()
    return Kernel(name, modules.name, root / f"boot/vmlinuz-{modules.name}",
                  root / f"usr/src/linux-headers-{modules.name}", root)


def _debug() -> Kernel:
    fragment = (TOP / "kunit-tests/debug-kernel.config").read_text()
    options = sorted(re.findall(r"^CONFIG_.*$", fragment, re.M))

    def build(tree: Path) -> None:
        apt.install(*_BUILD_TOOLS, "bc", "bison", "flex")
        make = ["env", "-u", "MAKEFLAGS", "make", "-s", "-C", str(source()), f"O={tree}"]
        (tree / "fragment").write_text("\n".join(options) + "\n")
        run(*make, f"KCONFIG_ALLCONFIG={tree}/fragment", "allnoconfig")
        if dropped := set(options) - set((tree / ".config").read_text().splitlines()):
            raise TestbedError(f"Kconfig dropped {' '.join(sorted(dropped))}")
        say("building the debug kernel, once: about 10 minutes on two cores")
        run(*make, JOBS, "bzImage", "modules")

    tree = cache.provide("debug-kernel", build, cache.digest(*options), incremental=True)
    release = (tree / "include/config/kernel.release").read_text().strip()
    return Kernel("debug", release, tree / "arch/x86/boot/bzImage", tree, None)


@functools.cache
def get(name: str) -> Kernel:
    """The kernel called `name`, downloaded or built on first use."""
    return _debug() if name == "debug" else _debian(name)
