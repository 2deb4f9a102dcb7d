# SPDX-License-Identifier: GPL-2.0
"""What a spliced callchain holds, and what stays as the stock kernel has it."""

import pytest

from harness import judge, perf, programs, sampler, sources, syscalls
from harness.recording import CONTEXT_KERNEL, CONTEXT_MAX, CONTEXT_USER
from harness.sampler import Branch
from harness.pairs import MAIN_PAIRS

WORK = judge.path("work", "main")


@pytest.mark.parametrize("precise", [
    1, pytest.param(2, marks=pytest.mark.on(*MAIN_PAIRS, "6.12/tremont"))])
def test_precise_events(machine, figures, precise, tables):
    machine.load(tables=tables)
    recording = sampler.record(machine, str(machine.program("nested")),
                               sampler.event(precise=precise))
    assert all(sample.precise == (precise == 2) for sample in recording.raw)
    figures("nested", judge.against_graph(recording.samples, WORK)).require(complete=99)


def test_callers_are_the_addresses_that_frame_pointers_give(machine, tables):
    def chain():
        recording = syscalls.record(machine, "-O0", *programs.FRAME_POINTERS)
        return syscalls.the_sample(recording).part(CONTEXT_USER)

    machine.load(tables=tables)
    machine.switch(False)
    stock = chain()
    machine.switch(True)
    spliced = chain()
    # The walk is right up to main()'s caller, as the C library has no frame pointers.
    assert spliced[:6] == stock[:6] and len(spliced) == len(syscalls.STACKS[0])


def test_frame_pointers_reach_past_the_lbr(machine, figures):
    machine.load(tables=False)
    tasks = machine.program("tasks", *programs.FRAME_POINTERS)
    recording = sampler.record(machine, f"{tasks} deep")
    verdict = judge.against_graph(recording.samples, judge.path("first", *["descend"] * 50, "main"),
                                  through="main")
    figures("deep", verdict).require(complete=99)


@pytest.mark.parametrize("fields", [{}, {"exclude_callchain_kernel": 1},
                                    {"exclude_callchain_user": 1}],
                         ids=["both", "user-part", "kernel-part"])
def test_kernel_part_and_markers_stay(machine, fields):
    def outline(recording):
        sample = syscalls.the_sample(recording)
        return ([entry for entry in sample.chain if entry >= CONTEXT_MAX],
                sample.part(CONTEXT_KERNEL), sample.part(CONTEXT_USER)[:1])

    machine.load(tables=False)
    machine.switch(False)
    stock = outline(syscalls.record(machine, **fields))
    assert len(stock[0]) == 2 - len(fields)
    machine.switch(True)
    recording = syscalls.record(machine, **fields)
    assert outline(recording) == stock
    if "exclude_callchain_user" not in fields:
        judge.against_graph(recording.samples[syscalls.LOOP], syscalls.STACKS).require(complete=100)


def test_a_sample_in_the_kernel_has_the_user_stack(machine, figures, tables):
    machine.load(tables=tables)
    # The end of an interrupt is counted too, so a much shorter period would lock the guest up.
    event = sampler.event(period=3001, exclude_kernel=0)
    recording = sampler.record(machine, f"{machine.program('tasks')} syscalls 4000", event)
    samples = [sample for sample in recording.samples
               if sample.ip >= 2**63 and sample.symbols[:1] == ("syscalls_leaf",)]
    # With the LBR alone, a sample in the entry code needs the target of each record. A context
    # switch loses that of the indirect call of main().
    verdict = judge.against_graph(samples, syscalls.STACKS, None if tables else "main")
    figures("kernel", verdict).require(complete=99)


@pytest.mark.on("6.1/haswell", "6.12/skylake")
def test_a_sample_in_an_exceptions_entry_code_has_the_user_stack(machine, figures):
    """There the task's saved registers are still those of the system call before it."""
    machine.load()
    event = sampler.event(period=3001, exclude_kernel=0)
    recording = sampler.record(machine, f"{machine.program('sources')} faults 1000", event)
    samples = [sample for sample in recording.samples
               if sample.ip >= 2**63 and sample.symbols[:1] in (("faults",), ("touch",))]
    stacks = sources.stacks("faults") + sources.stacks("touch", "faults")
    figures("kernel", judge.against_graph(samples, stacks)).require(complete=99.8)


@pytest.mark.on("6.1/haswell", "6.12/skylake", "7.3/skylake")
def test_max_stack_counts_both_parts(machine):
    machine.load(tables=False)
    whole = syscalls.the_sample(syscalls.record(machine)).chain
    in_kernel = whole.index(CONTEXT_USER) - 1
    assert len(whole) == 2 + in_kernel + len(syscalls.STACKS[0])
    for limit in in_kernel + 1, in_kernel + 3:
        cut = syscalls.the_sample(syscalls.record(machine, max_stack=limit)).chain
        assert cut == whole[:2 + limit]


def test_the_sysctl_limits_chains(machine, tables):
    machine.load(tables=tables)
    machine.set("/proc/sys/kernel/perf_event_max_stack", 4)
    recording = sampler.record(machine, str(machine.program("nested")))
    assert max(len(sample.frames) for sample in recording.samples) == 4
    judge.against_graph(recording.samples, [stack[:4] for stack in WORK]).require(complete=99)


def test_call_graph_lbr_has_a_spliced_callchain_too(machine, figures, tables):
    machine.load(tables=tables)
    recording = perf.record(machine, f"-g --call-graph lbr -e instructions:u -c {perf.PERIOD}",
                            str(machine.program("nested")))
    figures("branch stack", judge.against_graph(recording.samples, WORK)).require(complete=99)

    def agrees(sample):
        returns = sample.part(CONTEXT_USER)[1:]
        return len(returns) == len(sample.calls) >= 4 and all(
            0 < after - call <= 15 for after, call in zip(returns, sample.calls))

    assert sum(map(agrees, recording.raw)) >= 0.95 * len(recording.raw)


@pytest.mark.on("6.1/haswell", "6.12/sapphirerapids")
def test_branch_sampling_wins_and_does_no_lasting_harm(machine, figures):
    machine.load(tables=False)
    nested = str(machine.program("nested"))
    depth = machine.stats()["depth"]
    beside = sampler.record(machine, nested, sampler.event(),
                            sampler.event("branches", branch=Branch.USER | Branch.ANY))
    assert sum(len(sample.branches) == depth for sample in beside.raw) >= 250
    assert machine.stats()["fallback_held"] >= 250
    after = sampler.record(machine, nested)
    figures("afterwards", judge.against_graph(after.samples, WORK)).require(complete=99)
