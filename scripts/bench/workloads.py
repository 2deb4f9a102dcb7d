# SPDX-License-Identifier: GPL-2.0
"""What the benchmark runs, and the figures of one run in one mode."""

import json
import re
import shlex
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from harness import cases, elf, jobs, judge, real_programs, runtimes, sampler, scenes, whole_runs
from harness.machine import Machine
from harness.programs import FRAME_POINTERS
from harness.recording import Frame, Recording, Sample
from testbed import TestbedError, apt
from testbed.process import run

from .profile import Symbols

SHAPES = ("direct", "indirect", "recursion", "dead")
COLD_SAMPLES = 2000

_NO_TABLES = ("-fno-asynchronous-unwind-tables",)
# How a ladder is built. The stock -g gets frame pointers too.
KINDS = {"tables": (), "frame pointers, no table": (*FRAME_POINTERS, *_NO_TABLES),
         "neither": _NO_TABLES, "generated": (), "fiber": (), "signal": (), "32-bit": ("-m32",)}
# For a ladder that main() does not climb itself: what lies between the two.
_PLACES = {"fiber": ("elsewhere", "__start_context"),
           "signal": judge.stack("elsewhere", "__restore_rt", "main")}

# The smallest of Debian's shared libraries, a stub of 14 KB, and an ordinary small one.
LIBRARIES = ("libdl.so.2", "libuuid.so.1")

_NEVER = 2**31 - 1  # a period that no run reaches
_TIMEOUT = 1800
# As in bench_ladder.c.
_MIN_DEPTH, _RUNGS, _SPACING = 5, 100, 32
_GENERATED = range(0x10000000, 0x10000000 + 2 * _RUNGS * _SPACING)


class Mode(Enum):
    """In the order in which they run: the stock ones come before the module is loaded."""

    NOTHING = "no recording"
    STOCK = "stock ``-g``"
    STOCK_LBR = "stock ``lbr``"
    STOCK_DWARF = "stock DWARF"
    IDLE = "nobody asking"
    MODULE = "module"
    NO_TABLES = "``tables=0``"
    NO_LBR = "``lbr=0``"


_EVENTS: Mapping[Mode, Mapping[str, int]] = {
    Mode.STOCK_LBR: {"branch": sampler.Branch.CALL_GRAPH_LBR},
    Mode.STOCK_DWARF: {"dwarf": 1, "stack_size": 8192, "exclude_callchain_user": 1},
}


@dataclass(frozen=True)
class Plan:
    meter: str  # one of those in programs/bench_meter.h
    period: int
    samples: int  # on a ladder
    switches: int
    repeats: int  # of a run that the timer disturbs; the cheapest counts

    @property
    def counts(self) -> bool:
        return self.meter != "cycles"


@dataclass
class Result:
    """`cost` is in instructions or in cycles. Like the other counts, it is for one sample, one
    switch or the whole run. A figure that the meter cannot give is absent.
    """

    figures: dict[str, float]
    profile: Mapping[int, float] = field(default_factory=dict)  # by kernel address

    def __getitem__(self, name: str) -> float:
        return self.figures.get(name, float("nan"))


Reading = dict[str, Any]  # a line from one of the programs bench_*


