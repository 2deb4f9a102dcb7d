# SPDX-License-Identifier: GPL-2.0
"""Conformance of the emulated PMU, with no module loaded.

The judges are the in-tree driver, which was written for real parts, DWARF unwinding and objdump.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pytest

from harness import judge, perf, sampler
from harness.machine import PMUS
from testbed import TestbedError, qemu
from testbed.process import run

pytestmark = pytest.mark.model

BOOT_LINES = {
    "ivybridge": "PEBS fmt1+, IvyBridge events, 16-deep LBR",
    "haswell": "PEBS fmt2+, Haswell events, 16-deep LBR",
    "skylake": "PEBS fmt3+, Skylake events, 32-deep LBR",
    "goldmont": "PEBS fmt3+, Goldmont events, 32-deep LBR",
    "tremont": "PEBS fmt4+-baseline, Tremont events, 32-deep LBR",
    "sapphirerapids": "Architectural LBR, PEBS fmt4+-baseline, Sapphire Rapids events, 32-deep LBR",
    "alderlake": "Architectural LBR, PEBS fmt4+-baseline, Alderlake Hybrid events, 32-deep LBR",
    "amd": "software events only",
    "skylake,pmu=off": "software events only",
    "skylake,lbr=absent": "Skylake events, full-width counters",
    "skylake,lbr=deaf": "Skylake events, full-width counters",
}
MAIN_PARTS = ("haswell", "skylake", "sapphirerapids")
CALL_STACK_PARTS = (*MAIN_PARTS, "goldmont", "tremont", "alderlake")
# The other side of every two-way option, in one boot.
CONTRARY = ("sapphirerapids,hypervisor=off,skid=0,zero-calls=drop,idle-clears=off,db-clears=off,"
            "freeze=overflow")

PMC0, EVENT_SELECT0, STATUS, STATUS_RESET = 0xc1, 0x186, 0x38e, 0x390
DEBUGCTL, SELECT, TOS, FROM, TO, INFO = 0x1d9, 0x1c8, 0x1c9, 0x680, 0x6c0, 0xdc0
ARCH_CTL, ARCH_DEPTH, ARCH_FROM, ARCH_TO, ARCH_INFO = 0x14ce, 0x14cf, 0x1500, 0x1600, 0x1200
ADDRESS = 2**48 - 1
KERNEL_ADDRESS = 0xffffffff81000000
FAULT = "fault"
READS, WRITES, KERNEL, USER, PMIS, WORST_NMI, WORST_NMI_ACCESSES, IN_NMI = range(8)
ALL_CPUS = 0x100


class Instruction(NamedTuple):
    function: str
    kind: str | None  # perf's name for the branch type
    target: int | None
    following: int


def disassemble(program):
    """The program's instructions by address."""
    code = {}
    for line in run("objdump", "--disassemble", "--wide", program).splitlines():
        if label := re.fullmatch(r"\w+ <(.*)>:", line):
            function = label[1]
        elif match := re.match(r" *(\w+):\t([\w ]+)\t(?:bnd |notrack )?(\w+) *(\S*)", line):
            address, mnemonic, operand = int(match[1], 16), match[3], match[4]
            indirect = operand.startswith("*")
            kind = {"call": "IND_CALL" if indirect else "CALL", "ret": "RET",
                    "jmp": "IND" if indirect else "UNCOND"}.get(
                        mnemonic, "COND" if mnemonic.startswith("j") else None)
            target = int(operand, 16) if kind in ("CALL", "UNCOND", "COND") else None
            code[address] = Instruction(function, kind, target, address + len(match[2].split()))
    return code


def can_follow(instruction, address):
    if instruction.kind in ("RET", "IND", "IND_CALL"):
        return True
    return address == instruction.target or (address == instruction.following
                                             and instruction.kind in (None, "COND"))


def workload(machine, *flags):
    return machine.program("model_calls", "-no-pie", *flags)


def probe(machine, *steps, cpu=1):
    """Run model_probe.c with steps such as ("read", TOS), and return what each gave."""
    words = " ".join(str(word) for step in steps for word in step)
    program = machine.program("model_probe", "-static", "-mno-red-zone", "-Wno-unused-parameter")
    output = machine.run("[ -e /dev/cpu/0/msr ] || modprobe msr\n"
                         "echo on >/sys/module/msr/parameters/allow_writes\n"
                         f"{program} {cpu} {words}").stdout
    return [word if word == FAULT else int(word, 16) for word in output.split()]


class Lbr(NamedTuple):
    control: int
    call_stack: int  # the control value that, after `prepare`, records the user's call stack
    prepare: list
    first: int
    depth: int

    def entries(self):
        return [("read", self.first + i) for i in range(self.depth)]


