# SPDX-License-Identifier: GPL-2.0
"""Stacks that end before their root: the mark that mark_cut gives them, and the file cut_files."""

import json
import re
import shlex

import pytest

from harness import lbrctl, perf, sampler, scenes
from harness.recording import CONTEXT_KERNEL, CONTEXT_USER, Recording
from harness.scenes import STATS
from harness.steps import resident
from testbed import apt

UNNAMED = 0xc07
# Samples the kernel too, and so gets the mark that has a name. Its chains have only a user part.
KNOWING = sampler.event(exclude_kernel=0, exclude_callchain_kernel=1)
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")


def cut_work(program):
    """flow_cfi under a frame that has no table, code that cannot be followed, and no record."""
    return f"env MODE=deep {program} opaque_code 10000"


def mixed_work(machine):
    whole, cut = machine.program("nested"), machine.program("flow_cfi")
    return shlex.join(["sh", "-c", f"{whole}; {cut_work(cut)}"])


def named_mark(machine):
    # An earlier test may have left a copy that lacks this module.
    machine.run("! mountpoint -q /proc/kallsyms || { umount /proc/kallsyms; rm /run/kallsyms; }")
    address = machine.run("grep -w stack_was_cut /proc/kallsyms").stdout.split()[0]
    return CONTEXT_KERNEL, int(address, 16) + 1


def with_ending(recording, mark):
    return [sample for sample in recording.raw if sample.chain[-len(mark):] == mark]


def test_exactly_the_cut_stacks_are_marked(machine):
    machine.load()
    plain = sampler.record(machine, mixed_work(machine))
    assert not any(UNNAMED in sample.chain for sample in plain.raw)

    machine.set_parameter("mark_cut", 1)
    whole_before = machine.stats()["end_root"]
    recording = sampler.record(machine, mixed_work(machine))
    whole, marked = machine.stats()["end_root"] - whole_before, with_ending(recording, (UNNAMED,))
    assert whole > 100 and len(marked) > 50 and whole + len(marked) == len(recording.raw)
    # The mark is added to what was found, and takes nothing from it.
    assert ({len(sample.part(CONTEXT_USER)) - 1 for sample in marked} &
            {len(sample.part(CONTEXT_USER)) for sample in plain.raw}) >= {43, 44, 45, 46}


def test_an_ordinary_user_gets_no_kernel_address(machine):
    machine.load()
    machine.set_parameter("mark_cut", 1)
    machine.set("/proc/sys/kernel/perf_event_paranoid", 2)
    home = scenes.local_copy(machine, machine.program("sampler"), machine.program("flow_cfi"))
    event = sampler.event(exclude_callchain_kernel=1)
    record = (f"{lbrctl.AS_NOBODY} {home}/sampler -o {home}/data -e {event} -- "
              f"{cut_work(home / 'flow_cfi')}")
    # Root's event on the same task must not lend it the name.
    sampler.record(machine, record, KNOWING)
    machine.run(f"cp {home}/data .")
    recording = Recording(machine.directory / "data")
    assert len(with_ending(recording, (UNNAMED,))) > 50
    assert all(max(sample.chain[1:]) < 2**47 for sample in recording.raw)


def test_the_mark_fits_in_the_limit_on_frames(machine):
    machine.load()
    machine.set_parameter("mark_cut", 1)
    mark = named_mark(machine)
    # The shallowest stack of the work has five frames.
    for limit, ending in (4, mark), (2, (UNNAMED,)):
        machine.set("/proc/sys/kernel/perf_event_max_stack", limit)
        recording = sampler.record(machine, str(machine.program("nested")), KNOWING)
        marked = with_ending(recording, ending)
        assert len(marked) > 0.95 * len(recording.raw)
        assert max(len(sample.chain) - 1 for sample in recording.raw) == limit
        assert all(sample.chain[1] == sample.ip for sample in marked if sample.ip < 2**47)


def test_bpf_gets_the_constant(machine):
    machine.load()
    machine.set_parameter("mark_cut", 1)
    machine.set_parameter("lbr", 0)
    machine.set_parameter("code", 0)
    for flags, is_cut in ((), False), (NO_TABLES, True):
        program = resident(machine, machine.program("sources", "-static", *flags))
        chains = machine.run(f"{machine.program('bpf_client')} stack {program} all 4").stdout
        assert [line.split()[-1] == f"{UNNAMED:x}" for line in chains.splitlines()] == [is_cut] * 4


