# SPDX-License-Identifier: GPL-2.0
"""Every other user of the LBR wins, and recording survives whatever stops the LBR."""

import base64
import gzip
import re
import shlex
import time
from collections import Counter
from itertools import pairwise

import pytest

from harness import judge, perf, sampler, scenes, sources
from harness.recording import Recording
from harness.sampler import Branch
from harness.scenes import BRANCHES, SILENT, STATS, held_open
from test_model import disassemble
from testbed import apt
from testbed.runner import TIMEOUT

BOTH_KINDS = pytest.mark.on("6.12/skylake", "6.12/sapphirerapids")
WORK = judge.path("work", "main")
CPU1 = "/sys/devices/system/cpu/cpu1/online"


def calls(machine):
    """A job that leaves the CPU now and then, and the program."""
    program = machine.program("model_calls", "-static")
    return f"taskset -c 0 {program} 150000 500", disassemble(program)


def outline(lines, code):
    """Of `perf script -F brstack`: the usual length, and the usual pairs of adjacent records."""
    stacks = [[(int(source, 16), int(target, 16), kind) for source, target, kind
               in re.findall(r"0x(\w+)/0x(\w+)/[MP]/././\d+/(\w*)", line)] for line in lines]
    stacks = [stack for stack in stacks if stack and stack[0][0] in code]
    assert len(stacks) > 100
    pairs = Counter(pair for stack in stacks for pair in pairwise(stack))
    [(length, count)] = Counter(map(len, stacks)).most_common(1)
    assert count > 0.95 * len(stacks)
    return length, {pair for pair, count in pairs.items() if count > 40}, set(pairs)


def assert_same_records(stock, ours, code):
    (length, usual, seen), (our_length, our_usual, our_seen) = (
        outline(recording.perf("script", "-G", "-F", "brstack").splitlines(), code)
        for recording in (stock, ours))
    assert our_length == length and usual and usual <= our_seen and our_usual <= seen


@pytest.mark.slow
def test_perf_record_b_gets_the_same_records(machine):
    job, code = calls(machine)
    options = f"-b -e instructions:u -c {perf.PERIOD}"
    stock = perf.record(machine, options, job)
    machine.load()
    with held_open(machine, SILENT, all_cpus=True):
        assert_same_records(stock, perf.record(machine, options, job), code)


@pytest.mark.parametrize("all_cpus", [
    pytest.param(False, id="per-task", marks=pytest.mark.on("6.12/sapphirerapids")),
    pytest.param(True, id="system-wide")])
def test_filtered_and_precise_branches_are_the_same(machine, all_cpus):
    machine.load()
    job, code = calls(machine)
    any_call = 1 << 4
    for fields in ({"branch": Branch.USER | any_call | Branch.TYPE_SAVE},
                   {"branch": Branch.USER | Branch.ANY, "precise": 2}):
        event = sampler.event(**fields, exclude_callchain_user=1)
        unarmed = sampler.record(machine, job, event, all_cpus=all_cpus)
        with held_open(machine, SILENT, all_cpus=True):
            armed = sampler.record(machine, job, event, all_cpus=all_cpus)
        assert_same_records(unarmed, armed, code)


@pytest.mark.slow
def test_branch_sampling_older_than_the_module(machine, figures):
    job, code = calls(machine)
    stock = sampler.record(machine, job, BRANCHES)
    with held_open(machine, BRANCHES, all_cpus=True) as rival:
        machine.load(tables=False)
        ours = sampler.record(machine, f"sh -c '{job}; cat {STATS}/holder >holder'")
    assert_same_records(stock, rival, code)
    assert (machine.directory / "holder").read_text() == "other\n"
    assert machine.stats()["fallback_held"] >= len(ours.select(comm="model_calls")) > 100
    after = sampler.record(machine, str(machine.program("nested")))
    figures("afterwards", judge.against_graph(after.samples, WORK)).require(complete=99)


