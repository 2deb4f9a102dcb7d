# SPDX-License-Identifier: GPL-2.0
"""The benchmark's meter."""

import json

import pytest

from harness import sampler

pytestmark = [pytest.mark.model, pytest.mark.cpus("skylake")]


def per_sample(machine, meter="count", **fields):
    event = sampler.event(**fields)
    command = f"{machine.program('bench_ladder')} {meter} direct 100 sample {sampler.PERIOD} 50"
    found = json.loads(machine.run(sampler.command_line(machine, "/dev/null", command,
                                                        event)).stdout)
    assert found["pmis"] >= 45
    found["profile"] = sum(count for _, count in found["profile"])
    return {name: value / found["pmis"] for name, value in found.items()}


def test_counts_what_instructions_hide(machine):
    small, large = (per_sample(machine, dwarf=1, stack_size=size, exclude_callchain_user=1)
                    for size in (1024, 3072))
    # The kernel copies the stack with REP, in one piece for each page of the ring.
    assert large["nmi_bytes"] - small["nmi_bytes"] == pytest.approx(2048, rel=0.05)
    assert 1 <= small["nmi_stacs"] <= 2 and small["nmi_accesses"] == 0


def test_profile_adds_up(machine):
    found = per_sample(machine, "profile")
    assert found["profile"] == pytest.approx(found["nmi"], rel=0.03)
    # Nothing but the timer interrupts the ladder.
    assert 0.5 < found["timer"] / (found["kernel"] - found["nmi"]) <= 1
