# SPDX-License-Identifier: GPL-2.0
"""`make test-hardware`, tried inside a guest, where everything it does is slow."""

import re
import shutil

import pytest

from testbed import TOP

pytestmark = [pytest.mark.matrix, pytest.mark.model]

LOADED = "lbr_callstack: user callchains"


def make(machine, arguments, answer=""):
    """Run the target in a copy of the tree, with a module that the host has built."""
    tree = machine.directory / "tree"
    if not tree.exists():
        shutil.copytree(TOP, tree, ignore=shutil.ignore_patterns(".git", "results", "*.o"))
        shutil.copy(machine.module, tree)
    command = f"make -s -C {tree} -o modules test-hardware {arguments}"
    return machine.run(f"printf '{answer}' | {command}", timeout=1500, check=False)


def was_loaded(machine):
    return any(LOADED in line for line in machine.log())


@pytest.mark.cpus("amd", "skylake,lbr=absent")
def test_a_machine_without_an_lbr_runs_what_it_can(machine):
    result = make(machine, "CONFIRM=yes QUICK=1 TESTS='never_worse_than_stock or sysctl_limits'")
    assert result.status == 0, result.stdout + result.stderr
    assert "3 passed, 2 skipped" in result.stdout and was_loaded(machine)
    assert ("Warm, tables" in result.stdout) == (machine.cpu != "amd")


def test_loads_nothing_unless_confirmed(machine):
    for arguments, answer in ("", ""), ("", "no\\n"), ("CONFIRM=no", "yes\\n"):
        result = make(machine, arguments, answer)
        assert result.status and "INTO THE RUNNING KERNEL" in result.stdout
        assert "nothing was loaded" in result.stderr and not was_loaded(machine)


def test_writes_a_report(machine):
    result = make(machine, "QUICK=1 TESTS='sysctl_limits_chains or hostile_stacks'", "yes\\n")
    assert result.status == 0, result.stdout + result.stderr
    report = (machine.directory / "tree/results/hardware-report.txt").read_text()
    assert re.findall("^## (.*)", report, re.M) == ["Machine", "Loading", "Tests", "Benchmark",
                                                    "Kernel log"]
    assert "2 passed, 2 skipped" in report and LOADED in report
    assert re.search(r"^Warm, tables, depth 20 .* \d+\.\d\d / - / 100\.0$", report, re.M), report
    machine.run("test ! -e /sys/module/lbr_callstack")
