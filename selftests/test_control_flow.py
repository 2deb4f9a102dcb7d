# SPDX-License-Identifier: GPL-2.0
"""Stacks stay right when control flow is not plain calls and returns.

harness/cases.py lists the cases. A test runs a group of them, and reports each one that fails.
"""

import dataclasses
import warnings
from collections import Counter

import pytest

from harness import cases, elf
from testbed import kernels

MAX_WRONG = 1
MAX_WRONG_WITH_TABLES = 0.1
# Two runs do not sample the same instructions.
RUN_TO_RUN = 1
# The most kernel instructions in one interrupt, of which the stock kernel takes under 10,000.
WORK_CEILING = 100_000
# Only a table has the rule of a landing pad, which no path leads to and none returns from.
LANDING_PADS = {"throw_dead_frames"}
WORST_NMI = 0x105  # the PMU model's counter; reading resets it


def check_each(machine, group, check):
    failures = []
    for case in group:
        if case.twin and machine.cpu == "hardware":
            warnings.warn(f"skipped {case.name}, which needs a DWARF twin")
            continue
        try:
            check(case)
        except AssertionError as failure:
            failures.append(f"{case.name}: {failure}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


def check_case(machine, figures, case, depth):
    samples = cases.record(machine, case)
    verdict = figures(case.name, cases.verdict(case, samples))
    complete, callers = depth < 32 and case.on_16_records or (case.complete, 1)
    verdict.require(complete=complete, callers=callers, wrong=MAX_WRONG)
    if case.landing:
        since = figures(f"{case.name}, calls since", cases.verdict_since_landing(case, samples))
        # A context switch loses the targets of indirect calls, which can cut a single chain.
        since.require(complete=99, wrong=MAX_WRONG)
    return verdict


@pytest.mark.parametrize("group", [
    pytest.param("exits", marks=pytest.mark.on("6.12/haswell", "6.12/skylake")),
    pytest.param("signals", marks=pytest.mark.on("6.12/haswell", "6.12/skylake", "7.3/skylake")),
    pytest.param("frames", marks=pytest.mark.on("6.12/haswell", "6.12/skylake")),
    "tasks", "calls", pytest.param("mixed", marks=pytest.mark.slow)])
def test_cases_from_the_lbr_alone(machine, figures, group):
    machine.load(tables=False)
    depth = machine.stats()["depth"]
    check_each(machine, cases.GROUPS[group], lambda case: check_case(machine, figures, case, depth))


@pytest.mark.parametrize("group", [pytest.param("exits", marks=pytest.mark.slow), "tasks",
                                   "frames"])
def test_cases_without_tables(machine, figures, group):
    def check(case):
        figures(case.name, cases.verdict(case, cases.record(machine, case))).require(
            complete=0 if case.name in LANDING_PADS else 95, callers=1, wrong=MAX_WRONG)

    machine.load(tables=False, code=True)
    check_each(machine, cases.GROUPS[group], check)


def is_between_stacks(leaf):
    """glibc's swapcontext() has wrong CFI from where it loads %rsp until it pushes an address."""
    if not leaf.symbol.endswith("swapcontext"):
        return False
    libc = elf.read(leaf.file)
    done = [text for address, text in libc.instructions("swapcontext").items()
            if address < libc.address(leaf.address)]
    return (any(text.endswith(",%rsp") for text in done)
            and not any(text.startswith("push") for text in done))


@pytest.mark.parametrize("group", [
    pytest.param("frames", marks=pytest.mark.on("6.12/haswell", "6.12/skylake")),
    *(group for group in cases.GROUPS if group not in ("frames", "hostile"))])
def test_cases_with_tables(machine, figures, group):
    def check(case):
        before = machine.stats()["rules_contradicted"]
        samples = cases.record(machine, case)
        verdict = figures(case.name, cases.verdict(case, samples))
        verdict.require(complete=99, wrong=MAX_WRONG_WITH_TABLES)
        # The stale records that a jump or a switch of fibers leaves are no evidence against a rule.
        if group in ("exits", "tasks"):
            wrong = sum(is_between_stacks(leaf) for sample in samples for leaf in sample.frames[:1])
            assert machine.stats()["rules_contradicted"] - before <= wrong, (
                "a good rule was condemned")

    machine.load()
    check_each(machine, cases.GROUPS[group], check)


@pytest.mark.slow
def test_frame_pointers_are_never_worse_off(machine, figures):
    def check(case):
        # With no code read, a frame that has neither a record nor a link yet loses its caller, as
        # in the stock walk. That is 0.5% of these samples, so the limit needs many of them.
        if case is cases.PUSHED_RETURNS:
            case = dataclasses.replace(case, event={"period": 10_007})
        machine.switch(False)
        stock = cases.cut_after(cases.record(machine, case), case.through)
        off = figures(f"{case.name}, off", cases.verdict(case, stock))
        machine.switch(True)
        figures(case.name, cases.verdict(case, cases.record(machine, case))).require(
            complete=off.complete_percent - RUN_TO_RUN, callers=0.9 * off.mean_callers,
            wrong=MAX_WRONG)

    machine.load(tables=False)
    check_each(machine, cases.GROUPS["frame_pointers"], check)


@pytest.mark.parametrize("case", [cases.PUSHED_RETURNS, cases.INTERPRETER_CALLS],
                         ids=lambda case: case.name)
def test_a_function_entered_by_a_jump_keeps_its_caller(machine, figures, tables, case):
    """It has no record, and no link at its start and end. Few samples fall there: take many."""
    case = dataclasses.replace(case, event={"period": 10_007})
    machine.load(tables=tables, code=True)
    # The first sample may lack the steps for all of its frames.
    figures(case.name, cases.verdict(case, cases.record(machine, case))).require(complete=99.9,
                                                                                 wrong=0)


@pytest.mark.model
@pytest.mark.on("6.12/skylake", "6.12/haswell")
@pytest.mark.parametrize("tables", [pytest.param(False, marks=pytest.mark.slow), True],
                         ids=["lbr", "tables"])
def test_hostile_stacks_give_short_chains_for_bounded_work(machine, figures, record_property,
                                                           tables):
    def chains_built():
        return sum(count for name, count in machine.stats().items() if name.startswith("chains_"))

    def worst_interrupt():
        return int(machine.run(f"{probe} 0 cost {WORST_NMI}").stdout, 0)

    def check(case):
        before = chains_built()
        worst_interrupt()
        samples = cases.record(machine, case)
        worst = worst_interrupt()
        record_property("figure", f"{machine.cpu} {case.name}, tables={tables:d}: "
                                  f"at most {worst} kernel instructions")
        verdict = figures(case.name, cases.verdict(case, samples))
        assert chains_built() - before >= len(samples)
        assert verdict.wrong_percent <= (MAX_WRONG_WITH_TABLES if tables else MAX_WRONG), (
            f"{verdict}\n{verdict.faults.most_common(3)}")
        # KASAN checks each access, so the debug kernel only shows that none is bad.
        assert worst and (worst <= WORK_CEILING or machine.kernel == "debug")
        if case.complete:
            verdict.require(complete=case.complete)
        if case.landing:
            # With the LBR alone, one sample in 32 trusts the records again. It spends its steps on
            # searching for the stale ones, and ends short.
            cases.verdict_since_landing(case, samples).require(complete=100 if tables else 95,
                                                               wrong=0)

    probe = machine.program("model_probe", "-static", "-mno-red-zone", "-Wno-unused-parameter")
    machine.load(tables=tables)
    machine.run("[ -e /dev/cpu/0/msr ] || modprobe msr")
    # When the host holds up a guest, the kernel warns of a slow NMI from within that NMI.
    machine.set("/sys/kernel/debug/x86/nmi_longest_ns", 10**12)
    # Goroutines are the dearest of the ordinary cases.
    group = [*cases.GROUPS["hostile"], cases.GOROUTINES, cases.RESIDENTS]
    # The debug kernel's own frames are so many that perf has no room for the deep user stack.
    check_each(machine, [case for case in group if machine.kernel != "debug"
                         or case.event.get("exclude_kernel", 1)], check)


@pytest.mark.model
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.12/skylake")
def test_device_memory_is_not_read(machine, tables):
    def callers():
        case = cases.Case("device", "flow_hostile", "device_stack", rounds=3000)
        return {sample.symbols[1:] for sample in cases.record(machine, case)
                if sample.symbols[0] == "astray"}

    machine.load(tables=tables)
    # The code tells where the true stack is. The device's memory holds a frame of main().
    assert {names[:1] for names in callers()} <= {(), ("device_stack",)}
    machine.switch(False)
    assert ("main",) in callers()


@pytest.mark.model
@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.12/skylake")
def test_a_device_in_the_place_of_generated_code_is_not_read(machine):
    machine.load()
    samples = cases.record(machine, cases.Case("device", "flow_hostile", "device_code"))
    # The device's memory holds the same code, so a chain that gets past it has read it.
    passed = Counter((sample.symbols[0], "device_code" in sample.symbols) for sample in samples)
    assert passed["work_leaf", True] > 20
    for leaf in "mapped_leaf", "moved_leaf":
        assert passed[leaf, False] > 10 and not passed[leaf, True]


@pytest.mark.matrix
@pytest.mark.on("6.12/skylake")
def test_a_million_signals_cost_no_frames(machine, figures):
    machine.load(tables=False)
    case = dataclasses.replace(cases.STORM, rounds=1_000_000)
    after = [sample for sample in cases.record(machine, case)
             if sample.symbols[0].startswith("work_")]
    figures("afterwards", cases.verdict(case, after)).require(complete=100)


@pytest.mark.matrix
@pytest.mark.cpus("skylake,zero-calls=drop")
def test_zero_length_calls_that_leave_no_record(machine, figures):
    machine.load(tables=False)
    check_case(machine, figures, dataclasses.replace(cases.ZERO_LENGTH, complete=95), 32)