@pytest.mark.parametrize("frame_pointers", [pytest.param(False, id="without", marks=BOTH_KINDS),
                                            pytest.param(True, id="with-frame-pointers")])
def test_falls_back_while_held_and_resumes(machine, figures, frame_pointers):
    machine.load(tables=False)
    rival = sampler.command_line(machine, "/dev/null", "sh -c 'echo $$ >pid; exec sleep infinity'",
                                 BRANCHES, all_cpus=True)
    command = scenes.phases(
        machine, f"{rival} & {scenes.until('[ -s pid ]')}; cp {STATS}/holder .",
        f"kill $(cat pid); {scenes.until_stat('holder', '= lbr_callstack')}",
        flags=["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"] * frame_pointers)
    before = machine.stats()["fallback_held"]
    samples = sampler.record(machine, command, inherit=False).samples
    assert (machine.directory / "holder").read_text() == "perf\n"

    scenes.phase(samples, "first").require(complete=99)
    held = [sample for sample in samples if sample.symbols[0].startswith("second")]
    assert machine.stats()["fallback_held"] - before >= len(held) > 250
    if frame_pointers:
        assert sum("main" in sample.symbols for sample in held) > 0.95 * len(held)
    else:
        assert all(len(sample.frames) == 1 for sample in held)
    figures("resumed", scenes.phase(samples, "third", through="main")).require(complete=99, wrong=0)


def test_the_driver_s_call_stacks_alternate_with_ours(machine, figures):
    """The driver skips its restore if it thinks that nobody has used the LBR meanwhile."""
    machine.load(tables=False)
    tasks = machine.program("tasks", "-no-pie")
    outputs = {side: machine.new_file(side) for side in sources.SIDES}
    # A stack copy keeps the module from serving the request itself.
    driver = sampler.event(branch=Branch.CALL_GRAPH_LBR, exclude_callchain_user=1, dwarf=1)
    machine.run(scenes.in_turns(
        machine, sampler.command_line(machine, outputs["left"], f"{tasks} left", driver),
        sampler.command_line(machine, outputs["right"], f"{tasks} right")))
    ours = Recording(outputs["right"]).samples
    figures("ours", judge.against_graph(ours, judge.path("right", "main"))).require(complete=99,
                                                                                    wrong=0)
    code = disassemble(tasks)
    stacks = [[code[call].function for call in sample.calls if call in code]
              for sample in Recording(outputs["left"]).raw if sample.ip in code]
    assert not any(name.startswith("right") for stack in stacks for name in stack)
    assert sum({"main", "_start"} <= set(stack) for stack in stacks) > 0.99 * len(stacks) > 250


@pytest.mark.model
@pytest.mark.cpus("skylake")
@pytest.mark.slow
def test_the_branch_trace_store_wins(machine, figures):
    machine.load(tables=False)
    program = machine.program("model_calls", "-static")
    code = disassemble(program)
    script = f"read holder <{STATS}/holder; echo $holder >holder; exec {program} 500"
    with held_open(machine, sampler.event(), all_cpus=True) as ours:
        traced = perf.record(machine, "-e branches:u -c 1 -d --mmap-pages 16M",
                             f"sh -c {shlex.quote(script)}")
        machine.run(str(machine.program("nested")))
    assert (machine.directory / "holder").read_text() == "bts\n"
    targets = Counter(int(target, 16) for target
                      in re.findall(r"=> +(\w+)", traced.perf("script", "-F", "ip,addr")))
    for function in "library", "tail_call":
        assert targets[min(at for at in code if code[at].function == function)] == 250
    figures("afterwards", judge.against_graph(ours.select(comm="nested"), WORK)).require(
        complete=99)


