# SPDX-License-Identifier: GPL-2.0
"""A table is there before its code runs, and describes no other code afterwards."""

import pytest

from harness import roots, sampler, scenes, steps
from harness.steps import LARGE, MARK, SMALL, Chain, Script, library, resident

PAGE_FAULTS = sampler.event("faults", type=1, config=2, period=1)
EVERY_KERNEL = pytest.mark.on("6.1/haswell", "6.12/skylake", "7.3/skylake", "debug/skylake")


def copies(machine, **files):
    """A directory on tmpfs, with these files under these names."""
    directory = scenes.local_copy(machine, library(machine))
    machine.run(" && ".join(f"cp {file} {directory}/{name}" for name, file in files.items()))
    return directory


@EVERY_KERNEL
@pytest.mark.slow
def test_ready_before_the_first_instruction(machine, figures):
    """Each file is new, and its first instruction takes a page fault, which is sampled too.

    That is promised only for files in the page cache.
    """
    machine.load(code=False)
    script = Script(machine)
    script.sample("first exec", "dive")
    script.sample("constructor", "dlopen", resident(machine, library(machine)))
    script.do("slot", 1, "mmap", resident(machine, library(machine)))
    script.sample("mmap")
    script.do("slot", 2, "mmap_data", resident(machine, library(machine)), "mprotect")
    script.sample("mprotect")
    script.do("mremap", 3)
    script.sample("mremap")
    script.do("fork")
    script.sample("fork")
    script.do("mmap", resident(machine, library(machine, LARGE)))
    script.sample("mmap after fork")
    script.do("exec", resident(machine, steps.program(machine, "-DPADDING=400")))
    script.sample("exec of other code at the same address", "dive")

    recording = sampler.record(
        machine, script.command(resident(machine, steps.program(machine))), MARK, PAGE_FAULTS)
    script.check(recording.select(event="sys_enter_getsid"))
    figures("page faults", roots.judge_all(recording.select(event="faults"))).require(complete=100)


@EVERY_KERNEL
@pytest.mark.parametrize("reads_code", [False, True], ids=["tables", "code"])
def test_no_stale_rule(machine, reads_code):
    """Each step follows a sample that left the rule for the smaller frame in use."""
    machine.load(code=reads_code)
    small, large = library(machine, SMALL), library(machine, LARGE)
    files = copies(machine, small=small, large=large, replaced=small, replacement=large,
                   unmapped=small, mapped=small)
    script = Script(machine)
    without_table = Chain.COMPLETE if reads_code else Chain.TO_LIBRARY

    def prime(name):
        script.do("mmap", files / name)
        script.sample(f"{name}, at first")

    script.sample("first library", "dlopen", files / "small")
    script.sample("first library")
    script.do("dlclose")
    script.sample("second library", "dlopen", files / "large")
    script.sample("second library")
    script.do("dlclose")

    prime("small")
    script.do("mmap", files / "large")
    script.sample("mapped over")
    prime("small")
    script.do("munmap", "mmap", files / "large")
    script.sample("mapped after munmap")
    script.do("slot", 1)
    prime("small")
    script.do("slot", 0, "mremap", 1)
    script.sample("moved over")
    for label, steps_before in ("generated over", []), ("generated after munmap", ["munmap"]):
        prime("small")
        script.do(*steps_before, "generate", files / "large")
        script.sample(label, chain=without_table)

    script.do("slot", 1)
    prime("small")
    script.do("munmap", "grow", files / "large")
    script.sample("grown over after munmap", chain=without_table)

    prime("replaced")
    script.do("shell", f"mv {files}/replacement {files}/replaced")
    script.sample("replaced, old mapping")
    script.do("mmap", files / "replaced")
    script.sample("replaced, new mapping")

    prime("unmapped")
    script.do("munmap", "shell", f"cat {large} 1<>{files}/unmapped", "mmap", files / "unmapped")
    script.sample("overwritten between mappings")

    prime("mapped")
    script.do("shell", f"cat {large} 1<>{files}/mapped")
    # That sample asks for the new table.
    script.sample("overwritten while mapped", chain=Chain.ANY)
    script.await_loads()
    script.sample("overwritten while mapped, later")
    script.run()


def test_a_library_keeps_its_table_when_its_text_is_moved(machine):
    machine.load(code=False)
    files = copies(machine, part=library(machine), whole=library(machine))
    script = Script(machine)
    script.do("mmap", files / "part", "move_text")
    script.sample("between two mappings of code")
    script.do("munmap")
    script.sample("constructor", "dlopen", files / "whole")
    script.do("move_text")
    script.sample("between two mappings of data")
    script.run()