def test_the_file_is_named_as_text(machine):
    machine.load(fresh=True)
    name, shown = 'a b\\"\n\x1b[é' + "x" * 40, r'a\040b\134"\012\033[\303\251' + "x" * 19
    machine.run(f"cp {machine.program('flow_cfi')} {shlex.quote(name)}")
    record = sampler.command_line(machine, "/dev/null", cut_work(shlex.quote(f"./{name}")))
    program = lbrctl.binary(machine)
    stacks = json.loads(machine.run(f"{program} run --json {record}").stderr.splitlines()[-1])[
        "stacks"]
    first = stacks["cut_files"][0]
    assert first["name"] == shown and first["count"] > 0.9 * (stacks["total"] - stacks["complete"])
    assert machine.run(f"head -n 1 {STATS}/cut_files").stdout == f"{first['count']} {shown}\n"

    text = machine.run(f"{program} status").stdout
    assert f"Cut in:  {100 * first['count'] / stacks['total']:.1f}% {shown}\n" in text
    assert re.search(r"Cut:     \d\d\.\d% ended in code that has no unwind table", text)
    assert machine.run(f"{lbrctl.AS_NOBODY} cat {STATS}/cut_files", check=False).status


def test_generated_code_is_named_anon(machine):
    machine.load()
    machine.set_parameter("lbr", 0)
    machine.set_parameter("code", 0)
    work = f"{machine.program('flow_generated')} replaced_code 10000"
    record = sampler.command_line(machine, "/dev/null", work)
    text = machine.run(f"{lbrctl.binary(machine)} run {record}").stderr
    assert re.search(r"Cut in:  \d\d\.\d% \[anon\] \(generated code\)\n", text), text


@pytest.mark.matrix
@pytest.mark.model
def test_what_perf_shows(machine):
    machine.load()
    machine.set_parameter("mark_cut", 1)
    mark = named_mark(machine)
    # perf adds no build IDs to a file in the shared directory. It would then take the vmlinux of
    # Debian's headers, which has no symbols, and not read kallsyms.
    machine.run(f"perf record -o /tmp/cut.data -g -e instructions -c {perf.PERIOD} -- "
                f"{mixed_work(machine)} && mv /tmp/cut.data perf.data")
    recording = Recording(machine.directory / "perf.data")
    cut = len(with_ending(recording, mark))
    assert cut > 50

    report = machine.run("perf report --stdio -g none").stdout
    shares = re.findall(r"^ +([\d.]+)% +0\.00% .* \[.\] stack_was_cut *$", report, re.M)
    assert sum(map(float, shares)) == pytest.approx(100 * cut / len(recording.raw), abs=0.1), report
    folded = machine.run("perf script report stackcollapse").stdout
    counts = re.findall(r"^\w+;stack_was_cut( \[lbr_callstack\])?;.* (\d+)$", folded, re.M)
    assert sum(int(count) for _, count in counts) == cut, folded

    unnamed = perf.record(machine, f"-g -e instructions:u -c {perf.PERIOD}", mixed_work(machine))
    assert re.search(r"^\s+c07 \[unknown\] \(\[unknown\]\)\n\n", unnamed.perf("script"), re.M)
    assert re.search(r"^ +\d\d\.\d\d% +0\.00% .*\[\.\] 0x0*c07$",
                     unnamed.perf("report", "--stdio", "-g", "none"), re.M)


@pytest.mark.matrix
def test_what_bpftrace_and_ftrace_show(machine):
    apt.install("bpftrace")
    machine.load()
    machine.set_parameter("mark_cut", 1)
    machine.set_parameter("lbr", 0)
    machine.set_parameter("code", 0)
    program = scenes.local_copy(machine, machine.program("sources", *NO_TABLES)) / "sources"
    machine.set("/sys/kernel/tracing/options/userstacktrace", 1)
    machine.set("/sys/kernel/tracing/events/syscalls/sys_enter_getsid/enable", 1)
    probe = "tracepoint:syscalls:sys_enter_getsid /pid == cpid/ { @[ustack] = count(); }"
    output = machine.run(f"bpftrace -e '{probe}' -c '{program} all 20'").stdout
    assert sum(map(int, re.findall(r"^ +0xc07\n\]: (\d+)", output, re.M))) == 20, output

    trace = machine.run("cd /sys/kernel/tracing; cat trace; : >trace").stdout
    stacks = [re.findall(r"=> +<(\w+)>", part) for part in trace.split("<user stack trace>")[1:]]
    assert sum(len(stack) > 1 for stack in stacks) >= 20, trace
    assert UNNAMED not in {int(word, 16) for stack in stacks for word in stack}
