# SPDX-License-Identifier: GPL-2.0
"""`make prove` leaves no goal open, and would if the code were wrong."""

import pytest

from harness import proof

pytestmark = pytest.mark.matrix


@pytest.mark.parametrize("part", proof.PARTS)
def test_every_goal_is_proved(record_property, part):
    result = proof.prove(part)
    record_property("figure", f"proof of {part}: {result.proved} of {result.goals} goals")
    assert result.holds, "\n".join(result.open)


@pytest.mark.parametrize("part, function, right, wrong, goal", [
    pytest.param("elf", "add_fde", "while (nr < max &&", "while (nr <= max &&", "mem_access",
                 id="a-write-past-the-end"),
    pytest.param("elf", "lbrcs_elf_checkpoints", "\t\toffset = next;\n", "", "variant",
                 id="an-endless-loop")])
def test_a_planted_fault_leaves_a_goal_open(part, function, right, wrong, goal):
    result = proof.prove(part, [function], lambda text: text.replace(right, wrong),
                         ["-wp-timeout", "5"])
    assert not result.holds and any(goal in message for message in result.open), result
