# SPDX-License-Identifier: GPL-2.0
"""Everything at once on the kernel with KASAN, lockdep and kmemleak, and tables in parallel.

The seed chooses what each actor does. How the actors interleave is up to the host.
"""

import dataclasses
import itertools
import os
import random
import re
import shutil
import time
from collections import Counter

import pytest

from harness import judge, sampler, scenes, steps
from harness.machine import MODULE
from harness.recording import Recording
from harness.sampler import Branch
from harness.scenes import BRANCHES, HOMES, SILENT, STATS, SWITCH, held_open, linked_at, tracepoint
from harness.steps import FIRST_DIRECT, Script

pytestmark = pytest.mark.model

SEED = int(os.environ.get("SOAK_SEED", 1))
LONG = float(os.environ.get("SOAK_SECONDS", 600))
CPU1 = "/sys/devices/system/cpu/cpu1/online"
# With a fair share of a CPU, and programs that link libraries, one load would take minutes.
URGENT_SHELL = "nice -n -20 busybox sh"
SOURCES = ("tables", "lbr")
KMEMLEAK = "/sys/kernel/debug/kmemleak"
FAILSLAB = "/sys/kernel/debug/failslab"
MOST_FAILURES = 10**9
MODULES = range(0xffffffffa0000000, 0xffffffffff000000)
TRACING = "/sys/kernel/tracing"
# The tables of these libraries are more than twice what the limit holds.
LIBRARIES, ROWS, MAX_TABLES_KB = 24, 20_000, 1024
# What the actors have to share under memory pressure.
SPARE_MB = 400
COUNTERS = ("tables_loaded", "tables_evicted", "tables_refused", "tables_unreadable",
            "fallback_no_memory")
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


def recorder(machine, rng, name, events, commands, longest_pause):
    return "n=0\n" + forever(
        sampler.command_line(machine, f"{name}-$((n += 1)).data", rng.choice(commands), event,
                             all_cpus=rng.random() < 0.3) + f"; {pause(rng, longest_pause)}"
        for event in rng.choices(events, k=50))


def churn(machine):
    """A command, for format(rounds), that maps libraries with like code and unlike frames."""
    files = [steps.unread_copy(machine, steps.library(machine, words=4 + n % 3 * 6, rows=ROWS))
             for n in range(LIBRARIES)]
    # perf reads them on the host. The guest has them in its memory, under the same names.
    home = machine.directory / "churn"
    home.mkdir()
    program = shutil.copy(machine.program("churn", "-rdynamic"), home)
    for file in files:
        file.rename(home / file.name)
    machine.run(f"mount --bind {scenes.local_copy(machine, home / '*')} {home}")
    return f"{program} {{}} {home}/*library"


def starved(command, percent):
    """Runs `command` while allocations fail in it, and in the threads that read tables."""
    # Each insmod makes new threads, and rmmod may end them at any moment.
    return ("for pid in $(pgrep --parent 2 lbrcs-read/); do echo 1 >/proc/$pid/make-it-fail; "
            "done 2>/dev/null\n"
            f"echo {percent} >{FAILSLAB}/probability\n"
            f"(echo 1 >/proc/self/make-it-fail; exec {command}) >/dev/null 2>&1 &\n"
            "wait $! 2>/dev/null\n"
            f"echo 0 >{FAILSLAB}/probability; echo done")


def toggler(rng, parameter):
    file = f"{MODULE}/parameters/{parameter}"
    return forever(f"{{ echo 0 >{file} && {pause(rng, 2)} && echo 1 >{file} && echo done; }} "
                   f"2>/dev/null; {pause(rng, 10)}" for _ in range(50))


def sampled(machine, *words):
    """Takes these steps of tables_steps.c under an event of their own, and then says so."""
    command = Script(machine, [*map(str, words)]).command()
    event = sampler.event(**CLOCK)
    return f"{sampler.command_line(machine, '/dev/null', command, event)} && echo done"


