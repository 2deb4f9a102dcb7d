# SPDX-License-Identifier: GPL-2.0
"""The benchmark's meter."""

import json

import pytest

from harness import sampler

pytestmark = [pytest.mark.model, pytest.mark.cpus("skylake")]


def totals(machine, meter, **fields):
    event = sampler.event(**fields)
    command = f"{machine.program('bench_ladder')} {meter} direct 100 sample {sampler.PERIOD} 50"
    found = json.loads(machine.run(sampler.command_line(machine, "/dev/null", command,
                                                        event)).stdout)
    assert found["pmis"] >= 45
    found["profile"] = sum(count for _, count in found["profile"])
    return found


def per_sample(machine, **fields):
    found = totals(machine, "count", **fields)
    return {name: value / found["pmis"] for name, value in found.items()}


@pytest.mark.slow
def test_counts_what_instructions_hide(machine):
    small, large = (per_sample(machine, dwarf=1, stack_size=size, exclude_callchain_user=1)
                    for size in (1024, 3072))
    # The kernel copies the stack with REP, in one piece for each page of the ring.
    assert large["nmi_bytes"] - small["nmi_bytes"] == pytest.approx(2048, rel=0.05)
    assert 1 <= small["nmi_stacs"] <= 2 and small["nmi_accesses"] == 0


@pytest.mark.slow
def test_profile_adds_up(machine):
    runs = [totals(machine, "profile") for _ in range(3)]
    for found in runs:
        assert found["profile"] == pytest.approx(found["nmi"], rel=0.03)
        assert found["timer"] <= found["kernel"] - found["nmi"]
    # In a run in which no other task wakes, nothing but the timer interrupts the ladder.
    assert any(2 * found["timer"] > found["kernel"] - found["nmi"] for found in runs)
