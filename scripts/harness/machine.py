# SPDX-License-Identifier: GPL-2.0
"""One test's view of the machine under test."""

import itertools
import re
import shlex
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from signal import SIGKILL

from testbed import apt
from testbed.runner import TIMEOUT, Job, Result, Runner

from . import programs
from .pairs import Pair

PMUS = "/sys/bus/event_source/devices"
MODULE = "/sys/module/lbr_callstack"
UNLOAD = f"[ ! -e {MODULE} ] || rmmod lbr_callstack"

_STATS = f"{PMUS}/software/lbr_callstack_stats"
# The files of lbr_callstack_stats/ that are not counts.
_STATE = {"armed", "depth", "holder", "tasks", "tables", "tables_bytes", "tables_pending",
          "lbr_fault", "cut_files", "cut_places"}
# In a guest, each command and each program that it starts costs a tenth of a second. So what every
# test needs is done in few commands, and with busybox, which has no libraries to load.
_LIST = "busybox grep -H ''"
_SWITCH = f"{PMUS}/software/lbr_callstack"
# Like the module after loading, if this prints what it printed then. It leaves out the tables,
# which outlast their last user by idle_seconds.
_CONDITION = (f"{_LIST} {MODULE}/refcnt {MODULE}/parameters/* "
              f"{_STATS}/armed {_STATS}/holder {_STATS}/tasks")
# Turns the switch off and drops the tables, so that the next test has to read its files anew.
_PUT_ASIDE = f"echo 0 >{_SWITCH} && cd {MODULE}/parameters && echo 0 >tables && echo 1 >tables"


