# SPDX-License-Identifier: GPL-2.0
"""What the module makes of each machine, and what unloading leaves behind."""

import re
import subprocess
from signal import SIGTERM

import pytest

from harness import judge, sampler
from harness.machine import PMUS
from harness.recording import Recording
from harness.sampler import Branch
from harness.scenes import BRANCHES, STATS, SWITCH, held_open
from test_model import ALL_CPUS, READS, WRITES, probe
from testbed import TOP
from testbed.process import run

FAULTS = {
    "amd": "not an Intel CPU",
    "ivybridge": "has no LBR call-stack mode",
    "skylake,lbr=absent": "LBR registers are absent",
    "skylake,pmu=off": "LBR registers are absent",
    "skylake,lbr=deaf": "do not hold what is written",
    "sapphirerapids,lbr=absent": "LBR registers are absent",
    "skylake,defect=no-push": "self-test: calls do not push",
    "skylake,defect=no-pop": "returns did not pop",
    "haswell,defect=no-clear": "self-test: returns do not clear",
    "skylake,defect=no-filter": "self-test: the LBR records the kernel's calls",
    "sapphirerapids,defect=no-push": "self-test: calls do not push",
    "sapphirerapids,defect=no-pop": "returns did not pop",
}
DEPTHS = {"haswell": 16, "skylake": 32, "goldmont": 32, "tremont": 32, "sapphirerapids": 32,
          "alderlake": 32}
DEBUGCTL, SELECT, ARCH_CTL, ARCH_DEPTH = 0x1d9, 0x1c8, 0x14ce, 0x14cf


def own_lines(machine):
    """What the module has logged. The kernel's notes on taint begin with its name too."""
    return [line for line in machine.log()
            if line.startswith("lbr_callstack: ") and "taint" not in line]


def files_left(machine):
    return machine.run(f"ls -d {PMUS}/*/lbr_callstack* /sys/module/lbr_callstack",
                       check=False).stdout


@pytest.mark.cpus(*FAULTS)
def test_without_an_lbr_some_source_of_rules_is_needed(machine):
    result = machine.run(f"insmod {machine.module} tables=0 code=0", check=False)
    assert result.status and result.stderr.endswith(": No such device\n")
    assert not files_left(machine)
    machine.load(fresh=True)
    fault = machine.run(f"cat {STATS}/lbr_fault").stdout.removesuffix("\n")
    assert FAULTS[machine.cpu] in fault
    refusal, greeting = own_lines(machine)
    assert "tables=0" in refusal and refusal.endswith(fault)
    assert "from unwind tables" in greeting and greeting.endswith(fault)
    assert machine.run(f"cat {SWITCH} {STATS}/depth {STATS}/holder").stdout == "1\n0\nnone\n"


@pytest.mark.cpus("ivybridge", "skylake,lbr=absent", "amd")
def test_without_an_lbr_it_is_left_alone(machine):
    def accesses():
        return probe(machine, ("cost", READS | ALL_CPUS), ("cost", WRITES | ALL_CPUS))

    machine.load()
    hooked = machine.run("cat /sys/kernel/tracing/enabled_functions").stdout
    assert "perf_callchain_user" in hooked and "intel_pmu_lbr" not in hooked
    before = accesses()
    clock = {"type": 1, "config": 0, "period": 2_000_000}
    assert sampler.record(machine, f"{machine.program('storm')} 6", sampler.event(**clock),
                          all_cpus=True).raw
    event = sampler.event(**clock, branch=Branch.CALL_GRAPH_LBR)
    result = machine.run(sampler.command_line(machine, "/dev/null", "true", event), check=False)
    assert "Operation not supported" in result.stderr
    assert accesses() == before


@pytest.mark.cpus("skylake", "alderlake")
def test_the_files_are_under_the_software_and_core_pmus(machine):
    machine.load()
    cores = ["cpu_atom", "cpu_core"] if machine.cpu == "alderlake" else ["cpu"]
    listing = machine.run(f"echo 0 >{SWITCH}; cd {PMUS}; grep . */lbr_callstack; "
                          "cat */lbr_callstack_stats/lbr_fault; echo 1 >software/lbr_callstack")
    assert listing.stdout.split() == [f"{pmu}/lbr_callstack:0" for pmu in (*cores, "software")]
    for pmu in cores:
        assert (machine.run(f"ls {PMUS}/{pmu}/lbr_callstack_stats").stdout
                == machine.run(f"ls {STATS}").stdout)


def with_silent_hook(machine, site):
    """A copy of the module in which the hook on `site` is placed, but never fires."""
    copy = machine.new_file("lbr_callstack.ko")
    image, name = machine.module.read_bytes(), f"{site}\0".encode()
    assert name in image
    copy.write_bytes(image.replace(name, b"kernel_halt".ljust(len(name), b"\0")))
    return copy


@pytest.mark.model
@pytest.mark.parametrize("site", ["perf_callchain_user", "security_inode_free", *(
    pytest.param(site, marks=pytest.mark.matrix) for site in (
        "get_perf_callchain", "security_perf_event_alloc", "security_perf_event_free",
        "perf_swevent_init", "perf_event_mmap"))])
