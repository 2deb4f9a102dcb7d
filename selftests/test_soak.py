# SPDX-License-Identifier: GPL-2.0
"""Everything at once, on the kernel with KASAN, lockdep and kmemleak.

The seed chooses what each actor does. How the actors interleave is up to the host.
"""

import os
import random
import re
from collections import Counter

import pytest

from harness import sampler, scenes
from harness.machine import MODULE
from harness.recording import Recording
from harness.sampler import Branch
from harness.scenes import BRANCHES, HOMES, STATS, SWITCH, linked_at, tracepoint

pytestmark = [pytest.mark.model, pytest.mark.kernels("debug")]

SEED = int(os.environ.get("SOAK_SEED", 1))
CPU1 = "/sys/devices/system/cpu/cpu1/online"
# With a fair share of a CPU, and programs that link libraries, one load would take minutes.
URGENT_SHELL = "nice -n -20 busybox sh"
TABLES = f"{MODULE}/parameters/tables"
KMEMLEAK = "/sys/kernel/debug/kmemleak"
LBR = {"branch": Branch.CALL_GRAPH_LBR}
CLOCK = {"type": 1, "config": 0, "period": 5_000_000}

CHAINS = [sampler.event(), sampler.event(precise=2), sampler.event(**CLOCK),
          tracepoint("sched/sched_switch"), sampler.event(period=1_000_003, exclude_kernel=0)]
# While one of these is open, rmmod is refused.
SERVED = [sampler.event(**LBR), sampler.event(**CLOCK, **LBR),
          sampler.event(precise=2, branch=Branch.USER | Branch.TYPE_SAVE)]


def forever(steps):
    """An actor that repeats `steps` until the file "stop" appears."""
    body = "".join(f"[ ! -e stop ] || exit 0\n{step}\n" for step in steps)
    return f"while :; do\n{body}done"


def pause(rng, longest):
    return f"sleep {rng.uniform(0, longest):.2f}"


def recorder(machine, rng, name, events, storms, longest_pause):
    return "n=0\n" + forever(
        sampler.command_line(machine, f"{name}-$((n += 1)).data", f"{rng.choice(storms)} 3", event,
                             all_cpus=rng.random() < 0.3) + f"; {pause(rng, longest_pause)}"
        for event in rng.choices(events, k=50))


def actors(machine, rng):
    storms = [machine.program("storm", *linked_at(home)) for home in HOMES]
    return {
        "chains": recorder(machine, rng, "chains", CHAINS, storms[:1], 0.2),
        "mixed": recorder(machine, rng, "mixed", CHAINS + SERVED, storms[1:], 1),
        "branches": recorder(machine, rng, "branches", [BRANCHES], storms, 4),
        "storm": forever(f"{rng.choice(storms)} 6; {pause(rng, 2)}" for _ in range(50)),
        # The switch and the parameter are there only while the module is.
        "switch": forever(f"{{ echo 0 >{SWITCH} && echo 1 >{SWITCH} && echo done; }} 2>/dev/null; "
                          f"{pause(rng, 3)}" for _ in range(50)),
        "tables": forever(f"{{ echo 0 >{TABLES} && {pause(rng, 2)} && echo 1 >{TABLES} && "
                          f"echo done; }} 2>/dev/null; {pause(rng, 6)}" for _ in range(50)),
        "hotplug": forever(f"echo 0 >{CPU1} && {pause(rng, 0.5)} && echo 1 >{CPU1} && echo done; "
                           f"{pause(rng, 8)}" for _ in range(50)),
    }


def loader(machine, rng, cycles, chains):
    """Loads the module `cycles` times, each until it has a table and `chains` LBR chains."""
    script = machine.new_file("loader.sh")
    script.write_text("set -e\n" + "".join(
        f"insmod {machine.module} idle_seconds=1\n"
        f"until read n <{STATS}/chains_lbr && [ $n -ge {chains} ]; do sleep 0.5; done\n"
        f"until read n <{STATS}/tables_loaded && [ $n -gt 0 ]; do sleep 0.5; done\n"
        f"{pause(rng, 4)}\n"
        "until rmmod lbr_callstack 2>/dev/null; do sleep 0.5; done\n"
        f"echo cycle {cycle} done\n" for cycle in range(cycles)))
    return f"{URGENT_SHELL} {script}"


def soak(machine, cycles, chains):
    rng = random.Random(SEED)
    machine.run(f"echo scan=off >{KMEMLEAK}")
    scripts = actors(machine, rng)
    loads = machine.start(loader(machine, rng, cycles, chains))
    jobs = {name: machine.start(script) for name, script in scripts.items()}
    for cycle in range(cycles):
        loads.wait_for_output(f"cycle {cycle} done", timeout=900)
    loads.wait()
    (machine.directory / "stop").touch()
    results = {name: job.wait(timeout=900) for name, job in jobs.items()}

    # An object must be five seconds old, and unchanged between two scans.
    leaks = machine.run(f"sleep 5 && echo scan >{KMEMLEAK} && echo scan >{KMEMLEAK} && "
                        f"cat {KMEMLEAK}", timeout=900).stdout
    assert leaks == ""
    assert machine.run("grep -w debug_locks: /proc/lockdep_stats").stdout.split()[-1] == "1"

    # Only the module gives a software event a branch stack.
    for name, result in results.items():
        expected = r"sampler: event fp on CPU \d: Operation not supported\n" * (name == "mixed")
        assert re.sub(expected, "", result.stderr) == "", name
    done = {name: results[name].stdout.count("done") for name in ("switch", "tables", "hotplug")}
    callers = Counter()
    for file in machine.directory.glob("*.data"):
        if file.stat().st_size:
            kind = file.name.partition("-")[0]
            done[kind] = done.get(kind, 0) + 1
            callers[kind] += scenes.check_homes(Recording(file).raw).total()
    assert len(done) == 6 and min(done.values()) > 0 and callers["branches"] > 0, (done, callers)
    assert callers["chains"] + callers["mixed"] > 0
    return f"{cycles} loads, seed {SEED}: {done}; samples with callers or branches: {dict(callers)}"


@pytest.mark.parametrize("cycles, chains",
                         [(1, 100), pytest.param(100, 1, marks=pytest.mark.matrix)],
                         ids=["short", "long"])
def test_soak(pool, pair, tmp_path, record_property, cycles, chains):
    with scenes.own_machine(pool, pair, tmp_path, append=["kmemleak=on"]) as (machine, _):
        record_property("figure", f"soak: {soak(machine, cycles, chains)}")