def pressure(machine, rng, reclaims):
    """Runs the shrinkers: through drop_caches and, with `reclaims`, by using up the memory."""
    ways = [f"for n in 1 2 3; do echo {caches} >/proc/sys/vm/drop_caches; done"
            for caches in (2, 2, 3)]
    if reclaims:
        steps.hold_memory(machine, SPARE_MB)
        ways += [f"{steps.program(machine)} press {mb}" for mb in (16, 64, 256)]
    return forever(f"{rng.choice(ways)} && echo done; {pause(rng, 20)}" for _ in range(50))


def stalling_server(machine, rng):
    """Maps files of a FUSE server that does not answer, and later recovers or is killed."""
    home = scenes.local_copy(machine, steps.library(machine, rows=ROWS))
    server = steps.fuse_server(machine, home / "mount", home / "tables_library")

    def life():
        words = []
        for slot, number in enumerate(rng.sample([2, 3, FIRST_DIRECT, FIRST_DIRECT + 1], 3)):
            words += ["slot", slot, "mmap", home / f"mount/{number}"]
        words += ["idlers", 1, "spawn", "shell", pause(rng, 3)]
        # Otherwise the server outlives the process, and is killed with reads unanswered.
        words += rng.choice([["shell", "kill -USR1 $server", "work", 10], []])
        return (f": >{home}/log; ({server}) >>{home}/log & export server=$!\n"
                f"until [ -s {home}/log ]; do sleep 0.2; done\n"
                f"{sampled(machine, *words)}; {pause(rng, 1)}\n"
                f"kill -KILL $server; wait $server 2>/dev/null; umount --lazy {home}/mount\n"
                # rmmod is refused during a read from FUSE, and must get its turn.
                f"{pause(rng, 8)}")

    return forever(life() for _ in range(20))


def real_time(machine, rng):
    """A SCHED_FIFO task maps churn()'s libraries and flips pages, beside a thread that maps."""
    files = sorted((machine.directory / "churn").glob("*library"))

    def life():
        words = ["realtime", rng.randint(1, 90), "mappers", rng.randint(0, 1)]
        for file in rng.sample(files, 3):
            words += [rng.choice(["mmap", "memfd"]), file, "work", 1, "generate", file, "flip", 10]
        return f"{sampled(machine, *words)}; {pause(rng, 4)}"

    return forever(life() for _ in range(20))


def actors(machine, rng, reclaims):
    mapper = churn(machine)
    storms = [f"{machine.program('storm', *linked_at(home))} 3" for home in HOMES]
    watched = sampler.command_line(machine, "/dev/null", mapper.format(2), SILENT)
    starving = {"starved": forever(
        f"{starved(watched, rng.choice([1, 3, 10]))}; {pause(rng, 2)}" for _ in range(50))}
    return {
        **(starving if machine.kernel == "debug" else {}),
        "chains": recorder(machine, rng, "chains", CHAINS, storms[:1], 0.2),
        "mixed": recorder(machine, rng, "mixed", CHAINS + SERVED, storms[1:], 1),
        "branches": recorder(machine, rng, "branches", [BRANCHES], storms, 4),
        "storm": forever(f"{rng.choice(storms)}; {pause(rng, 1)}" for _ in range(50)),
        "churn": recorder(machine, rng, "churn", [sampler.event(**CLOCK)], [mapper.format(3)], 1),
        # The switch and the parameters are there only while the module is.
        "switch": forever(f"{{ echo 0 >{SWITCH} && echo 1 >{SWITCH} && echo done; }} 2>/dev/null; "
                          f"{pause(rng, 3)}" for _ in range(50)),
        **{name: toggler(rng, name) for name in SOURCES},
        "hotplug": forever(f"echo 0 >{CPU1} && {pause(rng, 0.5)} && echo 1 >{CPU1} && echo done; "
                           f"{pause(rng, 8)}" for _ in range(50)),
        "pressure": pressure(machine, rng, reclaims),
        "fuse": stalling_server(machine, rng),
        "realtime": real_time(machine, rng),
    }


