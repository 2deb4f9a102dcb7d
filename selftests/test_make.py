# SPDX-License-Identifier: GPL-2.0
"""The Makefile's own targets, run as a user runs them, in a copy of the checkout."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from testbed import TOP, kernels
from testbed.process import run

pytestmark = pytest.mark.model


@pytest.fixture
def tree(tmp_path):
    copy = tmp_path / "checkout"
    shutil.copytree(TOP, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", "results"))
    return copy


def make(tree, *arguments):
    return subprocess.run(["env", "-u", "MAKEFLAGS", "make", "--no-print-directory", *arguments],
                          cwd=tree, text=True, capture_output=True)


def test_help_lists_the_targets_of_every_makefile():
    targets = re.findall(r"^(\S+) +\w", make(TOP, "help").stdout, re.M)
    assert {"modules", "clean", "lint", "test", "test-matrix", "demo", "install", "bench"} <= {
        *targets}


def test_missing_headers_are_explained():
    result = make(TOP, "KDIR=/nonexistent")
    assert result.returncode and "No kernel headers in /nonexistent" in result.stderr


@pytest.mark.slow
def test_build_as_dkms_does_and_clean(tree):
    kernel = kernels.get("6.1")
    make(tree, "clean")
    before = set(tree.rglob("*"))
    result = make(tree, "-j2", f"KERNELRELEASE={kernel.release}", f"KDIR={kernel.headers}", "V=1")
    assert result.returncode == 0 and " -DMODULE " in result.stdout, result.stderr
    assert run("/sbin/modinfo", "-F", "vermagic", tree / "lbr_callstack.ko").split()[0] == \
        kernel.release
    make(tree, "clean")
    assert set(tree.rglob("*")) == before


@pytest.mark.slow
def test_demo(tree):
    text = "it's $(shell false) $$ ${HOME} `id` \\ \"#%; \N{CHECK MARK}"
    command = ("cat <<'END'\n" + text + "\nEND\n"
               "perl -e '$sum += length \"$_\" for 1 .. 1_000_000'")
    result = make(tree, "demo", f"CMD={command}")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines().count(text) == 2

    _, off, on = re.split(r"^=== .* \(emulated PMU\) ===$", result.stdout, flags=re.M)
    assert "perl_run" in on and "_start" in on and "perl_run" not in off
    off, on = ("".join(ElementTree.parse(tree / f"results/demo-{state}.svg").getroot().itertext())
               for state in ("off", "on"))
    assert "perl_run" in on and "perl_run" not in off
