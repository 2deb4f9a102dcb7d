# SPDX-License-Identifier: GPL-2.0
"""One frame with unusual, wrong or missing CFI neither ends a chain nor misleads it.

harness/odd_frames.py lists the frames. Every figure is for a whole run unless it says otherwise.
"""

import dataclasses

import pytest

from harness import cases
from harness.odd_frames import KINDS, MODES, Unrecorded

COMPLETE = 98
MAX_WRONG = 0.1
[OPAQUE] = (kind for kind in KINDS if kind.unrecorded is Unrecorded.EARLIER_RECORD)


@pytest.mark.parametrize("mode, lbr", [
    *(pytest.param(mode, 1, marks=[pytest.mark.slow] * (mode != "deep")) for mode in MODES),
    pytest.param("deep", 0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not OPAQUE],
                         ids=lambda kind: kind.name)
def test_odd_frame(machine, figures, kind, mode, lbr):
    machine.load()
    machine.set_parameter("lbr", lbr)
    # The limit on wrong chains means little with fewer than 1,000 samples.
    case = dataclasses.replace(kind.case(mode), event={"period": 30_011})
    verdict = figures("whole run", cases.verdict(case, cases.record(machine, case)))
    # Among links, the first sample on each of the two CPUs spends its steps on a cold cache. It
    # then follows the links as the stock kernel does, past the caller of the frame that has none.
    verdict.require(complete=COMPLETE,
                    wrong=100 * 2 / verdict.judged if kind.variant == "_fp" else MAX_WRONG)
    if kind.unrecorded is Unrecorded.CODE_AGAINST_TABLE:
        assert machine.stats()["rules_contradicted"] > 0
    elif kind.unrecorded is Unrecorded.TABLE:
        assert machine.stats()["rules_contradicted"] == 0


@pytest.mark.parametrize("mode", ["shallow", "under"])
def test_only_the_lbr_crosses_code_that_cannot_be_followed(machine, figures, mode):
    case = OPAQUE.case(mode)
    machine.load()
    figures("with", cases.verdict(case, cases.record(machine, case))).require(
        complete=COMPLETE, wrong=MAX_WRONG)
    machine.set_parameter("lbr", 0)
    without = figures("without", cases.verdict(case, cases.record(machine, case)))
    assert without.complete_percent < 10


def test_the_lbr_overrules_a_table_where_no_code_is_read(machine, figures):
    [kind] = (kind for kind in KINDS if kind.unrecorded is Unrecorded.CODE_AGAINST_TABLE)
    case = dataclasses.replace(kind.case("shallow"), event={"period": 30_011})
    machine.load()
    machine.set_parameter("code", 0)
    figures("whole run", cases.verdict(case, cases.record(machine, case))).require(
        complete=COMPLETE, wrong=1)
    assert machine.stats()["rules_contradicted"] > 0
