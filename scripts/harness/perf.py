# SPDX-License-Identifier: GPL-2.0
"""Records with the stock perf tool."""

from pathlib import Path

from testbed import apt

from .machine import Machine
from .recording import Recording

PERIOD = 100_003  # a prime, so that samples do not keep step with a loop


def command_line(output: Path, options: str, command: str = "") -> str:
    """`perf record`, without the steps that take long in a guest and change no sample."""
    apt.install("linux-perf")
    return (f"perf record --no-bpf-event --no-buildid --no-buildid-cache -o {output} {options}"
            + (f" -- {command}" if command else ""))


def record(machine: Machine, options: str, command: str) -> Recording:
    """Run `perf record OPTIONS -- COMMAND`. The shell expands both."""
    output = machine.new_file("perf.data")
    if machine.cpu != "hardware":
        # perf reads this several times as it starts, and a guest takes seconds to write it out.
        machine.run("[ -e /run/kallsyms ] || { cat /proc/kallsyms >/run/kallsyms && "
                    "mount --bind /run/kallsyms /proc/kallsyms; }")
    # setarch turns address randomisation back on.
    machine.run(f"setarch x86_64 {command_line(output, options, command)}")
    return Recording(output)


def record_twins(machine: Machine, command: str, *modes: str, period: int = PERIOD) -> Recording:
    """Sample `command` at the same instructions with DWARF and with each call-graph mode.

    Events are named after their mode: "dwarf", "fp" (what -g means) and "lbr".
    """
    # perf records the data mappings that unwinding needs only if DWARF comes first.
    terms = ["name=dwarf,call-graph=dwarf,stack-size=65528",
             *(f"name={mode},call-graph={mode}" for mode in modes)]
    events = " ".join(f"-e instructions/period={period},{term}/u" for term in terms)
    return record(machine, f"--mmap-pages 64M {events}", command)
