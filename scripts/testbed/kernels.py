# SPDX-License-Identifier: GPL-2.0
"""The kernels that the module is tested on. All live in the cache; none is installed."""

import functools
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from . import TOP, TestbedError, apt, cache, say
from .process import run

STOCK = ("5.10", "6.1", "6.12", "7.3")
NAMES = (*STOCK, "debug")
DEFAULT = "6.12"
JOBS = f"-j{len(os.sched_getaffinity(0))}"

# The meta-package of the headers, and its suites unless those are the host's.
_DEBIAN = {"5.10": ("linux-headers-amd64", "bullseye-security"), "6.1": ("linux-headers-amd64",),
           "6.12": ("linux-headers-6.12-amd64",)}
_BUILD_TOOLS = ("build-essential", "libelf-dev", "libssl-dev", "pahole", "kmod", "xz-utils")
# Linux 7.3 needs Debian 13's compiler, and its kbuild programs Debian 13's C library.
_DEBIAN_13_TOOLS = ("gcc-14", "make", "bash", "dash", "coreutils", "sed", "grep", "mawk",
                    "findutils", "diffutils", "pahole", "libelf1t64", "libssl3t64", "sparse")

BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
# perf walks all of /lib/modules each time it starts, which costs 15 s in a guest.
# So only these modules, and what they need, are kept.
_KEPT_MODULES = (*BOOT_MODULES, "msr", "cpuid", "brd", "loop", "fuse", "kvm-intel",
                 "btrfs", "erofs", "ext4", "squashfs")


@dataclass(frozen=True)
class Kernel:
    name: str
    release: str
    image: Path
    headers: Path  # the KDIR of an external module
    root: Path | None  # holds lib/modules, if the kernel has modules of its own
    tools: Path | None = None  # holds the usr that builds for it, if the host's cannot
    sparse: tuple[str, ...] = ("C=2",)  # the arguments that make kbuild run sparse
    compiler: tuple[str, ...] = ()  # the arguments that choose another than kbuild's default

    def make(self, directory: Path, *arguments: str) -> str:
        """Run kbuild on the external module in `directory`, and return all that it printed."""
        apt.install(*_BUILD_TOOLS)
        # Like a chroot, but every path outside /usr keeps its meaning.
        enter = ["unshare", "--map-root-user", "--mount", "sh", "-c",
                 'mount --bind "$0/usr" /usr && exec "$@"', str(self.tools)] if self.tools else []
        return run(*enter, "env", "-u", "MAKEFLAGS", "PATH=/usr/bin:/usr/sbin", "make", "-C",
                   self.headers, f"M={directory}", JOBS, *self.compiler, *arguments, merge=True)

    def module_files(self, names: tuple[str, ...]) -> list[Path]:
        """The files that provide these modules, in loading order; none for built-in ones."""
        if self.root is None:
            return []
        listing = run("/sbin/modprobe", "--dirname", self.root, "--set-version", self.release,
                      "--config", "/dev/null", "--show-depends", "--all", *names)
        paths = re.findall(r"^insmod (.*?) *$", listing, re.M)
        return [Path(path) for path in dict.fromkeys(paths)]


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


def _unpacked(name: str, root: Path) -> Kernel:
    [release] = os.listdir(root / "lib/modules")
    [image] = [*root.glob("boot/vmlinuz-*"), *root.glob("lib/modules/*/vmlinuz.unsigned")]
    return Kernel(name, release, image, root / f"usr/src/linux-headers-{release}", root)


def _settle(kernel: Kernel, root: Path) -> None:
    """Make freshly unpacked packages usable where they lie."""
    modules = root / "lib/modules" / kernel.release
    depmod = ("/sbin/depmod", "--basedir", str(root), kernel.release)
    run(*depmod)
    for file in set(modules.glob("kernel/**/*.ko*")) - set(kernel.module_files(_KEPT_MODULES)):
        file.unlink()
    run("find", modules / "kernel", "-type", "d", "-empty", "-delete")
    run(*depmod)

    (modules / "source").unlink(missing_ok=True)
    (modules / "build").unlink()
    (modules / "build").symlink_to(kernel.headers)
    makefile = kernel.headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))