def lbr_of(machine):
    if machine.cpu.startswith(("sapphirerapids", "alderlake")):
        lbr = Lbr(ARCH_CTL, 0x38000d, [("write", ARCH_DEPTH, 32)], ARCH_FROM, 32)
    else:
        depth = 16 if machine.cpu == "haswell" else 32
        wipe = [("write", FROM + i, 0) for i in range(depth)]
        lbr = Lbr(DEBUGCTL, 1, [*wipe, ("write", SELECT, 0x3c5)], FROM, depth)
    return lbr


@pytest.mark.parametrize("cpu, message", [
    ("pentium", "unknown CPU 'pentium'.*haswell"),
    ("skylake,skids=1", "unknown CPU option 'skids'.*skid"),
    ("skylake,skid=-1", "takes a number"),
    ("skylake,lbr", "takes present or absent or deaf"),
    ("skylake,thread=multi", "needs 'pmu=off'"),
])
def test_bad_cpu_is_explained(cpu, message):
    with pytest.raises(TestbedError, match=message):
        qemu.arguments(cpu)


@pytest.mark.cpus(*BOOT_LINES)
def test_driver_detects_the_part(machine):
    [line] = [line for line in machine.log(whole=True) if "Performance Events:" in line]
    # Kernels differ in the order.
    for finding in BOOT_LINES[machine.cpu].split(", "):
        assert finding in line
    assert ("LBR" in line) == ("LBR" in BOOT_LINES[machine.cpu])


@pytest.mark.cpus("skylake", CONTRARY)
def test_hypervisor_bit(machine):
    flags = machine.run("grep ^flags /proc/cpuinfo").stdout.split()
    assert ("hypervisor" in flags) == (machine.cpu != CONTRARY)


def up_to_start(sample):
    """Without XSAVES the driver saves no end mark, and restores old records below the oldest."""
    return replace(sample, frames=sample.frames[:(*sample.symbols, "_start").index("_start") + 1])


@pytest.mark.cpus(*CALL_STACK_PARTS)
def test_stock_call_stacks_match_dwarf(machine, figures):
    hybrid = machine.cpu == "alderlake"
    for cpu, pmu in enumerate(["cpu_core", "cpu_atom"] if hybrid else ["cpu"]):
        event = {"type": int(machine.run(f"cat {PMUS}/{pmu}/type").stdout), "config": 0xc0}
        command = sampler.command_line(
            machine, output := machine.new_file("data"), f"{workload(machine)} 200000",
            sampler.event("dwarf", dwarf=1, exclude_callchain_user=1, **event),
            sampler.event("lbr", branch=sampler.Branch.CALL_GRAPH_LBR, **event))
        machine.run(f"taskset -c {cpu} {command}")
        samples = perf.Recording(output).samples
        if lbr_of(machine).control == ARCH_CTL:
            samples = list(map(up_to_start, samples))
        figures(pmu, judge.against_dwarf(samples, "lbr")).require(complete=99, wrong=0.5)


@pytest.mark.cpus("skylake")
def test_stock_perf_call_stacks_match_dwarf(machine, figures):
    recording = perf.record_twins(machine, f"{workload(machine)} 200000", "lbr")
    figures("lbr", judge.against_dwarf(recording.samples, "lbr")).require(complete=99)


@pytest.mark.cpus(*MAIN_PARTS)
def test_twins_stay_together_and_land_on_every_instruction(machine):
    program = workload(machine)
    job = f"taskset -c 0 {program} 200000 100"
    recording = sampler.record(machine, f"sh -c '{job} & {job}; wait'",
                               sampler.event("one", period=10007),
                               sampler.event("other", period=10007))
    one, other = ([(sample.tid, sample.ip) for sample in recording.select(event=name)
                   if sample.comm == "model_calls"] for name in ("one", "other"))
    assert len(one) > 2000 and one == other

    code = disassemble(program)
    hit = {ip for _, ip in one}
    for function in "tail_call", "indirect", "library":
        body = [address for address in code if code[address].function == function]
        end = next(address for address in body if code[address].kind in ("RET", "UNCOND"))
        assert {address for address in body if address <= end} <= hit, function
    assert any(code[ip].function == "rand_r@plt" for ip in hit & code.keys())


def branch_stacks(machine, program, kinds):
    """Each sample's branches as (from, to, predicted, type), newest first."""
    recording = perf.record(machine, f"-j {kinds},u,save_type -e instructions:u -c {perf.PERIOD}",
                            f"{program} 200000")
    return [[(int(source, 16), int(target, 16), flag, kind) for source, target, flag, kind
             in re.findall(r"0x(\w+)/0x(\w+)/(.)/././\d+/(\w*)", line)]
            for line in recording.perf("script", "-F", "brstack").splitlines()]


