# SPDX-License-Identifier: GPL-2.0
"""A program does not wait for the module, and the module makes no work that feeds on itself."""

import random
import re
import shlex
import struct
from contextlib import contextmanager

import pytest

from harness import sampler, scenes, steps
from harness.machine import MODULE
from harness.scenes import SILENT, STATS, held_open, until_stat
from harness.steps import MARK, Script, library
from testbed.process import run

TRACING = "/sys/kernel/tracing"
CPU1 = "/sys/devices/system/cpu/cpu1/online"


@contextmanager
def no_new_kernel_thread(machine):
    """Other than those that workqueues add when they see fit, and then keep for minutes."""
    instance = f"{TRACING}/instances/forks"
    machine.run(f"mkdir {instance}")
    machine.defer(f"rmdir {instance}")
    machine.run(f"cd {instance}/events/sched/sched_process_fork && "
                "echo 'parent_pid == 2' >filter && echo 1 >enable")
    yield
    made = re.findall(r"child_pid=(\d+)", machine.run(f"cat {instance}/trace").stdout)
    names = machine.run(f"cd /proc; cat /dev/null {' '.join(f'{pid}/comm' for pid in made)}",
                        check=False).stdout
    others = len(made) - names.count("kworker/")
    assert others == 0


def in_memory(machine, file):
    """A copy that has no table yet, and whose bytes can be had without I/O."""
    return scenes.local_copy(machine, file) / file.name


def test_a_real_time_task_copies_a_table_itself(machine):
    machine.load(code=False)
    script = Script(machine)
    script.do("mlockall")
    script.await_loads()
    script.do("realtime", 80, "mmap", in_memory(machine, library(machine)))
    script.sample("at once")
    script.show_sleeps("mmap")
    assert script.run() == {"mmap": 0}


@pytest.mark.parametrize("words", [("realtime", 80, "mappers", 1), ("flip_in_threads", 300)],
                         ids=["real-time", "threads"])
def test_generated_code_starts_no_thread(machine, words):
    """The mmap lock is often taken here, by another thread, when mprotect() returns."""
    machine.load(code=False)
    script = Script(machine)
    script.do("generate", library(machine), *words, "flip", 300)
    with held_open(machine, SILENT, all_cpus=True):
        # The files that the program needs have their tables after this.
        machine.run(f"{steps.program(machine)} await_zero {STATS}/tables_pending")
        with no_new_kernel_thread(machine):
            machine.run(script.command())


def test_a_memfd_starts_no_thread_and_leaves_no_table(machine):
    machine.load(code=False)
    file = in_memory(machine, library(machine))
    script = Script(machine)
    script.await_loads()
    script.show("before", "tables")
    script.do(*["memfd", file] * 100)
    script.sample("the last")
    script.do("munmap")
    script.await_loads()
    script.show("after", "tables")
    with no_new_kernel_thread(machine):
        shown = script.run()
    assert shown["after tables"] == shown["before tables"]


@pytest.mark.model
@pytest.mark.slow
def test_samples_of_irq_work_do_not_feed_themselves(machine):
    """A sample that misses a table raises irq_work, and ftrace takes a stack at the end of that.

    With one CPU, no worker can run and end such a chain.
    """
    machine.load(code=False)
    machine.set_parameter("max_tables_kb", 1024)
    machine.set(CPU1, 0)
    instance = f"{TRACING}/instances/interrupts"
    machine.run(f"mkdir {instance}")
    # ftrace's demand for stacks outlasts the test.
    machine.defer(f"rmdir {instance}; rmmod lbr_callstack")
    machine.run(f"cd {instance} && echo 1 >options/userstacktrace && "
                "echo 1 >events/irq_vectors/enable")
    # ftrace's demand shows only when it asks for a stack.
    machine.run(until_stat("tables", "-gt 0"))
    machine.run(f"{steps.program(machine)} mmap {steps.large_library(machine)} work 200",
                timeout=60)
    assert machine.stats()["tables_refused"] > 0


@pytest.mark.model
@pytest.mark.slow
def test_recordings_start_beside_a_real_time_poller(machine):
    """To remove an ftrace hook takes a worker on every CPU, and so would take for ever here."""
    machine.load(code=False)
    machine.set_parameter("idle_seconds", 1)
    machine.set("/proc/sys/kernel/sched_rt_runtime_us", -1)
    # From 6.12 on, this too keeps some time for ordinary tasks.
    reserve = "/sys/kernel/debug/sched/fair_server/cpu1/runtime"
    if not machine.run(f"test -e {reserve}", check=False).status:
        machine.set(reserve, 0)
    # Before 6.5, softirqs wait for this thread once it is woken, and RCU would stall with them.
    machine.run("chrt -f -p 51 $(pgrep -x ksoftirqd/1)")
    machine.defer("chrt -o -p 0 $(pgrep -x ksoftirqd/1)")
    record = sampler.command_line(machine, "/dev/null", "true", SILENT, all_cpus=True)
    # The tables go when they have been idle, and with them whatever else is to be released.
    scene = (f"{record}; taskset -c 1 chrt -f 50 sh -c 'while :; do :; done' & "
             f"{until_stat('tables', '= 0')}; {record}; kill $!")
    machine.run(f"taskset -c 0 sh -ec {shlex.quote(scene)}", timeout=60)


def with_unsorted_entries(machine, count):
    """A library that also has a .debug_frame, for which there is no search table."""
    # A CIE of version 1, with the return address in column 16.
    common = struct.pack("<IiBxBbB3x", 12, -1, 1, 1, -8, 16)
    entries = [struct.pack("<IIQQ", 20, 0, steps.FIRST_SLOT + n, 1) for n in range(1, 500)]
    section, file = machine.new_file("debug_frame"), machine.new_file("library")
    section.write_bytes(common + b"".join(random.Random(1).choices(entries, k=count)))
    run("objcopy", f"--add-section=.debug_frame={section}", library(machine), file)
    return file


@pytest.mark.model
def test_a_long_computation_is_given_up(machine):
    machine.load(code=False)
    machine.set_parameter("tables", 1)
    count, period = 500_000, 1_000_003
    script = Script(machine)
    script.do("shell", f"{steps.program(machine)} mmap {with_unsorted_entries(machine, count)} "
                       "pause &")
    # The section has been read once there is memory for the index too, 8 bytes an entry.
    script.do("await_above", f"{STATS}/tables_bytes", count * (24 + 8))
    script.sample("the work has begun", "dive")
    script.do("write", f"{MODULE}/parameters/tables", 0)
    script.await_loads()
    work = sampler.event("work", period=period, exclude_kernel=0, exclude_user=1)
    recording = sampler.record(machine, script.command(), MARK, work, all_cpus=True)
    [mark] = recording.select(event="sys_enter_getsid")
    in_kernel_threads = [sample for sample in recording.select(event="work")
                         if sample.tid and not sample.frames and sample.time > mark.time]
    assert len(in_kernel_threads) * period < 100_000_000
