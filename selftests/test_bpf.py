# SPDX-License-Identifier: GPL-2.0
"""BPF's stack helpers get the same stacks, without any PMU event."""

import re
import shlex

import pytest

from harness import elf, judge, scenes, sources
from harness.scenes import STATS, until_stat

ROUNDS = 200


def client(machine):
    return f"{machine.program('bpf_client')} stack"


@pytest.mark.on("5.10/skylake", "6.1/haswell", "6.12/skylake", "7.3/skylake")
def test_bpf_get_stack(machine, figures, tables):
    machine.load(tables=tables)
    program = machine.program("sources", "-static")
    output = machine.run(f"{client(machine)} {program} all {ROUNDS}").stdout
    samples = list(map(elf.read(program).sample, output.splitlines()))
    figures("enter", judge.against_graph(samples, sources.stacks("enter", "all"))).require(
        complete=100)
    assert sources.sides(samples) == [*sources.SIDES] * (ROUNDS // 2)


def test_a_program_arms_while_it_is_loaded(machine):
    machine.load()
    # So that only the end of the program can disarm the tasks.
    machine.set_parameter("idle_seconds", 3600)
    assert machine.run(f"{client(machine)} cat {STATS}/armed").stdout == "1\n"
    # The kernel frees a program some time after its last close.
    machine.run(until_stat("armed", "= 0"))


@pytest.mark.newer_kernels
def test_a_program_that_reads_no_stack_arms_nobody(machine):
    machine.load()
    reads_no_stack = f"{machine.program('bpf_client')} snapshot"
    assert machine.run(f"{reads_no_stack} cat {STATS}/armed").stdout == "0\n"


@pytest.mark.model
def test_a_program_that_asks_for_no_user_stack_soon_costs_no_switch(machine):
    machine.load()
    machine.set_parameter("idle_seconds", 1)
    program = machine.program("sources", "-static")
    cost = f"{machine.program('switch_cost')} instructions"
    # The program's own tracepoint has its cost too. The module's probes go after a second.
    script = (f"{until_stat('armed', '= 0')}; sleep 3; {cost} >on; {program} all 2; "
              f"{until_stat('armed', '= 1')}; echo 0 >{scenes.SWITCH}; {cost} >off")
    output = machine.run(f"{client(machine)} sh -c {shlex.quote(script)}").stdout
    assert elf.read(program).sample(output.splitlines()[0]).symbols[-1] == "_start"
    on, off = (int((machine.directory / name).read_text()) for name in ("on", "off"))
    assert on == pytest.approx(off, abs=20)


@pytest.mark.slow
def test_a_program_older_than_the_module(machine, figures):
    program = machine.program("sources", "-static")
    script = (f"insmod {machine.module} tables=0 code=0 && {program} all 2 && "
              f"{until_stat('armed', '= 1')} && {program} all {ROUNDS}")
    output = machine.run(f"{client(machine)} sh -c {shlex.quote(script)}").stdout
    samples = list(map(elf.read(program).sample, output.splitlines()))
    assert len(samples[0].frames) == 1
    verdict = judge.against_graph(samples[2:], sources.stacks("enter", "all"))
    figures("enter", verdict).require(complete=100)
    machine.set("/sys/module/lbr_callstack/parameters/idle_seconds", 1)
    machine.run(until_stat("armed", "= 0"))


def test_bpftrace_ustack(machine, figures):
    scenes.provide_bpftrace(machine)
    machine.load(tables=False)
    program = scenes.local_copy(machine, built := machine.program("sources", "-static")) / "sources"
    probes = {"tracepoint:syscalls:sys_enter_getsid": ["enter"],
              "kprobe:__x64_sys_getsid": ["enter"], "tracepoint:sched:sched_switch": ["doze"],
              f"uprobe:{program}:probed": ["probed"], f"uretprobe:{program}:probed": []}
    script = " ".join(f"{probe} /pid == cpid/ {{ @{name}[ustack] = count(); }}"
                      for name, probe in zip("abcde", probes))
    output = machine.run(f"bpftrace -e '{script}' -c '{program} all {ROUNDS}'").stdout

    symbols = elf.read(built)
    for name, (probe, leaves) in zip("abcde", probes.items()):
        samples = [sample for stack, count in re.findall(rf"^@{name}\[(.*?)\]: (\d+)", output,
                                                         re.M | re.S)
                   for sample in [symbols.sample(stack)] * int(count)]
        samples = sources.at(samples, [*leaves, "all"][0])
        verdict = judge.against_graph(samples, sources.stacks(*leaves, "all"))
        figures(probe.partition(":")[0] + f" {name}", verdict).require(complete=100)
        if leaves != ["doze"]:
            assert sorted(sources.sides(samples)) == sorted(sources.SIDES * (ROUNDS // 2))
