# SPDX-License-Identifier: GPL-2.0
"""The LBR is used only for tasks whose user stacks somebody wants."""

import pytest

from harness import perf, sampler, scenes
from harness.scenes import SILENT, STATS, held_open, until_stat

# No sample is taken, so the cost is that of the switches.
NEVER = 2**40
UNWANTED = {
    "counting": sampler.event(period=0),
    "kernel-only": sampler.event(config=0, period=NEVER, exclude_kernel=0, exclude_user=1),
    "kernel-chains": sampler.event(period=NEVER, exclude_callchain_user=1),
    "dummy": sampler.event(type=1, config=9, period=1),
}


def cost(machine, wrapper=""):
    """The LBR accesses while `wrapper` runs two processes, and their instructions per switch."""
    program = machine.program("switch_cost")
    before, trip, after = map(int, machine.run(
        f"set -e; {program} accesses; {wrapper} {program} instructions; {program} accesses"
    ).stdout.split())
    return after - before, trip / 2


def under(machine, event, all_cpus=False):
    return sampler.command_line(machine, "/dev/null", "", event, all_cpus=all_cpus)


@pytest.mark.model
@pytest.mark.slow
def test_nobody_asking_costs_nothing(machine):
    def costs():
        return {"no event": cost(machine),
                **{(name, all_cpus): cost(machine, under(machine, event, all_cpus))
                   for name, event in UNWANTED.items() for all_cpus in (False, True)}}

    # The kernel's own work in a switch lasts until a second after the last task event.
    with held_open(machine, UNWANTED["counting"]):
        stock = costs()
        machine.load()
        loaded = costs()
        wanted = cost(machine, under(machine, SILENT, all_cpus=True))
        # The module's probes outlast their last user by a second too.
        machine.run(scenes.until(f"[ $({machine.program('switch_cost')} instructions) "
                                 f"-le {2 * (stock['no event'][1] + 10):.0f} ]"))
        afterwards = cost(machine)

    assert all(accesses == 0 for accesses, _ in loaded.values()), loaded
    # The scheduler's own work varies by a few instructions.
    assert {case: count for case, (_, count) in loaded.items()} == pytest.approx(
        {case: count for case, (_, count) in stock.items()}, abs=10)
    assert wanted[0] > 4000 and wanted[1] > stock["no event"][1] + 50
    assert afterwards == pytest.approx(stock["no event"], abs=10)


@pytest.mark.model
@pytest.mark.parametrize("tool", ["record", "record -a",
                                  pytest.param("stat", marks=pytest.mark.matrix)])
def test_perf_without_user_stacks_touches_no_register(machine, tool):
    machine.load()
    options = tool.removeprefix("record") + " -g -e cycles:k -c 1000003"
    wrapper = ("perf stat -e cycles,instructions" if tool == "stat" else
               perf.command_line(output := machine.new_file("perf.data"), options))
    assert cost(machine, f"{wrapper} --")[0] == 0
    assert tool == "stat" or perf.Recording(output).raw


@pytest.mark.model
def test_profiling_one_process_arms_no_other(machine):
    machine.load()
    program = machine.program("switch_cost")
    with held_open(machine, SILENT):
        machine.run(scenes.until("grep -sq 'S (sleeping)' /proc/$(pidof -s sleep)/status"))
        assert machine.run(f"cat {STATS}/armed {STATS}/tasks").stdout.split() == ["1", "1"]
        machine.run(f"{program} instructions")
        assert cost(machine)[0] == 0
    with held_open(machine, SILENT, all_cpus=True):
        assert machine.stats()["tasks"] > 3


def test_each_kind_of_event_arms(machine):
    machine.load()
    events = [sampler.event(), SILENT, scenes.tracepoint("sched/sched_switch")]
    if calls := scenes.software_calls(machine):
        events.append(sampler.event(type=1, config=2, exclude_callchain_user=1, **calls))
    for event in events:
        inside = f"{under(machine, event)} cat {STATS}/armed {STATS}/holder"
        assert machine.run(f"{inside}; cat {STATS}/armed {STATS}/holder").stdout.split() == [
            "1", "lbr_callstack", "0", "none"], event


def test_the_last_close_disarms(machine):
    machine.load()
    with held_open(machine, SILENT):
        with held_open(machine, SILENT):
            with held_open(machine, SILENT, all_cpus=True):
                machine.run(until_stat("tasks", "-gt 4"))
            machine.run(until_stat("tasks", "= 2"))
        machine.run(until_stat("tasks", "= 1"))
    stats = machine.stats()
    assert (stats["armed"], stats["tasks"], stats["holder"]) == (0, 0, "none")


def test_a_task_is_disarmed_when_its_profiler_is_killed(machine):
    machine.load()
    job = machine.start(f"exec {under(machine, SILENT)} sh -c 'echo opened; exec sleep infinity'")
    job.wait_for_output("opened")
    machine.defer(f"kill -KILL -{job.pid}")
    assert machine.stats()["armed"] == 1
    machine.run(f"kill -KILL {job.pid}; {until_stat('armed', '= 0')}")


def test_a_failed_open_arms_nothing(machine):
    machine.load()
    # The limit is checked after the PMU has accepted the event.
    result = machine.run(f"{under(machine, sampler.event(max_stack=60000), True)} true",
                         check=False)
    assert "Value too large" in result.stderr
    assert machine.stats()["armed"] == 0


@pytest.mark.parametrize("all_cpus", [False, True], ids=["per-task", "system-wide"])
@pytest.mark.slow
def test_an_event_older_than_the_module(machine, figures, all_cpus):
    command = scenes.phases(machine, f"insmod {machine.module} tables=0 code=0",
                            f"grep -qx 1 {STATS}/armed")
    samples = sampler.record(machine, command, all_cpus=all_cpus).select(comm="phases")
    assert scenes.phase(samples, "first").right_callers == 0
    figures("third", scenes.phase(samples, "third", through="main")).require(complete=99)
    assert machine.stats()["armed"] == 0
