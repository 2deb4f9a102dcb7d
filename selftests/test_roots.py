# SPDX-License-Identifier: GPL-2.0
"""A stack that reaches the first frame of a fiber, a process or a goroutine is whole."""

import shutil
from collections import Counter

import pytest

from harness import cases, programs, runtimes, sampler
from testbed import apt, conda
from testbed.process import run

pytestmark = pytest.mark.model

REAL = programs.SOURCES / "real"
MAX_MARKED = 0.5  # percent of the whole stacks
# Where Erlang's scheduler has left a process's stack, nothing leads back to it.
WHOLE = {"erlang": 90}
NO_TABLES = ("-fno-asynchronous-unwind-tables", *programs.FRAME_POINTERS)


@pytest.mark.parametrize("scenario, flags", [
    ("null_return", ()), ("null_return", NO_TABLES), ("null_link", NO_TABLES)],
    ids=["null-return", "null-return-links", "null-link"])
def test_the_first_frame_of_a_fiber(machine, scenario, flags):
    machine.load()
    command = f"{machine.program('flow_roots', *flags)} {scenario} 20000"
    samples = [sample for sample in sampler.record(machine, command).samples
               if sample.symbols[0].startswith("work_")]
    last = {"null_return": "first", "null_link": "starter"}[scenario]
    assert len(samples) > 100
    assert {(sample.symbols[-1], sample.is_cut) for sample in samples} == {(last, False)}


def ruby(machine):
    apt.install("ruby")
    return f"ruby --disable-gems {REAL}/fibers.rb 40"


def php(machine):
    apt.install("php8.2-cli")
    return f"php8.2 -n {REAL}/fibers.php 60"


def erlang(machine):
    apt.install("erlang-base")
    run("erlc", "-o", machine.directory, REAL / "processes.erl")
    return ("env HOME=/tmp erl +JPperf true +S 1 +sbwt none -noshell "
            f"-pa {machine.directory} -s processes main")


def ocaml(machine):
    if not conda.available():
        pytest.skip("needs micromamba, to install from conda-forge")
    prefix = conda.install("ocaml", "5.3")
    source = shutil.copy(REAL / "mixed.ml", machine.directory)
    run("env", f"PATH={prefix}/bin:/usr/bin", f"OCAMLLIB={prefix}/lib/ocaml", "CONDA_OCAML_AS=as",
        "CONDA_OCAML_CC=gcc", "CONDA_OCAML_MKEXE=gcc",
        prefix / "bin/ocamlopt", "-o", machine.directory / "mixed", source)
    return f"{machine.directory}/mixed 1500"


def rust(machine):
    apt.install("rustc")
    run("/usr/bin/rustc", "-O", "-o", machine.directory / "mixed", REAL / "mixed.rs")
    return f"{machine.directory}/mixed 5000"


JOBS = {
    "ruby": ruby, "php": php, "erlang": erlang, "ocaml": ocaml, "rust": rust,
    "go": lambda machine: f"{machine.program('flow_goroutines')} goroutines 1200000",
    "node": lambda machine: runtimes.node(machine.directory),
}


@pytest.mark.matrix
@pytest.mark.on("6.12/amd")
@pytest.mark.parametrize("name", JOBS)
def test_runtime(machine, record_property, name):
    machine.load()
    event = sampler.event(type=1, config=0, period=2_000_000)
    samples = [sample for sample in cases.capture(machine, JOBS[name](machine), [event]).samples
               if sample.frames]
    # A last frame at which unmarked stacks end too is a root.
    ends = {cut: Counter(str(sample.frames[-1]) for sample in samples if sample.is_cut == cut)
            for cut in (False, True)}
    whole = ends[False].total() / len(samples)
    mismarked = sum(ends[True][end] for end in ends[False]) / len(samples)
    report = (f"{name}: {whole:.1%} of {len(samples)} are whole, and {mismarked:.1%} are marked at "
              f"a root; roots {ends[False].most_common(4)}; cuts {ends[True].most_common(4)}")
    record_property("figure", report)
    assert len(samples) > 200 and 100 * whole >= WHOLE.get(name, 98), report
    assert 100 * mismarked < MAX_MARKED, report