@BOTH_KINDS
@pytest.mark.newer_kernels
def test_survives_bpf_get_branch_snapshot(machine, figures):
    machine.load(tables=False)
    output = machine.new_file("data")
    snapshots = f"{machine.program('bpf_client')} snapshot"
    recorder = sampler.command_line(machine, output, f"{machine.program('sources')} all 200")
    lines = machine.run(f"{snapshots} {recorder}").stdout.splitlines()
    samples = sources.at(Recording(output).samples, "all")
    figures("all", judge.against_graph(samples, sources.stacks("all"))).require(complete=99)
    assert len(lines) == 200


def test_survives_single_steps(machine, figures):
    machine.load(tables=False)
    samples = sampler.record(machine, str(machine.program("stepper"))).samples
    figures("stepped", judge.against_graph(samples, WORK)).require(complete=99)


@pytest.mark.matrix
def test_survives_gdb(machine, figures):
    apt.install("gdb")
    machine.load(tables=False)
    steps = ["break work_leaf", "run", "delete", "stepi 700", "watch *(long *)$sp",
             "continue", "continue", "delete", "continue"]
    gdb = shlex.join(["gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), "--args",
                      str(machine.program("nested", "-static"))])
    samples = sampler.record(machine, f"{gdb} >gdb.txt").select(comm="nested")
    log = (machine.directory / "gdb.txt").read_text()
    assert "New value" in log and "exited normally" in log
    figures("nested", judge.against_graph(samples, WORK)).require(complete=99)


@BOTH_KINDS
@pytest.mark.parametrize("action", ["sleep 0.3", f"echo 0 >{CPU1} && echo 1 >{CPU1}"],
                         ids=["idle", "hotplug"])
def test_survives(machine, figures, action):
    machine.load(tables=False)
    machine.defer(f"echo 1 >{CPU1}")
    action += " && taskset -pc 1 $PPID"
    samples = sampler.record(machine, f"taskset -c 1 {scenes.phases(machine, action, action)}",
                             inherit=False).samples
    for name in "second", "third":
        figures(name, scenes.phase(samples, name)).require(complete=99)


@pytest.mark.model
@pytest.mark.slow
def test_survives_suspend(pool, pair, tmp_path, figures):
    # The host's files are gone after a suspend. So this has a guest of its own, runs in a root
    # made of memory, and sends its recording to the console.
    with scenes.own_machine(pool, pair, tmp_path, append=["suspend.pm_test_delay=0"]) as (
            machine, guest):
        machine.load(tables=False)
        # All of a suspend to memory but the firmware's part. The second CPU is reset.
        command = scenes.phases(machine, *(f"echo mem >/sys/power/state && taskset -pc {cpu} $PPID"
                                           for cpu in (0, 1)), flags=["-static"])
        script = (f"/sampler -o data -i -e {sampler.event()} -- {command}\n"
                  "gzip <data | base64 | sed s/^/data:/; echo the end")
        apt.install("busybox-static")
        machine.run(f"""set -e; echo core >/sys/power/pm_test; echo deep >/sys/power/mem_sleep
            mkdir /tmp/root; cd /tmp/root; mkdir bin sys proc; cp /bin/busybox bin
            chroot . /bin/busybox --install -s /bin; mount --bind /sys sys; mount --bind /proc proc
            cp {machine.program('sampler', '-static')} .
            cp --parents {machine.program('phases', '-static')} .""")
        machine.start(f"exec chroot /tmp/root sh -c {shlex.quote(script)} <>/dev/ttyS0 >&0 2>&0")
        deadline = time.monotonic() + TIMEOUT
        while "the end" not in (console := guest.console()):
            guest.check()
            assert time.monotonic() < deadline, console[-4000:]
            time.sleep(0.2)
    assert console.count("suspend debug: Waiting") == 2, console[-4000:]
    (tmp_path / "data").write_bytes(gzip.decompress(base64.b64decode(
        "".join(re.findall(r"^data:(\S+)", console, re.M)))))
    for name in "second", "third":
        figures(name, scenes.phase(Recording(tmp_path / "data").samples, name)).require(complete=99)