@pytest.mark.cpus(*MAIN_PARTS, "ivybridge", "goldmont")
def test_branch_records_match_the_code(machine):
    program = workload(machine)
    code = disassemble(program)
    kinds, flags = Counter(), Counter()
    for stack in branch_stacks(machine, program, "any"):
        for (source, target, flag, kind), older in zip(stack, stack[1:]):
            if source not in code or older[1] not in code:
                continue
            assert kind == code[source].kind and code[source].target in (None, target)
            # No branch is missing: the code runs straight from the older one to this one.
            address = older[1]
            while address != source:
                assert code[address].kind in (None, "COND")
                address = code[address].following
            kinds[kind] += 1
            flags[flag] += 1
    assert kinds.keys() == {"COND", "UNCOND", "IND", "CALL", "IND_CALL", "RET"}
    assert flags["P"] > flags["M"] > 100


@pytest.mark.cpus("skylake", "sapphirerapids")
def test_filter_on_a_32_bit_program(machine):
    program = workload(machine, "-m32")
    code = disassemble(program)
    stacks = [stack for stack in branch_stacks(machine, program, "ind_call,any_ret")
              if stack and stack[0][0] in code]
    # The driver filters too, so only full stacks show that the model did.
    assert sum(len(stack) == 32 for stack in stacks) > 100
    assert {code[source].kind for stack in stacks for source, *_ in stack
            if source in code} == {"IND_CALL", "RET"}


@pytest.mark.cpus("skylake", "sapphirerapids")
def test_far_branches_and_ring_filter(machine):
    lbr = lbr_of(machine)
    arch = lbr.control == ARCH_CTL
    far_to_user = [("write", ARCH_CTL, 0x400005)] if arch else [("write", SELECT, 0xfd),
                                                                ("write", DEBUGCTL, 1)]
    targets = [("read", (ARCH_TO if arch else TO) + i) for i in range(lbr.depth)]
    results = probe(machine, *far_to_user, *[("read", STATUS)] * lbr.depth,
                    ("write", lbr.control, 0), *lbr.entries(), *targets)
    sources, targets = results[-2 * lbr.depth:-lbr.depth], results[-lbr.depth:]
    assert all(0 < target < 2**47 for target in targets)
    assert all((source == 2**64 - 1) == arch and source >= 2**63 for source in sources)


def addresses(machine, *events, rounds=200000):
    """The sampled addresses of the events, side by side."""
    recording = sampler.record(machine, f"{workload(machine)} {rounds}",
                               *(sampler.event(f"e{i}", **event) for i, event in enumerate(events)))
    columns = [[sample.ip for sample in recording.select(event=f"e{i}")]
               for i in range(len(events))]
    assert len(columns[0]) > 100
    return list(zip(*columns, strict=True))


@pytest.mark.cpus(*MAIN_PARTS, "tremont")
def test_pebs_gives_the_call_and_its_target(machine):
    code = disassemble(workload(machine))
    calls = {"type": 4, "config": 0xf9c4 if machine.cpu == "tremont" else 0x02c4, "period": 5003}
    pairs = [(call, target) for call, target
             in addresses(machine, {**calls, "precise": 2}, {**calls, "precise": 1})
             if call in code]
    assert {code[call].kind for call, _ in pairs} == {"CALL", "IND_CALL"}
    assert all(can_follow(code[call], target) for call, target in pairs)


@pytest.mark.cpus(*MAIN_PARTS, CONTRARY)
def test_interrupt_skids_past_the_pebs_record(machine):
    code = disassemble(workload(machine))
    rows = [row for row in addresses(machine, {"precise": 2}, {"precise": 1}, {})
            if row[0] in code]
    assert all(can_follow(code[eventing], following) for eventing, following, _ in rows)
    skidded = sum(following != interrupted for _, following, interrupted in rows)
    assert skidded == 0 if machine.cpu == CONTRARY else skidded > len(rows) / 2


@pytest.mark.cpus(*MAIN_PARTS)
def test_default_event_is_precise(machine):
    samples = perf.record(machine, f"-g -c {perf.PERIOD}", f"{workload(machine)} 3000000").raw
    assert len(samples) > 100 and all(sample.precise for sample in samples)


