# SPDX-License-Identifier: GPL-2.0
"""Runs the KUnit suites of kunit-tests/ on the debug kernel. SEED_SET chooses other programs."""

import os
import re

import pytest

from testbed import TOP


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


@pytest.mark.kernels("debug")
@pytest.mark.cpus("skylake")
def test_kunit(machine):
    machine.run(f"insmod {machine.module.with_name('lbr_callstack_kunit.ko')} "
                f"seed_set={int(os.environ.get('SEED_SET', 0))}")
    machine.defer("rmmod lbr_callstack_kunit")
    ktap = machine.log()
    if any(re.match(r" *not ok ", line) for line in ktap):
        pytest.fail("\n".join(ktap), pytrace=False)

    wanted = declared(file.read_text() for file in TOP.glob("kunit-tests/*_kunit.c"))
    assert wanted and passed(ktap) == wanted
