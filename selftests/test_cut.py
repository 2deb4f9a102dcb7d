# SPDX-License-Identifier: GPL-2.0
"""Stacks that end before their root: their mark, and what lbrctl says of them."""

import re
import shlex

import pytest

from harness import lbrctl, perf, programs, sampler, scenes
from harness.recording import CONTEXT_USER, CUT_MARK, Recording
from harness.scenes import STATS
from harness.steps import resident
from testbed import apt
from testbed.process import run

NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")


def load(machine, **options):
    """Without the LBR, which would cross the frames that are to cut the stacks."""
    machine.load(**options)
    machine.set_parameter("lbr", 0)


def cut_work(program):
    """flow_cfi under a frame that has no table and code that cannot be followed."""
    return f"env MODE=deep {program} opaque_code 10000"


def mixed_work(machine):
    whole, cut = machine.program("nested"), machine.program("flow_cfi")
    return shlex.join(["sh", "-c", f"{whole}; {cut_work(cut)}"])


def test_exactly_the_cut_stacks_are_marked(machine):
    load(machine)
    samples = sampler.record(machine, mixed_work(machine)).samples
    marked = [sample for sample in samples if sample.is_cut]
    assert len(marked) > 50 and len(samples) - len(marked) == machine.stats()["end_root"] > 100

    machine.set_parameter("mark_cut", 0)
    plain = sampler.record(machine, mixed_work(machine)).raw
    assert not any(CUT_MARK in sample.chain for sample in plain)
    # The mark is added to what was found, and takes nothing from it.
    assert ({len(sample.frames) for sample in marked} &
            {len(sample.part(CONTEXT_USER)) for sample in plain}) >= {43, 44, 45, 46}


def test_the_mark_takes_no_callers_place(machine):
    load(machine)
    # The shallowest stack of the work has five frames.
    machine.set("/proc/sys/kernel/perf_event_max_stack", 4)
    samples = [sample for sample in sampler.record(machine, str(machine.program("nested"))).samples
               if sample.symbols[0].startswith("work_")]
    assert {(len(sample.frames), sample.is_cut) for sample in samples} == {(4, False)}


def test_bpf_gets_the_constant(machine):
    load(machine)
    machine.set_parameter("code", 0)
    for flags, is_cut in ((), False), (NO_TABLES, True):
        program = resident(machine, machine.program("sources", "-static", *flags))
        chains = machine.run(f"{machine.program('bpf_client')} stack {program} all 4").stdout
        assert [line.split()[-1] == f"{CUT_MARK:x}" for line in chains.splitlines()] == [is_cut] * 4


@pytest.mark.slow
def test_the_file_is_named_as_text(machine):
    load(machine, fresh=True)
    name, shown = 'a b\\"\n\x1b[é' + "x" * 40, r'a\040b\134"\012\033[\303\251' + "x" * 19
    machine.run(f"cp {machine.program('flow_cfi')} {shlex.quote(name)}")
    record = sampler.command_line(machine, "/dev/null", cut_work(shlex.quote(f"./{name}")))
    program = lbrctl.binary(machine)
    stacks = lbrctl.run(machine, record)["stacks"]
    first = stacks["cut_files"][0]
    assert first["name"] == shown and first["count"] > 0.9 * (stacks["total"] - stacks["complete"])
    assert machine.run(f"head -n 1 {STATS}/cut_files").stdout == f"{first['count']} {shown}\n"

    text = machine.run(f"{program} status").stdout
    assert f"Cut in:  {100 * first['count'] / stacks['total']:.1f}% {shown}\n" in text
    assert re.search(r"Cut:     \d\d\.\d% ended in code that has no usable unwind table", text)
    assert machine.run(f"{lbrctl.AS_NOBODY} cat {STATS}/cut_files", check=False).status


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-no-pie"]], ids=["pie", "non-pie"])
def test_addr2line_takes_the_place_of_a_cut(machine, flags):
    load(machine)
    program = machine.program("flow_cfi", *flags)
    record = sampler.command_line(machine, "/dev/null", cut_work(program))
    file, address = lbrctl.run(machine, record)["stacks"]["cut_places"][0]["name"].split("+")
    assert (file, run("addr2line", "-fe", program, address).split()[0]) == ("flow_cfi", "opaque")


def test_a_run_shows_no_cuts_of_an_earlier_one(machine):
    load(machine)
    sampler.record(machine, cut_work(machine.program("flow_cfi")))
    assert "flow_cfi+0x" in machine.run(f"cat {STATS}/cut_places").stdout
    record = sampler.command_line(machine, "/dev/null", str(machine.program("nested")))
    stacks = lbrctl.run(machine, record)["stacks"]
    assert "flow_cfi" not in str(stacks) and stacks["total"] > 100
    assert "Invalid argument" in machine.run(f"/bin/echo 1 >{STATS}/cut_files", check=False).stderr


@pytest.mark.parametrize("flags", [[], ["-DSHARING=MAP_SHARED"]], ids=["private", "shared"])
def test_generated_code_is_named_anon(machine, flags):
    load(machine, code=False)
    work = f"{machine.program('flow_generated', *flags)} replaced_code 10000"
    record = sampler.command_line(machine, "/dev/null", work)
    text = machine.run(f"{lbrctl.binary(machine)} run {record}").stderr
    assert re.search(r"Cut in:  (\d\d\.\d|100)% \[anon\] \(generated code\)\n", text), text


def report_on(machine, work):
    return lbrctl.run(machine, sampler.command_line(machine, "/dev/null", work))


