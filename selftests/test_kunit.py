# SPDX-License-Identifier: GPL-2.0
"""Runs the KUnit suites of kunit-tests/ on the debug kernel, and the walker's in user space too.

SEED_SET chooses other programs. SEED_SETS runs that many sets in user space, and the figures are
then the limits that chain_kunit.c should have.
"""

import json
import os
import re
import subprocess
from math import ceil
from statistics import mean

import pytest

from harness import cfi
from testbed import TOP, apt, kernels
from testbed.process import run

SEED_SET = int(os.environ.get("SEED_SET", 0))
SAMPLES = 2000


def declared(sources):
    """The (suite, case) pairs that these C files define."""
    pairs = set()
    for source in sources:
        tables = dict(re.findall(r"struct kunit_case (\w+)\[\] = \{(.*?)\n\};", source, re.S))
        for suite in re.findall(r"struct kunit_suite \w+ = \{(.*?)\n\};", source, re.S):
            name = re.search(r'\.name\s*= "(.*)"', suite)[1]
            table = tables[re.search(r"\.test_cases\s*= (\w+)", suite)[1]]
            pairs |= {(name, case) for case in re.findall(r"KUNIT_CASE\w*\((\w+)", table)}
    return pairs


def passed(ktap):
    """The (suite, case) pairs that ran and passed, by the kernel's own parser."""
    done = subprocess.run([kernels.source() / "tools/testing/kunit/kunit.py", "parse", "--json"],
                          input=ktap, text=True, capture_output=True)
    report = json.loads(done.stdout[re.search(r"^\{$", done.stdout, re.M).start():
                                    done.stdout.rindex("}") + 1])
    pairs = set()
    for suite in report["sub_groups"]:
        # A case with parameters is a group of its own.
        cases = [*((case["name"], [case]) for case in suite["test_cases"]),
                 *((group["name"], group["test_cases"]) for group in suite["sub_groups"])]
        pairs |= {(suite["name"], name) for name, results in cases
                  if {result["status"] for result in results} == {"PASS"}}
    return pairs


def test_only_cases_that_ran_count():
    assert passed("KTAP version 1\n1..1\n    KTAP version 1\n    # Subtest: suite\n    1..3\n"
                  "    ok 1 good\n    not ok 2 bad\n    ok 3 idle # SKIP why\n"
                  "not ok 1 suite\n") == {("suite", "good")}


def test_walker_in_user_space(tmp_path, record_property):
    apt.install("build-essential")
    source = TOP / "kunit-tests/chain_kunit.c"
    run("gcc", "-O2", "-Wall", "-Werror", "-fno-strict-aliasing", *cfi.HEADERS, *cfi.SIMULATOR,
        source, "-o", tmp_path / "suite")
    logs = [run(tmp_path / "suite", str(SEED_SET + n))
            for n in range(int(os.environ.get("SEED_SETS", 4)))]

    results = {}
    for name, *counts in re.findall(r"# (.*): (\d+) cut, (\d+) mistakes, (\d+) inventions, (\d+)",
                                    "".join(logs)):
        results.setdefault(name, []).append([*map(int, counts)])
    for name, rows in results.items():
        cut, mistakes, _, wrong = (mean(column) for column in zip(*rows))
        limits = [min(ceil(1.25 * max(column)), SAMPLES) for column in zip(*rows)][:3]
        record_property("figure", f"{name}: {cut / SAMPLES:.2%} cut, {wrong / SAMPLES:.2%} wrong, "
                        f"{mistakes:.1f} mistakes a set; limits {limits}")
    for log in logs:
        if passed(log) != declared([source.read_text()]):
            pytest.fail(log, pytrace=False)


@pytest.mark.kernels("debug")
@pytest.mark.cpus("skylake")
def test_kunit(machine):
    machine.run(f"insmod {machine.module.with_name('lbr_callstack_kunit.ko')} "
                f"seed_set={SEED_SET}")
    machine.defer("rmmod lbr_callstack_kunit")
    ktap = "\n".join(machine.log())
    wanted = declared(file.read_text() for file in TOP.glob("kunit-tests/*_kunit.c"))
    if not wanted or passed(ktap) != wanted:
        pytest.fail(ktap, pytrace=False)