def load_cycle(machine, rng, chains):
    """Keeps the module loaded until it has a table and so many `chains`. Returns COUNTERS.

    Where allocations can be made to fail, it also waits until one has.
    """
    script = machine.new_file("loader.sh")
    script.write_text(f"""set -e
        insmod {machine.module} idle_seconds=1 max_tables_kb={MAX_TABLES_KB}
        until read n <{STATS}/chains_lbr && read m <{STATS}/chains_rules &&
            [ $((n + m)) -ge {chains} ]; do sleep 0.5; done
        until read n <{STATS}/tables_loaded && [ $n -gt 0 ]; do sleep 0.5; done
        while [ -e {FAILSLAB} ] && [ $(cat {FAILSLAB}/times) = {MOST_FAILURES} ]; do sleep 0.5; done
        {pause(rng, 20)}
        (cd {STATS} && cat {' '.join(COUNTERS)})
        until rmmod lbr_callstack 2>/dev/null; do sleep 0.5; done""")
    output = machine.run(f"{URGENT_SHELL} {script}", timeout=900).stdout
    return dict(zip(COUNTERS, map(int, output.split()), strict=True))


def check_for_leaks(machine):
    # An object must be five seconds old, and unchanged between two scans.
    leaks = machine.run(f"sleep 5 && echo scan >{KMEMLEAK} && echo scan >{KMEMLEAK} && "
                        f"cat {KMEMLEAK}", timeout=900).stdout
    assert leaks == ""
    assert machine.run("grep -w debug_locks: /proc/lockdep_stats").stdout.split()[-1] == "1"


def soak(machine, seconds, chains):
    """Only the debug kernel can fail allocations and find leaks."""
    rng, debug = random.Random(SEED), machine.kernel == "debug"
    if debug:
        machine.run(f"set -e; echo scan=off >{KMEMLEAK}; cd {FAILSLAB}; echo 1 >task-filter; "
                    f"echo 0 >verbose; echo 0 >ignore-gfp-wait; echo {MOST_FAILURES} >times")
        # Only the module's own allocations: the guest's file system does not survive others.
        machine.run(f"set -e; cd {FAILSLAB}; echo {MODULES.start:#x} >require-start; "
                    f"echo {MODULES.stop:#x} >require-end; echo 6 >stacktrace-depth")
    # To use up the memory would take longer than all the rest of a short soak.
    scripts = actors(machine, rng, reclaims=seconds > 0)
    jobs = {name: machine.start(script) for name, script in scripts.items()}
    counts, end = Counter(), time.monotonic() + seconds
    for cycles in itertools.count(1):
        counts.update(load_cycle(machine, rng, chains))
        if time.monotonic() >= end:
            break
    (machine.directory / "stop").touch()
    results = {name: job.wait(timeout=900) for name, job in jobs.items()}
    if debug:
        check_for_leaks(machine)
        left = int(machine.run(f"cat {FAILSLAB}/times").stdout)
        counts["failed allocations"] = MOST_FAILURES - left
        assert left < MOST_FAILURES
    if seconds:
        assert counts["tables_evicted"] > 0, counts

    # Only the module gives a software event a branch stack.
    for name, result in results.items():
        expected = r"sampler: event fp on CPU \d: Operation not supported\n" * (name == "mixed")
        assert re.sub(expected, "", result.stderr) == "", name
    done = {name: result.stdout.count("done") for name, result in results.items() if result.stdout}
    callers = Counter()
    for file in machine.directory.glob("*.data"):
        if file.stat().st_size:
            kind = file.name.partition("-")[0]
            done[kind] = done.get(kind, 0) + 1
            samples = Recording(file).raw
            if (machine.kernel, kind) == ("5.10", "branches"):
                # Its own driver passes on the returns from the kernel, also without the module.
                samples = [dataclasses.replace(sample, branches=tuple(
                    branch for branch in sample.branches if branch[0] not in scenes.KERNEL_CODE))
                    for sample in samples]
            callers[kind] += scenes.check_homes(samples).total()
    assert done.keys() == results.keys() - {"storm"} and min(done.values()) > 0, done
    assert callers["branches"] > 0
    assert callers["chains"] + callers["mixed"] > 0
    return (f"{cycles} loads, seed {SEED}: {done}; {dict(counts)}; "
            f"samples with callers or branches: {dict(callers)}")


