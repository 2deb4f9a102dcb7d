# SPDX-License-Identifier: GPL-2.0
"""The skid IP: both addresses of a PEBS record, as a branch stack of one entry."""

import re
from collections import Counter

import pytest

from harness import judge, perf, sampler, scenes
from harness.pairs import MAIN_PAIRS
from harness.sampler import Branch
from test_model import can_follow, disassemble

# PEBS formats 3 and 4.
pytestmark = pytest.mark.on("6.12/skylake", "6.12/sapphirerapids")

SKID = {"precise": 2, "branch": Branch.USER | Branch.TYPE_SAVE}
# BR_INST_RETIRED.NEAR_TAKEN, from Haswell on.
TAKEN = {"type": 4, "config": 0x20c4, "period": 5003}
WORK = judge.path("work", "main")


def workload(machine):
    program = machine.program("model_calls", "-static")
    return f"{program} 100000", disassemble(program)


def check_branches(samples, code):
    """Fail unless each sample has one entry, and that is a branch of the program."""
    assert len(samples) > 200 and all(len(sample.branches) == 1 for sample in samples)
    returns = {call.following for call in code.values() if call.kind in ("CALL", "IND_CALL")}
    kinds = Counter()
    for sample in samples:
        [(source, target)] = sample.branches
        assert code[source].kind and code[source].target in (None, target), f"{source:x} {target:x}"
        if code[source].kind == "RET":
            assert target in returns
        kinds[code[source].kind] += 1
    assert kinds.keys() >= {"COND", "CALL", "RET"}


@pytest.mark.on("6.12/skylake")
@pytest.mark.newer_kernels
def test_stock_perf_shows_the_branches(machine):
    machine.load()
    job, code = workload(machine)
    recording = perf.record(machine, "-j u,save_type -e r20c4:upp -c 5003", job)
    check_branches(recording.raw, code)
    assert all(sample.ip == sample.branches[0][0] for sample in recording.raw)

    shown = re.findall(r"0x(\w+)/0x(\w+)/", recording.perf("script", "-F", "brstack"))
    assert [(int(source, 16), int(target, 16)) for source, target in shown] == [
        sample.branches[0] for sample in recording.raw]
    report = recording.perf("report", "-b", "--stdio", "--sort=symbol_from,symbol_to")
    assert re.search(r"\[\.\] main +\[\.\] recurse", report)


@pytest.mark.on(*MAIN_PAIRS)
@pytest.mark.parametrize("precise", [1, 2])
@pytest.mark.model
@pytest.mark.newer_kernels
def test_both_addresses_come_from_the_record(machine, precise):
    machine.load()
    job, code = workload(machine)
    samples = sampler.record(machine, job, sampler.event(**{**TAKEN, **SKID, "precise": precise}),
                             sampler.event("interrupt", **TAKEN)).raw
    served = [sample for sample in samples if sample.branches]
    check_branches(served, code)
    assert all(sample.ip == sample.branches[0][2 - precise] for sample in served)
    # The twin shows where the interrupt arrived.
    twins = [sample for sample in samples if not sample.branches]
    assert len(twins) == len(served)
    assert sum(twin.ip != sample.branches[0][1]
               for twin, sample in zip(twins, served)) > len(served) / 2


@pytest.mark.newer_kernels
def test_beside_a_callchain(machine, figures):
    machine.load()
    program = machine.program("nested", "-static")
    code = disassemble(program)
    recording = sampler.record(machine, str(program), sampler.event(**SKID))
    figures("nested", judge.against_graph(recording.samples, WORK)).require(complete=99)
    for sample in recording.raw:
        [(source, target)] = sample.branches
        assert can_follow(code[source], target)


@pytest.mark.newer_kernels
def test_beside_branch_sampling(machine):
    machine.load()
    job, code = workload(machine)
    with scenes.held_open(machine, scenes.BRANCHES, all_cpus=True) as rival:
        check_branches(sampler.record(machine, job, sampler.event(**TAKEN, **SKID)).raw, code)
    depth = machine.stats()["depth"]
    stacks = [sample.branches for sample in rival.raw if sample.ip in code]
    assert len(stacks) > 50 and sum(len(stack) == depth for stack in stacks) > 0.9 * len(stacks)


@pytest.mark.newer_kernels
def test_no_kernel_address_for_a_user_event(machine):
    machine.load()
    job = f"{machine.program('sources')} library 6000"
    # Far branches, of which the system call leads into the kernel. Haswell's least period is 32.
    far = {"type": 4, "config": 0x40c4, "period": 37}
    user, both = (
        [sample.branches[0] for sample in sampler.record(
            machine, job, sampler.event(**far, **SKID, exclude_kernel=exclude)).raw]
        for exclude in (1, 0))
    assert sum(source < 2**47 <= target for source, target in both) > 100
    assert max(max(branch) for branch in user) < 2**47
    assert sum(source and not target for source, target in user) > 100


@pytest.mark.on("6.12/skylake")
def test_other_requests_keep_their_meaning(machine):
    machine.load()
    job, _ = workload(machine)

    def lengths(**fields):
        samples = sampler.record(machine, job, sampler.event(**{**TAKEN, **SKID, **fields})).raw
        return Counter(len(sample.branches) for sample in samples).most_common(1)[0][0]

    assert lengths(branch=SKID["branch"] | Branch.ANY) == machine.stats()["depth"]
    assert lengths(precise=0) == 0
    machine.switch(False)
    assert lengths() == 0
