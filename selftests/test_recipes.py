# SPDX-License-Identifier: GPL-2.0
"""Runs the commands of Documentation/recipes.rst, as they stand there."""

import re
import shutil
import textwrap
from collections import Counter
from signal import SIGINT

import pytest

from harness import judge, programs, runtimes, scenes, servers, sources
from testbed import TOP, apt, cache, conda
from testbed.process import run

pytestmark = [pytest.mark.matrix, pytest.mark.model]

SLOW = 1500  # seconds
WORK = "main;work_outer;work_middle;work_inner;work_leaf"


def recipe(title):
    """The blocks of commands under a heading."""
    manual = (TOP / "Documentation/recipes.rst").read_text()
    section = re.search(rf"^{title}\n=+\n(.*?)(?=^[^\n]+\n=+$|\Z)", manual, re.M | re.S)[1]
    return [textwrap.dedent(block) for block in re.findall(r"::\n\n((?:    .*\n)+)", section)]


@pytest.fixture
def guest(machine):
    apt.install("linux-perf", "libc6-dbg", "libbpf-tools", "bpfcc-tools", "libdevel-nytprof-perl")
    machine.load()
    machine.run("[ -e /run/kallsyms ] || { cat /proc/kallsyms >/run/kallsyms && "
                "mount --bind /run/kallsyms /proc/kallsyms; }")
    return machine


def cook(machine, commands, pid=""):
    return machine.run(f"set -e; PID={pid}\n{commands}", timeout=SLOW)


def busy(machine):
    """The PID of a process that began before any profiler, so that the LBR alone will not do."""
    job = machine.start(f"exec {machine.program('nested')} forever")
    job.wait_for_output("ready")
    return job.pid


def folded(text):
    return Counter({stack: int(count) for stack, count in re.findall(r"^(.+) (\d+)$", text, re.M)})


def collapse(machine):
    """The stacks of perf.data. Only the machine itself has the names of generated code."""
    return folded(cook(machine, "perf script report stackcollapse").stdout)


def share(stacks, pattern, of=""):
    """The percentage of the stacks that match `of` which also match `pattern`."""
    chosen = {stack: count for stack, count in stacks.items() if re.search(of, stack)}
    assert sum(chosen.values()) >= judge.MIN_JUDGED, stacks.most_common(5)
    return 100 * sum(count for stack, count in chosen.items()
                     if re.search(pattern, stack)) / sum(chosen.values())


def test_flame_graph_of_a_running_server(guest):
    servers.nginx(guest)
    cook(guest, *recipe("A flame graph of a running server"))
    stacks = folded((guest.directory / "stacks.folded").read_text())
    assert share(stacks, r"^nginx;_start;.*;main;ngx_master_process_cycle;") >= 99
    assert "ngx_master_process_cycle (" in (guest.directory / "flame.svg").read_text()


def test_perf_top(guest):
    command = recipe("The hottest stacks, live")[0].strip()
    # With no terminal, the end of its input would be taken for a key.
    top = guest.start(f"PID={busy(guest)}; sleep infinity | {command} --stdio --entries 200")
    # A screen is whole once the next has begun.
    busy_screens = f"grep PerfTop: {top.stdout} | head -n -1 | grep -c '[0-9][0-9] irqs'"
    guest.run(f"until [ $({busy_screens}) -ge 3 ]; do sleep 1; done")
    top.signal(SIGINT)
    screen = top.stdout.read_text().split("PerfTop:")[-2]
    children = {name: float(percent) for percent, name
                in re.findall(r"^ +([\d.]+)% +[\d.]+% .*\[\.\] (\w+)", screen, re.M)}
    assert children["work_outer"] >= 95, screen
    assert children["work_outer"] > children["work_middle"] > children["work_leaf"] > 0
    assert re.search(rf"_start;\S*;{WORK}", re.sub(r"([\s|]|--[\d.]+%--)+", ";", screen)), screen


# This bcc cannot compile the headers of later kernels.
@pytest.mark.kernels("6.1")
def test_bcc_profile(guest):
    scenes.show_kernel_source(guest)
    stacks = folded(cook(guest, recipe("The hottest stacks, live")[1], busy(guest)).stdout)
    assert share(stacks, r"^nested;_start;.*;main;work_outer") >= 95
    assert stacks.most_common(1)[0][0].endswith(WORK)


def test_offcputime(guest):
    job = guest.start(f"exec {guest.program('sources')} all {2**31 - 1}")
    output = cook(guest, *recipe("Off-CPU time"), job.pid).stdout
    times = Counter()
    for lines, time in re.findall(r"((?:^    \S.*\n)+?)    - .*\n +(\d+)", output, re.M):
        times[";".join(reversed(lines.split()))] += int(time)
    for side in sources.SIDES:
        whole = rf"^_start;.*;main;{side}_outer;{side}_middle;{side}_inner;{side}_leaf;all;doze;"
        assert share(times, whole, of=f"{side}_leaf;all;doze") >= 95, output


