# SPDX-License-Identifier: GPL-2.0
"""Tables are a cache: the kernel gets their memory back, and none is kept that cannot be used.

The OOM killer prints a call trace, which fails any test.
"""

import struct

import pytest

from harness import elf, scenes, steps
from harness.scenes import STATS
from harness.steps import Chain, Script, large_library, library, unread_copy
from testbed import kernels

NOBODY = 65534
MB = 1 << 20
# The tables of that many large libraries are twice the memory that is left.
SPARE_MB, TOO_MANY = 48, 24


def a_crowd_maps_one_library(machine):
    script = Script(machine)
    script.await_loads()
    script.show("before", "tables_loaded")
    script.do("crowd", 2 * TOO_MANY, unread_copy(machine, large_library(machine)))
    script.await_loads()
    script.show("after", "tables_loaded")
    shown = script.run(inherit=True)
    assert shown["after tables_loaded"] == shown["before tables_loaded"] + 1


def a_service_grows_into_mapped_tables(machine):
    script = Script(machine)
    for slot in range(TOO_MANY // 3):
        script.do("slot", slot, "mmap", unread_copy(machine, large_library(machine)))
        script.await_loads()
    script.do("shell", f"cd *-ballast && fallocate -l {SPARE_MB - 12}M more && rm more")
    script.run()


def one_library_follows_another(machine):
    script = Script(machine)
    for _ in range(TOO_MANY):
        script.do("mmap", unread_copy(machine, large_library(machine)))
        script.await_loads()
    script.run()


@pytest.mark.on("6.12/skylake")
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.slow
def test_a_full_machine(pool, pair, tmp_path):
    """To fill a guest of the usual size would take longer than to boot a small one."""
    with scenes.own_machine(pool, pair, tmp_path, append=["mem=256M"]) as (machine, _):
        # The sampler has a buffer larger than this machine, and touches little of it.
        machine.run("echo 1 >/proc/sys/vm/overcommit_memory")
        # A limit that is no help.
        machine.load(f"max_tables_kb={256 * 1024}", code=False)
        steps.hold_memory(machine, SPARE_MB)
        a_crowd_maps_one_library(machine)
        a_service_grows_into_mapped_tables(machine)
        one_library_follows_another(machine)
        assert machine.stats()["tables_evicted"] > 0


@pytest.mark.model
@pytest.mark.slow
def test_a_small_container_pins_no_memory(machine):
    """Its tables are larger than its memory.max, and it keeps all of their files mapped."""
    machine.load(code=False)
    group = machine.new_file("cgroups") / "small"
    machine.run(f"mkdir {group.parent} && mount -t cgroup2 none {group.parent} && mkdir {group} && "
                f"echo +memory >{group.parent}/cgroup.subtree_control && "
                f"echo 16M >{group}/memory.max")
    machine.defer(f"{scenes.until(f'rmdir {group}')}; umount {group.parent}")
    files = scenes.local_copy(machine, *(unread_copy(machine, large_library(machine))
                                         for _ in range(6)))
    script = Script(machine)
    script.do("shell", f"echo $PPID >{group}/cgroup.procs", "setuid", NOBODY)
    for slot, file in enumerate(machine.run(f"ls {files}/*").stdout.split()):
        script.do("slot", slot, "mmap", file)
    script.await_loads()
    script.do("pause")
    # A sample asks for the first table that it misses, and only one in each tick may ask.
    for _ in range(8):
        script.sample("reclaimed", chain=Chain.ANY)
        script.do("work", 2)
        script.await_loads()
    script.sample("needed again")
    with script.paused():
        assert machine.stats()["tables_bytes"] > 24 * MB
        machine.run(scenes.until(f"echo 2 >/proc/sys/vm/drop_caches; read bytes <{STATS}/"
                                 f"tables_bytes && [ $bytes -lt {4 * MB} ]"))


@pytest.mark.parametrize("change", ["rewritten", "linked"])
def test_a_new_version_replaces_the_old(machine, change):
    """A new link changes the ctime, and with that the version."""
    machine.load(code=False)
    file = scenes.local_copy(machine, library(machine)) / "tables_library"
    script = Script(machine)
    for number in range(10):
        script.do(*{"rewritten": ["rewrite", library(machine), file],
                    "linked": ["shell", f"busybox ln {file} {file}.{number}"]}[change])
        script.do("mmap", file)
        script.await_loads()
        script.sample(f"version {number}")
        script.do("munmap")
        script.show(f"version {number}", "tables")
    assert len(set(script.run().values())) == 1


def test_a_hole_takes_no_memory(machine):
    """The file's .eh_frame ends in a hole, and is larger than the limit."""
    machine.load(code=False)
    machine.set_parameter("max_tables_kb", 32 * 1024)
    built = library(machine, steps.SMALL, 0, "-Wl,--no-eh-frame-hdr")
    frames, content = elf.read(built).section(".eh_frame"), built.read_bytes()
    script = Script(machine)
    script.await_loads()
    script.show("before", "tables_bytes", "tables_refused")
    for size in 16 * MB, 120 * MB:
        # The section moves to the end of the file. These are its sh_offset and sh_size.
        before, found, after = content.rpartition(struct.pack("<QQ", frames.start, len(frames)))
        assert found
        file = machine.new_file("library")
        file.write_bytes(before + struct.pack("<QQ", len(content), size) + after
                         + content[frames.start:frames.stop])
        file = scenes.local_copy(machine, file) / file.name
        machine.run(f"truncate -s +{size} {file}")
        script.do("mmap", file)
        script.await_loads()
        script.sample(f"a hole of {size} bytes", chain=Chain.ANY)
    script.show("after", "tables_bytes", "tables_refused")
    shown = script.run()
    # The module looks for a hole once in each MB.
    assert shown["after tables_bytes"] - shown["before tables_bytes"] < 4 * MB, shown
    assert shown["after tables_refused"] == shown["before tables_refused"], shown


def test_code_that_was_mapped_at_the_limit_gets_its_table(machine):
    """Other threads often hold the mmap lock when mmap() returns, and no memory is to be had."""
    machine.load(code=False)
    file = scenes.local_copy(machine, large_library(machine)) / "tables_library"
    machine.set_parameter("max_tables_kb", 32 * 1024)
    script = Script(machine)
    script.do("mmap", file)
    script.await_loads()
    script.set_parameter("max_tables_kb", f"$(($(cat {STATS}/tables_bytes) / 1000))")
    script.do("mappers", 3)
    slots = range(1, 100)
    for slot in slots:
        script.do("slot", slot, "mmap", file)
    script.set_parameter("max_tables_kb", 32 * 1024)
    # A refusal is remembered for up to 2 s, and a scan needs the mmap lock to be free.
    script.do("end_mappers", "shell", "sleep 2.1")
    for chain in Chain.ANY, Chain.COMPLETE:
        for slot in slots:
            script.do("slot", slot)
            script.sample("there is room again", chain=chain)
            script.await_loads()
    script.run()
