# SPDX-License-Identifier: GPL-2.0
"""Precise events, whose record is older than their interrupt: leaf and callers must agree."""

import pytest

from harness import judge, perf, sampler, scenes
from harness.sampler import Branch
from test_model import disassemble

pytestmark = pytest.mark.on("6.12/skylake", "6.12/sapphirerapids")

LBR = {"branch": Branch.CALL_GRAPH_LBR}
PERIOD = 10_007
ROUNDS = 500_000
INNER = [("east_leaf", "east"), ("east",), ("west_leaf", "west"), ("west",), ("enter_kernel",), ()]
CALLERS = {"signal": ("handler", "__restore_rt", "trap", "main")}
MODES = ("plain", "syscall", "signal", "jump")


def workload(machine, mode, rounds=ROUNDS):
    program = machine.program("short_calls", "-static")
    return f"{program} {mode} {rounds}", disassemble(program)


def judged(recording, mode, code):
    """The verdict on the samples that perf shows in alternate() or below it."""
    stacks = [judge.stack(*inner, "alternate", *CALLERS.get(mode, ["main"])) for inner in INNER]
    leaves = {stack[0] for stack in stacks}
    return judge.against_graph([sample for sample in recording.samples if sample.ip in code
                                and code[sample.ip].function in leaves], stacks)


def share_at_sample_ip(recording, code):
    """Of the samples in the program, the percentage whose leaf is in the sample IP's function."""
    agree = [sample.symbols[0] == code[sample.ip].function
             for sample in recording.samples if sample.ip in code]
    return 100 * sum(agree) / len(agree)


def check(machine, figures, mode, **fields):
    job, code = workload(machine, mode)
    recording = sampler.record(machine, job, sampler.event(period=PERIOD, **fields))
    label = f"{mode} {'lbr' if 'branch' in fields else '-g'} precise={fields['precise']}"
    figures(label, judged(recording, mode, code)).require(complete=99, wrong=0.1)
    return recording, code


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.newer_kernels
def test_leaf_and_callers_agree(machine, figures, mode):
    machine.load()
    check(machine, figures, mode, precise=2)
    check(machine, figures, mode, precise=2, **LBR)


@pytest.mark.cpus("sapphirerapids")
@pytest.mark.parametrize("mode, precise", [("plain", 1), ("plain", 2), ("signal", 2)])
@pytest.mark.newer_kernels
@pytest.mark.smoke
def test_adaptive_pebs_gives_the_stack_of_the_sample_ip(machine, figures, mode, precise):
    machine.load()
    recording, code = check(machine, figures, mode, precise=precise, **LBR)
    assert share_at_sample_ip(recording, code) >= 99
    assert max(call for sample in recording.raw for call in sample.calls
               if len(sample.calls) > 1) < 2**47


@pytest.mark.on("6.12/sapphirerapids")
@pytest.mark.newer_kernels
def test_the_branches_of_another_user_are_not_taken_for_calls(machine):
    machine.load()
    job, code = workload(machine, "plain")
    with scenes.held_open(machine, scenes.BRANCHES, all_cpus=True):
        recording = sampler.record(machine, job, sampler.event(period=PERIOD, precise=2, **LBR))
    assert len(recording.samples) > 500
    assert all(len(sample.frames) == 1 for sample in recording.samples)


@pytest.mark.matrix
@pytest.mark.on(*(f"6.12/{cpu},skid={skid}" for cpu in ("haswell", "skylake", "sapphirerapids")
                  for skid in (0, 300)), "6.1/sapphirerapids", "7.3/sapphirerapids")
def test_other_skids_and_the_default_event(machine, figures):
    machine.load()
    for mode in MODES:
        check(machine, figures, mode, precise=2)
        recording, code = check(machine, figures, mode, precise=2, **LBR)
        if machine.has_architectural_lbr and mode != "jump":
            assert share_at_sample_ip(recording, code) >= 99
    job, code = workload(machine, "plain", 4 * ROUNDS)
    recording = perf.record(machine, "--call-graph lbr -c 50021", job)
    assert all(sample.precise for sample in recording.raw)
    figures("default event", judged(recording, "plain", code)).require(complete=99, wrong=0.1)
