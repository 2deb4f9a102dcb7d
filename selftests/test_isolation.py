# SPDX-License-Identifier: GPL-2.0
"""Nobody's addresses reach anybody else, nobody gains a right, and memory is bounded."""

import pytest

from harness import judge, programs, sampler, scenes
from harness.lbrctl import AS_NOBODY
from harness.recording import CONTEXT_USER, Recording
from harness.sampler import Branch
from harness.scenes import HOMES, SILENT, STATS, held_open, linked_at, tracepoint, user_addresses
from testbed import kernels

BOTH_KINDS = pytest.mark.on("6.12/skylake", "6.12/sapphirerapids")
LBR = {"branch": Branch.CALL_GRAPH_LBR}
PARAMETERS = "/sys/module/lbr_callstack/parameters"
PARANOID = "/proc/sys/kernel/perf_event_paranoid"
# Indirect calls are so rare that records left in the LBR would stay for long.
RARE = sampler.event(branch=Branch.USER | 1 << 6, exclude_callchain_user=1)


def two_programs(machine):
    return [f"{machine.program('tasks', *linked_at(home))} {side}"
            for home, side in zip(HOMES, ("left", "right"))]


@pytest.mark.model
@pytest.mark.on("6.12/skylake")
@pytest.mark.slow
def test_a_heap_stays_below_the_other_home(machine):
    """Else a program's own junk would pass for the other's frames. The module is not loaded."""
    storm = machine.program("storm", *linked_at(HOMES[0]))
    command = f"sh -c 'for n in $(seq 20); do {storm} 1; done'"
    # Here rbp leads the kernel's own walk to a pointer into the heap.
    samples = sampler.record(machine, command, tracepoint("syscalls/sys_enter_clone3")).raw
    heap = [sample.part(CONTEXT_USER)[1] for sample in samples]
    assert HOMES[0].stop < max(heap) < HOMES[1].start


@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.12/skylake")
@pytest.mark.parametrize("tables", [pytest.param(False, marks=pytest.mark.slow), True],
                         ids=["lbr", "tables"])
def test_no_address_of_another_task(machine, tables):
    """Under KASAN these samples would leave no time for the programs. The soak checks it there."""
    machine.load(tables=tables)
    script = machine.new_file("script")
    script.write_text(scenes.in_turns(machine, *two_programs(machine)))
    calls = scenes.software_calls(machine)
    # These fire around the switch, and some of them on behalf of the other task.
    events = [sampler.event(period=20011, exclude_kernel=0, **LBR),
              sampler.event("switches", type=1, config=3, period=1, exclude_kernel=0, **calls),
              tracepoint("sched/sched_switch", **calls), tracepoint("sched/sched_wakeup", **calls)]
    samples = sampler.record(machine, f"sh {script}", *events, all_cpus=True).raw
    assert min(scenes.check_homes(samples).values()) > 2000


@BOTH_KINDS
@pytest.mark.smoke
def test_a_rival_finds_none_of_our_records(machine):
    machine.load()
    left, right = two_programs(machine)
    output = machine.new_file("data")
    with held_open(machine, SILENT, all_cpus=True):
        machine.run(scenes.in_turns(machine, sampler.command_line(machine, output, left, RARE),
                                    right))
    samples = Recording(output).raw
    assert len(samples) > 250
    assert not [address for sample in samples for address in user_addresses(sample)
                if address in HOMES[1]]


def test_no_kernel_address_after_a_rival_s(machine, figures):
    machine.load(tables=False)
    left, right = two_programs(machine)
    theirs, ours = machine.new_file("theirs"), machine.new_file("ours")
    kernel = sampler.event(branch=Branch.KERNEL | Branch.ANY, exclude_kernel=0,
                           exclude_callchain_user=1)
    machine.run(scenes.in_turns(machine, sampler.command_line(machine, theirs, left, kernel),
                                sampler.command_line(machine, ours, right, sampler.event(**LBR))))
    assert sum(sample.branches[0][0] >= 2**63 for sample in Recording(theirs).raw
               if sample.branches) > 10
    recording = Recording(ours)
    assert all(address in HOMES[1] for sample in recording.raw
               for address in user_addresses(sample))
    figures("ours", judge.against_graph(recording.samples, judge.path("right", "main"))).require(
        complete=99)


@pytest.mark.model
@BOTH_KINDS
def test_the_registers_are_left_empty(machine):
    machine.load()
    bases = (0x1500, 0x1600) if machine.has_architectural_lbr else (0x680, 0x6c0)
    probe = machine.program("model_probe", "-static", "-mno-red-zone", "-Wno-unused-parameter")
    depth = machine.stats()["depth"]
    reads = " ".join(f"read {base + n}" for base in bases for n in range(depth))

    def entries():
        return {int(word, 16) for word in machine.run(f"{probe} 1 {reads}").stdout.split()}

    machine.read_msr(0x1d9)
    # The model wipes the entries of an idle CPU.
    machine.start(f"exec taskset -c 1 {machine.program('nested')} forever").wait_for_output("ready")
    with held_open(machine, SILENT, all_cpus=True):
        assert len(entries()) > 1
        machine.switch(False)
        assert entries() == {0}
        machine.switch(True)
        assert len(entries()) > 1
    assert entries() == {0}