class Session:
    """A machine in one mode. The benchmark's programs run from its memory."""

    def __init__(self, machine: Machine, plan: Plan) -> None:
        self.machine, self.plan, self.mode = machine, plan, Mode.NOTHING
        self._copied: set[Path] = set()
        self._scratch = scenes.local_copy(machine, self.program("sampler")) / "recording"
        self.meter = f"{self.program('bench_meter')} {plan.meter}"
        if plan.counts:
            # Fixed addresses make the counts repeatable.
            machine.set("/proc/sys/kernel/randomize_va_space", 0)

    def program(self, name: str, *flags: str) -> Path:
        built = self.machine.program(name, *flags)
        if built not in self._copied:
            # perf, on the host, must find the program under the name that it ran under.
            self._copied.add(built)
            copy = scenes.local_copy(self.machine, built) / name
            self.machine.run(f"mount --bind {copy} {built}")
            self.machine.defer(f"umount {built}")
        return built

    @cached_property
    def symbols(self) -> Symbols:
        """Once the module is loaded."""
        return Symbols(self.machine)

    def drop_tables(self) -> None:
        if self.mode in (Mode.MODULE, Mode.NO_LBR):
            self.machine.set_parameter("tables", 0)
            self.machine.set_parameter("tables", 1)

    def run(self, command: str, period: int = _NEVER,
            around: str = "", **fields: int | str) -> tuple[list[Reading], Recording]:
        """Record `command` as `perf record` would, with `around` in front of it all.

        Samples and switches are measured with no shell or wrapper in between. One would leave
        stale records in the stock kernel's LBR, and by chance keep or pass on the one event
        whose samples also update its user page.
        """
        output = self.machine.new_file("sampler.data")
        if self.mode not in (Mode.NOTHING, Mode.IDLE):
            event = sampler.event("fp", period=period, like_perf=1, **_EVENTS.get(self.mode, {}),
                                  **fields)
            line = sampler.command_line(self.machine, Path("/dev/null" if period == _NEVER else
                                                           self._scratch), command, event)
            command = f"{around or 'taskset -c 0'} {line}"
            if period != _NEVER:
                command += f" && mv {self._scratch} {output}"
        lines = self.machine.run(command, _TIMEOUT).stdout.splitlines()
        return [json.loads(line) for line in lines], Recording(output)

    def run_system_wide(self, command: str) -> Reading:
        """Run `command` while all CPUs are sampled, in the kernel too, as by `perf record -a`."""
        event = sampler.event("fp", period=self.plan.period, like_perf=1, exclude_kernel=0)
        line = sampler.command_line(self.machine, Path("/dev/null"), command, event, all_cpus=True)
        reading: Reading = json.loads(self.machine.run(f"taskset -c 0 {line}", _TIMEOUT).stdout)
        return reading

    def repeat(self, command: str, period: int = _NEVER,
               repeats: int | None = None) -> tuple[Result, Recording]:
        """The cheapest of several runs in one recording, after one that fills the caches.

        With one real-time priority, a process runs until it waits, however slow the host is.
        """
        script = "set -e\n" + f"{command}\n" * (1 + (repeats or self.plan.repeats))
        readings, recording = self.run(f"chrt --fifo 1 sh -c {shlex.quote(script)}", period)
        return _cheapest(self.plan, readings[1:]), recording


def _profile(reading: Reading, units: float) -> dict[int, float]:
    return {address: count / units for address, count in reading["profile"]}


def _per_sample(reading: Reading) -> Result:
    samples = reading["pmis"]
    return Result({"cost": reading["nmi"] / samples, "worst": reading["worst_nmi"],
                   "accesses": reading["nmi_accesses"] / samples,
                   "bytes": reading["nmi_bytes"] / samples,
                   "stacs": reading["nmi_stacs"] / samples,
                   **{name: reading[name] / samples for name in ("data_lines", "code_lines")
                      if reading[name]}}, _profile(reading, samples))


def _cheapest(plan: Plan, readings: Iterable[Reading]) -> Result:
    """Of whole runs: all but the samples and the timer, whose share depends on the host."""
    def result(reading: Reading) -> Result:
        if not plan.counts:
            return Result({"cost": reading["cycles"]})
        return Result({"cost": reading["user"] + reading["kernel"] - reading["nmi"]
                       - reading["timer"],
                       "accesses": reading["reads"] + reading["writes"] - reading["nmi_accesses"],
                       "bytes": reading["other_bytes"]}, _profile(reading, 1))

    return min(map(result, readings), key=lambda found: found["cost"])


def _rooted(samples: Sequence[Sample]) -> dict[str, float]:
    return {"samples": len(samples),
            "complete": 100 * fmean(whole_runs.is_whole(sample.frames) for sample in samples),
            "callers": fmean(len(sample.frames[1:]) for sample in samples)}


class Workload(Hashable, Protocol):
    def run(self, session: Session) -> Result:
        """Measure it in the session's mode."""


@dataclass(frozen=True)
class Crowd:
    """What a ladder's process has besides the ladder."""

    processes: int = 0
    mappings: int = 0
    functions: int = 0

    def __str__(self) -> str:
        return "".join(f", {count:,} {name}" for name, count in vars(self).items() if count)


