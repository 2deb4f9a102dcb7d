# SPDX-License-Identifier: GPL-2.0
"""Each task has a call stack of its own, however it is chosen and scheduled."""

from itertools import pairwise
from signal import SIGTERM

import pytest

from harness import judge, perf, sampler
from harness.recording import Recording
from harness.pairs import MAIN_PAIRS

INSTRUCTIONS = f"-g -e instructions:u -c {perf.PERIOD}"


def by_task(samples):
    tids = dict.fromkeys(sample.tid for sample in samples)
    return [[sample for sample in samples if sample.tid == tid] for tid in tids]


@pytest.mark.parametrize("all_cpus", [
    pytest.param(False, id="per-task", marks=pytest.mark.on(*MAIN_PAIRS)),
    pytest.param(True, id="system-wide")])
def test_two_programs_alternate_on_one_cpu(machine, figures, all_cpus):
    machine.load(tables=False)
    # At a fixed address, a frame of the other process would show under its own name.
    tasks = machine.program("tasks", "-no-pie")
    script = machine.new_file("script")
    script.write_text('cd "$(mktemp -d)"; mkfifo a b\n'
                      f"{tasks} left 0<>a 1<>b & {tasks} right 0<>b 1<>a; wait; rm -r $PWD")
    samples = sampler.record(machine, f"taskset -c 0 sh {script}",
                             all_cpus=all_cpus).select(comm="tasks")
    assert sum(one.tid != following.tid for one, following in pairwise(samples)) > 100

    names = {"left": "right", "right": "left"}
    for own in by_task(samples):
        name = own[len(own) // 2].symbols[-5].removesuffix("_outer")
        other = names.pop(name)
        assert not any(symbol.startswith(other) for sample in own for symbol in sample.symbols)
        figures(name, judge.against_graph(own, judge.path(name, "main"))).require(complete=99,
                                                                                  wrong=0)
    assert not names


@pytest.mark.on("6.1/haswell", "6.12/sapphirerapids")
def test_the_stack_follows_a_migration(machine, figures):
    machine.load(tables=False)
    recording = sampler.record(machine, f"{machine.program('tasks')} migrate")
    assert len(set(recording.perf("script", "-G", "-F", "cpu").split())) > 1
    verdict = judge.against_graph(recording.samples, judge.path("migrant", "main"))
    figures("migrant", verdict).require(complete=99)


@pytest.mark.on("6.12/skylake", "7.3/skylake")
def test_threads_and_children(machine, figures):
    machine.load(tables=False)
    job = f"{machine.program('tasks')} threads"
    tasks = by_task(sampler.record(machine, f"sh -c '{job} & {job}; wait'").select(comm="tasks"))
    assert len(tasks) == 4
    for number, own in enumerate(tasks):
        stacks = (judge.path("first", "main") if own[0].tid == own[0].pid else
                  judge.path("second", "thread"))
        figures(f"task {number}", judge.against_graph(own, stacks)).require(complete=99)


def test_attaching_to_a_running_process(machine, figures):
    machine.load(tables=False)
    job = machine.start(f"exec {machine.program('tasks')} wait")
    job.wait_for_output("ready")
    recording = Recording(machine.new_file("perf.data"))
    command = perf.command_line(recording.path, f"{INSTRUCTIONS} -p {job.pid}",
                                f"sh -c 'kill -USR1 {job.pid}; exec sleep inf'")
    # When the process ends, perf terminates its command and then itself.
    assert machine.run(command, check=False).status == 128 + SIGTERM
    # The calls that led to main() are older than the recording.
    verdict = judge.against_graph(recording.samples, judge.path("first", "main"), through="main")
    figures("-p", verdict).require(complete=99)


def test_perf_on_all_cpus(machine, figures):
    machine.load(tables=False)
    recording = perf.record(machine, f"{INSTRUCTIONS} -a", f"{machine.program('tasks')} threads")
    stacks = judge.path("first", "main") + judge.path("second", "thread")
    figures("-a", judge.against_graph(recording.select(comm="tasks"), stacks)).require(complete=99)