def test_perf_trace(guest):
    job = guest.start("exec perl -e '$| = 1; print q(x) until select undef, undef, undef, 0.05'")
    job.wait_for_output("x")
    output = cook(guest, *recipe("Who makes a system call"), job.pid).stderr
    stacks = [re.findall(r"^ {20,}(\S+) \(", call, re.M) for call in output.split(" write(")[1:]]
    assert len(stacks) == 20, output
    for stack in stacks:
        assert {"Perl_pp_print", "perl_run", "main"} < set(stack) and stack[-1] == "_start", output


def test_a_container(guest):
    root = scenes.local_copy(guest, guest.program("nested"), "/lib64/ld-linux-x86-64.so.2",
                             "/lib/x86_64-linux-gnu/libc.so.6", "/bin/busybox")
    # New cgroups can have perf events only once some controller is enabled, as systemd does.
    guest.run("mount -t cgroup2 cgroup2 /sys/fs/cgroup && cd /sys/fs/cgroup && "
              "echo +pids >cgroup.subtree_control && mkdir box")
    guest.defer(f"{scenes.until('rmdir /sys/fs/cgroup/box')}; umount /sys/fs/cgroup")
    # Its files are copies, at paths that the host does not have.
    container = guest.start(f"""
        echo $$ >/sys/fs/cgroup/box/cgroup.procs
        exec unshare --mount --pid --net --cgroup --kill-child sh -ec '
            mkdir {root}/new && mount -t tmpfs tmpfs {root}/new && cd {root}/new
            mkdir old lib64 app && cp ../ld-* lib64 && cp ../libc* ../nested ../busybox app
            pivot_root . old && app/busybox umount -l old
            LD_LIBRARY_PATH=/app exec /app/nested forever'""")
    container.wait_for_output("ready")
    busy(guest)  # outside, and so not to be sampled
    pid = guest.run(f"pgrep --parent {container.pid}").stdout.strip()
    assert "work_leaf" in cook(guest, *recipe("A container"), pid).stdout
    assert set(guest.run("perf script -F pid").stdout.split()) <= {pid}
    assert share(collapse(guest), r"^nested;_start;.*;main;work_outer") >= 95


JAVA_STACK = r"^java;(__clone3|clone3);start_thread;.*JavaMain;.*;[^;]*Job\.paths"


def test_java_from_its_start(guest):
    runtimes.java(guest.directory, 0)
    command = recipe("Java")[0].replace(" Job\n", " Job 5000\n")
    assert "Job.paths" in cook(guest, command).stdout
    assert share(collapse(guest), JAVA_STACK, of=r"Job\.paths") >= 95


def test_a_running_java(guest):
    command = runtimes.java(guest.directory, 2**31 - 1, "-XX:+PreserveFramePointer",
                            "-XX:+PrintCompilation")
    job = guest.start(f"exec {command}")
    job.wait_for_output("4       Job::paths", timeout=SLOW)
    assert "Job.paths" in cook(guest, recipe("Java")[1], job.pid).stdout
    assert share(collapse(guest), JAVA_STACK, of=r"Job\.paths") >= 95


def test_node(guest):
    runtimes.node(guest.directory)
    assert "paths" in cook(guest, *recipe("node")).stdout
    assert share(collapse(guest), r"^node;_start;.*node::Start.*job\.js", of=r"job\.js") >= 95


@pytest.mark.skipif(not conda.available(), reason="needs micromamba, to install from conda-forge")
def test_python(guest):
    prefix = conda.install("python", "3.12")
    (guest.directory / "job.py").write_text(
        "def paths(x, y):\n    return paths(x - 1, y) + paths(x, y - 1) if x and y else 1\n"
        "paths(11, 11)\n")
    assert "py::paths" in cook(guest, f"PATH={prefix}/bin:$PATH\n{recipe('Python')[0]}").stdout
    assert share(collapse(guest), r"^python3;_start;.*py::<module>.*py::paths",
                 of="py::paths") >= 95


def test_cgo(guest):
    run("env", f"GOCACHE={cache.ROOT}/go", "CGO_ENABLED=1", "/usr/bin/go", "build", "-o",
        guest.directory / "job", programs.SOURCES / "real/cgo.go")
    command = recipe("Go with cgo")[0].replace("./job", "./job calls 8000")
    assert "c_leaf" in cook(guest, command).stdout
    assert share(collapse(guest), r"main\.worker;main\.outer;.*;c_outer;c_inner;c_leaf$",
                 of="c_leaf$") >= 95


def test_debuginfod(guest):
    """The client takes a directory for a server."""
    apt.install("debuginfod")
    built = guest.program("nested", "-g")
    [build_id] = re.findall(r"Build ID: (\w+)", run("readelf", "--notes", built))
    (served := guest.directory / f"server/buildid/{build_id}").mkdir(parents=True)
    run("objcopy", "--only-keep-debug", built, served / "debuginfo")
    run("strip", shutil.copy(built, guest.directory))
    guest.run("cp nested /tmp/stripped")
    job = guest.start("exec /tmp/stripped forever")
    job.wait_for_output("ready")
    # perf adds no build IDs to a file in the shared directory.
    output = cook(guest, f"export DEBUGINFOD_URLS=file://{guest.directory}/server\n"
                  f"export HOME=$(mktemp -d); cd\n{recipe('Names from debuginfod')[0]}", job.pid)
    assert re.search(r"work_outer\s+main", output.stdout.replace("|", "")), output.stdout