def test_two_writes_in_one_clock_tick(machine):
    """Some of these pairs leave the file's times as they were when its table was read."""
    machine.load(code=False)
    files = copies(machine, small=library(machine), large=library(machine, LARGE),
                   file=library(machine))
    script = Script(machine)
    for _ in range(100):
        for version in "small", "large":
            script.do("rewrite", files / version, files / "file", "mmap", files / "file")
        script.sample("the second version")
    script.run()


def test_a_file_overwritten_through_a_shared_mapping(machine):
    """On tmpfs, that leaves the file's times as they were."""
    machine.load(code=False)
    files = copies(machine, unmapped=library(machine), mapped=library(machine))
    script = Script(machine)
    script.do("mmap", files / "unmapped")
    script.sample("at first")
    script.do("munmap", "store", library(machine, LARGE), files / "unmapped")
    script.do("mmap", files / "unmapped")
    script.sample("between mappings")
    script.do("mmap", files / "mapped")
    script.sample("at first")
    script.do("store", library(machine, LARGE), files / "mapped")
    script.sample("while mapped", chain=Chain.ANY)
    script.run()


def test_a_file_is_read_again_only_if_it_changed_between_runs(machine):
    machine.load(code=False)
    file = copies(machine, library=library(machine)) / "library"
    script = Script(machine)
    script.show("before", "tables_loaded")
    script.do("mmap", file)
    script.sample("library")
    script.show("after", "tables_loaded")

    def loads():
        shown = script.run()
        return shown["after tables_loaded"] - shown["before tables_loaded"]

    assert [loads(), loads()] == [1, 0]
    # The size, the inode and the mtime stay the same.
    machine.run(f"touch -r {file} {file}.time && cat {library(machine, LARGE)} 1<>{file} && "
                f"touch -r {file}.time {file}")
    assert loads() == 1


def test_a_cached_table_does_not_hold_its_file_system(machine):
    machine.load(code=False)
    place = copies(machine, library=library(machine)) / "mount"
    machine.defer(f"! mountpoint -q {place} || umount --lazy {place}")
    script = Script(machine)
    # The second file system may get the first one's device and inode numbers.
    for words in SMALL, LARGE:
        script.do("shell", f"mkdir -p {place} && mount -t tmpfs none {place} && "
                           f"cp {library(machine, words)} {place}/library")
        script.do("mmap", place / "library")
        script.sample(f"frame of {words} words")
        script.show(f"mapped {words}", "tables")
        script.do("munmap")
        script.show(f"unmapped {words}", "tables")
        script.do("shell", f"umount {place}")
    shown = script.run()
    assert shown[f"unmapped {SMALL} tables"] == shown[f"mapped {SMALL} tables"]


@pytest.mark.model
def test_only_regular_files_are_read(machine):
    machine.load(code=False)
    machine.run(f"{{ [ -b /dev/ram0 ] || modprobe brd; }} && cat {library(machine)} >/dev/ram0")
    counters = "tables", "tables_loaded", "tables_damaged", "tables_unreadable"
    script = Script(machine)
    script.show("before", *counters)
    script.do("mmap", "/dev/zero", "mmap", "/dev/ram0")
    script.sample("block device", chain=Chain.TO_LIBRARY)
    script.show("after", *counters)
    shown = script.run()
    assert all(shown[f"after {name}"] == shown[f"before {name}"] for name in counters), shown


def test_tables_switched_while_recording(machine):
    machine.load(code=False)
    machine.set_parameter("tables", 0)
    script = Script(machine)
    script.do("mmap", library(machine))
    script.sample("off, within the LBR", "shallow")
    script.sample("off", chain=Chain.SHORT)
    script.show("off", "tables", "tables_loaded")
    for _ in range(2):
        script.set_parameter("tables", 1)
        script.sample("just on", chain=Chain.ANY)
        script.await_loads()
        script.sample("on")
        script.set_parameter("tables", 0)
        script.sample("off again", chain=Chain.SHORT)
    script.show("finally", "tables")
    loaded = int(machine.run(f"cat {scenes.STATS}/tables_loaded").stdout)
    assert script.run() == {"off tables": 0, "off tables_loaded": loaded, "finally tables": 0}
