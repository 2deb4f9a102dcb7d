# SPDX-License-Identifier: GPL-2.0
"""Shell commands as jobs, on whatever machine a subclass reaches."""

import shlex
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from signal import Signals

from . import TestbedError

TIMEOUT = 300.0


class CommandFailed(TestbedError):
    """A command ended with a status other than zero."""


class MachineFailed(TestbedError):
    """A hang, a lost machine or a kernel warning: the machine cannot be used further."""


@dataclass(frozen=True)
class Result:
    status: int  # as in the shell: 128 + N after signal N
    stdout: str
    stderr: str


class Job:
    """A running command. It leads a process group, and keeps its own PID if it uses `exec`."""

    def __init__(self, runner: "Runner", command: str, directory: Path, pid: int) -> None:
        self._runner = runner
        self.command = command
        self.stdout = directory / "stdout"
        self.stderr = directory / "stderr"
        self.pid = pid
        self._status: int | None = None

    def finished(self, within: float = 0.0) -> bool:
        """Whether the command has ended, or does so in that many seconds."""
        if self._status is None:
            code = self._runner.exit_code(self.pid, within)
            self._status = code if code is None or code >= 0 else 128 - code
        return self._status is not None

    def wait(self, timeout: float = TIMEOUT, check: bool = True) -> Result:
        """Wait for the end. With `check`, any status but zero raises CommandFailed."""
        self.finished(timeout)
        if self._status is None:
            raise self._runner.failure(f"still running after {timeout:g} s: {self.command}")
        result = Result(self._status, self.stdout.read_text(errors="replace"),
                        self.stderr.read_text(errors="replace"))
        if check and result.status:
            raise CommandFailed(f"exit status {result.status}: {self.command}\n"
                                f"{result.stdout[-4000:]}{result.stderr[-4000:]}")
        return result

    def wait_for_output(self, text: str, timeout: float = TIMEOUT) -> None:
        """Wait until the command has written `text` to either of its outputs."""
        step = 0.05
        for _ in range(int(timeout / step)):
            ended = self.finished(step)
            if any(text.encode() in file.read_bytes() for file in (self.stdout, self.stderr)):
                return
            if ended:
                raise CommandFailed(f"ended without {text!r}: {self.command}\n{self.wait()}")
        raise self._runner.failure(f"no {text!r} after {timeout:g} s: {self.command}")

    def signal(self, number: Signals) -> None:
        """Signal the command and its children, if any are left."""
        self._runner.run(f"kill -{number.value} -{self.pid}", check=False)


class Runner(ABC):
    """Runs commands as root on a machine that sees `shared` under the same path as we do."""

    def __init__(self, shared: Path) -> None:
        self.shared = shared
        self.cwd = shared
        self.environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root",
                            "LANG": "C.UTF-8"}
        (shared / "jobs").mkdir(exist_ok=True)

    def start(self, command: str) -> Job:
        """Start `command` in /bin/sh, with no input."""
        directory = Path(tempfile.mkdtemp(dir=self.shared / "jobs"))
        exports = shlex.join(f"{name}={value}" for name, value in self.environment.items())
        (directory / "script").write_text(
            f"export {exports}; cd {shlex.quote(str(self.cwd))} || exit\n{command}\n")
        (directory / "stdout").touch()
        (directory / "stderr").touch()
        return Job(self, command, directory, self.launch(directory))

    def run(self, command: str, timeout: float = TIMEOUT, check: bool = True) -> Result:
        """Start `command` and wait for it."""
        return self.start(command).wait(timeout, check)

    @abstractmethod
    def launch(self, directory: Path) -> int:
        """Run the job in `directory` in a session of its own, and return its PID."""

    @abstractmethod
    def exit_code(self, pid: int, timeout: float) -> int | None:
        """The job's exit code as `subprocess` gives it, or None if it outlasts `timeout`."""

    @abstractmethod
    def check(self) -> None:
        """Raise MachineFailed if the machine has failed or its kernel has warned."""

    @abstractmethod
    def failure(self, reason: str) -> MachineFailed:
        """Give the machine up, and return the error to raise."""

    @abstractmethod
    def close(self) -> None:
        """End every job and release the machine."""
