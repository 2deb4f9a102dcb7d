# SPDX-License-Identifier: GPL-2.0
"""perf record --call-graph lbr, for any event and on all CPUs."""

import re
from collections import Counter

import pytest

from harness import judge, perf, sampler, scenes, sources
from harness.recording import CONTEXT_USER
from harness.sampler import Branch
from harness.scenes import SWITCH, held_open
from test_model import disassemble

LBR = {"branch": Branch.CALL_GRAPH_LBR}
FAULTS = {"type": 1, "config": 2, "period": 1}
CLOCK = {"type": 1, "config": 0, "period": 200_000}
INSTRUCTIONS = f"-g --call-graph lbr -e instructions:u -c {perf.PERIOD}"


def reported(recording, *options):
    """How many samples `perf report` shows with each stack."""
    report = recording.perf("report", "--stdio", "--no-children", "--no-inline", "--sort=comm",
                            "--call-graph=folded,0,callee,function,count", *options)
    stacks = Counter()
    for count, stack in re.findall(r"^(\d+) (\S+)$", report, re.M):
        stacks[tuple(stack.split(";"))] += int(count)
    return stacks


def refusal(machine, event):
    result = machine.run(sampler.command_line(machine, "/dev/null", "true", event), check=False)
    return result.stderr.rpartition(": ")[2].strip()


@pytest.mark.newer_kernels
def test_every_source(machine, figures):
    machine.load()
    recording = sources.record_all(machine, "--call-graph lbr")
    sources.check_all(recording, figures)
    stacks = reported(recording)
    for side in sources.SIDES:
        wanted = ("store", "all", *judge.path(side, "main")[0])[:7]
        assert sum(count for stack, count in stacks.items()
                   if stack[:7] == wanted) >= sources.ROUNDS // 2


@pytest.mark.newer_kernels
def test_other_filters_are_refused_as_before(machine):
    machine.load()
    for source in CLOCK, FAULTS, {"tracepoint": "sched/sched_switch"}:
        assert refusal(machine, sampler.event(**source, **LBR)) == ""
        for branch in (Branch.USER | Branch.ANY, Branch.KERNEL | Branch.CALL_STACK,
                       Branch.CALL_GRAPH_LBR | Branch.KERNEL, Branch.CALL_GRAPH_LBR | Branch.ANY,
                       Branch.USER | Branch.TYPE_SAVE):
            event = sampler.event(**source, branch=branch)
            assert refusal(machine, event) == "Operation not supported", event
    machine.switch(False)
    assert refusal(machine, sampler.event(**CLOCK, **LBR)) == "Operation not supported"


@pytest.mark.newer_kernels
def test_the_fields_of_an_entry(machine):
    machine.load()
    program = machine.program("sources", "-static")
    code = disassemble(program)
    recording = sampler.record(machine, f"{program} all 20", sampler.event(**FAULTS, **LBR))
    lines = recording.perf("script", "-G", "-F", "brstack").splitlines()
    touches = [(sample, line) for sample, line in zip(recording.raw, lines, strict=True)
               if sample.ip in code and code[sample.ip].function == "touch"]
    assert len(touches) == 20
    # perf reads the first entry even of an empty stack, so a sample with no caller has one too.
    assert recording.raw[0].calls == (CONTEXT_USER,) and all(raw.calls for raw in recording.raw)
    assert all(sample.frames[0].file == str(program) for sample in recording.samples)
    assert recording.samples[0].symbols == ("_start",)
    for sample, line in touches:
        calls, targets = zip(*((int(call, 16), int(target, 16))
                               for call, target in re.findall(r"0x(\w+)/0x(\w+)/", line)))
        assert tuple(code[call].function for call in calls[:6]) in [
            stack[1:7] for stack in sources.stacks("touch", "all")]
        assert targets == (sample.ip, *[0] * 8)
        # perf report -D shows both, and the callchain has the address after each call.
        assert sample.calls == calls
        assert sample.part(CONTEXT_USER) == (sample.ip, *(code[call].following for call in calls))


@pytest.mark.newer_kernels
def test_several_events_at_once_and_inherited(machine, figures):
    machine.load()
    job = f"{machine.program('sources')} all 100"
    tracepoint = {"tracepoint": "exceptions/page_fault_user", "period": 1, "exclude_kernel": 0}
    # The kernel hands one sample to all the events of a source, in turn.
    events = [sampler.event(f"{name}-{kind}", **source, **fields)
              for name, source in (("software", FAULTS), ("tracepoint", tracepoint))
              for kind, fields in (("lbr", LBR), ("plain", {}),
                                   ("bare", {"branch": Branch.USER | Branch.CALL_STACK}))]
    recording = sampler.record(machine, f"sh -c '{job} & {job}; wait'", *events)

    sizes = re.findall(r"\[(0x\w+)\]: PERF_RECORD_SAMPLE", recording.perf("report", "-D"))
    for size, raw, sample in zip(sizes, recording.raw, recording.samples, strict=True):
        words = {"lbr": 2, "bare": 1}.get(sample.event.partition("-")[2], 0)
        assert int(size, 16) == 8 * (7 + len(raw.chain) + words + 3 * len(raw.calls)), sample
    for name in {sample.event for sample in recording.samples}:
        samples = sources.at(recording.select(event=name), "touch")
        assert len(samples) == 200 and len({sample.pid for sample in samples}) == 2
        figures(name, judge.against_graph(samples, sources.stacks("touch", "all"))).require(
            complete=100)
    assert len({sample.event for sample in recording.samples}) == len(events)


