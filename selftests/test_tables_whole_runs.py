# SPDX-License-Identifier: GPL-2.0
"""A program hardly waits for its tables, and yet whole runs have their stacks.

Each test records twice with no table loaded: after the page cache has been dropped, and then with
the program's files in it.
"""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import cases, jobs, judge, perf, roots, sampler, servers, subjects
from test_tables_sources import GROUPS
from test_tables_workloads import for_some_requests, parallel_build

pytestmark = [pytest.mark.matrix, pytest.mark.model, pytest.mark.on("6.12/skylake", "6.12/amd")]

CLOCK_PERIOD = 1_000_000  # nanoseconds
# The requests take few instructions, and half of their samples must be enough for a verdict.
REQUEST_PERIOD = 30_011
HUGE_TEXT = GROUPS["huge_text"]
ROUNDS = 250_000


def has_counters(machine):
    return not machine.cpu.startswith("amd")


def event(machine):
    return (sampler.event() if has_counters(machine) else
            sampler.event(type=1, config=0, period=CLOCK_PERIOD))


def files_of(recording, samples):
    """The files that the sampled processes had mapped as code."""
    pids = {sample.pid for sample in samples}
    listing = recording.perf("script", "--show-mmap-events", "--hide-call-graph", "-F", "pid")
    found = re.findall(r"PERF_RECORD_MMAP2 (\d+)/.*: r-xp (/.*)", listing)
    return sorted({file for pid, file in found if int(pid) in pids and Path(file).is_file()})


def check_both_runs(machine, figures, record, stacks=(), complete=99):
    """`record` returns a recording, and those of its samples that count. The module is loaded."""
    def run(label, preparation):
        machine.run(preparation)
        assert machine.stats()["tables"] == 0
        recording, samples = record()
        verdicts = [figures(label, roots.judge_all(samples, stacks))]
        if recording.select(event="dwarf"):
            verdicts.append(figures(f"{label}, by DWARF", judge.against_dwarf(recording.samples)))
        return recording, samples, verdicts

    recording, samples, dropped = run("cache dropped", "sync; echo 3 >/proc/sys/vm/drop_caches")
    late = figures("cache dropped, second half",
                   roots.judge_all(samples[len(samples) // 2:], stacks))
    files = files_of(recording, samples)
    assert any("libc.so" in file for file in files), files

    machine.unload()
    machine.load(fresh=True)
    # Running a program does not bring in its unwind table, which it seldom reads.
    *_, cached = run("cached", f"cat {' '.join(files)} >/dev/null")

    for verdict in cached:
        verdict.require(complete=complete, wrong=0)
    for verdict in dropped:
        verdict.require(callers=1, wrong=0)
    # How many samples come before a table depends on the disk. But it has to come.
    late.require(complete=90, wrong=0)


@pytest.mark.parametrize("name", ["python3", "perl", "cc1plus"])
def test_a_program(machine, figures, name):
    machine.load()
    job = jobs.command(name, machine.directory)
    # Only counters can overflow together, which gives each sample a twin with its true stack.
    events = sampler.twins() if has_counters(machine) else [event(machine)]

    def record():
        recording = cases.capture(machine, job, events)
        return recording, recording.select(event="fp")

    check_both_runs(machine, figures, record)


def test_a_build_of_short_processes(machine, figures):
    machine.load()
    build = parallel_build(machine)

    def record():
        recording = cases.capture(machine, build, [event(machine)])
        assert {"make", "cc", "cc1", "as"} <= {sample.comm for sample in recording.samples}
        return recording, recording.samples

    check_both_runs(machine, figures, record)


@pytest.mark.parametrize("scope", ["-p", "-a"])
def test_attaching_to_running_workers(machine, figures, scope):
    machine.load()
    workers, log = servers.nginx(machine)
    target = f"-p {','.join(workers)}" if scope == "-p" else scope
    source = (f"instructions:u -c {REQUEST_PERIOD}" if has_counters(machine) else
              f"cpu-clock:u -c {CLOCK_PERIOD}")

    def record():
        recording = perf.record(machine, f"-g -e {source} {target}", for_some_requests(log))
        return recording, recording.select(comm="nginx")

    check_both_runs(machine, figures, record, complete=servers.NGINX_COMPLETE)


@pytest.fixture
def on_the_root():
    """A directory that a guest reads through its page cache, and can drop from it.

    The shared directory has no page cache, and tmpfs has nothing else.
    """
    with tempfile.TemporaryDirectory(prefix="lbr-test-", dir="/var/tmp") as name:
        yield Path(name)


@pytest.mark.parametrize("way", HUGE_TEXT)
def test_text_on_huge_pages(machine, figures, on_the_root, way):
    subject = HUGE_TEXT[way]
    program = Path(shutil.copy(subject.build(machine), on_the_root))
    machine.load()
    machine.set("/proc/sys/vm/nr_hugepages", 4)

    def record():
        announced = machine.new_file("announced")
        recording = cases.capture(
            machine, f"{program} deep {ROUNDS} {subject.action} >{announced}", [event(machine)])
        bias = int(announced.read_text().split()[1])
        return recording, subjects.named(recording.samples, program, bias)

    check_both_runs(machine, figures, record, subject.stacks("deep"))