@pytest.mark.cpus("skylake")
def test_branch_trace_store_misses_nothing(machine):
    program = workload(machine, "-static")
    code = disassemble(program)
    recording = perf.record(machine, "-e branches:u -c 1 -d --mmap-pages 4M", f"{program} 500")
    branches = re.findall(r"(\w+) => +(\w+)", recording.perf("script", "-F", "ip,addr"))
    entered = Counter(code[int(target, 16)].function for source, target in branches
                      if int(source, 16) in code and code[int(source, 16)].kind == "IND_CALL")
    assert entered["library"] == entered["tail_call"] == 250


# Each write, and whether it must fault.
WRITES_BY_PART = {
    "ivybridge": [(SELECT, 0x1c5, False), (SELECT, 0x3c5, True)],
    "haswell": [
        (FROM + 15, 0x1000, False), (FROM + 16, 0, True), (INFO, 0, True), (ARCH_CTL, 0, True),
        (TOS, 15, False), (TOS, 16, True), (SELECT, 0x400, True), (DEBUGCTL, 1 << 20, True),
        (FROM, 1 << 63 | 0x1000, False), (FROM, 1 << 61, True), (TO, 1 << 63, True),
        (FROM, KERNEL_ADDRESS, False), (FROM, KERNEL_ADDRESS & ~(3 << 61), True)],
    "skylake": [
        (FROM + 31, 0x1000, False), (FROM + 32, 0, True), (FROM, 1 << 63 | 0x1000, True),
        (INFO, 1 << 63 | 0xffff, False), (INFO, 1 << 16, True), (ARCH_DEPTH, 32, True),
        (EVENT_SELECT0 + 4, 0, True), (STATUS, 0, True)],
    "goldmont": [(TO, 0x1234 << 48 | 0x1000, False), (INFO, 0, True)],
    "tremont": [(INFO, 1 << 63, False), (INFO, 1 << 62, True)],
    "sapphirerapids": [
        (SELECT, 0, True), (TOS, 0, True), (FROM, 0, True), (ARCH_CTL, 1 << 4, True),
        (ARCH_DEPTH, 24, True), (ARCH_DEPTH, 8, False), (ARCH_FROM + 8, 0, True),
        (ARCH_DEPTH, 32, False), (ARCH_FROM + 31, 0x1000, False), (ARCH_TO, 1 << 50, True),
        (ARCH_INFO, 1 << 20, True)],
    "skylake,lbr=absent": [(SELECT, 0, True), (TOS, 0, True), (FROM, 0, True)],
}


@pytest.mark.cpus(*WRITES_BY_PART)
def test_bad_writes_fault(machine):
    writes = WRITES_BY_PART[machine.cpu]
    results = probe(machine, *(("write", msr, value) for msr, value, _ in writes))
    assert results == [FAULT if faults else value for _, value, faults in writes]


@pytest.mark.cpus("haswell", "skylake")
def test_an_unfiltered_lbr_fills_the_bank_that_does_not_fault(machine):
    """Software that knows no model numbers tries the Core 2's addresses first."""
    source, target = (FROM, TO) if probe(machine, ("write", 0x40, 0)) == [FAULT] else (0x40, 0x60)
    lbr = lbr_of(machine)
    reads = [("read", bank + i) for bank in (source, target) for i in range(lbr.depth)]
    entries = probe(machine, *lbr.prepare, ("write", SELECT, 0), ("write", DEBUGCTL, 1),
                    ("write", DEBUGCTL, 0), *reads)[-len(reads):]
    assert all(entries)


@pytest.mark.cpus("skylake", "skylake,host-resets=on,boots-recording=on")
def test_a_host_resets_an_lbr_that_is_off(machine):
    def after_a_while(debugctl):
        return probe(machine, ("write", SELECT, 0x3c5), ("write", DEBUGCTL, debugctl),
                     ("spin", 100_000), ("read", SELECT), ("write", DEBUGCTL, 0))[3]

    assert after_a_while(1) == 0x3c5
    assert after_a_while(0) == (0 if "host-resets" in machine.cpu else 0x3c5)


@pytest.mark.cpus("skylake", "skylake,lbr=deaf")
def test_deaf_registers_read_zero(machine):
    results = probe(machine, ("write", SELECT, 0x3c5), ("read", SELECT))
    assert results == [0x3c5, 0 if "deaf" in machine.cpu else 0x3c5]


@pytest.mark.cpus(*MAIN_PARTS, CONTRARY)
def test_debug_exception_stops_recording(machine):
    lbr = lbr_of(machine)
    *_, before, _, after, _ = probe(
        machine, *lbr.prepare, ("write", lbr.control, lbr.call_stack), ("read", lbr.control),
        ("step",), ("read", lbr.control), ("write", lbr.control, 0))
    assert (before & 1, after & 1) == (1, machine.cpu == CONTRARY)


