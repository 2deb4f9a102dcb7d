# SPDX-License-Identifier: GPL-2.0
"""One frame with unusual, wrong or missing CFI neither ends a chain nor misleads it.

harness/odd_frames.py lists the frames. Every figure is for a whole run unless it says otherwise.
"""

import dataclasses

import pytest

from harness import cases
from harness.odd_frames import CALLEE, KINDS, MODES, Unrecorded

MAX_WRONG = 0.1
# A sample in the prologue or the epilogue of a frame without a table or a record has no callers.
DIRECT_COMPLETE = 97


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_odd_frame(machine, figures, kind, mode):
    machine.load()
    case = kind.case(mode)
    if mode == "deep" and kind.unrecorded is Unrecorded.EARLIER_RECORD:
        # One sample in thirty has the record. A move to the other CPU means waiting for one again.
        case = dataclasses.replace(case, event={"period": 30_011})
    samples = cases.record(machine, case)
    whole = figures("whole run", cases.verdict(case, samples))

    if mode != "deep" or kind.unrecorded is Unrecorded.TABLE:
        whole.require(complete=99, wrong=MAX_WRONG)
    else:
        # Whatever becomes of the frame, the calls below it have tables.
        cases.verdict_since_landing(case, cases.cut_after(samples, CALLEE)).require(
            complete=99, wrong=MAX_WRONG)
        if kind.unrecorded is not Unrecorded.WRONG_TABLE:
            whole.require(callers=1, wrong=MAX_WRONG)
        if kind.unrecorded is Unrecorded.DIRECT_CALL:
            whole.require(complete=DIRECT_COMPLETE, wrong=MAX_WRONG)
        if kind.unrecorded in (Unrecorded.DIRECT_CALL, Unrecorded.EARLIER_RECORD):
            late = figures("second half", cases.verdict(case, cases.second_half(samples)))
            late.require(complete=90, wrong=MAX_WRONG)

    if kind.unrecorded is Unrecorded.WRONG_TABLE:
        assert machine.stats()["rules_contradicted"] > 0
    elif kind.unrecorded is Unrecorded.TABLE:
        assert machine.stats()["rules_contradicted"] == 0


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.unrecorded is Unrecorded.DIRECT_CALL],
    ids=lambda kind: kind.name)
def test_a_direct_call_needs_no_record(machine, figures, kind):
    """Without the LBR, no lucky sample can teach the frame's size."""
    machine.load()
    machine.set_parameter("lbr", 0)
    case = kind.case("deep")
    figures("whole run", cases.verdict(case, cases.record(machine, case))).require(
        complete=DIRECT_COMPLETE, wrong=MAX_WRONG)


def test_a_contradicted_rule_is_not_used_beyond_the_lbr(machine, figures):
    """Samples are so frequent that nearly all eight frames are soon caught with their records."""
    [kind] = (kind for kind in KINDS if kind.unrecorded is Unrecorded.WRONG_TABLE)
    # Each CPU learns by itself.
    case = dataclasses.replace(kind.case("deep"), event={"period": 10_007},
                               environment="MODE=deep taskset -c 0")
    machine.load()
    samples = cases.record(machine, case)
    figures("second half", cases.verdict(case, cases.second_half(samples))).require(
        complete=75, wrong=25)
