# SPDX-License-Identifier: GPL-2.0
"""Load ./lbr_callstack.ko into the RUNNING kernel, test and time it, and write one report.

CONFIRM=yes in the environment answers the question that comes first.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.local import PMUS, has_lbr, has_pmu
from harness.pairs import HARDWARE
from testbed import TOP, TestbedError, apt, say

MODULE = TOP / "lbr_callstack.ko"
REPORT = TOP / "results/hardware-report.txt"

WARNING = f"""\
This will LOAD {MODULE.name} INTO THE RUNNING KERNEL, many times, and test it as root.
A fault in the module can crash this machine: save your work first. The tests change
settings of perf and tracing for a while, take CPUs offline, and install the Debian
packages that they lack."""

# No host name, serial number or boot parameter: the report is meant to be published.
MACHINE = f"""
    uname -srvm; grep PRETTY_NAME /etc/os-release; perf --version
    grep -E '^(vendor_id|cpu family|model|stepping|microcode)' /proc/cpuinfo | sort | uniq -c
    grep -owE 'hypervisor|arch_lbr|pebs|bts|intel_pt|hybrid_cpu|user_shstk' /proc/cpuinfo | sort -u
    grep -H '' {PMUS}/cpu*/caps/* /proc/sys/kernel/perf_* /proc/sys/kernel/nmi_watchdog
    [ ! -e .git ] || git -c safe.directory="$PWD" describe --always --dirty
    modinfo ./{MODULE.name} | grep version
"""
KERNEL_LOG = "dmesg | grep -E 'lbr_callstack|Performance Events|perf:' | tail -n 100"


def shell(command: str) -> str:
    return subprocess.run(command, shell=True, cwd=TOP, text=True, errors="replace",
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


def check_machine() -> None:
    """Refuse for whatever shows without loading the module."""
    if os.geteuid():
        raise TestbedError("loading the module needs root: sudo make test-hardware")
    if Path("/sys/module/lbr_callstack").exists():
        raise TestbedError("lbr_callstack is loaded, and may be in use: rmmod it first")


def confirm() -> None:
    print(WARNING, flush=True)
    answer = os.environ.get("CONFIRM")
    if not answer:
        print("Go on? [yes/no] ", end="", flush=True)
        answer = sys.stdin.readline()
    if answer.strip().lower() not in ("y", "yes"):
        raise TestbedError("not confirmed, so nothing was loaded. CONFIRM=yes skips the question.")


def try_loading() -> str:
    """The module knows best which CPUs it runs on, and logs why not."""
    complaint = shell(f"insmod {MODULE.name} && rmmod lbr_callstack")
    if complaint:
        raise TestbedError(f"the module does not load on this machine:\n{complaint}"
                           + shell("dmesg --notime | grep -i 'lbr_callstack\\|lockdown' | tail -1"))
    return "The module loads and unloads.\n"


def run_tests(selection: str | None, write: Callable[[str], None]) -> bool:
    """Only the tests that use a machine have its name in theirs."""
    keywords = "running/hardware" + (f" and ({selection})" if selection else "")
    with subprocess.Popen([sys.executable, "-u", "-m", "pytest", "--hardware", "--verbose",
                           "-k", keywords, "selftests"], cwd=TOP, text=True, errors="replace",
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as pytest:
        for line in pytest.stdout or ():
            write(line)
    return pytest.returncode == 0


def benchmark(quick: bool) -> str:
    # These need packages that are installed only once the user has agreed.
    from . import machines, report, runs
    from .targets import GROUPS, Selection
    from .workloads import Plan

    if not has_pmu():
        return "Skipped: it samples a counter of instructions, and this machine has none.\n"
    # At a shorter period the kernel would throttle the event.
    plan = Plan("cycles", period=500_009, samples=150 if quick else 1000,
                switches=2000 if quick else 200_000, repeats=5)
    skipped = ["lines", *["tables0", "modes"] * (not has_lbr())]
    selection = replace(Selection(["warm", "switch"], [20], ["indirect"], ["pie"], kind=["tables"])
                        if quick else Selection([name for name in GROUPS if name not in skipped],
                                                program=["python3", "perl", "cc1plus"]),
                        cpu=[HARDWARE.cpu])
    with machines.start(HARDWARE) as machine:
        results = runs.measure(machine, plan, selection.runs(HARDWARE.cpu))
    tables = [*runs.grids(results, "Cycles"),
              report.summary(selection.rows, {HARDWARE.cpu: results}, with_targets=False)]
    return ("Costs are in cycles of the time stamp counter. MSR accesses cannot be counted.\n\n"
            + "\n".join(map(str, tables)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true",
                        help="only tell whether this machine will do; load nothing")
    parser.add_argument("-k", metavar="EXPRESSION", help="run only these tests, as pytest does")
    parser.add_argument("--quick", action="store_true",
                        help="time only a sample and a switch on one ladder")
    options = parser.parse_args()

    check_machine()
    if options.check:
        return
    confirm()
    apt.install("python3-pytest", "build-essential", "libc6-dbg", "linux-perf",
                "python3-capstone", "python3-pyelftools")
    REPORT.parent.mkdir(exist_ok=True)
    with open(REPORT, "w") as file:
        def write(text: str) -> None:
            """What has been written must survive a crash."""
            print(text, end="", flush=True)
            print(text, end="", flush=True, file=file)
            os.fsync(file.fileno())

        try:
            write(f"## Machine\n{shell(MACHINE)}\n## Loading\n")
            write(f"{try_loading()}\n## Tests\n")
            passed = run_tests(options.k, write)
            write("\n## Benchmark\n")
            write(benchmark(options.quick))
        except TestbedError as error:
            print(error, file=file)
            raise
        finally:
            print(f"\n## Kernel log\n{shell(KERNEL_LOG)}", end="", file=file)
            say(f"the report, to attach to a bug, is {REPORT}")
    if not passed:
        raise TestbedError("some tests failed")
