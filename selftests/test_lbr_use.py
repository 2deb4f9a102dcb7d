# SPDX-License-Identifier: GPL-2.0
"""Samples and switches touch no more of the LBR than the chains need, and none with lbr=0."""

import json

import pytest

from harness import cases, judge, sampler
from harness.odd_frames import KINDS
from harness.pairs import MAIN_PAIRS

SWITCHES = 200


def ladder(machine, arguments, **fields):
    command = f"{machine.program('bench_ladder')} count indirect 100 {arguments}"
    return json.loads(machine.run(sampler.command_line(machine, "/dev/null", command,
                                                       sampler.event(**fields))).stdout)


def accesses_per_switch(machine, **fields):
    found = ladder(machine, f"switch {SWITCHES}", period=2**31 - 1, **fields)
    return (found["reads"] + found["writes"]) / SWITCHES


def accesses_per_sample(machine):
    found = ladder(machine, f"sample {sampler.PERIOD} 50")
    return found["nmi_accesses"] / found["pmis"]


@pytest.mark.model
@pytest.mark.on(*MAIN_PAIRS)
def test_rules_spare_most_accesses(machine):
    machine.load()
    depth = machine.stats()["depth"]
    assert 0 < accesses_per_switch(machine) <= 15
    assert accesses_per_sample(machine) <= 2
    assert accesses_per_switch(machine, branch=sampler.Branch.CALL_GRAPH_LBR) >= 2 * depth
    machine.set_parameter("tables", 0)
    assert accesses_per_switch(machine) >= 2 * depth
    assert accesses_per_sample(machine) <= 2
    machine.set_parameter("code", 0)
    assert accesses_per_sample(machine) >= depth


@pytest.mark.model
def test_lbr_off_touches_no_register(machine):
    machine.load()
    machine.set_parameter("lbr", 0)
    assert accesses_per_switch(machine) == 0
    assert accesses_per_sample(machine) == 0


def test_lbr_off_loses_only_the_frames_without_rules(machine, figures):
    def verdict(name):
        [case] = (kind.case("shallow") for kind in KINDS if kind.name == name)
        return cases.verdict(case, cases.record(machine, case))

    machine.load()
    machine.set_parameter("lbr", 0)
    machine.set_parameter("code", 0)
    figures("with tables", verdict("realigned")).require(complete=99, wrong=0.1)
    without = figures("without", verdict("no_cfi_varying"))
    without.require(callers=1, wrong=0.1)
    assert without.complete_percent < 50
    machine.set_parameter("lbr", 1)
    figures("on again", verdict("no_cfi_varying")).require(complete=99, wrong=0.1)


def test_a_frame_without_a_rule_ends_cheap_switches(machine, figures):
    case = cases.Case("naps", "flow_naps", "naps",
                      judge.path("work", "napper", *["descend"] * 8, "inward", "bare_varying",
                                 "naps", "main"))
    machine.load()
    machine.set_parameter("code", 0)
    samples = cases.record(machine, case)
    figures("whole run", cases.verdict(case, samples)).require(complete=90, wrong=0.1)
    figures("second half", cases.verdict(case, cases.second_half(samples))).require(complete=99)
