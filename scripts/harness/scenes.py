# SPDX-License-Identifier: GPL-2.0
"""Puts events, recordings and the module in a given order, and waits for each step."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from signal import SIGTERM

from testbed import apt, kernels
from testbed.guest import FIXED_LAYOUT, Guest

from . import judge, sampler
from .judge import Verdict
from .machine import PMUS, Machine
from .pairs import Pair
from .pool import Pool
from .recording import CONTEXT_USER, RawSample, Recording, Sample
from .sampler import Branch

STATS = f"{PMUS}/software/lbr_callstack_stats"
SWITCH = f"{PMUS}/software/lbr_callstack"
# Two places for a program's code, so that an address shows whose it is. A heap starts up to 1 GB
# above its program, and a frame-pointer walk may report pointers into it: the gap is wider.
HOMES = range(0x11000000, 0x11400000), range(0x62000000, 0x62400000)
KERNEL_CODE = range(0xffffffff80000000, 2**64)

# What perf record -b -e instructions:u opens, and a callchain that nobody wants the user part of.
BRANCHES = sampler.event("branches", branch=Branch.USER | Branch.ANY, exclude_callchain_user=1)
# Wants chains, and never takes a sample.
SILENT = sampler.event("silent", type=1, config=0, period=10**15)


def tracepoint(name: str, **fields: int | str) -> str:
    """An event for the sampler at each hit of "SYSTEM/EVENT", named EVENT."""
    return sampler.event(name.partition("/")[2], tracepoint=name, period=1, exclude_kernel=0,
                         **fields)


def until(condition: str) -> str:
    """Shell text that waits for `condition`, and fails after a minute or more."""
    return (f"n=0; until {condition}; do [ $((n += 1)) -lt 600 ] || "
            f"{{ echo never: {shlex.quote(condition)} >&2; exit 1; }}; sleep 0.1; done")


def until_stat(name: str, test: str) -> str:
    """The same for a file of the module's, as in until_stat("tasks", "-gt 1")."""
    return until(f"read value <{STATS}/{name} && [ $value {test} ]")


@contextmanager
def held_open(machine: Machine, *events: str, all_cpus: bool = False,
              command: str = "sleep infinity") -> Iterator[Recording]:
    """Keep `events` open on `command`, or on all CPUs. The recording can be read afterwards."""
    output = machine.new_file("sampler.data")
    pid = machine.new_file("pid")
    script = shlex.quote(f"echo $$ >{pid}; echo opened; exec {command}")
    job = machine.start(sampler.command_line(machine, output, f"sh -c {script}", *events,
                                             all_cpus=all_cpus))
    job.wait_for_output("opened")
    yield Recording(output)
    machine.run(f"kill $(cat {pid})")
    result = job.wait(check=False)
    assert result.status == 128 + SIGTERM, result


def phases(machine: Machine, *commands: str, flags: Iterable[str] = ()) -> str:
    """A command that works in first_outer(), and after each of `commands` in the next path."""
    return shlex.join([str(machine.program("phases", *flags)), *commands])


def phase(samples: Iterable[Sample], name: str, through: str | None = None) -> Verdict:
    """The verdict on one path of phases()."""
    own = [sample for sample in samples if sample.frames and sample.symbols[0].startswith(name)]
    return judge.against_graph(own, judge.path(name, "main"), through)


def in_turns(machine: Machine, left: str, right: str) -> str:
    """Shell text that joins `tasks left` and `tasks right`, or commands that end in them."""
    pipes = f"/tmp/{machine.directory.name}-{machine.new_file('pipe').name}"
    machine.run(f"mkfifo {pipes}.a {pipes}.b")
    machine.defer(f"rm {pipes}.a {pipes}.b")
    return (f"taskset -c 0 {left} 0<>{pipes}.a 1<>{pipes}.b &\n"
            f"taskset -c 0 {right} 0<>{pipes}.b 1<>{pipes}.a && wait $!")


def local_copy(machine: Machine, *files: Path) -> Path:
    """A directory in the machine's memory with these files, which any user may write to."""
    directory = Path(machine.run("mktemp -d").stdout.strip())
    machine.defer(f"rm -r {directory}")
    machine.run(f"chmod 777 {directory} && cp {' '.join(map(str, files))} {directory}")
    return directory


def show_kernel_source(machine: Machine) -> None:
    """bcc needs this link of Debian's. The test bed leaves it out, as perf would walk all of it."""
    [common] = kernels.get(machine.kernel).headers.parent.glob("*-common")
    modules = "/lib/modules/$(uname -r)"
    machine.run(f"copy=$(mktemp -d) && cp -a {modules}/. $copy && ln -s {common} $copy/source && "
                f"mount --bind $copy {modules}")
    machine.defer(f"umount {modules}")


def provide_bpftrace(machine: Machine) -> None:
    apt.install("bpftrace")
    if machine.kernel == "5.10":
        show_kernel_source(machine)


def linked_at(home: range) -> tuple[str, ...]:
    """Flags for a program whose code all lies in one of HOMES."""
    return "-static", f"-Wl,-Ttext-segment={home.start:#x}"


def software_calls(machine: Machine) -> dict[str, int]:
    """The fields that add the LBR's calls to a software event, where the kernel allows that."""
    return {} if machine.kernel == "5.10" else {"branch": Branch.CALL_GRAPH_LBR}


def user_addresses(sample: RawSample) -> list[int]:
    """Every address in the user part of a sample's callchain, and in its branch stack."""
    # A call stack with no caller has this marker in place of one.
    calls = () if sample.calls == (CONTEXT_USER,) else sample.calls
    return [*sample.part(CONTEXT_USER), *calls, *chain(*sample.branches)]


def check_homes(samples: Iterable[RawSample]) -> Counter[range]:
    """Fail if a task has addresses of both HOMES, or of kernel code. Count each home's callers."""
    tasks: dict[int, range] = {}
    with_callers: Counter[range] = Counter({home: 0 for home in HOMES})
    for sample in samples:
        addresses = user_addresses(sample)
        assert all(address not in KERNEL_CODE for address in addresses), sample
        for home in HOMES:
            if found := sum(address in home for address in addresses):
                assert tasks.setdefault(sample.tid, home) == home, sample
                with_callers[home] += found > 3
    return with_callers


@contextmanager
def own_machine(pool: Pool, pair: Pair, directory: Path, append: Sequence[str] = (),
                qemu_arguments: Sequence[str] = ()) -> Iterator[tuple[Machine, Guest]]:
    """A guest for one test, with options that the shared guests do not have."""
    pool.retire()
    with closing(Guest(kernels.get(pair.kernel), pair.cpu, directory.parent,
                       append=[FIXED_LAYOUT, *append], qemu_arguments=qemu_arguments)) as guest:
        yield Machine(guest, pair, directory, lambda: pool.module(pair.kernel)), guest
        guest.check()
