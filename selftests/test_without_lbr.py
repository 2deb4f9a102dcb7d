# SPDX-License-Identifier: GPL-2.0
"""Stock tools get whole stacks from tables where there is no LBR, or somebody else has it."""

import dataclasses
import re
from contextlib import contextmanager
from signal import SIGINT

import pytest

from harness import cases, jobs, judge, perf, programs, roots, sampler, scenes
from harness.recording import Frame, sample_of
from harness.scenes import until_stat

# On the last, perf record -b holds the LBR.
MACHINES = ("6.12/amd", "6.12/ivybridge", "6.12/skylake,lbr=absent", "6.12/skylake,pmu=off",
            "6.12/skylake")
NO_TABLES = "-fno-asynchronous-unwind-tables"
INSTRUCTIONS = 1_000_000_000
PRINT_MAPS = {"perl": 'open my $maps, "/proc/self/maps"; print <$maps>;',
              "python3": "print(open('/proc/self/maps').read())"}


@contextmanager
def no_lbr(machine):
    """The module is loaded, and gets nothing from the LBR."""
    machine.load()
    if machine.stats()["depth"]:
        rival = machine.start("exec " + perf.command_line(
            machine.new_file("rival.data"), "-b -a -e instructions:u -c 10000019"))
        machine.run(until_stat("holder", "= perf"))
        yield
        rival.signal(SIGINT)
        rival.wait(check=False)
    else:
        yield
    stats = machine.stats()
    assert stats["frames_lbr"] == 0 < stats["frames_rules"]


@pytest.mark.matrix
@pytest.mark.model
@pytest.mark.on(*MACHINES)
@pytest.mark.parametrize("name", PRINT_MAPS)
def test_perf_record(machine, figures, name):
    job = jobs.command(name, machine.directory, INSTRUCTIONS)
    with no_lbr(machine):
        samples = perf.record(machine, "-g -F 250", job).samples
    figures(name, roots.judge_all(samples)).require(complete=99)


def by_bpftrace(machine, name):
    scenes.provide_bpftrace(machine)
    job = jobs.command(name, machine.directory, INSTRUCTIONS)
    # bpftrace looks up names after the exit, so the job says where its files were.
    with open(job.split()[-1], "a") as script:
        print(PRINT_MAPS[name], file=script)
    probe = f'profile:hz:199 /pid == cpid && comm == "{name}"/ {{ @[ustack(perf)] = count(); }}'
    output = machine.run(f"BPFTRACE_MAP_KEYS_MAX=65536 bpftrace -e '{probe}' -c '{job}'").stdout
    maps = [(int(start, 16), int(end, 16), int(offset, 16), file) for start, end, offset, file
            in re.findall(r"^(\w+)-(\w+) r-xp (\w+) \S+ \d+ +(/.*)$", output, re.M)]

    def frame(word):
        address = int(word, 16)
        return next((Frame(address - start + offset, "[unknown]", file)
                     for start, end, offset, file in maps if start <= address < end),
                    Frame(address, "[unknown]", ""))

    samples = []
    for stack, count in re.findall(r"^@\[(.*?)\]: (\d+)", output, re.M | re.S):
        frames = tuple(map(frame, re.findall(r"^\t(\w+) ", stack, re.M)))
        samples += [sample_of(frames, comm=name)] * int(count)
    # BPF gives no stack for one whose hash is taken, or once the process has given up its memory.
    delivered = [sample for sample in samples if sample.frames]
    assert len(delivered) >= 0.95 * len(samples)
    return roots.judge_all(delivered)


@pytest.mark.matrix
@pytest.mark.model
@pytest.mark.on(*MACHINES)
@pytest.mark.parametrize("name", PRINT_MAPS)
def test_bpftrace(machine, figures, name):
    with no_lbr(machine):
        verdict = by_bpftrace(machine, name)
    figures(name, verdict).require(complete=99)


@pytest.mark.matrix
@pytest.mark.on("5.10/skylake", "5.10/amd")
@pytest.mark.parametrize("name", PRINT_MAPS)
def test_the_oldest_kernel(machine, figures, name):
    machine.load()
    # While perf finds its period, up to 30 samples fall in execve(), when there is no user stack.
    job = jobs.command(name, machine.directory, 5 * INSTRUCTIONS)
    figures("perf", roots.judge_all(perf.record(machine, "-g -F 250", job).samples)).require(
        complete=99)
    figures("bpftrace", by_bpftrace(machine, name)).require(complete=99)


@pytest.mark.any_machine
@pytest.mark.on("6.12/amd")
@pytest.mark.parametrize("flags", [
    pytest.param((), id="tables"),
    pytest.param((NO_TABLES, *programs.FRAME_POINTERS), id="pointers"),
    pytest.param((NO_TABLES,), id="neither")])
def test_code_without_tables_is_never_worse_than_stock(machine, figures, flags):
    def record(label):
        command = f"sh -c 'for n in 1 2 3 4 5 6; do {machine.program('nested', *flags)}; done'"
        event = sampler.event(type=1, config=0, period=1_000_000)
        samples = [sample for sample in sampler.record(machine, command, event).samples
                   if sample.frames and sample.symbols[0].startswith("work_")]
        return figures(label, judge.against_graph(samples, judge.path("work", "main")))

    machine.load()
    machine.switch(False)
    stock = record("stock")
    machine.switch(True)
    ours = record("ours")
    assert stock.complete == 0 and ours.mean_callers >= stock.mean_callers
    ours.require(complete=99, wrong=0)


@pytest.mark.parametrize("flags", [
    pytest.param(("-O0",), id="edges"), pytest.param(("-O0", "-fcf-protection"), id="endbr"),
    pytest.param(("-momit-leaf-frame-pointer",), id="leaf")])
def test_a_function_that_has_no_link_keeps_its_caller(machine, figures, flags):
    """The stock kernel follows the caller's link, and so leaves the caller out."""
    program = machine.program("nested", NO_TABLES, *programs.FRAME_POINTERS, *flags)
    machine.load()
    machine.set_parameter("lbr", 0)
    samples = sampler.record(machine, str(program), sampler.event(period=10_007)).samples
    in_work = [sample for sample in samples if sample.symbols[0].startswith("work_")]
    figures("nested", judge.against_graph(in_work, judge.path("work", "main"))).require(
        complete=100, wrong=0)


def test_a_search_that_failed_on_one_stack_is_made_on_the_next(machine, figures):
    """Taking the link in its place would leave the caller out, in every later sample."""
    machine.load()
    machine.set_parameter("lbr", 0)
    program = machine.program("flow_cfi", *programs.FRAME_POINTERS)
    samples = sampler.record(machine, f"{program} hops {cases.ROUNDS}").samples
    assert any(sample.symbols[-2:] == ("early_outer", "hopper") for sample in samples)
    late = [sample for sample in samples if sample.symbols[0].startswith("late_")]
    figures("late", judge.against_graph(late, judge.path(
        "late", "hopper", "hop", "hops", "main"))).require(complete=99, wrong=0)


def test_two_links_are_enough_after_an_indirect_call(machine, figures):
    """No code says whose link the first is, and the second is main()'s, which is the last."""
    case = dataclasses.replace(cases.PROLOGUES, twin=False, flags=[
        NO_TABLES, *programs.FRAME_POINTERS, "-fstack-protector-all", "-fno-schedule-insns2"])
    machine.load()
    machine.set_parameter("lbr", 0)
    figures("prologues", cases.verdict(case, cases.record(machine, case))).require(complete=99)