def _debian(name: str) -> Kernel:
    def unpack(root: Path) -> None:
        apt.install("kmod")
        say(f"downloading Debian's Linux {name}")
        meta, *suites = _DEBIAN[name]
        with apt.archive(*suites) as archive:
            archive.unpack(sorted({
                package for top in (meta, meta.replace("headers", "image"))
                for package in archive.dependencies(top, "linux-(headers|image|kbuild)")}), root)
        _settle(_unpacked(name, root), root)

    return _unpacked(name, cache.provide(f"debian-{name}", unpack, cache.digest(*_KEPT_MODULES)))


def _debian_13_tools(root: Path) -> None:
    say("downloading Debian 13's compiler")
    with apt.archive("trixie") as archive:
        archive.unpack(list(_DEBIAN_13_TOOLS), root, with_dependencies=True)
    (root / "usr/bin/awk").symlink_to("mawk")


def _backport(name: str) -> Kernel:
    def unpack(root: Path) -> None:
        apt.install("kmod")
        say(f"downloading Linux {name} from Debian 13's backports")
        with apt.archive("trixie-backports") as archive:
            # The meta-packages here move on to the next series.
            headers = archive.newest(rf"^linux-headers-{re.escape(name)}\.[0-9]+\+deb13-amd64$")
            archive.unpack([*archive.dependencies(headers, "linux-(headers|kbuild|base-)"),
                            headers.replace("headers", "binary-unsigned"),
                            headers.replace("headers", "modules")], root)
        _settle(_unpacked(name, root), root)

    return replace(
        _unpacked(name, cache.provide(f"debian-{name}", unpack, cache.digest(*_KEPT_MODULES))),
        tools=cache.provide("debian-13-tools", _debian_13_tools, cache.digest(*_DEBIAN_13_TOOLS)),
        # kbuild skips a sparse that does not know these two, unless it is forced.
        sparse=("KBUILD_CHECKSRC=2",
                "CF=-D__typeof_unqual__=__typeof__ '-D__builtin_strlen(s)=(sizeof(s)-1)'"))


def _debug() -> Kernel:
    fragment = (TOP / "kunit-tests/debug-kernel.config").read_text()
    options = sorted(re.findall(r"^CONFIG_.*$", fragment, re.M))
    # clang inlines other functions than Debian's GCC does, and so takes other hooks away.
    compiler = ("CC=clang",)

    def build(tree: Path) -> None:
        apt.install(*_BUILD_TOOLS, "bc", "bison", "clang", "flex")
        make = ["env", "-u", "MAKEFLAGS", "make", "-s", "-C", str(source()), f"O={tree}",
                *compiler]
        (tree / "fragment").write_text("\n".join(options) + "\n")
        run(*make, f"KCONFIG_ALLCONFIG={tree}/fragment", "allnoconfig")
        if dropped := set(options) - set((tree / ".config").read_text().splitlines()):
            raise TestbedError(f"Kconfig dropped {' '.join(sorted(dropped))}")
        say("building the debug kernel, once: 10 to 20 minutes on two cores")
        run(*make, JOBS, "bzImage", "modules")

    tree = cache.provide("debug-kernel", build, cache.digest(*options, *compiler), incremental=True)
    release = (tree / "include/config/kernel.release").read_text().strip()
    return Kernel("debug", release, tree / "arch/x86/boot/bzImage", tree, None,
                  compiler=compiler)


@functools.cache
def get(name: str) -> Kernel:
    """The kernel called `name`, downloaded or built on first use."""
    if name == "debug":
        return _debug()
    if name == "5.10":
        # Debian 12 lacks the GCC 10 that built it.
        return replace(_debian(name), compiler=("CC=gcc",))
    return _debian(name) if name in _DEBIAN else _backport(name)
