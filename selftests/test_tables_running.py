# SPDX-License-Identifier: GPL-2.0
"""Processes that ran before anybody asked for their stacks. The LBR never saw their callers."""

import shlex

import pytest

from harness import elf, perf, roots, scenes, steps, subjects
from harness.scenes import STATS
from harness.steps import Script, library, unread_copy
from harness.subjects import Subject

FOR_EVER = 2**31 - 1
EVENT = "-g -e instructions:u -c 100003"
# Stacks of 45 frames make samples of 400 bytes.
SOME_SAMPLES = "--max-size=400K"


def start(machine, subject, copy=unread_copy):
    """A busy process whose file has no table yet, and what names its samples."""
    program = copy(machine, subject.build(machine))
    job = machine.start(f"exec {program} deep {FOR_EVER} {subject.action}")
    job.wait_for_output("running")
    bias = int(job.stdout.read_text().split()[1])
    return job, lambda samples: subjects.named(samples, program, bias)


def test_attaching_is_complete_from_the_first_sample(machine, figures):
    machine.load(code=False)
    subject = Subject()
    job, named = start(machine, subject)
    samples = named(perf.record(machine, f"{EVENT} {SOME_SAMPLES} -p {job.pid}", "").samples)
    figures("-p", roots.judge_all(samples, subject.stacks("deep"))).require(complete=100, wrong=0)


@pytest.mark.matrix
def test_attaching_after_the_main_thread_has_ended(machine):
    machine.load(code=False)
    job, named = start(machine, Subject(action="main_exits"))
    samples = named(perf.record(machine, f"{EVENT} {SOME_SAMPLES} -p {job.pid}", "").samples)
    # perf finds no mappings for such a process, so start_thread and clone have no names.
    assert {sample.symbols[-4:] for sample in samples} == {
        ("run", "survivor", "[unknown]", "[unknown]")}


@pytest.mark.slow
def test_all_cpus(machine, figures):
    machine.load(code=False)
    job, named = start(machine, Subject(), steps.resident)
    samples = named(perf.record(machine, f"{EVENT} {SOME_SAMPLES} -a", "").select(pid=job.pid))
    verdict = figures("-a", roots.judge_all(samples, Subject().stacks("deep")))
    # The table is loaded in the background, so the first samples of so short a run may miss it.
    verdict.require(callers=1, wrong=0)
    roots.judge_all(samples[len(samples) // 2:], Subject().stacks("deep")).require(complete=100)


def test_bpf(machine):
    machine.load(code=False)
    program = unread_copy(machine, steps.program(machine))
    script = Script(machine)
    script.do("mmap", unread_copy(machine, library(machine)), "pause", "shallow",
              "await_zero", f"{STATS}/tables_pending", "shallow")
    job = machine.start(f"exec {script.command(program)}")
    job.wait_for_output("paused")
    resume = f"kill -USR1 {job.pid}; {scenes.until(f'[ ! -e /proc/{job.pid}/exe ]')}"
    output = machine.run(f"{machine.program('bpf_client')} stack sh -c {shlex.quote(resume)}")
    first, second = ([elf.read(program).function(int(word, 16)) for word in line.split()]
                     for line in output.stdout.splitlines())
    # The library and the C library have no names here.
    assert second == ["mark", "paddle", "[unknown]", "enter", "step_shallow", "main", "[unknown]",
                      "[unknown]", "_start"]
    assert first == second[:len(first)]
