# SPDX-License-Identifier: GPL-2.0
"""Tables take bounded memory, and a file that cannot have one costs only its own frames."""

from harness import elf, sampler, scenes, steps
from harness.machine import MODULE
from harness.recording import Recording
from harness.scenes import until_stat
from harness.steps import MARK, Chain, Script, library, unread_copy

NOBODY = 65534
WORKERS = 300
# Enough for a table much larger than those of the program and the C library together.
ROWS = 200_000


def large_libraries(machine, count):
    """Their paths, the bytes of one's table, and those in use before. No table stays cached."""
    built = library(machine, rows=ROWS)
    directory = scenes.local_copy(machine, built, steps.program(machine))
    machine.run(f"cd {directory} && for n in $(seq {count}); do cp {built.name} $n; done")
    script = Script(machine)
    script.show("before", "tables_bytes")
    script.do("mmap", directory / built.name)
    script.sample("large library")
    script.show("after", "tables_bytes")
    before, after = script.run().values()
    machine.run(f"cd {MODULE}/parameters && echo 0 >tables && echo 1 >tables")
    assert after - before > before > 0
    return [directory / str(n + 1) for n in range(count)], after - before, before


def test_the_limit_evicts_unmapped_tables_and_then_refuses(machine):
    machine.load(code=False)
    (kept, dropped, third, fourth), size, base = large_libraries(machine, 4)
    limit_kb = (base + size * 5 // 2) // 1024
    machine.set_parameter("max_tables_kb", limit_kb)
    counters = "tables_bytes", "tables_loaded", "tables_evicted", "tables_refused"

    script = Script(machine)
    # The oldest table is the one that must stay.
    script.do("mmap", kept, "slot", 1, "mmap", dropped)
    script.sample("second")
    script.do("munmap")
    script.show("two", *counters)
    script.do("mmap", third)
    script.sample("third")
    script.show("three", *counters)
    script.do("slot", 2, "mmap", fourth)
    script.sample("refused", chain=Chain.TO_LIBRARY)
    script.sample("refused, within the LBR", "shallow")
    script.do("slot", 0)
    script.sample("first, still mapped")
    script.show("four", *counters)
    shown = script.run()

    def growth(first, second):
        return [shown[f"{second} {name}"] - shown[f"{first} {name}"] for name in counters[1:]]

    # The sampler's table is unmapped too, since the exec.
    loaded, evicted, refused = growth("two", "three")
    assert loaded == 1 and evicted >= 1 and refused == 0, shown
    # A refused file is tried again after a sample in it, and then counted again.
    loaded, evicted, refused = growth("three", "four")
    assert loaded == 0 and evicted == 0 and refused >= 1, shown
    assert all(shown[f"{when} tables_bytes"] <= limit_kb * 1024 for when in ("three", "four"))


def test_one_user_cannot_take_it_all(machine):
    machine.load(code=False)
    (roots_own, *theirs), size, base = large_libraries(machine, 6)
    # Their five would leave no room for the sixth. Half of the limit holds two.
    machine.set_parameter("max_tables_kb", (base + size * 21 // 4) // 1024)
    greedy = Script(machine)
    greedy.do("setuid", NOBODY)
    for number, file in enumerate(theirs):
        greedy.do("slot", number, "mmap", file)
        greedy.sample(f"file {number}", chain=Chain.COMPLETE if number < 2 else Chain.TO_LIBRARY)
    greedy.do("pause")
    output = machine.new_file("sampler.data")
    job = machine.start(f"exec {sampler.command_line(machine, output, greedy.command(), MARK)}")
    job.wait_for_output("paused")

    script = Script(machine)
    script.do("mmap", roots_own)
    script.sample("another user's")
    script.run()
    machine.run(f"pkill -USR1 --parent {job.pid}")
    job.wait()
    greedy.check(Recording(output).samples)
    assert machine.stats()["tables_refused"] >= 3


def test_workers_share_one_copy_and_all_goes_when_idle(machine):
    machine.load(code=False)
    script = Script(machine)
    script.show("one", "tables", "tables_loaded", "tables_bytes")
    script.sample("worker", "workers", WORKERS)
    script.show("all", "tables", "tables_loaded", "tables_bytes")
    shown = script.run(inherit=True)
    assert shown["all tables"] == shown["one tables"] > 0
    assert shown["all tables_loaded"] == shown["one tables_loaded"]
    assert shown["all tables_bytes"] - shown["one tables_bytes"] <= WORKERS * 2048

    machine.set_parameter("idle_seconds", 1)
    script = Script(machine)
    script.do("shell", "sleep 3")
    script.sample("in use for longer than idle_seconds", "dive")
    script.run()
    machine.run(f"{until_stat('tables_bytes', '= 0')}; {until_stat('tables', '= 0')}")


def test_a_damaged_file_gets_no_table(machine):
    machine.load(code=False)
    frames = elf.read(library(machine)).section(".eh_frame")
    damages = {"a record longer than the file": (frames.start, b"\xf0\xff\xff\x7f"),
               "junk for CFI": (frames.start, b"\xa5" * len(frames)),
               "program headers beyond the end": (0x20, b"\xff" * 7)}
    script = Script(machine)
    script.show("at first", "tables", "tables_damaged")
    for label, (offset, junk) in damages.items():
        file = unread_copy(machine, library(machine))
        with file.open("r+b") as stream:
            stream.seek(offset)
            stream.write(junk)
        script.do("mmap", file)
        script.sample(label, chain=Chain.TO_LIBRARY)
        script.sample(f"{label}, within the LBR", "shallow")
        script.show(label, "tables", "tables_damaged")
        script.do("munmap")
    shown = script.run()
    for number, label in enumerate(damages, 1):
        assert shown[f"{label} tables"] == shown["at first tables"], shown
        assert shown[f"{label} tables_damaged"] == shown["at first tables_damaged"] + number, shown
