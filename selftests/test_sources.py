# SPDX-License-Identifier: GPL-2.0
"""Software events, tracepoints, probes and breakpoints get whole stacks too."""

import pytest

from harness import judge, perf, sampler, sources
from harness.scenes import tracepoint


def test_every_source(machine, figures, tables):
    machine.load(tables=tables)
    sources.check_all(sources.record_all(machine, "-g"), figures)


def test_every_source_in_a_32_bit_program(machine, figures):
    machine.load(tables=False)
    sources.check_all(sources.record_all(machine, "-g", *sources.IA32), figures)


def hit(machine, figures, hits, offset, kind):
    program = machine.program("sources")
    probe = sources.uprobe(machine, f"{kind}{offset}", program, offset, kind)
    samples = sampler.record(machine, f"{program} probes {hits}", tracepoint(probe)).samples
    # A uretprobe fires after the return.
    stacks = sources.stacks(*["probed"] * (kind == "p"), "probes")
    figures(probe, judge.against_graph(samples, stacks)).require(complete=100)
    assert sources.sides(samples) == [*sources.SIDES] * (hits // 2)


PROBES = pytest.mark.parametrize(
    "offset, kind", [(sources.PUSH, "p"), (sources.MOVE, "p"), (sources.CALL, "p"), (0, "r")],
    ids=["first", "stepped", "call", "return"])


@PROBES
@pytest.mark.slow
def test_10000_uprobe_hits(machine, figures, offset, kind):
    machine.load(tables=False)
    hit(machine, figures, 10_000, offset, kind)


@pytest.mark.on("6.1/haswell", "7.3/skylake", "6.12/sapphirerapids")
def test_uprobes_elsewhere(machine, figures):
    machine.load(tables=False)
    for offset, kind in PROBES.args[1]:
        hit(machine, figures, 200, offset, kind)


@pytest.mark.parametrize("flags", [(), sources.IA32], ids=["64-bit", "32-bit"])
def test_callers_across_the_c_library(machine, figures, flags, tables):
    machine.load(tables=tables)
    recording = sampler.record(machine, f"{machine.program('sources', *flags)} library 200",
                               sampler.event("fault", type=1, config=2, period=1),
                               tracepoint("raw_syscalls/sys_enter"))
    # In 32-bit code the C library enters the kernel through the vDSO.
    for event, entry in ("fault", "(__libc_)?malloc"), ("sys_enter", "getsid"):
        samples = sources.outside(recording.select(event=event), entry)[-200:]
        figures(event, judge.against_graph(samples, sources.stacks("library"))).require(
            complete=100)
        assert sources.sides(samples) == [*sources.SIDES] * 100


@pytest.mark.on("6.1/haswell", "6.12/skylake")
def test_off_cpu_samples_show_the_task_that_leaves(machine, figures):
    machine.load(tables=False)
    # On one CPU, each thread gives way to the other. A batch thread does not preempt its waker.
    recording = perf.record(machine, "-g -a -e sched:sched_switch",
                            f"taskset -c 0 chrt --batch 0 {machine.program('sources')} waits 500")
    samples = recording.select(comm="sources")
    for side, root, other in ("left", "main", "right"), ("right", "thread", "left"):
        own = [sample for sample in samples if (sample.tid == sample.pid) == (root == "main")]
        assert not any(name.startswith(other) for sample in own for name in sample.symbols)
        waiting = sources.outside(own, "_*pthread_cond_wait")
        verdict = judge.against_graph(waiting, [("waits", *judge.path(side, root)[0])])
        figures(side, verdict).require(complete=100)
        in_futex = [sample for sample in own if "futex_abstimed_wait" in str(sample.frames[:1])]
        assert len(in_futex) == sum(len(sources.outside(in_futex, caller)) for caller in (
            "_*pthread_cond_wait", "_*pthread_clockjoin_ex"))
