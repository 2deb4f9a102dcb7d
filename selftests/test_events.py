# SPDX-License-Identifier: GPL-2.0
"""The module keeps the kernel's contracts for events: whoever opens them, and however that ends."""

import re
from collections import Counter
from contextlib import ExitStack

import pytest

from harness import sampler, scenes
from harness.lbrctl import AS_NOBODY
from harness.machine import MODULE
from harness.sampler import Branch
from harness.scenes import STATS
from testbed import kernels

PARANOID = "/proc/sys/kernel/perf_event_paranoid"
TRACING = "/sys/kernel/tracing"
PAGE_FAULTS = {"type": 1, "config": 2, "period": 1}
CROWD = 100
# In instructions: what a CPU may owe, what one chain may take, and what it costs to refuse one.
MAX_DEBT, MAX_CHAIN, REFUSAL = 500_000, 100_000, 500


def state(machine):
    """The number of armed tasks, and of references to the module."""
    return [int(word) for word in machine.run(f"cat {STATS}/tasks {MODULE}/refcnt").stdout.split()]


def as_nobody(machine, *programs):
    """A directory with copies of `programs`, and perf's usual rules for the user who runs them."""
    machine.set(PARANOID, 2)
    return scenes.local_copy(machine, *programs)


@pytest.mark.parametrize("kind, meanwhile", [
    ("fp", "true"), ("lbr", "true"),
    pytest.param("fp", "rmmod lbr_callstack", marks=pytest.mark.matrix)])
@pytest.mark.newer_kernels
def test_a_breakpoint_can_be_moved(machine, kind, meanwhile):
    machine.load()
    result = machine.run(f"{machine.program('event_life')} modify {kind} '{meanwhile}'")
    assert result.stdout == "1 hit\n"


def test_refused_opens_arm_nobody(machine):
    machine.load()
    home = as_nobody(machine, machine.program("event_life"))
    assert machine.run(f"{AS_NOBODY} {home}/event_life refused {STATS}/tasks").stdout == "0\n"


@pytest.mark.on("6.12/skylake")
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.newer_kernels
def test_an_lsm_s_refusal_leaves_nothing(machine):
    machine.load()
    result = machine.run(f"{machine.program('event_life')} vetoed")
    assert result.stdout == "Operation not permitted\n"
    assert state(machine) == [0, 0]


@pytest.mark.on("6.12/skylake", "debug/skylake")
@pytest.mark.slow
def test_a_setuid_program_is_disarmed(machine):
    """On the debug kernel, lockdep also checks that the probe on exec is under RCU."""
    machine.load()
    home = as_nobody(machine, machine.program("sampler"), "/bin/cat")
    event = f"{scenes.SILENT},exclude_callchain_kernel=1"
    command = f"{AS_NOBODY} {home}/sampler -o /dev/null -e {event} -- {home}/cat {STATS}/tasks"
    assert machine.run(f"{command}; chmod u+s {home}/cat; {command}").stdout.split() == ["1", "0"]


@pytest.mark.on("6.12/skylake")
@pytest.mark.kernels("6.12", "7.3")
@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside-a-recording"])
def test_opening_and_closing_leaves_other_cpus_alone(machine, beside):
    machine.load()
    program = scenes.local_copy(machine, machine.program("event_life")) / "event_life"
    trace = f"{TRACING}/instances/calls"
    machine.run(f"mkdir {trace} && echo 2 >{trace}/tracing_cpumask")
    machine.defer(f"rmdir {trace}")
    enable = f"{trace}/events/csd/csd_function_entry/enable"
    # The first open patches code. Each pause gives the module time to review its tasks.
    script = (f"echo 1 >{enable}; {program} loop 1; : >{trace}/trace; for n in $(seq 10); do "
              f"{program} loop 10; sleep 0.03; done; echo 0 >{trace}/tracing_on")
    with ExitStack() as stack:
        if beside:
            stack.enter_context(scenes.held_open(machine, scenes.SILENT))
        machine.run(f"taskset -c 0 sh -c '{script}'")
    calls = Counter(re.findall(r"func=(.*?),", machine.run(f"cat {trace}/trace").stdout))
    assert not [name for name in calls if "lbr_callstack" in name], calls
    print(calls)
    # perf itself patches code up to twice a second.
    assert calls["do_sync_core"] < 100, calls


@pytest.mark.on("7.3/skylake")
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.newer_kernels
def test_an_open_that_waits_pins_the_module(machine):
    machine.load()
    program = machine.program("event_life")
    result = machine.run(f"{program} blocked 'sleep 0.2; cat {MODULE}/refcnt'")
    assert result.stdout == "1\n"
    machine.run(scenes.until(f"[ $(cat {MODULE}/refcnt) = 0 ]"))


@pytest.mark.newer_kernels
def test_a_served_event_leaves_its_neighbours_chains_alone(machine):
    machine.load()
    recording = sampler.record(
        machine, str(machine.program("nested")), sampler.event("left", **PAGE_FAULTS),
        sampler.event("served", max_stack=1, branch=Branch.CALL_GRAPH_LBR, **PAGE_FAULTS),
        sampler.event("right", **PAGE_FAULTS))
    # The kernel gives both the ID of the first, as they share that too.
    chains = [sample.frames for sample in recording.samples if sample.event != "served"]
    assert len(chains) > 40 and max(map(len, chains)) > 3
    assert chains[0::2] == chains[1::2]


@pytest.mark.on("6.12/skylake", "debug/skylake")
def test_a_user_s_clock_samples_arm_only_their_task(machine):
    """clang inlines more than gcc, and the debug kernel is built with it."""
    machine.load()
    event = sampler.event(type=1, config=0, period=4000000)
    command = scenes.phases(machine, f"cat {STATS}/tasks", f"cat {STATS}/tasks")
    result = machine.run(sampler.command_line(machine, "/dev/null", command, event, inherit=False))
    assert result.stdout.split() == ["1", "1"]
    stats = machine.stats()
    assert sum(count for name, count in stats.items() if name.startswith("chains_")) > 5


@pytest.mark.model
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.12/skylake")
def test_many_events_share_one_allowance(machine, record_property):
    """What the default allows depends on the emulator's speed, so this tries both extremes."""
    def cost(mips):
        machine.set_parameter("max_unwind_mips", mips)
        return map(int, machine.run(f"taskset -c 0 {program} crowd {CROWD}").stdout.split())

    machine.load(tables=False)
    program = machine.program("event_life")
    unbounded, _ = cost(10**6)
    assert machine.stats()["fallback_overload"] == 0
    bounded, microseconds = cost(1)
    assert machine.stats()["fallback_overload"] > CROWD / 2
    machine.switch(False)
    stock, _ = cost(1)
    record_property("figure", f"kernel instructions for {CROWD} events: {unbounded} within the "
                              f"allowance, {bounded} with max_unwind_mips=1, {stock} stock")
    allowed = MAX_DEBT + MAX_CHAIN + microseconds + CROWD * REFUSAL
    assert bounded - stock < allowed < unbounded - stock