@pytest.mark.slow
def test_a_silent_hook_is_refused(machine, site):
    assert machine.run(f"insmod {with_silent_hook(machine, site)}", check=False).status
    [line] = own_lines(machine)
    assert "self-test: the hook on kernel_halt() does not fire" in line
    assert not files_left(machine)


@pytest.mark.model
@pytest.mark.parametrize("site", ["intel_pmu_lbr_add", *(
    pytest.param(site, marks=pytest.mark.matrix)
    for site in ("intel_pmu_lbr_del", "x86_pmu_hw_config"))])
@pytest.mark.slow
def test_a_silent_driver_hook_costs_the_lbr(machine, site):
    machine.run(f"insmod {with_silent_hook(machine, site)}")
    [line] = own_lines(machine)
    assert "self-test: the hook on kernel_halt() does not fire" in line
    assert machine.stats()["depth"] == 0
    assert "intel_pmu_lbr" not in machine.run("cat /sys/kernel/tracing/enabled_functions").stdout


@pytest.mark.slow
def test_a_skipped_self_test_is_reported(machine):
    with held_open(machine, BRANCHES, all_cpus=True):
        machine.load(fresh=True)
    [line] = own_lines(machine)
    assert line.endswith("its self-test was skipped") and machine.stats()["depth"]


@pytest.mark.parametrize("major, minor, refused", [(4, 18, True), (5, 9, True), (5, 10, False)])
def test_an_old_kernel_is_named_as_the_cause(major, minor, refused):
    said = subprocess.run(["make", "-f", TOP / "Kbuild", f"VERSION={major}", f"PATCHLEVEL={minor}"],
                          text=True, capture_output=True).stderr
    assert ("lbr_callstack needs Linux 5.10 or later" in said) == refused


@pytest.mark.cpus(*DEPTHS)
def test_every_kind_of_core_gives_whole_stacks(machine, figures):
    machine.load(tables=False)
    assert machine.stats()["depth"] == DEPTHS[machine.cpu], machine.stats()["lbr_fault"]
    for cpu, pmu in enumerate(["cpu_core", "cpu_atom"] if machine.cpu == "alderlake" else ["cpu"]):
        event = sampler.event(type=int(machine.run(f"cat {PMUS}/{pmu}/type").stdout), config=0xc0)
        recording = sampler.record(machine, f"taskset -c {cpu} {machine.program('nested')}", event)
        verdict = judge.against_graph(recording.select(comm="nested"), judge.path("work", "main"))
        figures(pmu, verdict).require(complete=99)


@pytest.mark.model
@pytest.mark.parametrize("busy", [
    pytest.param(False, id="idle", marks=[pytest.mark.on("6.12/skylake"), pytest.mark.slow]),
    pytest.param(True, id="recording", marks=pytest.mark.on("6.12/sapphirerapids", "7.3/skylake"))])
def test_unloading_leaves_the_machine_as_it_was(machine, busy):
    def state():
        arch = machine.has_architectural_lbr
        msrs = (DEBUGCTL, ARCH_CTL, ARCH_DEPTH) if arch else (DEBUGCTL, SELECT)
        return ({hex(msr): machine.read_msr(msr) for msr in msrs}, files_left(machine),
                machine.run("cat /sys/kernel/tracing/enabled_functions").stdout)

    # The self-test opens such an event, and the driver leaves its settings behind.
    sampler.record(machine, "true", BRANCHES, all_cpus=True)
    before = state()
    machine.load()
    recorder = machine.start(sampler.command_line(
        machine, machine.new_file("data"), "sh -c 'echo ready; exec sleep inf'", all_cpus=True))
    recorder.wait_for_output("ready")
    assert state()[0] != before[0]
    if not busy:
        recorder.signal(SIGTERM)
        recorder.wait(check=False)
    machine.unload()
    assert state() == before


def test_a_recording_outlives_the_module(machine, figures):
    machine.load()
    nested, output = machine.program("nested"), machine.new_file("data")
    machine.run(sampler.command_line(machine, output,
                                     f"sh -c '{nested}; rmmod lbr_callstack; {nested}'"))
    recording = Recording(output)
    first, second = dict.fromkeys(sample.pid for sample in recording.select(comm="nested"))
    stacks = judge.path("work", "main")
    figures("loaded", judge.against_graph(recording.select(pid=first), stacks)).require(complete=99)
    assert judge.against_graph(recording.select(pid=second), stacks).complete == 0


def test_modinfo_describes_the_module(machine):
    fields = re.findall(r"^(\w+): *(.*)$", run("/sbin/modinfo", machine.module), re.M)
    assert dict(fields)["license"].startswith("GPL")
    assert dict(fields)["description"] and re.fullmatch(r"\d+(\.\d+)+", dict(fields)["version"])
    parameters = [value for name, value in fields if name == "parm"]
    assert parameters and all(re.fullmatch(r"\w+:.+ \(\w+\)", text) for text in parameters)
