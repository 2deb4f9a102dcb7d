# SPDX-License-Identifier: GPL-2.0
"""The helper's own life: starting, privileges, being stopped, and files that are broken."""

import random
import re
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from harness import lbrctl, rules, sampler
from harness.recording import Recording
from testbed.process import run

CAP_DAC_READ_SEARCH, CAP_KILL, CAP_SETGID, CAP_SETUID = 1 << 2, 1 << 5, 1 << 6, 1 << 7
CAP_SYS_PTRACE, CAP_CHECKPOINT_RESTORE = 1 << 19, 1 << 40
CAPS_TO_INSPECT = CAP_DAC_READ_SEARCH | CAP_SYS_PTRACE | CAP_CHECKPOINT_RESTORE


def wait_until(machine, condition):
    machine.run(f"until {condition}; do sleep 0.1; done", timeout=100)


def require_service(machine):
    steps = f"open={rules.library(machine)} settle work=served"
    rules.require_complete(rules.record(machine, steps), "served")


def refusal(machine, prefix=""):
    result = machine.run(f"{prefix} {lbrctl.binary(machine)} serve --daemon", check=False)
    assert result.stdout == ""
    return result.status, result.stderr


def test_refusals_name_their_cause(machine):
    assert refusal(machine) == (3, "lbrctl: the module is not loaded; see 'lbrctl status'\n")
    machine.load()
    for prefix, cause in ((lbrctl.AS_NOBODY, "needs root"),
                          ("setpriv --bounding-set -sys_admin", "CAP_SYS_ADMIN"),
                          ("setpriv --bounding-set -sys_ptrace", "capabilities"),
                          ("unshare --pid --fork", "another PID namespace")):
        status, message = refusal(machine, prefix)
        assert status == 1 and cause in message
    lbrctl.serve(machine)
    status, message = refusal(machine)
    assert status == 1 and "another helper" in message


def test_daemon(machine):
    machine.load()
    # The pipe ends only if the daemon lets go of it; and descriptor 0 is free for the taking.
    pid = machine.run(f"{lbrctl.binary(machine)} serve --daemon <&- | cat").stdout.split()[-1]
    stop = f"kill {pid}; while [ -e /proc/{pid}/fd/0 ]; do sleep 0.1; done"
    machine.defer(f"[ ! -e /sys/module/lbr_callstack ] || {{ {stop}; }}")
    assert machine.stats()["helper"] == 1
    require_service(machine)

    assert "in use" in machine.run("rmmod lbr_callstack", check=False).stderr
    machine.run(stop)
    wait_until(machine, "rmmod lbr_callstack")


def test_absent_stopped_and_killed(machine):
    machine.load()
    unsettled = f"open={rules.library(machine)} work=alone"
    rules.require_lbr_alone(rules.record(machine, unsettled), "alone")
    assert machine.stats()["rules_misses"] == 0

    helper = lbrctl.serve(machine)
    helper.signal(SIGSTOP)
    rules.require_lbr_alone(rules.record(machine, unsettled), "alone")
    assert machine.stats()["rules_misses"] > 0
    helper.signal(SIGCONT)

    # Only the main process is killed, and in the middle of a recording.
    recording = rules.record(machine, f"open={rules.library(machine)} settle work=served "
                                      f"kill={SIGKILL.value},{helper.pid} work=dying")
    rules.require_complete(recording, "served")
    rules.verdict(recording, "dying").require(callers=3, wrong=0)
    assert helper.wait(check=False).stderr == ""
    wait_until(machine, f"! pgrep --session {helper.pid} --runstates R,S,D,T")
    wait_until(machine, f"grep -qx 0 {machine.switch_path}_stats/rules_bytes")
    rules.require_lbr_alone(rules.record(machine, unsettled), "alone")

    lbrctl.serve(machine)
    require_service(machine)


def start_endless_parser(machine, helper):
    """Profile a library that no parser can finish. Returns the recording's file, and its PID."""
    library = rules.library(machine, "-DENDLESS_CFI")
    output = machine.new_file("sampler.data")
    job = machine.start("exec " + sampler.command_line(
        machine, output, rules.script(machine, f"open={library} work=first hold work=broken")))
    job.wait_for_output("holding")
    find = (f"for pid in $(pgrep --parent {helper.pid}); do "
            f"grep -qs {library.name} /proc/$pid/maps && grep -qs 'Seccomp:.2' /proc/$pid/status "
            "&& echo $pid; done | grep .")
    parser = int(machine.run(f"until {find}; do sleep 0.1; done", timeout=100).stdout)

    def finish():
        machine.run(f"pkill -USR1 --parent {job.pid}")
        job.wait()
        return Recording(output)

    return parser, finish