def test_each_cause_is_the_real_one(machine):
    """test_servers.py provokes swap, and test_lbrctl_status.py the limits."""
    def cause(work):
        return [cut["counter"] for cut in report_on(machine, work)["stacks"]["cut"]][:1]

    load(machine)
    hostile = machine.program("flow_hostile")
    assert cause(cut_work(machine.program("flow_cfi"))) == ["end_exhausted"]
    machine.set_parameter("code", 0)
    machine.set_parameter("lbr", 1)
    machine.set_parameter("tables", 0)
    assert cause(f"{hostile} unmapped_stack 5000") == ["end_unreadable"]
    assert cause(f"{machine.program('flow_frames')} large_used_frames 5000") == ["end_budget"]
    machine.set("/proc/sys/kernel/perf_event_max_stack", 4)
    assert cause(str(machine.program("nested"))) == ["end_depth"]


def test_a_wrong_table_is_reported(machine):
    load(machine)
    report = report_on(machine, f"env MODE=deep {machine.program('flow_cfi')} wrong_cfi 10000")
    assert [warning for warning in report["warnings"] if "table was wrong at" in warning["text"]]


def test_frames_that_only_a_link_bears_out(machine):
    def share(*flags):
        program = resident(machine, machine.program("flow_generated", *flags))
        callers = report_on(machine, f"{program} pushed_returns 10000")["stacks"]["callers"]
        return callers["frame_pointers"] / sum(callers.values())

    load(machine, code=False)
    # Three of up to fifteen frames are generated code.
    assert 0.1 < share(*programs.FRAME_POINTERS) < 0.3


@pytest.mark.matrix
@pytest.mark.model
def test_what_perf_shows(machine):
    load(machine)
    # perf adds no build IDs to a file in the shared directory.
    machine.run(f"perf record -o /tmp/cut.data -g -e instructions -c {perf.PERIOD} -- "
                f"{mixed_work(machine)} && mv /tmp/cut.data perf.data")
    samples = Recording(machine.directory / "perf.data").samples
    cut = sum(sample.is_cut for sample in samples)
    assert cut > 50

    report = machine.run("perf report --stdio -g none").stdout
    shares = re.findall(r"^ +([\d.]+)% +0\.00% .* \[[.k]\] 0x0*c07$", report, re.M)
    assert sum(map(float, shares)) == pytest.approx(100 * cut / len(samples), abs=0.1), report
    folded = machine.run("perf script report stackcollapse").stdout
    counts = re.findall(r"^\w+;\[unknown\];opaque(?:;.*)? (\d+)$", folded, re.M)
    at_opaque = sum(sample.is_cut and sample.symbols[-1] == "opaque" for sample in samples)
    assert sum(map(int, counts)) == at_opaque > 50, folded

    forever = f"env MODE=deep {machine.program('flow_cfi')} opaque_code 1000000000"
    pid = machine.start(f"exec {forever}").pid
    job = machine.start("sleep infinity | perf top -g --stdio -d 3 -e instructions:u "
                        f"-c {perf.PERIOD} -p {pid}")
    job.wait_for_output("c07")
    top = job.stdout.read_text()
    assert re.search(r"\d\d\.\d\d% +0\.00% .*\[[.k]\] 0x0*c07", top), top


@pytest.mark.matrix
def test_what_tracers_show(machine):
    scenes.provide_bpftrace(machine)
    load(machine)
    machine.set_parameter("code", 0)
    program = scenes.local_copy(machine, machine.program("sources", *NO_TABLES)) / "sources"
    machine.set("/sys/kernel/tracing/options/userstacktrace", 1)
    machine.set("/sys/kernel/tracing/events/syscalls/sys_enter_getsid/enable", 1)
    probe = "tracepoint:syscalls:sys_enter_getsid /pid == cpid/ { @[ustack] = count(); }"
    output = machine.run(f"bpftrace -e '{probe}' -c '{program} all 20'").stdout
    assert sum(map(int, re.findall(r"^ +0xc07\n\]: (\d+)", output, re.M))) == 20, output

    traced = machine.run(f"perf trace --call-graph fp -e getsid {program} all 20").stderr
    assert len(re.findall(r"^ +\[0\] \(\[unknown\]\)$", traced, re.M)) == 20, traced

    trace = machine.run("cd /sys/kernel/tracing; cat trace; : >trace").stdout
    stacks = [re.findall(r"=> +<(\w+)>", part) for part in trace.split("<user stack trace>")[1:]]
    assert len(stacks) == 40 and all(stacks), trace
    assert CUT_MARK not in {int(word, 16) for stack in stacks for word in stack}


@pytest.mark.matrix
@pytest.mark.parametrize("tool, package", [
    pytest.param("profile-bpfcc -U -f -F 199 4", "bpfcc-tools", marks=pytest.mark.kernels("6.1")),
    ("offcputime -u 4", "libbpf-tools")])
def test_what_bcc_and_libbpf_tools_show(machine, tool, package):
    """Each shows the mark as one more frame that has no name, outside the true ones."""
    apt.install(package)
    load(machine, code=False)
    if package == "bpfcc-tools":
        scenes.show_kernel_source(machine)
    program = scenes.local_copy(machine, machine.program("sources", *NO_TABLES)) / "sources"
    pid = machine.start(f"exec {program} all 100000000").pid
    output = machine.run(f"{tool.replace(' ', f' -p {pid} ', 1)}", timeout=600).stdout
    assert re.search(r"^sources;\[unknown\];\w+ \d+$|^ +\w+\n +\[unknown\]\n +- ", output,
                     re.M), output
