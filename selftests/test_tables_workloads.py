# SPDX-License-Identifier: GPL-2.0
"""Whole runs of real work reach the root, with nothing done but loading the module."""

import re
from pathlib import Path

import pytest

from harness import perf, roots, scenes, servers, subjects
from harness.recording import Frame, Recording
from harness.subjects import Subject

pytestmark = [pytest.mark.matrix, pytest.mark.on(
    "6.1/skylake", "6.12/haswell", "6.12/skylake", "6.12/sapphirerapids", "7.3/skylake")]

USER = f"-g -e instructions:u -c {perf.PERIOD}"
REQUESTS = 100
NGINX_EVENTS = {"on-cpu": f"cycles/period={perf.PERIOD},name=on-cpu/",
                "off-cpu": "context-switches/period=1,name=off-cpu/"}


def parallel_build(machine):
    """Write a project of a few small files, and return the command that builds all of it."""
    names = [f"unit{number}" for number in range(7)]
    for name in names:
        (machine.directory / f"{name}.c").write_text(f"""
            #include <stdio.h>
            #include <string.h>
            int {name}(const char **words, int count)
            {{
                int total = 0;
                for (int i = 0; i < count; i++)
                    total += strchr(words[i], 'x') ? printf("%s", words[i]) : i % 7;
                return total;
            }}
        """)
    (machine.directory / "Makefile").write_text(
        f"CFLAGS = -O2\nall: {' '.join(f'{name}.o' for name in names)}\n")
    return "make -B -j2"


def for_some_requests(log):
    """A command that lasts while nginx serves REQUESTS."""
    return f"sh -c 'tail -n 0 -f {log} | head -n {REQUESTS}'"


def test_a_parallel_build(machine, figures):
    machine.load()
    samples = perf.record(machine, USER, parallel_build(machine)).samples
    assert {"make", "cc", "cc1", "as"} <= {sample.comm for sample in samples}
    figures("make -j2", roots.judge_all(samples)).require(complete=98)


@pytest.mark.model
@pytest.mark.parametrize("scope", ["-p", "-a"])
def test_a_running_nginx(machine, figures, scope):
    machine.load()
    workers, log = servers.nginx(machine)
    target = f"-p {','.join(workers)}" if scope == "-p" else scope
    recording = perf.record(machine, f"-g -e {','.join(NGINX_EVENTS.values())} {target}",
                            for_some_requests(log))
    verdicts = [figures(event, roots.judge_all(recording.select(comm="nginx", event=event)))
                for event in NGINX_EVENTS]
    assert any("libssl" in frame.file for sample in recording.select(comm="nginx")
               for frame in sample.frames)
    for verdict in verdicts:
        verdict.require(complete=servers.NGINX_COMPLETE)


def test_one_bpftrace_ustack_as_python_exits(machine):
    scenes.provide_bpftrace(machine)
    machine.load()
    # The mappings are printed for want of names: bpftrace looks them up after the exit.
    (machine.directory / "job.py").write_text("print(open('/proc/self/maps').read())")
    probe = 'tracepoint:syscalls:sys_enter_exit_group /pid == cpid/ { printf("%s", ustack(perf)); }'
    # With its cache of symbols on, it aborts if the process has gone by then.
    output = machine.run(f"BPFTRACE_CACHE_USER_SYMBOLS=0 bpftrace -e '{probe}' "
                         "-c '/usr/bin/python3 job.py'").stdout
    maps = [(int(start, 16), int(end, 16), int(offset, 16), file) for start, end, offset, file
            in re.findall(r"^(\w+)-(\w+) r-xp (\w+) \S+ \d+ +(/.*)$", output, re.M)]
    chain = [next(((file, address - start + offset) for start, end, offset, file in maps
                   if start <= address < end), ("", address))
             for address in (int(word, 16) for word in re.findall(r"^\t(\w+) ", output, re.M))]
    # _exit, __run_exit_handlers, exit, __libc_start_call_main, __libc_start_main and _start.
    assert [Path(file).name for file, _ in chain[:-1]] == ["libc.so.6"] * 5, output
    file, offset = chain[-1]
    assert "python3" in file and roots.is_rooted([Frame(offset, "", file)]), output


def test_300_busy_workers(machine, figures):
    machine.load()
    subject, output = Subject(), machine.new_file("perf.data")
    program = subject.build(machine)
    ready = scenes.local_copy(machine, program) / "ready"
    # Only perf and its shell are favoured, or they would take many minutes to start.
    machine.run(f"""
        set -e
        mkfifo {ready}
        {program} deep {2**31 - 1} workers >{ready} &
        renice -n -20 -p $$ >&2
        read line <{ready}
        {perf.command_line(ready.with_name('data'), f'{USER} --max-size=8M -a')}
        kill $!
        cp {ready.with_name('data')} {output}
        echo $line >{output}.line""", timeout=900)
    bias = int(output.with_suffix(".data.line").read_text().split()[1])
    samples = subjects.named(Recording(output).select(comm=program.name), program, bias)
    # The recording ends at its size, by when the scheduler need not have given each a turn.
    assert len({sample.pid for sample in samples}) > 300 / 2
    figures("-a", roots.judge_all(samples, subject.stacks("deep"))).require(complete=99, wrong=0.1)
