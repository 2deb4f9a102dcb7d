# SPDX-License-Identifier: GPL-2.0
"""With `lbrctl serve`, stacks are complete past the LBR's depth, however the code was mapped."""

import shutil

import pytest

from harness import judge, lbrctl, rules, sampler
from harness.recording import Recording
from testbed.process import run


@pytest.fixture
def helper(machine):
    machine.load()
    return lbrctl.serve(machine)


@pytest.mark.on("6.12/skylake", "6.1/haswell", "debug/skylake")
def test_after_a_deep_recursion(machine, helper):
    recording = rules.record(machine, f"open={rules.library(machine)} settle work=one thread=two")
    rules.require_complete(recording, "one")
    rules.require_complete(recording, "two", "thread_main")

    stats = machine.stats()
    assert stats["frames_lbr"] > 1000 and stats["frames_rules"] > 1000
    # On demand: libc alone has over 300 pages of code.
    assert 3 <= stats["rules_pages"] < 200
    assert lbrctl.stop(helper) == ""


def test_process_of_another_user(machine, helper):
    steps = f"open={rules.library(machine)} nobody settle work=other"
    rules.require_complete(rules.record(machine, steps), "other")


def test_32_bit_program(machine, helper):
    # In a thread, as GCC realigns the stack of a 32-bit main() in a way that no rule describes.
    steps = f"open={rules.library(machine, '-m32')} thread=narrow"
    samples = rules.record(machine, steps, "-m32").select(comm="narrow")
    # Debian has no symbols for this libc: start_thread and clone are its last two frames.
    whole = [sample for sample in samples if sample.symbols[-6:-2] == (
        "work_outer", "library_run", "drive", "thread_main")]
    assert len(whole) >= max(100, 0.97 * len(samples))


def test_vdso(machine, helper):
    steps = f"open={rules.library(machine, '-DREADS_CLOCK')} settle work=clock"
    samples = [sample for sample in rules.record(machine, steps).select(comm="clock")
               if sample.frames[0].file == "[vdso]"]
    tail = judge.path("work", "library_run", "drive", "main")[0]
    assert sum(sample.symbols[-len(tail):] == tail for sample in samples) >= max(
        100, 0.99 * len(samples))
    assert lbrctl.stop(helper) == ""


def test_another_library_at_the_same_address(machine, helper):
    small, large = rules.library(machine), rules.library(machine, "-DFRAME_BYTES=512")
    output = machine.new_file("sampler.data")
    steps = (f"open={small} settle work=small kill=19,{helper.pid} open={large} work=waiting "
             f"kill=18,{helper.pid} settle work=large")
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
    recording = rules.record(machine, f"open={rules.library(machine)} settle kill=19,{helper.pid} "
                                      "fork work=child fork work=grandchild")
    rules.require_complete(recording, "child")
    rules.require_complete(recording, "grandchild")


@pytest.mark.parametrize("step", ["", "delete={path}"], ids=["present", "deleted"])
def test_stripped_library_in_another_mount_namespace(machine, helper, step):
    library, view = rules.library(machine), machine.directory / "view"
    path = view / "library"
    run("strip", "-o", machine.directory / "stripped", library)
    # Under that name, the helper's own namespace has a file with other frames.
    view.mkdir()
    shutil.copy(rules.library(machine, "-DFRAME_BYTES=512"), path)

    script = rules.script(machine, f"open={path} {step.format(path=path)} settle work=hidden")
    recording = sampler.record(machine, f"unshare --mount --pid --fork sh -c 'mount -t tmpfs tmpfs "
                                        f"{view} && cp stripped {path} && exec {script}'")
    shutil.copy(library, path)  # for perf to name the frames
    rules.require_complete(recording, "hidden")


def test_library_rewritten_in_place(machine, helper):
    path = machine.directory / "view/library"
    path.parent.mkdir()
    machine.run(f"mount -t tmpfs tmpfs {path.parent}")
    machine.defer(f"umount --lazy {path.parent}")
    for flags in ((), ("-DFRAME_BYTES=512",)):
        library = rules.library(machine, *flags)
        shutil.copy(library, path)
        machine.run(f"cat {library} >{path}")
        rules.require_complete(rules.record(machine, f"open={path} settle work=same"), "same")


def test_off_cpu_profile(machine, helper, figures):
    library = rules.library(machine, "-DSLEEPS")
    switches = sampler.event(type=1, config=3, period=1, exclude_kernel=0)
    script = rules.script(machine, f"open={library} work=sleeper", "-DROUNDS_OF_WORK=3000")
    samples = sampler.record(machine, script, switches).select(comm="sleeper")
    assert len(samples) >= 2000
    stacks = judge.path("work", "library_run", "drive", "main")
    figures("second half", judge.against_graph(samples[len(samples) // 2:], stacks)).require(
        complete=95)