@dataclass(frozen=True)
class Ladder:
    shape: str
    pie: bool
    depth: int
    crowd: Crowd = Crowd()
    kind: str = "tables"

    def __str__(self) -> str:
        return (f"{self.kind}, {self.shape}, {'PIE' if self.pie else 'non-PIE'}, "
                f"depth {self.depth}{self.crowd}")

    def program(self, session: Session, frame_pointers: bool = False) -> Path:
        flags = [*KINDS[self.kind], *("-no-pie", "-fno-pie") * (not self.pie)]
        if frame_pointers:
            flags = [*FRAME_POINTERS, *(flag for flag in flags
                                        if flag not in (*FRAME_POINTERS, *_NO_TABLES))]
        if self.crowd.functions:
            flags.append(f"-DPADDING={self.crowd.functions}")
        return session.program("bench_ladder", *flags)

    def arguments(self, plan: Plan, samples: int) -> str:
        place = f",{self.kind}" * (self.kind in _PLACES)
        return (f"{plan.meter} {self.shape}{place} {self.depth} sample {plan.period} {samples} "
                f"{self.crowd.processes} {self.crowd.mappings}")

    def stacks(self) -> Iterator[judge.Stack]:
        for side in "left", "right":
            rungs = [f"{self.shape}_{side}_{'all' if self.shape == 'recursion' else f'{n:02}'}"
                     for n in range(self.depth - _MIN_DEPTH + 1)]
            path = ["foot", *rungs, *_PLACES.get(self.kind, judge.stack("main"))]
            yield from (tuple(path[level:]) for level in range(len(rungs) + 2))

    def accuracy(self, samples: Sequence[Sample], stock: bool) -> dict[str, float]:
        """The stock -g is complete where the C library, which has no frame pointers, begins."""
        named = [replace(sample, frames=tuple(map(_named, sample.frames))) for sample in samples]
        top = _PLACES.get(self.kind, ["main"])[0]
        verdict = (judge.against_graph(cases.cut_after(named, top), self.stacks(), top) if stock
                   else judge.against_graph(named, self.stacks()))
        return {"samples": len(samples), "complete": verdict.complete_percent,
                "wrong": verdict.wrong_percent, "callers": verdict.mean_callers}