def _by_name(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(.*?):(.*)$", listing, re.M))


def _writing(parameters: Mapping[str, object]) -> str:
    return "{ %s; }" % " && ".join(f"echo {value} >{MODULE}/parameters/{name}"
                                   for name, value in parameters.items())


class Machine:
    """Runs commands as root in `directory`, which the test can read and write too.

    Loading takes seconds in a guest, so a test may leave the module for the next one. That shows
    only in counters that are read without stats(): it is unloaded before any command other
    than load().
    """

    def __init__(self, runner: Runner, pair: Pair, directory: Path,
                 build_module: Callable[[], Path]) -> None:
        self.kernel, self.cpu = pair
        self.directory = runner.cwd = directory
        self._runner = runner
        self._build_module = build_module
        self._jobs: list[Job] = []
        self._deferred: list[str] = []
        self._file_numbers = itertools.count(1)
        self._log_mark = f"selftest {uuid.uuid4()}"
        self._baseline: dict[str, int] = {}
        self._as_loaded: str | None = None
        self._inherited = not runner.run(f"echo {self._log_mark} >/dev/kmsg; test -e {MODULE}",
                                         check=False).status

    def start(self, command: str) -> Job:
        """Start a shell command in the background. It is killed when the test ends."""
        if self._inherited:
            self._inherited = False
            self._runner.run(UNLOAD)
        if "insmod" in command:
            self._baseline, self._as_loaded = {}, None
        self._jobs.append(self._runner.start(command))
        return self._jobs[-1]

    def run(self, command: str, timeout: float = TIMEOUT, check: bool = True) -> Result:
        """Run a shell command. With `check`, any status but zero fails the test."""
        return self.start(command).wait(timeout, check)

    def defer(self, command: str) -> None:
        """Run `command` when the test ends, latest first."""
        self._deferred.append(command)

    def set(self, path: str, value: object) -> None:
        """Change a file of /proc or /sys until the test ends."""
        before = self.run(f"busybox cat {path} && echo {value} >{path}").stdout.strip()
        self.defer(f"[ ! -e {path} ] || echo {shlex.quote(before)} >{path}")

    def set_parameter(self, name: str, value: object) -> None:
        """Change a parameter of the loaded module until the test ends.

        Unlike load("name=value"), this lets tests pass the module on.
        """
        self.set(f"{MODULE}/parameters/{name}", value)

    def program(self, name: str, *flags: str) -> Path:
        """One of scripts/programs/, by default optimised and without frame pointers."""
        return programs.build(self._runner.shared, name, *flags)

    def new_file(self, name: str) -> Path:
        """An unused path in the test's directory."""
        return self.directory / f"{next(self._file_numbers)}-{name}"

    def log(self, whole: bool = False) -> list[str]:
        """The kernel's messages since the test began, or since boot."""
        lines = self.run("dmesg --notime").stdout.splitlines()
        return lines if whole else lines[lines.index(self._log_mark) + 1:]

    def read_msr(self, number: int) -> list[int]:
        """A model-specific register's value on each CPU."""
        apt.install("msr-tools")
        output = self.run(f"[ -e /dev/cpu/0/msr ] || modprobe msr; rdmsr --all {number}").stdout
        return [int(value, 16) for value in output.split()]

    @property
    def has_architectural_lbr(self) -> bool:
        """Whether the LBR's entries shift, where a legacy LBR's form a ring."""
        return not self.run("grep -qw arch_lbr /proc/cpuinfo", check=False).status

    @property
    def module(self) -> Path:
        """lbr_callstack.ko for this kernel, built on first use."""
        return self._build_module()

    def load(self, parameters: str = "", fresh: bool = False, tables: bool = True,
             code: bool | None = None) -> None:
        """Load the module. With `fresh`, an earlier test's will not do.

        Each source makes up for the faults of the others. So a test of tables turns the reading of
        `code` off, and a test of the LBR turns `tables` off, and by default `code` with them.
        """
        if self._inherited and not parameters and not fresh:
            self._inherited = False
            counts, _, condition = self.run(f"echo 1 >{_SWITCH} && cd {_STATS} && {_LIST} * && "
                                            f"echo && {_CONDITION}").stdout.partition("\n\n")
            self._baseline = {name: int(value) for name, value in _by_name(counts).items()
                              if name not in _STATE}
        else:
            condition = self.run(f"insmod {self.module} {parameters} && {_CONDITION}").stdout
        if not parameters and re.search("/armed:0\n.*/holder:none", condition):
            self._as_loaded = condition.strip()
        code = tables if code is None else code
        settings = {name: 0 for name, on in (("tables", tables), ("code", code)) if not on}
        if not tables and not code:
            # Each chain is a search then, and a loop of system calls would reach the limit.
            settings["max_unwind_mips"] = 1_000_000
        if settings:
            # As set_parameter(), but for all of them in one command.
            before = _by_name(condition)
            self.run(_writing(settings))
            self.defer(f"[ ! -e {MODULE} ] || " + _writing(
                {name: before[f"{MODULE}/parameters/{name}"] for name in settings}))

    def unload(self) -> None:
        self.run("rmmod lbr_callstack")

    @property
    def switch_path(self) -> str:
        """The switch of the loaded module, under the first PMU that has it."""
        return self.run(f"set -- {PMUS}/*/lbr_callstack; test -e $1 && echo $1").stdout.strip()

    def switch(self, on: bool) -> None:
        self.run(f"echo {on:d} >{_SWITCH}")

    def stats(self) -> dict[str, int | str]:
        """Every file of lbr_callstack_stats/, by name. Counts are since load()."""
        listing = self.run(f"cd {_STATS} && {_LIST} *").stdout
        return {name: int(value) - self._baseline.get(name, 0) if value.isdigit() else value
                for name, value in _by_name(listing).items()}

    def clean_up(self) -> None:
        """Leave the machine fit for the next test, or raise."""
        for job in self._jobs:
            if not job.finished():
                job.signal(SIGKILL)
                job.wait(check=False)
        commands = self._deferred[::-1]
        if self._as_loaded:
            # Tasks stay armed for a while after BPF or ftrace has asked, unless the switch goes
            # off. And the kernel frees a BPF program a moment after its last close.
            fit = f'[ "$({_CONDITION})" = {shlex.quote(self._as_loaded)} ]'
            commands.append(f"if {fit} || {{ echo 0 >{_SWITCH} && sleep 0.5 && "
                            f"echo 1 >{_SWITCH} && {fit}; }}; "
                            f"then {_PUT_ASIDE}; else {UNLOAD}; fi")
        elif not self._inherited:
            commands.append(UNLOAD)
        if commands:
            self._runner.run(" && ".join(f"(\n{command}\n)" for command in commands))
