# SPDX-License-Identifier: GPL-2.0
"""The sysfs switch."""

import shlex

import pytest

from harness import judge, sampler, syscalls
from harness.machine import PMUS
from harness.pairs import MAIN_PAIRS

NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def write(machine, path, text, user=""):
    """Write `text` in one call. Return the error's text, if any, and what the file then holds."""
    result = machine.run(f"printf %s {shlex.quote(text)} | {user} tee {path} >/dev/null\n"
                         f"{user} cat {path}")
    return result.stderr.rpartition(": ")[2].strip(), result.stdout


def test_takes_what_kstrtobool_takes(machine):
    machine.load()
    path = machine.switch_path
    for off, on in ("0\n", "1\n"), ("0", "1"), ("n", "Y"), ("off\n", "ON\r\n"):
        assert write(machine, path, off) == ("", "0\n")
        assert write(machine, path, on) == ("", "1\n")


def test_anything_else_is_refused(machine):
    machine.load()
    path = machine.switch_path
    for on in False, True:
        machine.switch(on)
        for text in "2\n", "-1", "\n", " 1", "o", "maybe", "\N{CHECK MARK}":
            assert write(machine, path, text) == ("Invalid argument", f"{on:d}\n"), text


def test_only_root_may_write(machine):
    machine.load()
    assert write(machine, machine.switch_path, "0", NOBODY) == ("Permission denied", "1\n")


@pytest.mark.cpus("alderlake")
@pytest.mark.newer_kernels
def test_a_hybrid_cpu_has_one_switch_in_two_places(machine):
    machine.load()
    core, atom = (f"{PMUS}/{pmu}/lbr_callstack" for pmu in ("cpu_core", "cpu_atom"))
    assert machine.run(f"echo 0 >{core}; cat {atom}; echo 1 >{atom}; cat {core}").stdout == "0\n1\n"
    assert machine.run(f"cat {core}_stats/depth {atom}_stats/depth").stdout == "32\n32\n"


def test_off_gives_the_stock_chains(machine):
    def chain():
        return syscalls.the_sample(syscalls.record(machine)).chain

    stock = chain()
    machine.load()
    assert machine.run(f"cat {machine.switch_path}").stdout == "1\n"
    assert chain() != stock
    machine.switch(False)
    assert chain() == stock


@pytest.mark.on(*MAIN_PAIRS)
def test_in_mid_recording(machine, figures, tables):
    machine.load(tables=tables)
    recording = sampler.record(machine, f"{machine.program('tasks')} switch {machine.switch_path}")

    def phase(name, through=None):
        samples = [sample for sample in recording.samples if sample.symbols[0].startswith(name)]
        return figures(name, judge.against_graph(samples, judge.path(name, "main"), through))

    phase("first").require(complete=99)
    assert phase("second").right_callers == 0
    # The calls that led to main() were made before recording resumed, so only tables give them.
    phase("third", through=None if tables else "main").require(complete=99)
