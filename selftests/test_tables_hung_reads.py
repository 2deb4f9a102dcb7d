# SPDX-License-Identifier: GPL-2.0
"""A read that never ends holds up nobody.

The processes here never touch what they map while the server is stalled, so every read is the
module's. The module counts a read that it gives up in tables_unreadable. While that is 0, a call
that has returned cannot have waited for the read.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGUSR1

import pytest

from harness import scenes, steps
from harness.scenes import SILENT, held_open, until_stat
from harness.steps import FIRST_DIRECT, Script, library, unread_copy
from testbed import kernels
from testbed.runner import Job

# The module's own limit, in seconds.
READ_TIMEOUT = 30


@dataclass
class Server:
    """Its files are named 2, 3 and so on."""

    directory: Path
    job: Job

    def file(self, number):
        return self.directory / str(number)

    def await_read(self, number):
        self.job.wait_for_output(f"read {number} ")

    def reads(self):
        """The file and the size of each request so far."""
        return [(int(number), int(size))
                for number, size in re.findall(r"read (\d+) (\d+)", self.job.stdout.read_text())]


def serve(machine, file=None):
    """A stalled server whose files are copies of a library."""
    directory = machine.new_file("mount")
    job = machine.start(steps.fuse_server(machine, directory, file or library(machine)))
    job.wait_for_output("mounted")
    machine.defer(f"umount --lazy {directory}")
    return Server(directory, job)


@pytest.fixture
def server(machine):
    machine.load(code=False)
    # The server is killed first. rmmod is refused until the reads have seen that.
    machine.defer(f"[ ! -e {scenes.STATS} ] || {{ {until_stat('tables_pending', '= 0')}; }}")
    return serve(machine)


def script(machine, *words):
    """These steps, in a process that has its own pages in memory."""
    return Script(machine, ["mlockall", *map(str, words)])


def holder(machine, server, number):
    """A job whose process has mapped that file as code, and so keeps its read wanted."""
    job = machine.start(f"exec {script(machine, 'mmap', server.file(number), 'pause').watched()}")
    server.await_read(number)
    return job


def none_was_given_up(machine):
    return machine.stats()["tables_unreadable"] == 0


@pytest.mark.parametrize("number", [2, FIRST_DIRECT], ids=["cached", "direct"])
def test_a_task_waits_once_for_a_file_and_gets_its_table_later(machine, server, number):
    task = script(machine, "mmap", server.file(number))
    task.show_sleeps("first")
    task.do("slot", 1, "mmap", server.file(number))
    task.show_sleeps("second")
    task.show("stalled", "tables_unreadable")
    task.do("shell", f"kill -USR1 {server.job.pid}")
    task.await_loads()
    task.sample("recovered")
    shown = task.run()
    assert shown["stalled tables_unreadable"] == shown["second"] == 0, shown


def test_a_real_time_task_does_not_wait_at_all(machine, server):
    task = script(machine, "realtime", 80, "mmap", server.file(2))
    task.show_sleeps("mmap")
    task.do("pause")
    job = machine.start(task.watched())
    job.wait_for_output("paused")
    server.await_read(2)
    assert task.shown(job.stdout.read_text()) == {"mmap": 0}


def test_a_threaded_service_forks(machine, server):
    task = Script(machine, ["mlockall", "mmap", str(server.file(2)), "idlers", "1", "pause"])
    task.show_sleeps("before")
    task.do("spawn")
    task.show_sleeps("fork")
    job = machine.start(f"exec {task.command()}")
    job.wait_for_output("paused")
    with held_open(machine, SILENT, all_cpus=True):
        # A sample or an event on the process would have its tables read at the latest.
        machine.run(f"{steps.program(machine)} attach {job.pid}")
        server.await_read(2)
        job.signal(SIGUSR1)
        assert task.shown(job.wait().stdout)["fork"] == 0
        assert none_was_given_up(machine)


def test_data_is_not_read_for_generated_code_below_it(machine, server):
    """That is also where a program's data lies when it has moved its text."""
    task = script(machine, "slot", 1, "mmap_data", server.file(2), "slot", 0)
    task.show_sleeps("data")
    task.do("generate", library(machine), "flip", 1)
    task.show_sleeps("code")
    task.await_loads()
    assert task.run() == {"data": 0, "code": 0}
    assert server.reads() == []


def test_a_crowd_asks_for_a_file_once(machine, server):
    task = script(machine, "crowd", 8, server.file(FIRST_DIRECT), "pause")
    job = machine.start(task.watched(inherit=True))
    job.wait_for_output("paused")
    server.await_read(FIRST_DIRECT)
    assert len(server.reads()) == 1


