# SPDX-License-Identifier: GPL-2.0
"""Installs Debian packages on the host, or unpacks them without installing."""

import functools
import itertools
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import TestbedError, cache, say
from .process import run

AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]


def _missing(packages: tuple[str, ...]) -> list[str]:
    listing = run("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    present = set(listing.splitlines())
    return [name for name in packages if f"{name} installed" not in present]


def apt_get(*arguments: str) -> None:
    """Run apt-get as root, once no other apt is at work."""
    # DPkg::Lock::Timeout waits for dpkg's lock alone, not for those of the lists and downloads.
    for attempt in itertools.count():
        try:
            run(*AS_ROOT, "env", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "apt-get",
                *arguments)
            return
        except TestbedError as error:
            if not (held := re.search(r"Could not get lock .*", str(error))):
                raise
            if not attempt:
                say(f"waiting for another apt to finish ({held[0]})")
            time.sleep(1)


@functools.cache
def install(*packages: str) -> None:
    """Install those of `packages` that the host lacks."""
    if not _missing(packages):
        return
    with cache.locked("apt"):
        if missing := _missing(packages):
            say(f"installing {' '.join(missing)}")
            apt_get("update")
            apt_get("install", "--yes", "--no-install-recommends", *missing)


def mirrors() -> dict[str, str]:
    """The address of each Debian 12 suite in the host's apt configuration."""
    listing = run("apt-get", "indextargets", "--no-release-info", "--format",
                  "$(RELEASE) $(REPO_URI)", "Created-By: Packages", "Component: main")
    found = dict(reversed(re.findall(r"^(bookworm(?:-updates|-security)?) (\S+)$", listing, re.M)))
    if "bookworm" not in found:
        raise TestbedError("the test bed needs Debian 12: apt has no source for 'bookworm'")
    return found


class Archive:
    """A private view of Debian's archive, in which nothing counts as installed."""

    def __init__(self, directory: Path, sources: list[str]) -> None:
        self._directory = directory
        (directory / "lists/partial").mkdir(parents=True)
        (directory / "archives/partial").mkdir(parents=True)
        (directory / "sources.list").write_text("\n".join(sources) + "\n")
        (directory / "status").touch()
        settings = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none",
                    "State::Lists": "lists", "State::Status": "status", "Cache": ".",
                    "Cache::Archives": "archives"}
        self.options = [f"-oDir::{name}={directory / path}" for name, path in settings.items()]
        self.options.append("-oDebug::NoLocking=1")
        run("apt-get", *self.options, "--error-on=any", "update")

    def newest(self, pattern: str) -> str:
        """Of the packages whose names match `pattern`, the one with the highest numbers in it."""
        listing = run("apt-cache", *self.options, "search", "--names-only", pattern)
        if not listing:
            raise TestbedError(f"Debian's archive no longer has a package like {pattern}")
        return max((line.split()[0] for line in listing.splitlines()),
                   key=lambda name: [int(number) for number in re.findall(r"\d+", name)])

    def dependencies(self, package: str, pattern: str) -> list[str]:
        """`package`, and what it depends on through packages whose names match `pattern`."""
        found = [package]
        for name in found:
            record = run("apt-cache", *self.options, "show", "--no-all-versions", name)
            for line in re.findall(r"^(?:Pre-)?Depends: (.*)$", record, re.M):
                for clause in line.split(","):
                    needed = clause.split()[0]
                    if re.match(pattern, needed) and needed not in found:
                        found.append(needed)
        return found

    def unpack(self, packages: list[str], root: Path, with_dependencies: bool = False) -> None:
        """Unpack `packages` under `root`, with /usr merged. No maintainer script runs."""
        downloads = self._directory / "archives"
        if with_dependencies:
            run("apt-get", *self.options, "install", "--yes", "--download-only",
                "--no-install-recommends", *packages)
        else:
            run("apt-get", *self.options, "download", *packages, cwd=downloads)
        for name in ("bin", "sbin", "lib", "lib64"):
            if not (root / name).exists():
                (root / "usr" / name).mkdir(parents=True)
                (root / name).symlink_to(f"usr/{name}")
        for deb in downloads.glob("*.deb"):
            run("bash", "-o", "pipefail", "-c",
                'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"', deb, root)
            deb.unlink()


@contextmanager
def archive(*suites: str, kind: str = "deb") -> Iterator[Archive]:
    """The given suites on the host's mirror; by default the host's own Debian 12 suites."""
    known = mirrors()
    keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"

    def mirror(suite: str) -> str:
        """Security updates have an archive of their own."""
        return known["bookworm-security" if suite.endswith("-security") else "bookworm"]

    with tempfile.TemporaryDirectory(prefix="lbr-apt-") as directory:
        yield Archive(Path(directory),
                      [f"{kind} {keyring} {known.get(suite) or mirror(suite)} {suite} main"
                       for suite in suites or known])
