# SPDX-License-Identifier: GPL-2.0
"""Debian's own programs, judged against DWARF unwinding of the same samples."""

import pytest

from harness import jobs, judge, perf, roots, sampler
from harness.sampler import Branch

pytestmark = pytest.mark.model


def twins(machine, name, instructions, event="fp", **fields):
    command = jobs.command(name, machine.directory, instructions)
    events = sampler.twins(sampler.event(event, **fields))
    return judge.against_dwarf(sampler.record(machine, command, *events).samples, event)


@pytest.mark.parametrize("name", ["python3", "perl", *(
    pytest.param(name, marks=pytest.mark.slow) for name in ("bash", "sqlite3", "git", "cc1plus"))])
def test_whole_runs_are_complete_with_tables(machine, figures, name):
    machine.load()
    command = jobs.command(name, machine.directory, 100_000_000)
    recording = sampler.record(machine, command, *sampler.twins())
    figures(name, judge.against_dwarf(recording.samples)).require(complete=99.5, wrong=0.1)
    # This leaves out no sample, not even one that DWARF could not unwind.
    rooted = [roots.is_rooted(sample.frames) for sample in recording.select(event="fp")]
    assert sum(rooted) >= 0.995 * len(rooted)


@pytest.mark.on("6.12/haswell", "6.12/skylake")
@pytest.mark.parametrize("name", ["xz", "bc"])
def test_shallow_programs_are_complete(machine, figures, name):
    machine.load(tables=False)
    on = figures("on", twins(machine, name, 30_000_000))
    if name == "bc" and machine.stats()["depth"] < 32:
        on.require(callers=2)
    else:
        on.require(complete=99)
    machine.switch(False)
    assert figures("off", twins(machine, name, 16_000_000)).complete_percent < 1


@pytest.mark.parametrize("name", ["sqlite3", "python3", "perl"])
@pytest.mark.slow
def test_deep_programs_match_the_stock_lbr_mode(machine, figures, name):
    machine.load(tables=False)
    machine.switch(False)
    stock = twins(machine, name, 100_000_000, "lbr", branch=Branch.CALL_GRAPH_LBR)
    figures("stock --call-graph lbr", stock)
    machine.switch(True)
    figures("on", twins(machine, name, 100_000_000)).require(callers=0.9 * stock.mean_callers)


@pytest.mark.smoke
@pytest.mark.on("5.10/skylake", "6.1/haswell", "6.12/skylake", "7.3/skylake")
def test_plain_perf_record_shows_every_caller_of_bc(machine):
    """Debian's perf with its default event, which is precise and samples the kernel too."""
    machine.load(tables=False)
    # An emulated CPU on a busy host would do nothing but sample at the default of 4,000 Hz.
    recording = perf.record(machine, "-g -F 250",
                            jobs.command("bc", machine.directory, 600_000_000))
    samples = [sample for sample in recording.select(comm="bc") if sample.ip < 2**63]
    rooted = sum(roots.is_rooted(sample.frames) for sample in samples)
    assert rooted >= max(100, 0.97 * len(samples))