def test_other_file_systems_are_served(machine, server):
    """More servers hang than the module has threads, and one of them on as many files."""
    task = script(machine)
    files = [*map(server.file, range(2, 7)), *(serve(machine).file(2) for _ in range(4))]
    for slot, file in enumerate(files):
        task.do("slot", slot, "mmap", file)
    task.do("pause")
    machine.start(task.watched()).wait_for_output("paused", timeout=2 * READ_TIMEOUT)

    # The event waits for this file's table, which only a thread of the module can read.
    other = Script(machine)
    other.do("mmap", unread_copy(machine, library(machine)))
    other.do("shell", f"{steps.program(machine)} attach $PPID")
    other.sample("another file system")
    other.run()
    assert none_was_given_up(machine)


@pytest.mark.model
def test_its_cgroup_can_be_frozen(machine, server):
    group = machine.new_file("cgroups") / "frozen"
    machine.run(f"mkdir {group.parent} && mount -t cgroup2 none {group.parent} && mkdir {group}")
    machine.defer(f"{scenes.until(f'rmdir {group}')}; umount {group.parent}")
    job = holder(machine, server, 2)
    machine.run(f"pgrep --parent {job.pid} >{group}/cgroup.procs && echo 1 >{group}/cgroup.freeze")
    machine.run(scenes.until(f"grep -q 'frozen 1' {group}/cgroup.events"))
    assert none_was_given_up(machine)


@pytest.mark.model
def test_the_machine_can_suspend(machine, server):
    machine.set("/sys/module/suspend/parameters/pm_test_delay", 0)
    machine.set("/sys/power/sync_on_suspend", 0)
    machine.defer("echo none >/sys/power/pm_test")
    holder(machine, server, FIRST_DIRECT)
    machine.run("echo freezer >/sys/power/pm_test && echo freeze >/sys/power/state")


@pytest.mark.slow
def test_attaching_returns_and_turning_tables_off_ends_the_read(machine, server):
    target = machine.start(f"exec {steps.program(machine)} mmap {server.file(2)} pause")
    target.wait_for_output("paused")
    with held_open(machine, SILENT):
        machine.run(f"{steps.program(machine)} attach {target.pid}")
        server.await_read(2)
        assert none_was_given_up(machine)
        machine.set_parameter("tables", 0)
        machine.run(until_stat("tables_pending", "= 0"))
    machine.unload()
    assert not server.job.finished()


@pytest.mark.slow
def test_rmmod_is_refused_during_a_read_that_no_signal_ends(machine, server):
    job = holder(machine, server, FIRST_DIRECT)
    job.signal(SIGKILL)
    job.wait(check=False)
    assert machine.run("rmmod lbr_callstack", check=False).status
    server.job.signal(SIGKILL)
    machine.run(scenes.until("rmmod lbr_callstack"))


@pytest.mark.slow
def test_reads_are_small(machine):
    """virtiofs needs contiguous memory for each request, and tries for ever to get it."""
    machine.load(code=False)
    server = serve(machine, steps.large_library(machine))
    server.job.signal(SIGUSR1)
    task = script(machine, "mmap", server.file(FIRST_DIRECT))
    task.await_loads()
    machine.run(task.watched())
    sizes = [size for _, size in server.reads()]
    assert sum(sizes) > 4_000_000 and max(sizes) <= 64 * 1024


@pytest.mark.on("6.12/skylake")
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.parametrize("cached", [True, False], ids=["cached", "uncached"])
def test_a_virus_scanner_is_not_asked(machine, server, cached):
    """It could take any time to allow a read, and without the module it sees none."""
    server.job.signal(SIGUSR1)
    if cached:
        machine.run(f"cat {server.file(2)} >/dev/null")
    scanner = machine.start(f"exec {machine.program('tables_watch')} {server.file(2)}")
    scanner.wait_for_output("watching")
    task = script(machine, "mmap", server.file(2))
    task.await_loads()
    task.sample("watched library")
    task.run()
    assert scanner.stdout.read_text().split() == ["watching", "open"]


def test_nothing_is_read_unless_tables_are_wanted(machine, server):
    machine.run(script(machine, "mmap", server.file(2)).command())
    machine.set_parameter("tables", 0)
    machine.run(script(machine, "mmap", server.file(3)).watched())
    assert server.reads() == []


def test_a_failed_read_is_remembered(machine, server):
    task = script(machine, "mmap", server.file(2), "shell", f"kill -KILL {server.job.pid}")
    task.await_loads()
    # Neither a new mapping of the file nor a new process has it read again.
    task.do("mremap", 1, "mprotect", "idlers", 1, "spawn", "spawn")
    task.await_loads()
    machine.run(task.watched(inherit=True))
    assert machine.stats()["tables_unreadable"] == 1


@pytest.mark.matrix
def test_a_hung_read_is_given_up(machine, server):
    job = holder(machine, server, 2)
    machine.run(until_stat("tables_unreadable", "= 1"))
    job.signal(SIGKILL)
    machine.run(scenes.until("rmmod lbr_callstack"))