@pytest.mark.newer_kernels
def test_switched_off_in_mid_recording(machine, figures):
    machine.load()
    command = scenes.phases(machine, f"echo 0 >{SWITCH}", f"echo 1 >{SWITCH}")
    recording = sampler.record(machine, command, sampler.event("clock", **CLOCK, **LBR),
                               sampler.event("instructions", **LBR), inherit=False)
    leaves = recording.perf("script", "-G", "-F", "ip,sym").splitlines()
    off = [sample for sample, leaf in zip(recording.raw, leaves, strict=True) if "second" in leaf]
    assert len(off) > 300 and not any(sample.calls for sample in off)
    for event in "clock", "instructions":
        samples = recording.select(event=event)
        figures(f"{event} before", scenes.phase(samples, "first")).require(complete=99)
        figures(f"{event} after", scenes.phase(samples, "third", "main")).require(complete=99)


@pytest.mark.newer_kernels
def test_rmmod_is_refused_while_an_event_is_open(machine):
    machine.load()
    for source in CLOCK, {}:
        with held_open(machine, sampler.event(**source, **LBR)):
            assert "in use" in machine.run("rmmod lbr_callstack", check=False).stderr
        machine.run(scenes.until("grep -qx 0 /sys/module/lbr_callstack/refcnt"))
    # An open that fails late must not keep it either.
    assert "Value too large" in refusal(machine, sampler.event(max_stack=60000, **CLOCK, **LBR))
    assert machine.run("cat /sys/module/lbr_callstack/refcnt").stdout == "0\n"


def test_hardware_events_get_the_repairs(machine, figures):
    machine.load()
    recording = perf.record(machine, INSTRUCTIONS, f"{machine.program('detours')}")
    # The first samples after a jump tell the module what to repair.
    for name, floor in ("signalled", 95), ("forked", 95), ("jumped", 0), ("thrown", 0):
        stacks = judge.path(name, f"after_{name}", "main")
        verdict = judge.against_graph(sources.at(recording.samples, *(s[0] for s in stacks)),
                                      stacks)
        figures(name, verdict).require(complete=floor, callers=1, wrong=1)
    stale = [count for stack, count in reported(recording).items()
             if re.match("jumped_|thrown_", stack[0]) and "abandoned" in ";".join(stack)]
    assert sum(stale) <= 0.01 * 600


@pytest.mark.on("6.12/skylake", "6.12/sapphirerapids")
@pytest.mark.slow
def test_stitching_reaches_past_the_lbr(machine):
    machine.load()
    recording = perf.record(machine, "--call-graph lbr -e instructions:u -c 10007",
                            str(machine.program("staircase")))

    def whole(*options):
        stacks = {stack: count for stack, count in reported(recording, *options).items()
                  if stack[0] == "bottom"}
        assert sum(stacks.values()) > 100
        truth = ("bottom", *(f"step_{n:02}" for n in range(40)), "main")
        assert all(stack[:len(truth)] == truth[:len(stack)] for stack in stacks)
        return sum(count for stack, count in stacks.items() if "main" in stack) / sum(
            stacks.values())

    assert whole() == 0
    # Without positions in a ring, perf stitches nothing, as with the stock kernel.
    stitched = whole("--stitch-lbr")
    assert stitched == 0 if machine.has_architectural_lbr else stitched >= 0.95


def test_all_cpus_agree_with_one_process(machine, figures):
    machine.load()
    job = f"{machine.program('sources')} all 200"
    stacks = sources.stacks("all")
    for label, recording in (("process", sampler.record(machine, job, sampler.event(**LBR))),
                             ("-a", perf.record(machine, f"-a {INSTRUCTIONS}", job))):
        samples = sources.at(recording.select(comm="sources"), "all")
        figures(label, judge.against_graph(samples, stacks)).require(complete=99)


def test_a_precise_sample_that_skids_into_the_kernel_repairs_nothing(machine):
    """Its record has user registers, while those that the kernel has saved are out of date."""
    machine.load()
    recording = sampler.record(machine, f"{machine.program('sources')} faults 1000",
                               sampler.event(precise=2, period=307, **LBR))
    assert len(recording.raw) > 300 and machine.stats()["repairs"] == 0


@pytest.mark.on("6.1/haswell", "6.12/sapphirerapids", "7.3/skylake")
@pytest.mark.newer_kernels
def test_on_other_machines(machine, figures):
    machine.load()
    events = {"faults": FAULTS, "plain": {}, "precise": {"precise": 2}}
    recording = sampler.record(machine, f"{machine.program('sources')} all 200",
                               *(sampler.event(name, **fields, **LBR)
                                 for name, fields in events.items()))
    for name in events:
        leaves = ["touch"] * (name == "faults") + ["all"]
        samples = sources.at(recording.select(event=name), leaves[0])
        figures(name, judge.against_graph(samples, sources.stacks(*leaves))).require(complete=99)


@pytest.mark.kernels("5.10")
def test_an_old_kernel_serves_hardware_events_and_refuses_the_rest(machine, figures):
    machine.load()
    assert refusal(machine, sampler.event(**CLOCK, **LBR)) == "Operation not supported"
    samples = sampler.record(machine, str(machine.program("nested")), sampler.event(**LBR)).samples
    figures("nested", judge.against_graph(samples, judge.path("work", "main"))).require(complete=99)
    assert machine.stats()["chains_lbr"] + machine.stats()["chains_rules"] >= 0.99 * len(samples)