@pytest.mark.on("debug/skylake")
@pytest.mark.parametrize("seconds, chains",
                         [(0, 100), pytest.param(LONG, 1, marks=pytest.mark.matrix)],
                         ids=["short", "long"])
@pytest.mark.slow
def test_soak(pool, pair, tmp_path, record_property, seconds, chains):
    with scenes.own_machine(pool, pair, tmp_path, append=["kmemleak=on"]) as (machine, _):
        record_property("figure", f"soak: {soak(machine, seconds, chains)}")


def parallel_soak(machine, seconds):
    """Returns the recordings of two storms that run side by side.

    QEMU's threads race with the kernel's patching of its own code. So the second CPU is online
    only while open events keep every hook and static key as it is.
    """
    def patches():
        return sum(map(int, machine.run(f"cat {TRACING}/kprobe_profile").stdout.split()[1::3]))

    mapper, event = churn(machine), sampler.event(**{**CLOCK, "period": 2_000_000})
    machine.run(f"cd {TRACING} && printf 'p text_poke_%s\\n' bp finish >kprobe_events && "
                "echo 1 >events/kprobes/enable")
    machine.load(f"max_tables_kb={MAX_TABLES_KB}")
    with held_open(machine, SILENT, all_cpus=True), held_open(machine, SILENT):
        sampler.record(machine, mapper.format(1), event)
        machine.run(f"echo 1 >{CPU1}")
        before, end, outputs = patches(), time.monotonic() + seconds, []
        assert before > 0
        while time.monotonic() < end:
            outputs += [machine.new_file("data"), machine.new_file("data")]
            for job in [machine.start(sampler.command_line(machine, file, mapper.format(12), event))
                        for file in outputs[-2:]]:
                job.wait()
        assert patches() == before
        machine.run(f"echo 0 >{CPU1}")
    return list(map(Recording, outputs))


@pytest.mark.cpus("skylake,pmu=off,thread=multi")
@pytest.mark.parametrize("seconds", [
    pytest.param(5, id="short", marks=pytest.mark.kernels("6.12")),
    pytest.param(LONG / 4, id="long", marks=[pytest.mark.matrix,
                                             pytest.mark.kernels("6.12", "debug")])])
def test_in_parallel(pool, pair, tmp_path, figures, record_property, seconds):
    options = ["maxcpus=1", "kmemleak=on"]
    with scenes.own_machine(pool, pair, tmp_path, append=options) as (machine, _):
        recordings = parallel_soak(machine, seconds)
        counts = {name: value for name, value in machine.stats().items() if name in COUNTERS}
        machine.set_parameter("idle_seconds", 1)
        machine.run("; ".join(scenes.until_stat(name, "= 0") for name in ("tasks", "tables_bytes")))
        machine.unload()
        if pair.kernel == "debug":
            check_for_leaks(machine)
    record_property("figure", f"in parallel on {pair.kernel}: {counts}")
    assert counts["tables_evicted"] > LIBRARIES, counts
    samples = [sample for recording in recordings for sample in recording.samples
               if sample.frames and sample.symbols[0].startswith("work_")]
    verdict = judge.against_graph(samples, judge.path("work", "visit", "relay", "thread"))
    figures("storms", verdict).require(complete=90, wrong=0)
