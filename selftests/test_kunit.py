# SPDX-License-Identifier: GPL-2.0
"""Runs the KUnit suites of kunit-tests/ on the debug kernel, and the walker's in user space too.

SEED_SET chooses other programs. SEED_SETS runs that many sets in user space, and the figures are
then the limits that chain_kunit.c should have.
"""

import os
import re
from math import ceil
from statistics import mean

import pytest

from harness import cfi
from testbed import TOP, apt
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
    """The (suite, case) pairs that ran and passed. A skipped case did not run."""
    pairs, cases = set(), []
    for line in ktap:
        if case := re.fullmatch(r"    ok \d+ (\w+)", line):
            cases.append(case[1])
        elif suite := re.fullmatch(r"(?:not )?ok \d+ (\S+).*", line):
            pairs |= {(suite[1], case) for case in cases}
            cases = []
    return pairs


def test_only_cases_that_ran_count():
    assert passed(["    ok 1 good", "    not ok 2 bad", "    ok 3 idle # SKIP why",
                   "        ok 1 parameter", "not ok 1 suite", "    ok 1 cut_off"]) == {
                       ("suite", "good")}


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
        if passed(log.splitlines()) != declared([source.read_text()]):
            pytest.fail(log, pytrace=False)


@pytest.mark.kernels("debug")
@pytest.mark.cpus("skylake")
def test_kunit(machine):
    machine.run(f"insmod {machine.module.with_name('lbr_callstack_kunit.ko')} "
                f"seed_set={SEED_SET}")
    machine.defer("rmmod lbr_callstack_kunit")
    ktap = machine.log()
    if any(re.match(r" *not ok ", line) for line in ktap):
        pytest.fail("\n".join(ktap), pytrace=False)

    wanted = declared(file.read_text() for file in TOP.glob("kunit-tests/*_kunit.c"))
    assert wanted and passed(ktap) == wanted
