# SPDX-License-Identifier: GPL-2.0
"""With no unwind table and no LBR, the machine code alone gives the stacks of Debian's programs."""

from pathlib import Path

import pytest

from harness import cases, hidden_tables, jobs, judge, sampler, whole_runs

pytestmark = [pytest.mark.matrix, pytest.mark.model, pytest.mark.on("6.12/skylake", "6.12/amd")]

INSTRUCTIONS = 120_000_000
# The limit on wrong chains means little with fewer.
MIN_SAMPLES = 1000
TARGET = {"complete": 90, "wrong": 0.1}
# These can miss it, as accuracy.rst says. Their limits only keep them from getting worse.
HELD = {"cc1plus": {"complete": 70, "wrong": 1}, "amd/perl": {"complete": 80, "wrong": 0.1}}
# In ns. A guest's clock is the host's, so a fast host gets fewer samples of the same job, and each
# leaves rules in the cache for the next. These give a fast host about as many as the counter does.
CLOCK_PERIODS = {"python3": 500_000, "perl": 500_000, "bash": 400_000, "cc1plus": 1_000_000}


@pytest.mark.parametrize("name", CLOCK_PERIODS)
def test_hidden(machine, figures, name):
    machine.load()
    machine.set_parameter("lbr", 0)
    job = jobs.command(name, machine.directory, INSTRUCTIONS)
    files = hidden_tables.files_of(job)
    # Only counters can overflow together, which gives each sample a twin with its true stack.
    has_twins = not machine.cpu.startswith("amd")
    events = (sampler.twins() if has_twins else
              [sampler.event(type=1, config=0, period=CLOCK_PERIODS[name])])
    recording = cases.capture(machine, job, events, hidden_tables.wrapper(machine, files))

    run = whole_runs.Run(recording.select(event="fp"))
    assert len(run.samples) >= MIN_SAMPLES
    leaves = {sample.frames[0].file for sample in run.samples if sample.frames}
    assert {Path(file) for file in leaves if file.startswith("/")} <= set(files)
    stats = machine.stats()
    assert stats["frames_lbr"] == 0

    verdict = figures("by the code", run.verdict(run.samples))
    print(whole_runs.report(verdict, stats))
    if has_twins:
        verdict = figures("by DWARF", judge.against_dwarf(recording.samples))
    verdict.require(**HELD.get(f"{machine.cpu}/{name}", HELD.get(name, TARGET)))