@pytest.mark.cpus(*MAIN_PARTS, CONTRARY)
def test_idle_clears_the_entries(machine):
    entry = lbr_of(machine).first + 3
    _, before, _, after = probe(machine, ("write", entry, 0x1000), ("read", entry), ("sleep",),
                                ("read", entry))
    assert (before, after) == (0x1000, 0x1000 if machine.cpu == CONTRARY else 0)


@pytest.mark.cpus(*MAIN_PARTS, CONTRARY)
@pytest.mark.parametrize("call", ["faulting-call", "zero-call"])
def test_a_call_is_recorded_once(machine, call):
    lbr = lbr_of(machine)
    address, *entries = probe(machine, *lbr.prepare, (call, lbr.control, lbr.call_stack),
                              *lbr.entries())[len(lbr.prepare):]
    dropped = call == "zero-call" and machine.cpu == CONTRARY
    assert [entry & ADDRESS for entry in entries if entry] == ([] if dropped else [address])


@pytest.mark.cpus(*MAIN_PARTS, CONTRARY)
def test_freeze_hides_the_skid(machine):
    """With the LBR frozen at the overflow, its newest record is the branch that overflowed."""
    code = disassemble(workload(machine))
    calls = sampler.event(type=4, config=0x02c4, period=5003,
                          branch=sampler.Branch.USER | sampler.Branch.ANY)
    samples = sampler.record(machine, f"{workload(machine)} 200000", calls).raw
    newest = [code[sample.branches[0][0]].kind for sample in samples
              if sample.branches and sample.branches[0][0] in code]
    assert len(newest) > 100
    assert (set(newest) == {"CALL", "IND_CALL"}) == (machine.cpu != "sapphirerapids")


@pytest.mark.cpus("skylake", "sapphirerapids")
def test_init_resets_the_registers(machine):
    # The kernel itself writes neither when a CPU goes or comes.
    msr, value = (SELECT, 0x3c5) if machine.cpu == "skylake" else (ARCH_CTL, 0x38000c)
    assert probe(machine, ("write", msr, value), ("read", msr)) == [value, value]
    machine.run("cd /sys/devices/system/cpu/cpu1 && echo 0 >online && echo 1 >online")
    assert probe(machine, ("read", msr)) == [0]


@pytest.mark.cpus("skylake")
def test_counter_writes_and_rdpmc(machine):
    machine.set(f"{PMUS}/cpu/rdpmc", 2)
    results = probe(machine, ("write", PMC0, 0x80000000), ("rdpmc", 0),
                    ("write", 0x4c1, 0x123480000000), ("rdpmc", 0), ("write", 0x4c1, 1 << 48))
    assert results[1::2] == [0xffff80000000, 0x123480000000] and results[-1] == FAULT


@pytest.mark.cpus("skylake", "amd")
def test_instruction_cost_is_exact(machine):
    short, long = probe(machine, ("spin", 1000), ("spin", 50_001_000))
    assert long - short == 100_000_000


@pytest.mark.cpus("skylake")
def test_rep_string_counts_as_one_instruction(machine):
    short, long = probe(machine, ("repeat", 1), ("repeat", 1_000_000))
    assert short == long < 100


@pytest.mark.cpus("skylake")
def test_register_accesses_are_counted(machine):
    counts = [("cost", READS), ("cost", WRITES)]
    results = probe(machine, *counts, *[("read", TOS)] * 5, *[("write", FROM, 0)] * 3,
                    ("read", STATUS), *counts)
    assert (results[-2] - results[0], results[-1] - results[1]) == (5, 3)


@pytest.mark.cpus("skylake")
def test_interrupt_cost(machine):
    steps = [("cost", item | ALL_CPUS)
             for item in (PMIS, IN_NMI, KERNEL, WORST_NMI, WORST_NMI_ACCESSES, WORST_NMI)]
    before = probe(machine, *steps)
    event = sampler.event(branch=sampler.Branch.USER | sampler.Branch.ANY)
    samples = len(sampler.record(machine, f"{workload(machine)} 200000", event).raw)
    after = probe(machine, *steps)
    pmis, in_nmi, kernel = (new - old for new, old in zip(after[:3], before))
    worst, worst_accesses, worst_again = after[3:]
    assert pmis == samples > 100
    assert 1000 < in_nmi / pmis <= worst < in_nmi < kernel and worst_again == 0
    # The driver reads TOS, and FROM, TO and INFO of each entry.
    assert 1 + 3 * 32 <= worst_accesses < 110
