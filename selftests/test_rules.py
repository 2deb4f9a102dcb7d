# SPDX-License-Identifier: GPL-2.0
"""The old release's `lbrctl serve`, which gives rules through the device, serves today's module."""

from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from harness import lbrctl, rules, sampler
from harness.recording import Recording

pytestmark = pytest.mark.skipif(not lbrctl.has_history(), reason=lbrctl.NO_HISTORY)


@pytest.fixture
def helper(machine):
    """The old helper, as the only source of rules."""
    machine.load()
    machine.set_parameter("tables", 0)
    return lbrctl.serve(machine, lbrctl.old_binary(machine))


@pytest.mark.on("6.12/skylake", "6.1/haswell")
def test_after_a_deep_recursion(machine, helper):
    recording = rules.record(machine, f"open={rules.library(machine)} settle work=one thread=two")
    rules.require_complete(recording, "one")
    rules.require_complete(recording, "two", "thread_main")

    stats = machine.stats()
    assert stats["frames_lbr"] > 1000 and stats["frames_rules"] > 1000
    # On demand: libc alone has over 300 pages of code.
    assert 3 <= stats["rules_pages"] < 200
    assert stats["tables"] == 0
    assert lbrctl.stop(helper) == ""


@pytest.mark.matrix
def test_32_bit_program(machine, helper):
    # In a thread, as GCC realigns the stack of a 32-bit main() in a way that no rule describes.
    steps = f"open={rules.library(machine, '-m32')} thread=narrow"
    samples = rules.record(machine, steps, "-m32").select(comm="narrow")
    # Debian has no symbols for this libc: start_thread and clone are its last two frames.
    whole = [sample for sample in samples if sample.symbols[-6:-2] == (
        "work_outer", "library_run", "drive", "thread_main")]
    assert len(whole) >= max(100, 0.97 * len(samples))


def test_another_library_at_the_same_address(machine, helper):
    small, large = rules.library(machine), rules.library(machine, "-DFRAME_BYTES=512")
    output = machine.new_file("sampler.data")
    steps = (f"open={small} settle work=small kill={SIGSTOP:d},{helper.pid} open={large} "
             f"work=waiting kill={SIGCONT:d},{helper.pid} settle work=large")
    first, second = machine.run(sampler.command_line(
        machine, output, rules.script(machine, steps))).stdout.split()
    assert first == second

    recording = Recording(output)
    rules.require_complete(recording, "small")
    rules.require_lbr_alone(recording, "waiting")
    rules.require_complete(recording, "large")


def test_exec_of_another_program_at_the_same_address(machine, helper):
    other = machine.program("rules_script", "-no-pie", "-DFRAME_BYTES=512")
    work = f"open={rules.library(machine)} settle work"
    recording = rules.record(machine, f"{work}=before exec={other} {work}=after", "-no-pie")
    rules.require_complete(recording, "before")
    rules.require_complete(recording, "after")


def test_forked_children_inherit_rules(machine, helper):
    recording = rules.record(machine, f"open={rules.library(machine)} settle "
                                      f"kill={SIGSTOP:d},{helper.pid} fork work=child "
                                      "fork work=grandchild")
    rules.require_complete(recording, "child")
    rules.require_complete(recording, "grandchild")


def test_helper_killed_in_the_middle_of_a_recording(machine, helper):
    recording = rules.record(machine, f"open={rules.library(machine)} settle work=served "
                                      f"kill={SIGKILL:d},{helper.pid} work=dying")
    rules.require_complete(recording, "served")
    rules.verdict(recording, "dying").require(callers=3, wrong=0)
    machine.run(f"until grep -qx 0 {machine.switch_path}_stats/rules_bytes; do sleep 0.1; done")


def test_helper_does_no_harm_beside_tables(machine):
    machine.load()
    program = lbrctl.old_binary(machine)
    helper = lbrctl.serve(machine, program)
    # No step settles, and a stopped helper answers nothing: these stacks come from tables.
    recording = rules.record(machine, f"open={rules.library(machine)} work=running "
                                      f"kill={SIGSTOP:d},{helper.pid} "
                                      f"open={rules.library(machine, '-DFRAME_BYTES=512')} "
                                      f"work=stopped kill={SIGCONT:d},{helper.pid}")
    rules.require_complete(recording, "running")
    rules.require_complete(recording, "stopped")
    assert "Helper:    running" in machine.run(f"{program} status").stdout
    assert lbrctl.stop(helper) == ""
