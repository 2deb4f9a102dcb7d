# SPDX-License-Identifier: GPL-2.0
"""Wherever a program's unwind table and text are, whole runs have complete stacks."""

import shlex

import pytest

from harness import cases, elf, roots, sampler, scenes, subjects
from harness.subjects import FAR, MODES, Subject
from testbed import apt

# About 300 samples a run, of which the dynamic linker has a few.
PERIOD = 10_007
ROUNDS = 2500
HUGE = (*FAR, "-Wl,-z,max-page-size=0x200000")
RUN_COPY = "cp $program $scratch/copy && exec $scratch/copy $arguments"


def unshared(script):
    return f"exec unshare --mount sh -c {shlex.quote(script)}"


GROUPS = {
    "linkers": {
        **{linker: Subject([f"-fuse-ld={linker}"]) for linker in ("bfd", "gold", "lld", "mold")},
        "no PIE": Subject(["-no-pie"]),
        "two segments": Subject(FAR),
        "32-bit": Subject(["-m32"]),
        "32-bit, no PIE": Subject(["-m32", "-fno-pie", "-no-pie"]),
    },
    "sections": {
        "no header": Subject(["-Wl,--no-eh-frame-hdr"]),
        "no header, static": Subject(["-static"]),
        "debug_frame": Subject(["-g", "-fno-asynchronous-unwind-tables"]),
        "vDSO": Subject(["-DVDSO"]),
        "vDSO, 32-bit": Subject(["-DVDSO", "-m32"]),
    },
    "files": {
        "tmpfs": Subject(launch=RUN_COPY),
        "deleted": Subject(launch="cp $program $scratch/copy && exec 3<$scratch/copy && "
                                  "rm $scratch/copy && exec /proc/self/fd/3 $arguments"),
        "memfd": Subject(action="memfd"),
        "mount namespace": Subject(launch=unshared(f"mount -t tmpfs none $scratch && {RUN_COPY}")),
        "overlayfs": Subject(launch=unshared(
            "cd $scratch && mkdir lower upper work merged && cp $program lower/copy && "
            "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged && "
            "exec merged/copy $arguments")),
    },
    "anonymous_text": {
        "mremap": Subject(action="mremap"),
        "mmap and copy": Subject(FAR, "refill"),
    },
    "huge_text": {
        "mremap": Subject(HUGE, "mremap_huge"),
        "mmap and copy": Subject(HUGE, "refill_huge"),
    },
    "stacks": {
        "main exits": Subject(action="main_exits"),
        "48 KB": Subject([f"-DSIZE={48 << 10}"]),
        "1 MB": Subject([f"-DSIZE={1 << 20}"]),
    },
}


def check_group(machine, figures, group, modes):
    """Run each subject in each mode, in a process of its own, and judge all of its samples."""
    apt.install("lld", "mold")
    machine.load()
    if group == "huge_text":
        if machine.run("test -e /proc/sys/vm/nr_hugepages", check=False).status:
            pytest.skip("the kernel has no hugetlbfs")
        machine.set("/proc/sys/vm/nr_hugepages", 4)
    runs = [(name, subject, mode) for name, subject in GROUPS[group].items() for mode in modes
            # Linux 5.10 cannot move huge pages.
            if (machine.kernel, group, name) != ("5.10", "huge_text", "mremap")]
    scratch = scenes.local_copy(machine, GROUPS["linkers"]["bfd"].build(machine))
    script, announced = machine.new_file("script"), machine.new_file("announced")
    script.write_text(f"set -e; exec >{announced}\n" + "".join(
        f"export program={subject.build(machine)} scratch={scratch}/{number} "
        f"arguments='{mode} {ROUNDS} {subject.action}'\n({subject.launch})\n"
        for number, (_, subject, mode) in enumerate(runs)))
    machine.run(f"cd {scratch} && mkdir $(seq 0 {len(runs)})")
    recording = cases.capture(machine, f"sh {script}", [sampler.event(period=PERIOD)])

    faults = []
    for (name, subject, mode), line in zip(runs, announced.read_text().splitlines(), strict=True):
        pid, bias = map(int, line.split()[:2])
        samples = subjects.named(recording.select(pid=pid), subject.build(machine), bias)
        try:
            verdict = figures(f"{name}, {mode}", roots.judge_all(samples, subject.stacks(mode)))
            verdict.require(complete=99, wrong=0.1)
        except AssertionError as fault:
            faults.append(f"{name}, {mode}: {fault}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("group", GROUPS)
def test_deeper_than_the_lbr(machine, figures, group):
    check_group(machine, figures, group, ["deep"])


@pytest.mark.matrix
@pytest.mark.on("6.1/haswell", "6.12/haswell", "6.12/skylake", "6.12/sapphirerapids", "7.3/haswell")
@pytest.mark.parametrize("group", GROUPS)
def test_at_other_depths(machine, figures, group):
    check_group(machine, figures, group, [mode for mode in MODES if mode != "deep"])


def test_the_builds_differ_as_their_names_say(machine):
    """Else another toolchain could make several of them test the same thing."""
    apt.install("lld", "mold")
    files = {name: elf.read(subject.build(machine)) for group in ("linkers", "sections")
             for name, subject in GROUPS[group].items()}
    assert {files[name].section(".eh_frame_hdr").start < files[name].section(".eh_frame").start
            for name in ("bfd", "gold", "lld", "mold")} == {False, True}
    assert files["two segments"].executable_segments == 2
    assert {name for name, file in files.items() if not file.section(".eh_frame_hdr")} == {
        "no header", "no header, static"}
    assert len(files["debug_frame"].section(".debug_frame")) > len(
        files["debug_frame"].section(".eh_frame"))
