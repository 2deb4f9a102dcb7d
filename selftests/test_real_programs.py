# SPDX-License-Identifier: GPL-2.0
"""Whole runs of programs that unwind tables do not describe, with and without an LBR."""

from dataclasses import replace
from statistics import median

import pytest

from harness import perf, sampler, whole_runs
from harness.real_programs import PROGRAMS
from testbed import conda

pytestmark = pytest.mark.model

COMPLETE = 95
# Of about 1,000 samples, which is the 0.1% that the other tests allow.
MAX_WRONG = 1
MIN_SUBJECT = 300


def record(machine, program):
    """Run the job with no table loaded, and collect the code that it generated."""
    machine.load()
    command = program.command(machine)
    source = (f"cpu-clock:u -c {program.milliseconds * 10**6}" if machine.cpu.startswith("amd") else
              f"instructions:u -c {program.instructions}")
    # The job's child reads its memory, and neither need be root.
    if machine.kernel != "debug":  # which has no Yama
        machine.set("/proc/sys/kernel/yama/ptrace_scope", 0)
    dump = machine.run("mktemp -d").stdout.strip()
    machine.run(f"chmod 777 {dump}")
    assert machine.stats()["tables"] == 0
    recording = perf.record(machine, f"-g -e {source}", f"env CODE_DUMP={dump} {command}")
    machine.run(f"cp -r {dump} code && rm -r {dump}")
    generated = {int(file.name, 16): file.read_bytes()
                 for file in (machine.directory / "code").iterdir()}
    pid = recording.select(comm=program.comm)[0].pid
    return whole_runs.Run(recording.select(pid=pid), generated, program.never)


def check(machine, figures, record_property, request, name):
    program = PROGRAMS[name]
    if program.needs_conda and not conda.available():
        pytest.skip("needs micromamba, to install from conda-forge")
    run = record(machine, program)
    subject, rooted = run.matching(program.subject), run.rooted()
    verdicts = [figures("all", run.verdict(run.samples))]
    depth = median([len(sample.frames) for sample in rooted] or [0])
    total = len(run.samples)
    record_property("figure", f"{request.node.name} {len(rooted) / total:.1%} rooted at a median "
                    f"of {depth:.0f} frames; {len(subject) / total:.0%} are the subject")
    print(whole_runs.report(verdicts[0], machine.stats()))
    verdicts.append(figures("subject", run.verdict(subject)))

    for verdict in verdicts:
        if verdict.complete_percent < COMPLETE or verdict.wrong > MAX_WRONG:
            pytest.fail(f"{verdict}; wanted {COMPLETE}% complete", pytrace=False)
    assert len(subject) >= MIN_SUBJECT, "too few samples are in the code that the job is for"
    assert depth >= program.depth


@pytest.mark.matrix
@pytest.mark.on("6.12/skylake", "6.12/amd")
@pytest.mark.parametrize("name", PROGRAMS)
def test_stacks(machine, figures, record_property, request, name):
    check(machine, figures, record_property, request, name)


def test_go_with_cgo(machine, figures, record_property, request):
    check(machine, figures, record_property, request, "go1.19-calls")


def test_the_judge_finds_planted_faults(machine):
    machine.load()
    samples = [sample for sample in sampler.record(machine, str(machine.program("nested"))).samples
               if sample.symbols[:1] == ("work_leaf",) and sample.symbols[-1] == "_start"]
    run = whole_runs.Run(samples)

    def percent(change):
        verdict = run.verdict([replace(sample, frames=change(*sample.frames))
                               for sample in samples])
        return verdict.complete_percent, verdict.wrong_percent

    assert percent(lambda *frames: frames) == (100, 0)
    assert percent(lambda *frames: frames[:3]) == (0, 0)
    assert percent(lambda leaf, caller, *rest: (leaf, *rest)) == (0, 100)
    assert percent(lambda leaf, caller, *rest: (leaf, caller, caller, *rest)) == (0, 100)
    assert percent(lambda leaf, caller, *rest:
                   (leaf, replace(caller, address=caller.address - 1), *rest)) == (0, 100)