def test_least_privilege(machine):
    def describe(pid):
        text = machine.run(f"cat /proc/{pid}/status; readlink /proc/{pid}/fd/*").stdout
        fields = dict(re.findall(r"^(\w+):\t(.*?) *$", text, re.M))
        assert fields["NoNewPrivs"] == "1" and fields["CapEff"] == fields["CapPrm"]
        return fields, int(fields["CapPrm"], 16), re.findall(r"^(socket|/dev/lbr|/)", text, re.M)

    machine.load()
    helper = lbrctl.serve(machine)
    parser, _ = start_endless_parser(machine, helper)
    helper.signal(SIGSTOP)

    _, capabilities, files = describe(helper.pid)
    assert capabilities == CAPS_TO_INSPECT | CAP_SETUID | CAP_SETGID | CAP_KILL
    assert "/dev/lbr" in files
    inspector = int(machine.run(f"pgrep --parent {helper.pid} lbrctl-inspect").stdout)
    assert describe(inspector)[1:] == (CAPS_TO_INSPECT, ["socket"])
    fields, capabilities, files = describe(parser)
    assert (capabilities, files, fields["Seccomp"], fields["Groups"]) == (0, ["socket"], "2", "")
    assert set(f"{fields['Uid']} {fields['Gid']}".split()) == {"65534"}
    assert re.search(r"data size +268435456", machine.run(f"cat /proc/{parser}/limits").stdout)


@pytest.mark.parametrize("fate", ["crashed", "took too long"])
def test_a_failed_parser_costs_only_its_file(machine, fate):
    machine.load()
    helper = lbrctl.serve(machine)
    parser, finish = start_endless_parser(machine, helper)
    if fate == "crashed":
        machine.run(f"kill -SEGV {parser}")
    require_service(machine)
    helper.wait_for_output(f"its parser {fate}")
    wait_until(machine, f"[ ! -e /proc/{parser} ]")

    # The page has its answer, so the module asks no more.
    before = machine.stats()["end_no_rule"]
    rules.require_lbr_alone(finish(), "broken")
    assert machine.stats()["end_no_rule"] - before < 30
    assert len(lbrctl.stop(helper).splitlines()) == 1


def test_a_failed_inspector_is_replaced(machine):
    machine.load()
    helper = lbrctl.serve(machine)
    unsettled = f"open={rules.library(machine)} work=first"
    rules.record(machine, unsettled)
    machine.run(f"pkill -KILL --parent {helper.pid} lbrctl-inspect")
    require_service(machine)

    machine.run(f"pkill -STOP --parent {helper.pid} lbrctl-inspect")
    rules.verdict(rules.record(machine, unsettled), "first").require(callers=3, wrong=0)
    helper.wait_for_output("reading it took too long")
    require_service(machine)


def test_damaged_files(machine):
    machine.load()
    helper = lbrctl.serve(machine)
    library = rules.library(machine)
    sections = re.findall(r" \.eh_frame\w* +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", library))
    # The loader reads neither these, nor the ELF header's fields about sections.
    spans = [range(int(start, 16), int(start, 16) + int(size, 16)) for start, size in sections]
    spans += [range(0x28, 0x30), range(0x3a, 0x40)]
    steps = []
    for seed in range(12):
        rng, content = random.Random(seed), bytearray(library.read_bytes())
        for _ in range(1 + 4 * (seed // len(spans)) ** 2):
            content[rng.choice(spans[seed % len(spans)])] = rng.randrange(256)
        (machine.directory / f"damaged-{seed}").write_bytes(content)
        steps.append(f"open=./damaged-{seed} work=damaged")
    machine.run(sampler.command_line(machine, "/dev/null", rules.script(
        machine, " ".join(steps), "-DROUNDS_OF_WORK=10000")))
    assert machine.stats()["rules_misses"] >= len(steps) // 2
    require_service(machine)
    assert not helper.finished()


def test_full_module_is_reported(machine):
    machine.load()
    machine.set(rules.MEMORY_LIMIT, 0)
    helper = lbrctl.serve(machine)
    recording = rules.record(machine, f"open={rules.library(machine)} work=full")
    rules.verdict(recording, "full").require(callers=3, wrong=0)
    helper.wait_for_output("max_rules_kb")
    machine.set(rules.MEMORY_LIMIT, 1024)
    require_service(machine)
    assert len(lbrctl.stop(helper).splitlines()) == 1


def test_one_miss_brings_the_pages_that_were_refused_before(machine):
    def stop_when_idle():
        # One listing is not of one moment.
        idle = f"! pgrep --session {helper.pid} --runstates R,D"
        wait_until(machine, " && ".join([idle] * 3))
        helper.signal(SIGSTOP)

    machine.load()
    machine.set(rules.MEMORY_LIMIT, 1)
    helper = lbrctl.serve(machine)
    output = machine.new_file("sampler.data")
    steps = f"open={rules.library(machine)} work=full hold work=asking hold work=served"
    # A CPU keeps one miss for a helper that is stopped.
    job = machine.start("exec taskset 1 " + sampler.command_line(
        machine, output, rules.script(machine, steps)))
    job.wait_for_output("holding")
    helper.wait_for_output("max_rules_kb")
    stop_when_idle()
    machine.set(rules.MEMORY_LIMIT, 1024)
    machine.run(f"pkill -USR1 --parent {job.pid}")

    job.wait_for_output("holding\nholding")
    helper.signal(SIGCONT)
    stop_when_idle()
    machine.run(f"pkill -USR1 --parent {job.pid}")
    job.wait()
    rules.require_complete(Recording(output), "served")
