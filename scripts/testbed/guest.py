# SPDX-License-Identifier: GPL-2.0
"""An emulated machine with two CPUs and no network, which sees the host's files read-only."""

import os
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from . import initramfs, kernel_log, kernels, qemu
from .kernels import Kernel
from .runner import TIMEOUT, MachineFailed, Runner

DEFAULT_CPU = "skylake"
FIXED_LAYOUT = "FIXED_LAYOUT=1"  # see boot/agent.c

_COMMAND_LINE = (
    "console=ttyS0", "loglevel=5", "log_buf_len=4M", "print-fatal-signals=1",
    # A warning ends the guest, and QEMU with it.
    "panic_on_warn=1", "oops=panic", "panic=-1",
    # A busy host makes the guest's clocks look broken.
    "no_timer_check", "tsc=reliable",
    "kunit.enable=1",
    # They only cost time here.
    "cryptomgr.notests", "init_on_alloc=0",
    # In a virtual machine it is off unless asked for.
    "nmi_watchdog=1",
)
# Unless a guest is given mitigations=, it has no thunks, which are slow.
_NO_THUNKS = ("spectre_v2=off", "retbleed=off", "spec_rstack_overflow=off",
              "indirect_target_selection=off")
# The guest that most tests use also does without two things that are slow in QEMU. One is
# page-table isolation, which servers have not needed since Cascade Lake: QEMU empties its caches at
# each switch. The other is ERMS, with which pages are cleared and copied a byte at a time.
_FAST = (kernels.DEFAULT, DEFAULT_CPU)


def _tsc_option() -> str:
    """The guest's TSC is the host's, and on a busy host it may measure that tenfold wrong."""
    bogomips = re.findall(r"^bogomips\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)[0]
    return f"tsc_early_khz={float(bogomips) * 500:.0f}"


def _export(tag: str, path: Path, *options: str) -> list[str]:
    escaped = str(path).replace(",", ",,")
    return ["-fsdev", ",".join([f"local,id={tag},path={escaped},security_model=none", *options]),
            "-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"]


class Guest(Runner):
    """Boots on construction. Commands go to boot/agent.c over a serial port.

    With `terminal`, the guest's /dev/hvc0 is this process's terminal.
    """

    def __init__(self, kernel: Kernel, cpu: str, shared: Path, terminal: bool = False,
                 append: Sequence[str] = (), qemu_arguments: Sequence[str] = ()) -> None:
        super().__init__(shared)
        private = Path(tempfile.mkdtemp(prefix="boot-", dir=shared))
        self._console = private / "console"
        self._console.touch()
        self._qemu_log = private / "qemu"
        self._input = b""
        self._exits: dict[int, int] = {}
        self._failure: MachineFailed | None = None

        if not any(option.startswith("mitigations=") for option in append):
            append = [*_NO_THUNKS, *append]
            if (kernel.name, cpu) == _FAST:
                append = ["pti=off", *append]
                qemu_arguments = ["-global", "x86_64-cpu.erms=off", *qemu_arguments]
        command = [
            # QEMU must not outlive us, however we end.
            "setpriv", "--pdeathsig", "TERM",
            str(qemu.binary()), *qemu.arguments(cpu), "-smp", "2", "-m", "2G",
            "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
            "-kernel", str(kernel.image), "-initrd", str(initramfs.build(kernel, shared, private)),
            "-append", " ".join([*_COMMAND_LINE, _tsc_option(), *append]),
            "-serial", f"file:{self._console}",
            *_export("host", Path("/"), "readonly=on", "multidevs=remap"),
            *_export("shared", shared), "-device", "virtio-serial-pci", *qemu_arguments]
        if kernel.name == "debug":
            # The default board computes its interrupt routes in AML, for a minute under KASAN.
            command += ["-machine", "q35"]
        if terminal:
            command += ["-chardev", "stdio,id=terminal,signal=off",
                        "-device", "virtconsole,chardev=terminal"]
        self._port, far_end = socket.socketpair()
        with far_end, open(self._qemu_log, "w") as log:
            command += ["-chardev", f"socket,id=agent,fd={far_end.fileno()}",
                        "-device", "virtserialport,chardev=agent,name=agent"]
            self._qemu = subprocess.Popen(command, pass_fds=[far_end.fileno()], stderr=log,
                                          stdin=None if terminal else subprocess.DEVNULL,
                                          stdout=None if terminal else log)
        self._expect("ready")
        self.check()

    def console(self) -> str:
        """What the kernel has printed: warnings during boot, and everything since."""
        return self._console.read_text(errors="replace")

    def _receive(self, deadline: float) -> list[str] | None:
        """The words of the agent's next message, or None at the deadline."""
        while b"\n" not in self._input:
            if not select.select([self._port], [], [], max(0, deadline - time.monotonic()))[0]:
                return None
            try:
                data = self._port.recv(4096)
            except ConnectionResetError:
                data = b""
            if not data:
                raise self.failure("lost the guest")
            self._input += data
        line, _, self._input = self._input.partition(b"\n")
        words = line.decode().split()
        if words[0] == "exited":
            self._exits[int(words[1])] = os.waitstatus_to_exitcode(int(words[2]))
        return words

    def _expect(self, message: str) -> list[str]:
        deadline = time.monotonic() + TIMEOUT
        while words := self._receive(deadline):
            if words[0] == message:
                return words[1:]
        raise self.failure(f"the guest hangs: it did not say '{message}' in {TIMEOUT:g} s")

    def launch(self, directory: Path) -> int:
        self.check()
        self._port.sendall(bytes(directory) + b"\n")
        pid = int(self._expect("started")[0])
        self._exits.pop(pid, None)  # an orphan may have had this PID
        return pid

    def exit_code(self, pid: int, timeout: float) -> int | None:
        self.check()
        deadline = time.monotonic() + timeout
        while pid not in self._exits and self._receive(deadline):
            pass
        self.check()
        return self._exits.pop(pid, None)

    def check(self) -> None:
        if self._failure:
            raise self._failure
        if self._qemu.poll() is not None:
            raise self.failure("lost the guest")
        if kernel_log.first_warning(self.console()):
            raise self.failure("the kernel warned")

    def failure(self, reason: str) -> MachineFailed:
        self.close()
        console = self.console()
        if warning := kernel_log.first_warning(console):
            reason += f": {warning}"
        tail = "\n".join(console.splitlines()[-150:])
        self._failure = MachineFailed(f"{reason}\n{self._qemu_log.read_text()}{tail}")
        return self._failure

    def close(self) -> None:
        self._qemu.terminate()  # unlike kill(), lets QEMU restore the terminal
        try:
            self._qemu.wait(10)
        except subprocess.TimeoutExpired:
            self._qemu.kill()
            self._qemu.wait()
        self._port.close()


@contextmanager
def temporary(kernel: Kernel, cpu: str, terminal: bool = False,
              append: Sequence[str] = ()) -> Iterator[Guest]:
    """A guest whose shared directory goes away with it."""
    with tempfile.TemporaryDirectory(prefix="lbr-guest-") as shared, \
            closing(Guest(kernel, cpu, Path(shared).resolve(), terminal, append)) as guest:
        yield guest
        guest.check()
