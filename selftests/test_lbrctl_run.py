# SPDX-License-Identifier: GPL-2.0
"""`lbrctl run` leaves its command alone, and its report agrees with the recording.

All of it runs on the machine under test, as the command loads the module if it can.
"""

import json
import re
import shlex
from signal import SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2

import pytest

from harness import lbrctl, roots, sampler, scenes
from harness.recording import Recording


def run(machine, command, options="", prefix=""):
    return machine.run(f"{prefix} {lbrctl.binary(machine)} run {options} -- {command}", check=False)


def profile(machine, command):
    """Record `command`. Return the samples, and the report as text and as JSON."""
    output = machine.new_file("sampler.data")
    record = sampler.command_line(machine, output, command)
    result = run(machine, f"{lbrctl.binary(machine)} run --json {record}")
    assert result.status == 0, result
    data, text = re.fullmatch(r".*?\n(\{.*\})\n\n(.*)", result.stderr, re.S).groups()
    return Recording(output).samples, text, json.loads(data)


def test_the_command_is_untouched(machine):
    machine.load()
    words = ["", "a b", "$HOME", "--json", "--", "*", "'\""]
    assert run(machine, shlex.join(["printf", "%s|", *words])).stdout == "|".join(words) + "|"
    assert run(machine, "cat", prefix="echo input |").stdout == "input\n"
    for prefix in ("env", "env --ignore-signal=CHLD,INT --block-signal=USR1"):
        for command in ("grep -E '^Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd",
                        "env -u OLDPWD"):
            result = run(machine, command, prefix=prefix)
            assert (result.status, result.stdout) == (0, machine.run(f"{prefix} {command}").stdout)


def test_exit_status(machine):
    machine.load()
    result = run(machine, "sh -c 'printf open >&2; exit 42'", "--json", lbrctl.AS_NOBODY)
    own, report = result.stderr.splitlines()
    assert (result.status, own, json.loads(report)["stacks"]) == (42, "open", None)
    assert run(machine, "sh -c 'exit 42' 2>/dev/full").status == 42

    for command, status, cause in (("nowhere", 127, "No such file or directory"),
                                   ("/dev/null", 126, "Permission denied")):
        result = run(machine, command)
        assert (result.status, result.stderr) == (status,
                                                  f"lbrctl: cannot run {command}: {cause}\n")


def test_signals_are_passed_on(machine):
    machine.load()
    program = lbrctl.binary(machine)
    for signal in (SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM):
        script = f"trap 'exit 9' {signal.value}; echo ready; sleep infinity & wait"
        job = machine.start(f"exec {program} run sh -c {shlex.quote(script)}")
        job.wait_for_output("ready")
        machine.run(f"kill -{signal.value} {job.pid}")
        result = job.wait(check=False)
        job.signal(SIGTERM)
        assert result.status == 9 and "Stacks:" in result.stderr


def test_a_terminals_interrupt(machine):
    machine.load()
    typed = f"{machine.program('terminal')} {lbrctl.binary(machine)} run"
    output = machine.run(f"{typed} {machine.program('interrupts')}").stdout
    assert re.findall(r"interrupt from the (\w+)", output) == ["terminal"]
    assert output.endswith("exit status 0\n")

    # The second leaves the process group that the terminal signals.
    for wrapper in ("", "setsid"):
        output = machine.run(f"{typed} {wrapper} sh -c 'echo ready; exec sleep infinity'").stdout
        assert "Stacks:" in output and output.endswith(f"killed by signal {SIGINT.value}\n")


@pytest.mark.model
@pytest.mark.slow
def test_it_loads_the_module_if_installed(machine):
    result = run(machine, "echo ran")
    assert (result.status, result.stdout) == (0, "ran\n")
    assert "not found" in result.stderr and "is not working: the module is not" in result.stderr

    # test_install.py has the real ways of installing.
    configuration = "/run/modprobe.d/lbr_callstack.conf"
    machine.run(f"mkdir -p /run/modprobe.d && echo install lbr_callstack insmod {machine.module} "
                f">{configuration}")
    machine.defer(f"rm {configuration}")
    samples, text, _ = profile(machine, machine.program("nested"))
    assert f"Stacks:  {len(samples)} while the command ran, machine-wide; " in text


@pytest.mark.slow
def test_the_module_comes_and_goes_meanwhile(machine):
    machine.load()
    sampler.record(machine, str(machine.program("nested")))
    twice = f"sh -c '{machine.program('nested')}; {machine.program('nested')}'"
    record = sampler.command_line(machine, output := machine.new_file("sampler.data"), twice)
    unload = scenes.until("rmmod lbr_callstack")
    result = run(machine, shlex.join(["sh", "-c", f"{unload}; insmod {machine.module}; {record}"]))
    assert f"Stacks:  {len(Recording(output).samples)} while" in result.stderr

    result = run(machine, shlex.join(["sh", "-c", f"{unload}; exit 42"]))
    assert result.status == 42 and "the module is not loaded" in result.stderr


def test_the_report_agrees_with_the_recording(machine):
    machine.load(tables=False)
    nested = machine.program("nested")
    deep = f"{machine.program('tables_stack')} primed 30000 >/dev/null"
    sampler.record(machine, deep)  # which must not count
    samples, text, report = profile(machine, f"sh -c '{nested}; {deep}'")
    stacks = report["stacks"]
    assert stacks["total"] == len(samples)
    assert stacks["complete"] == pytest.approx(roots.judge_all(samples).complete, abs=3)
    assert sum(stacks["callers"].values()) == sum(len(sample.frames) - 1 for sample in samples)
    assert sum(cut["count"] for cut in stacks["cut"]) == len(samples) - stacks["complete"]

    complete, cut = (100 * count / len(samples)
                     for count in (stacks["complete"], stacks["cut"][0]["count"]))
    assert 30 < complete < 70 and f"machine-wide; {complete:.1f}% complete\n" in text
    assert f"Cut:     {cut:.1f}% were deeper than the LBR" in text
    assert re.search(r"Callers: (9\d\.\d|>99\.9|100)% from the LBR", text)
    assert "Unwind tables would complete these" in text and "parameters/tables" in text


def test_the_limit_on_frames(machine):
    machine.load()
    machine.set(limit := "/proc/sys/kernel/perf_event_max_stack", 3)
    _, text, report = profile(machine, machine.program("nested"))
    assert [warning["raise"] for warning in report["warnings"]] == [limit]
    assert re.search(r"Cut:     (9\d\.\d|100)% were deeper than the profiler's limit", text)