@pytest.mark.on("6.1/haswell", "6.12/skylake")
def test_no_address_from_before_an_exec(machine, tables):
    machine.load(tables=tables)
    old, new = (machine.program("storm", *linked_at(home)) for home in HOMES)
    calls = scenes.software_calls(machine)
    events = [sampler.event("faults", type=1, config=2, period=1, exclude_kernel=0, **calls),
              tracepoint("sched/sched_process_exec", **calls),
              tracepoint("raw_syscalls/sys_enter", **calls),
              tracepoint("raw_syscalls/sys_exit", **calls)]
    samples = sampler.record(machine, f"{old} 0 {new} 0", *events).raw
    start = next(n for n, sample in enumerate(samples) if sample.part(CONTEXT_USER)[:1]
                 and sample.part(CONTEXT_USER)[0] in HOMES[1])
    depths = [len(sample.calls if calls else sample.part(CONTEXT_USER)) for sample in samples]
    assert max(depths[:start]) >= 9 and max(depths[start:]) >= 3
    assert not [address for sample in samples[start:] for address in user_addresses(sample)
                if address in HOMES[0]]


def as_nobody(machine):
    """Runs the sampler as an ordinary user, from a directory with `nested` in it."""
    local = scenes.local_copy(machine, machine.program("sampler"), machine.program("nested"))

    def run(event, command="true", option=""):
        return machine.run(f"cd {local} && {AS_NOBODY} ./sampler -o data {option} "
                           f"-e {event},exclude_callchain_kernel -- {command} && "
                           f"cp data {machine.directory}", check=False)

    return run


def test_paranoia_denies_what_it_denied(machine):
    machine.load()
    run = as_nobody(machine)
    clock = {"type": 1, "config": 0}
    requests = [(sampler.event(**source, **fields), "true", option) for source in ({}, clock)
                for fields, option in (({}, ""), ({}, "-a"), (LBR, "-a"),
                                       ({**LBR, "exclude_kernel": 0}, ""),
                                       ({"branch": Branch.KERNEL | Branch.CALL_STACK}, ""))]
    skid = {"precise": 2, "branch": Branch.TYPE_SAVE}
    requests += [(sampler.event(**skid, exclude_kernel=0),),
                 (sampler.event(precise=2, branch=Branch.TYPE_SAVE | Branch.KERNEL),)]

    def allowed():
        return [request for request in requests if not run(*request).status]

    machine.set(PARANOID, 2)
    assert allowed() == [requests[0], requests[5]]
    # Debian's own level, and its default.
    machine.set(PARANOID, 3)
    assert allowed() == [] and run(sampler.event(**clock, **LBR)).status
    assert machine.stats()["armed"] == 0


def test_an_ordinary_user_gets_own_stacks_and_arms_no_other(machine, figures):
    machine.load()
    machine.set(PARANOID, 2)
    run = as_nobody(machine)
    assert run(SILENT, f"cat {STATS}/tasks").stdout == "1\n"
    assert "Permission denied" in run(SILENT, f"cat {STATS}/chains_lbr").stderr
    assert run(sampler.event(**LBR), "./nested").status == 0
    samples = Recording(machine.directory / "data").raw
    assert sum(len(sample.calls) >= 4 for sample in samples) > 0.99 * len(samples) > 250


def refused(machine, counter):
    """A task that cannot be armed keeps its frame pointers' chain, and `counter` says why."""
    before = machine.stats()
    tasks = machine.program("tasks", *programs.FRAME_POINTERS)
    samples = sampler.record(machine, f"{tasks} threads").samples
    after = machine.stats()
    assert after[counter] > before[counter]
    thread = [sample for sample in samples if sample.tid != sample.pid]
    assert after["fallback_unarmed"] - before["fallback_unarmed"] >= len(thread) > 250
    # Frame pointers end in the C library.
    assert sum(sample.symbols[-2:] == ("thread", "start_thread") for sample in thread) > 250
    return [sample for sample in samples if sample.tid == sample.pid]


def test_past_the_task_limit(machine):
    machine.load(tables=False)
    machine.set(f"{PARAMETERS}/max_tasks", 1)
    armed = refused(machine, "fallback_task_limit")
    judge.against_graph(armed, judge.path("first", "main")).require(complete=99)


@pytest.mark.kernels("debug")
def test_when_allocation_fails(machine):
    machine.load(tables=False)
    for name, value in ("cache-filter", 1), ("verbose", 0), ("times", -1), ("probability", 100):
        machine.set(f"/sys/kernel/debug/failslab/{name}", value)
    machine.set("/sys/kernel/slab/lbrcs_task/failslab", 1)
    refused(machine, "fallback_no_memory")


def test_ended_tasks_are_forgotten(machine):
    machine.load()
    with held_open(machine, SILENT, all_cpus=True):
        before = machine.stats()["tasks"]
        machine.run(f"{machine.program('storm')} 60")
        machine.run(scenes.until_stat("tasks", f"-le {before + 2}"))


@pytest.mark.matrix
@pytest.mark.model
def test_a_switch_costs_the_same_beside_110_000_threads(pool, pair, tmp_path, record_property):
    with scenes.own_machine(pool, pair, tmp_path, qemu_arguments=["-m", "6G"]) as (machine, _):
        machine.load()
        machine.run("cd /proc/sys/kernel && echo 200000 | tee pid_max threads-max; "
                    "echo -1 >sched_rt_runtime_us")
        with held_open(machine, SILENT, all_cpus=True):
            few, many = (int(machine.run(
                f"ulimit -p unlimited; {machine.program('switch_cost')} instructions {threads}",
                timeout=1500).stdout) / 2 for threads in (0, 110_000))
            stats = machine.stats()
    record_property("figure", f"instructions a switch: {few} alone, {many} beside 110,000 threads")
    assert stats["fallback_task_limit"] == stats["fallback_no_memory"] == 0
    assert many <= 1.03 * few
