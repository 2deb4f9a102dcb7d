# SPDX-License-Identifier: GPL-2.0
"""Language runtimes get no worse stacks with the switch on than with it off.

Their true stacks are unknown. A frame in a file passes for true if it and all before it follow a
call that can reach their callee. One in generated code does if it lies in executable memory.
"""

from math import sqrt
from statistics import fmean, variance

import pytest

from harness import cases, judge, runtimes, sampler, whole_runs
from testbed import conda

# The outermost functions that frame pointers lead to.
ROOTS = {"__libc_start_call_main", "start_thread", "runtime.goexit", "runtime.goexit.abi0"}
# The two runs take different samples, so their means may differ by this many standard errors.
NOISE = 3


def measure(machine, command, period):
    """For each sample of the program's own threads: whether it is rooted, and its true callers."""
    samples = cases.capture(machine, command, [sampler.event(period=period)], timeout=900).samples
    run = whole_runs.Run(samples)
    rooted, callers = [], []
    # A runtime's compilers and collectors give their threads other names.
    for sample in (sample for sample in samples if sample.comm == samples[0].comm):
        true = run.true_frames(sample)
        roots = [depth for depth, frame in enumerate(true) if frame.symbol in ROOTS]
        rooted.append(100 * bool(roots))
        callers.append(roots[0] if roots else max(len(true) - 1, 0))
    assert len(rooted) >= judge.MIN_JUDGED
    return {"% rooted": rooted, "true callers": callers}


def java(rounds, *options):
    return lambda machine: runtimes.java(machine.directory, rounds, *options)


def slow(name, command, period, *marks):
    return pytest.param(command, period, id=name, marks=[pytest.mark.matrix, *marks])


@pytest.mark.parametrize("command, period", [
    slow("luajit", lambda machine: runtimes.luajit(machine.directory), 200_003),
    pytest.param(lambda machine: f"{machine.program('flow_goroutines')} goroutines 60000", 100_003,
                 id="go"),
    slow("node", lambda machine: runtimes.node(machine.directory), 500_009),
    slow("dotnet", lambda machine: runtimes.dotnet(machine.directory), 500_009,
         pytest.mark.skipif(not conda.available(), reason="needs micromamba")),
    pytest.param(java(2000), 500_009, id="java"),
    slow("java-frame-pointers", java(2000, "-XX:+PreserveFramePointer"), 500_009),
    slow("java-interpreted", java(100, "-Xint"), 500_009)])
def test_no_worse_than_stock(machine, request, record_property, command, period):
    machine.load()
    line = command(machine)
    machine.switch(False)
    off = measure(machine, line, period)
    machine.switch(True)
    on = measure(machine, line, period)

    report = ", ".join(f"{fmean(off[name]):.1f} {name} off and {fmean(on[name]):.1f} on"
                       for name in on)
    record_property("figure", f"{request.node.name}: {len(on['% rooted'])} samples, {report}")
    for name in on:
        error = sqrt(sum(variance(run[name]) / len(run[name]) for run in (off, on)))
        assert fmean(on[name]) >= fmean(off[name]) - NOISE * error, report
    assert fmean(on["true callers"]) >= 1, report
