# SPDX-License-Identifier: GPL-2.0
"""Judges every sample of a run, even where its true stack is not known."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from . import elf, judge
from .judge import Stack, Verdict
from .recording import Frame, Sample


def is_rooted(frames: Sequence[Frame]) -> bool:
    """Whether a chain ends where a thread, a program or the dynamic linker began."""
    if not frames:
        return False
    last = frames[-1]
    if judge.reaches_root(frames) or last.symbol == "_start":
        return True
    # The dynamic linker's entry code has another name, or none.
    if not last.file.startswith("/usr/") or not Path(last.file).is_file():
        return False
    file = elf.read(last.file)
    return file.in_entry_code(file.address(last.address))


def judge_all(samples: Sequence[Sample], stacks: Iterable[Stack] = ()) -> Verdict:
    """Like judge.against_graph(), but a sample outside the graph is complete if it has a root.

    Such a sample is never counted as wrong, and all its callers count as right.
    """
    stacks = list(stacks)
    leaves = {true[0] for true in stacks}
    known = [sample for sample in samples if leaves.intersection(sample.symbols[:1])]
    verdict = judge.against_graph(known, stacks) if stacks else Verdict(0)
    for sample in samples:
        if leaves.intersection(sample.symbols[:1]):
            continue
        verdict.right_callers += len(sample.frames[1:])
        if is_rooted(sample.frames):
            verdict.complete += 1
        else:
            verdict.faults[f"no root: {sample.comm}: {' < '.join(map(str, sample.frames))}"] += 1
    verdict.recorded = verdict.judged = len(samples)
    assert verdict.judged >= judge.MIN_JUDGED, f"only {verdict.judged} samples"
    return verdict
