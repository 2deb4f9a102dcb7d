# SPDX-License-Identifier: GPL-2.0
"""A read that never ends holds up only the process that mapped the file.

The processes here never touch what they map, so every read is the module's.
"""

import time
from signal import SIGKILL, SIGTERM

import pytest

from harness import sampler, scenes, steps
from harness.scenes import SILENT
from harness.steps import Script, library, unread_copy
from testbed import apt

# The module's own limits, in seconds.
ATTACH_WAIT, READ_TIMEOUT = 5, 30
FIRST_DIRECT = 100  # as in tables_fuse.c


@pytest.fixture
def fuse(machine):
    """The module, a directory whose files 2, 3 and so on hang, and the job that serves it."""
    apt.install("libfuse3-dev")
    machine.load()
    program = machine.program("tables_fuse", "-lfuse3")
    directory = scenes.local_copy(machine, program) / "mount"
    server = machine.start(f"{{ [ -c /dev/fuse ] || modprobe fuse; }} && mkdir {directory} && "
                           f"exec {program} {directory}")
    server.wait_for_output("mounted")
    machine.defer(f"umount --lazy {directory}")
    return directory, server


def watched(machine, *words):
    return sampler.command_line(machine, "/dev/null", Script(machine, [*map(str, words)]).command(),
                                SILENT, inherit=False)


def held(machine, fuse, number):
    """A job whose process waits for the table of that file."""
    directory, server = fuse
    job = machine.start(f"exec {watched(machine, 'mmap', directory / str(number))}")
    server.wait_for_output(f"read {number}")
    return job


def test_a_hung_read(machine, fuse):
    directory, server = fuse
    other = Script(machine)
    other.do("mmap", unread_copy(machine, library(machine)))
    other.sample("another file")

    start = time.monotonic()
    job = held(machine, fuse, 2)
    other.run()
    assert not job.finished()
    machine.run(f"pkill --parent {job.pid}")
    assert job.wait(check=False).status == 128 + SIGTERM
    assert time.monotonic() - start < READ_TIMEOUT, "they waited until the read was given up"

    target = machine.start(f"exec {steps.program(machine)} mmap {directory}/3 pause")
    target.wait_for_output("paused")
    seconds = int(machine.run(f"{steps.program(machine)} attach {target.pid}").stdout)
    assert "read 3" in server.stdout.read_text()
    assert seconds < 2 * ATTACH_WAIT

    job = held(machine, fuse, 4)
    # rmmod is refused during a read from FUSE. Turning the tables off ends the reads.
    machine.set_parameter("tables", 0)
    job.wait(timeout=READ_TIMEOUT / 2)
    machine.run(scenes.until("rmmod lbr_callstack"))
    assert not server.finished()


def test_a_hung_read_that_no_signal_ends(machine, fuse):
    """The reader cannot leave the module's code, so rmmod may be refused until the server ends."""
    job = held(machine, fuse, FIRST_DIRECT)
    machine.run(f"pkill --parent {job.pid}")
    assert job.wait(timeout=READ_TIMEOUT / 2, check=False).status == 128 + SIGTERM
    rmmod = machine.start("rmmod lbr_callstack")
    returned = rmmod.finished(within=READ_TIMEOUT)
    fuse[1].signal(SIGKILL)
    if rmmod.wait(check=False).status:
        machine.run(scenes.until("rmmod lbr_callstack"))
    assert returned, "rmmod waited for the server"


def test_nothing_is_read_unless_tables_are_wanted(machine, fuse):
    directory, server = fuse
    machine.run(f"{steps.program(machine)} mmap {directory}/2")
    machine.set_parameter("tables", 0)
    machine.run(watched(machine, "mmap", directory / "3"))
    assert server.stdout.read_text() == "mounted\n"


@pytest.mark.matrix
def test_a_hung_read_is_given_up(machine, fuse):
    held(machine, fuse, 2).wait(timeout=2 * READ_TIMEOUT)
    assert machine.stats()["tables_unreadable"] == 1
    machine.run(scenes.until("rmmod lbr_callstack"))