def _named(frame: Frame) -> Frame:
    if "lib32" in frame.file and frame.symbol == "[unknown]":
        return replace(frame, symbol="__libc_start_call_main")  # the library does not export it
    if frame.address not in _GENERATED:
        return frame
    side, rung = divmod(_GENERATED.index(frame.address) // _SPACING, _RUNGS)
    return replace(frame, symbol=f"generated_{'right' if side else 'left'}_{rung:02}")


@dataclass(frozen=True)
class Samples:
    """Warm samples. The stock -g gets a ladder with frame pointers."""

    ladder: Ladder

    def __str__(self) -> str:
        return str(self.ladder)

    def run(self, session: Session) -> Result:
        plan, ladder, stock = session.plan, self.ladder, session.mode == Mode.STOCK
        if ladder.crowd != Crowd():
            # Its memory is compared with another crowd's, and must not include earlier runs'.
            session.drop_tables()
        [reading], recording = session.run(
            f"{ladder.program(session, stock)} {ladder.arguments(plan, plan.samples)}", plan.period)
        samples = recording.select(comm="measured")
        recording.path.unlink()
        if len(samples) < 0.9 * plan.samples:
            raise TestbedError(f"{ladder}: only {len(samples)} of {plan.samples} samples were "
                               "recorded. Is the kernel throttling perf?")
        result = _per_sample(reading) if plan.counts else Result({"cost": reading["median"]})
        result.figures.update(ladder.accuracy(samples, stock), memory=reading["tables_bytes"])
        return result


@dataclass(frozen=True)
class Calls:
    """A system call at the foot of a ladder, which a tracepoint samples. That needs no PMU."""

    ladder: Ladder
    by_bpftrace: bool = False

    def __str__(self) -> str:
        return f"{self.ladder}{', bpftrace' * self.by_bpftrace}"

    def _with_bpftrace(self, session: Session, command: str) -> Result:
        apt.install("bpftrace")
        probe = "tracepoint:syscalls:sys_enter_sched_yield /pid == cpid/ { @[ustack] = count(); }"
        output = session.machine.run(f"bpftrace -e '{probe}' -c '{command}'", _TIMEOUT).stdout
        [line] = (line for line in output.splitlines() if line.startswith("{"))
        # The process is gone when bpftrace looks for names, so only the depth can be judged.
        stacks = [(len(frames.split()), int(count))
                  for frames, count in re.findall(r"^@\[\n(.*?)\]: (\d+)", output, re.M | re.S)]
        needed = self.ladder.depth + 1 - 2 * (session.mode == Mode.STOCK)
        total = sum(count for _, count in stacks)
        return Result({"cost": json.loads(line)["median"], "samples": total,
                       "complete": 100 * sum(count for depth, count in stacks if depth == needed)
                       / total})

    def run(self, session: Session) -> Result:
        plan, ladder, stock = session.plan, self.ladder, session.mode == Mode.STOCK
        command = (f"{ladder.program(session, stock)} {plan.meter} {ladder.shape} {ladder.depth} "
                   f"call {plan.switches}")
        if self.by_bpftrace:
            return self._with_bpftrace(session, command)
        [reading], recording = session.run(command, 1, tracepoint="syscalls/sys_enter_sched_yield",
                                           exclude_kernel=0)
        result = Result({"cost": reading["median"]}, _profile(reading, plan.switches))
        if session.mode != Mode.NOTHING:
            result.figures.update(ladder.accuracy(recording.samples, stock))
        return result


@dataclass(frozen=True)
class Switches:
    ladder: Ladder

    def __str__(self) -> str:
        return str(self.ladder)

    def run(self, session: Session) -> Result:
        plan, ladder = session.plan, self.ladder
        [reading], _ = session.run(f"{ladder.program(session)} {plan.meter} {ladder.shape} "
                                   f"{ladder.depth} switch {plan.switches}")
        result = Result({"cost": reading["median"]}, _profile(reading, plan.switches))
        if plan.counts:
            result.figures.update(accesses=(reading["reads"] + reading["writes"]) / plan.switches)
        return result


def _job(name: str, machine: Machine, period: int) -> tuple[str, int]:
    """A command, and a period at which it gives some more than COLD_SAMPLES."""
    if name in jobs.NAMES:
        # The jobs' sizes are rough.
        directory = Path(tempfile.mkdtemp(dir=machine.directory))
        return jobs.command(name, directory, COLD_SAMPLES * period * 11 // 10), period
    if name == "Go":
        return f"{machine.program('flow_goroutines')} goroutines 240000", period
    if name == "Java":
        return runtimes.java(machine.directory, 2000), 2 * period
    if name == "node":
        return runtimes.node(machine.directory), 2 * period
    program = real_programs.PROGRAMS[{"Python, -X perf": "python3.12"}.get(name, name)]
    return (f"env CODE_DUMP={machine.directory} {program.command(machine)}",
            max(period, program.instructions * 2 // 5))


@dataclass(frozen=True)
class Cold:
    """The mean sample over a whole run of a program, with no table loaded before."""

    job: str

    def __str__(self) -> str:
        return self.job

    def run(self, session: Session) -> Result:
        plan = session.plan
        job, period = _job(self.job, session.machine, plan.period)

        def once(period: int) -> tuple[Reading, Recording]:
            session.drop_tables()
            [reading], recording = session.run(job, period, around=f"{session.meter} nmis")
            return reading, recording

        reading, recording = min((once(period) for _ in range(1 if plan.counts else plan.repeats)),
                                 key=lambda pair: int(pair[0]["cycles"]))
        samples = recording.samples
        recording.path.unlink()
        if len(samples) < COLD_SAMPLES:
            raise TestbedError(f"{self.job} gave {len(samples)} samples, not {COLD_SAMPLES}")
        if plan.counts:
            result = _per_sample(reading)
        else:
            unsampled = min(once(_NEVER)[0]["cycles"] for _ in range(plan.repeats))
            result = Result({"cost": (reading["cycles"] - unsampled) / len(samples)})
        result.figures.update(_rooted(samples))
        return result


@dataclass(frozen=True)
class Build:
    """make, sh, cc, cc1, as, ar and mv on files of one line. The first run loads the tables."""

    units: int = 5

    def __str__(self) -> str:
        return f"make, {self.units} files"

    def run(self, session: Session) -> Result:
        apt.install("build-essential")
        makefile = session.machine.directory / "Makefile"
        makefile.write_text(f"""
all.a: {' '.join(f'unit{number}.o' for number in range(self.units))}
\tar rc $@ $^
unit%.c:
\techo 'int f$*(int n) {{ return n % 7; }}' >$@.new && mv $@.new $@
""")
        directory = scenes.local_copy(session.machine, makefile)
        result, recording = session.repeat(f"{session.meter} outside make -B -C {directory}",
                                           session.plan.period)
        result.figures.update(_rooted(recording.samples))
        return result


@dataclass(frozen=True)
class Load:
    """The mmap() of cc1plus's code, from the page cache."""

    def __str__(self) -> str:
        return "cc1plus"

    def run(self, session: Session) -> Result:
        apt.install("g++")
        file = run("g++", "-print-prog-name=cc1plus").strip()
        text = elf.read(file).section(".text")
        command = f"{session.meter} map {file} {text.start & ~0xfff} {len(text)}"
        readings = []
        session.machine.run(f"cat {file} >/dev/null")
        # The first run fills the kernel's other caches.
        for _ in range(1 + session.plan.repeats):
            session.drop_tables()
            readings += session.run(command)[0]
        result = _cheapest(session.plan, readings[1:])
        if session.mode == Mode.MODULE:
            result.figures["memory"] = int(session.machine.stats()["tables_bytes"])
            if result["memory"] < len(elf.read(file).section(".eh_frame")):
                raise TestbedError("mapping cc1plus did not load its table")
        return result


@dataclass(frozen=True)
class Lifetime:
    """A new copy of a ladder's file starts, gathers its crowd and exits, with no sample taken."""

    ladder: Ladder
    # Count only the module's own functions. The kernel's vary by more than the module adds.
    own: bool = False

    def __str__(self) -> str:
        return f"start and exit{self.ladder.crowd}"

    def run(self, session: Session) -> Result:
        own = self.own and session.plan.counts
        meter = f"{session.program('bench_meter')} profile" if own else session.meter
        # The module adds a sixth to a short run, and the kernel's share varies by half as much.
        result, _ = session.repeat(
            f"copy=$(mktemp); cp {self.ladder.program(session)} $copy; chmod +x $copy; "
            f"{meter} outside $copy {self.ladder.arguments(session.plan, 0)}; rm $copy",
            repeats=1 if own else 5 * session.plan.repeats)
        if own:
            result.figures["own"] = session.symbols.in_module(result.profile)
        return result


@dataclass(frozen=True)
class Mappings:
    """One round of an action of bench_mappings.c, in kernel instructions on all CPUs."""

    action: str
    rounds: int
    file: str = LIBRARIES[0]  # for "exec", how the program is linked: "static" or "dynamic"
    among: int = 0
    kind: str = "anonymous"  # of the mappings that it is among, or "file"

    def __str__(self) -> str:
        return f"{self.action}, " + (f"among {self.among:,} {self.kind} mappings" if self.among
                                     else self.file)

    def _file(self, machine: Machine) -> Path:
        """In memory: a path through 9p is so dear to look up that it would hide the module."""
        if self.action == "exec":
            file = machine.program("bench_exec", *["-static"] * (self.file == "static"))
        else:
            file = Path("/usr/lib/x86_64-linux-gnu", self.file)
        return scenes.local_copy(machine, file) / file.name

    def run(self, session: Session) -> Result:
        # The kernel's own work in an exec varies by more than the module adds.
        runs = 2 * session.plan.repeats if self.action == "exec" else 1
        return min((self._once(session) for _ in range(runs)), key=lambda result: result["cost"])

    def _once(self, session: Session) -> Result:
        plan = session.plan
        reading = session.run_system_wide(
            f"{session.program('bench_mappings')} {plan.meter} {self.rounds} {self.action} "
            f"{self._file(session.machine)} {self.among} {self.kind}")
        cost = (reading["kernel"] - reading["nmi"] - reading["timer"] if plan.counts else
                reading["cycles"])
        result = Result({"cost": cost / self.rounds}, _profile(reading, self.rounds))
        if "growth" in reading:
            result.figures["growth"] = 100 * reading["growth"]
        if "table" in reading and session.mode == Mode.MODULE:
            result.figures["memory"] = reading["table"]
            if reading["table"] <= 0:
                raise TestbedError(f"{self}: mapping the file did not load its table")
        return result
