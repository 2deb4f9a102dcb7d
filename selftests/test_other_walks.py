# SPDX-License-Identifier: GPL-2.0
"""The kernel's two other walks of user stacks: ftrace's, and that for deferred callchains."""

import re

import pytest

from harness import elf, judge, sources
from harness.scenes import until_stat
from harness.sources import TRACING

ROUNDS = 100
# What one of ftrace's records holds.
TRACE_FRAMES = 8


@pytest.mark.on("6.12/skylake", "7.3/skylake")
def test_ftrace_userstacktrace(machine, figures, tables):
    machine.load(tables=tables)
    program = machine.program("sources", "-static")
    symbols = elf.read(program)
    event = f"{TRACING}/events/syscalls/sys_enter_getsid"

    def trace(rounds):
        text = machine.run(f"echo >{TRACING}/trace; {program} all {rounds}; "
                           f"cat {TRACING}/trace").stdout
        return [symbols.sample(" ".join(re.findall(r"=> +<(\w+)>", record)))
                for record in text.split("<user stack trace>")[1:]]

    machine.set(f"{TRACING}/options/userstacktrace", 1)
    machine.set(f"{event}/enable", 1)
    # Only its first request shows that ftrace wants stacks.
    trace(2)
    machine.run(until_stat("armed", "= 1"))
    samples = trace(ROUNDS)
    stacks = [stack[:TRACE_FRAMES] for stack in sources.stacks("enter", "all")]
    figures("enter", judge.against_graph(samples, stacks)).require(complete=100)
    assert sources.sides(samples) == [*sources.SIDES] * (ROUNDS // 2)

    # A trigger turns the event on, at the sleep that follows the first getsid().
    trigger = f"{TRACING}/events/syscalls/sys_enter_nanosleep/trigger"
    action = "enable_event:syscalls:sys_enter_getsid"
    machine.run(f"echo 0 >{event}/enable; echo {action} >{trigger}")
    machine.defer(f"echo '!{action}' >>{trigger}")
    assert [sample.symbols for sample in trace(2)] == [stacks[1]]

    machine.switch(False)
    assert {len(sample.frames) for sample in trace(2)} == {1}
    machine.switch(True)
    trace(2)
    machine.run(until_stat("armed", "= 1"))
    machine.set_parameter("idle_seconds", 1)
    machine.run(until_stat("armed", "= 0"))


@pytest.mark.kernels("7.3")
def test_a_deferred_callchain(machine, tables):
    machine.load(tables=tables)
    program = machine.program("deferred", "-static")
    # The event is opened in main(), so only tables know its callers.
    truth = judge.path("work", "main")[0][:None if tables else 5]

    def chain():
        return elf.read(program).sample(machine.run(str(program)).stdout).symbols

    served = chain()
    assert served[served.index("usleep") + 1:][:len(truth)] == truth
    machine.switch(False)
    assert len(chain()) == 1
