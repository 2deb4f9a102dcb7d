# SPDX-License-Identifier: GPL-2.0
"""What a server's kernel does to memory cuts no stack whose pages are still in it."""

from signal import SIGTERM

import pytest

from harness import cases, judge, lbrctl, perf, roots, sampler, scenes
from testbed import kernels

pytestmark = pytest.mark.model

DEPTH = 60
EVENT = sampler.event(period=1_000_003)
MM = "/sys/kernel/mm"
TWO_SOCKETS = ["-smp", "2,sockets=2", *(word for n in range(2) for word in (
    "-object", f"memory-backend-ram,id=node{n},size=1G", "-numa", f"node,memdev=node{n},cpus={n}"))]

# What else happens meanwhile, and the line of /proc/vmstat that shows that it has.
ACTIONS = {
    "huge": ("", "thp_fault_alloc"),
    "migrate": ("", "pgmigrate_success"),
    "compact": ("echo 1 >/proc/sys/vm/compact_memory", "compact_migrate_scanned"),
    "merge": (f"echo 1 >{MM}/ksm/run", None),
    "drop-text": ("", None),
    "age": (f"echo y >{MM}/lru_gen/enabled; echo 20M >/sys/fs/cgroup/memory.reclaim; true",
            "pgscan_file"),
}


def vmstat(machine, name):
    return int(machine.run(f"grep -w {name} /proc/vmstat").stdout.split()[1])


def work(machine, action, seconds=2, depth=DEPTH):
    return f"{machine.program('server_stack')} {seconds} {depth} {action}"


def verdict(machine, command):
    samples = cases.capture(machine, command, [EVENT]).samples
    return judge.against_graph([sample for sample in samples if sample.symbols[:1] == ("spin",)],
                               [judge.stack("spin", *["descend"] * DEPTH, "thread")])


def balance(machine, figures):
    machine.run("echo 1 >/proc/sys/kernel/numa_balancing")
    # The first scan would come after a second of each thread's time.
    machine.run("cd /sys/kernel/debug/sched/numa_balancing && echo 0 >scan_delay_ms && "
                "echo 100 >scan_period_min_ms")
    for action in "none", "huge":
        before = vmstat(machine, "numa_pte_updates")
        figures(f"-g, {action}", verdict(machine, work(machine, action, 5))).require(
            complete=99, wrong=0)
        assert vmstat(machine, "numa_pte_updates") > before + DEPTH // 2

    before = vmstat(machine, "numa_pte_updates")
    samples = perf.record(machine, "--call-graph lbr -e instructions:u -c 1000003",
                          work(machine, "none", 5, 12)).samples
    in_threads = [sample for sample in samples if sample.tid != sample.pid]
    figures("--call-graph lbr", roots.judge_all(in_threads)).require(complete=99)
    assert vmstat(machine, "numa_pte_updates") > before + 6
    machine.run("echo 0 >/proc/sys/kernel/numa_balancing")


def act(machine, figures, action):
    meanwhile, counter = ACTIONS[action]
    before = counter and vmstat(machine, counter)
    job = machine.start(f"while sleep 0.5; do {meanwhile or ':'}; cat {MM}/ksm/pages_sharing; done")
    figures(action, verdict(machine, work(machine, action))).require(complete=99, wrong=0)
    job.signal(SIGTERM)
    shared = max(map(int, job.wait(check=False).stdout.split()))
    assert not counter or vmstat(machine, counter) > before, action
    assert action != "merge" or shared > DEPTH // 4


@pytest.mark.kernels("6.1", "6.12", "7.3")
@pytest.mark.on("6.12/skylake")
@pytest.mark.parametrize("actions", [
    pytest.param(None, id="numa-balancing"),
    pytest.param(ACTIONS, marks=pytest.mark.matrix, id="rest")])
@pytest.mark.slow
def test_two_nodes(pool, pair, tmp_path, figures, actions):
    """5.10 tunes NUMA balancing by other files, and the debug kernel has none."""
    with scenes.own_machine(pool, pair, tmp_path, qemu_arguments=TWO_SOCKETS) as (machine, _):
        machine.load()
        if not actions:
            balance(machine, figures)
            return
        machine.run("mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup")
        for action in actions:
            act(machine, figures, action)


@pytest.mark.kernels(*kernels.STOCK)  # the debug kernel has no swap
@pytest.mark.on("6.12/skylake")
def test_a_stack_in_swap_is_said_to_be(machine):
    machine.load()
    machine.run("{ [ -b /dev/ram1 ] || modprobe brd; } && mkswap /dev/ram1 && swapon /dev/ram1")
    machine.defer("swapoff /dev/ram1")
    record = sampler.command_line(machine, "/dev/null", work(machine, "swap"), EVENT)
    stacks = lbrctl.run(machine, record)["stacks"]
    assert stacks["cut"][0]["counter"] == "end_swapped" and "swap" in stacks["cut"][0]["advice"]
    assert stacks["cut"][0]["count"] > 0.7 * stacks["total"]


@pytest.mark.parametrize("all_cpus", [False, True], ids=["per-task", "system-wide"])
def test_an_event_for_the_kernel_alone_has_the_user_stack(machine, figures, all_cpus):
    machine.load()
    event = sampler.event(period=20_011, exclude_kernel=0, exclude_user=1)
    command = f"sh -c 'dd if=/dev/zero of=/dev/null count=8000; cat {scenes.STATS}/holder >holder'"
    machine.run("dd count=0")
    samples = sampler.record(machine, command, event, all_cpus=all_cpus).select(comm="dd")
    # Within execve(), the registers are still those of the program that is gone.
    calling = [sample for sample in samples if sample.frames and "libc" in sample.frames[0].file
               and "execve" not in sample.symbols[0]]
    figures("system calls", roots.judge_all(calling)).require(complete=99)
    assert (machine.directory / "holder").read_text() == "none\n"
    assert machine.stats()["fallback_unarmed"] == 0
