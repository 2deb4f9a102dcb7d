# SPDX-License-Identifier: GPL-2.0
"""Judges every sample of a run by its root, its machine code, and what is known of the program."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import calls, judge, roots
from .calls import Code
from .judge import Verdict
from .recording import Frame, Sample

# Where Go's goroutines and threads begin, and where its scheduler starts on an empty stack.
_GO_ROOTS = re.compile(r"runtime\.(goexit|mstart|rt0_go|mcall|morestack)(\.abi0)?")
# Return addresses that the kernel or Go's runtime planted. They follow no call of their callee.
_PLANTED = re.compile(r"__restore_rt|runtime\.(goexit|sigreturn\w*)(\.abi0)?")
# The frame after one of these is the instruction that a signal interrupted.
_INTERRUPTING = re.compile(r"__restore_rt|runtime\.(asyncPreempt|sigreturn\w*)(\.abi0)?")
# Go 1.19 leaves the goroutine's stack here without making a frame. Only Go's own structures lead
# to the caller, so it is not judged.
_GO_SWITCH = "runtime.systemstack.abi0"
_SHOWN = 8


def _name(frame: Frame) -> str:
    if calls.is_generated(frame):
        return "[generated]"
    return Path(frame.file).name if frame.symbol == "[unknown]" else frame.symbol.replace(" ", "")


def _mark(frame: Frame, is_leaf: bool, code: Code) -> str:
    file = None if calls.is_generated(frame) else calls.file_of(frame.file)
    if not file:
        return ""
    if is_leaf:
        return "" if file.elf.fde(file.elf.address(frame.address)) else ":no-cfi"
    found = code.calls_before(frame)
    if not found or any(call.target for call in found):
        return ""
    offset = re.search(r"\[(?!rip)\w+ \+ (\w+)\]", found[0].operand)
    return f":*{offset[1] if offset else ''}"


def spell(frames: Sequence[Frame], code: Code) -> str:
    """A chain as words, innermost first, each followed by a space.

    A word is the frame's function, or else its file, or "[generated]". A leaf in a file that has no
    FDE for it ends in ":no-cfi". A file's call through a pointer ends in ":*", followed by the
    pointer's offset if it is a member of a structure, as in "postgres:*0x20".
    """
    return "".join(f"{_name(frame)}{_mark(frame, not depth, code)} "
                   for depth, frame in enumerate(frames))


def _place(frame: Frame) -> str:
    if calls.is_generated(frame):
        return f"[generated]{frame.address:#x}"
    place = f"{Path(frame.file).name}+{frame.address:#x}"
    return place if frame.symbol == "[unknown]" else f"{frame.symbol}({place})"


def is_whole(frames: Sequence[Frame]) -> bool:
    if not frames:
        return False
    last = frames[-1]
    file = calls.file_of(last.file)
    return (len(frames) >= judge.MAX_STACK or roots.is_rooted(frames)
            or any(_GO_ROOTS.fullmatch(frame.symbol) for frame in frames)
            or bool(file and file.elf.in_entry_code(file.elf.address(last.address))))


class Run:
    """The samples of one process. `never` maps patterns that no true chain has to the reason."""

    def __init__(self, samples: Sequence[Sample], generated: Mapping[int, bytes] = {},
                 never: Mapping[str, str] = {}) -> None:
        self.samples = samples
        self._never = never
        self._code = Code((frame.file for sample in samples for frame in sample.frames), generated)

    def matching(self, pattern: str) -> list[Sample]:
        return [sample for sample in self.samples
                if re.search(pattern, spell(sample.frames, self._code))]

    def rooted(self) -> list[Sample]:
        """Those that reach a root or perf's limit on frames, rightly or not."""
        return [sample for sample in self.samples if is_whole(sample.frames)]

    def _first_wrong(self, frames: Sequence[Frame]) -> tuple[int, str] | None:
        """The depth of the first frame that cannot be true, and why."""
        found = []
        for depth, (callee, caller) in enumerate(zip(frames, frames[1:]), 1):
            # A frame pointer may lead on into a goroutine that another thread is running by now.
            if _GO_ROOTS.fullmatch(callee.symbol) and "goexit" not in callee.symbol:
                break
            if (_PLANTED.fullmatch(caller.symbol) or _INTERRUPTING.fullmatch(callee.symbol)
                    or callee.symbol == _GO_SWITCH):
                continue
            is_leaf = depth == 1 or bool(_INTERRUPTING.fullmatch(frames[depth - 2].symbol))
            if objection := self._code.objection(callee, caller, is_leaf):
                found.append((depth, f"the caller {objection}"))
                break
        words = spell(frames, self._code)
        for pattern, reason in self._never.items():
            if match := re.search(pattern, words):
                found.append((words.count(" ", 0, match.end() - 1), reason))
        return min(found, default=None)

    def true_frames(self, sample: Sample) -> Sequence[Frame]:
        """Those before the first that is found wrong."""
        wrong = self._first_wrong(sample.frames)
        return sample.frames[:wrong[0] if wrong else None]

    def _example(self, frames: Sequence[Frame], depth: int) -> str:
        """The chain near `depth`, and the code of the frame there, with "|" at its address."""
        first = max(depth - 3, 0)
        text = (f"\n    e.g. from frame {first} of {len(frames)}: "
                + " < ".join(map(_place, frames[first:depth + 5])))
        if frames and (code := self._code.around(frames[depth], 16, 48)):
            text += f"\n    code of frame {depth}: {code[:16].hex(' ')} | {code[16:].hex(' ')}"
        return text

    def verdict(self, samples: Sequence[Sample]) -> Verdict:
        """A chain is complete if it reaches a root and nothing in it is found wrong."""
        verdict = Verdict(len(samples), judged=len(samples))
        faults: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for frames in (sample.frames for sample in samples):
            wrong = self._first_wrong(frames)
            depth = wrong[0] - 1 if wrong else len(frames) - 1
            verdict.right_callers += max(depth, 0)
            if wrong:
                verdict.wrong += 1
                fault = f"wrong: {_name(frames[depth])} < {_place(frames[depth + 1])}: {wrong[1]}"
            elif is_whole(frames):
                verdict.complete += 1
                continue
            elif not frames:
                fault = "cut: no frames"
            else:
                # Leaves are grouped by page, as each has an address of its own.
                last = frames[-1]
                fault = (f"cut: at {_place(last)}" if depth else
                         f"cut: at a leaf in {_name(last)}, page {last.address & ~0xfff:#x}")
            faults[fault] += 1
            if fault not in examples:
                examples[fault] = self._example(frames, depth)
        verdict.faults.update({fault + examples[fault]: count for fault, count in faults.items()})
        assert verdict.judged >= judge.MIN_JUDGED, f"only {verdict.judged} samples"
        return verdict


def report(verdict: Verdict, stats: Mapping[str, int | str]) -> str:
    """The commonest faults of each kind, and why the module says that its chains ended."""
    lines = []
    for kind in sorted({fault.partition(":")[0] for fault in verdict.faults}, reverse=True):
        lines += [f"{count} x {fault}" for fault, count in verdict.faults.most_common()
                  if fault.startswith(f"{kind}:")][:_SHOWN]
    lines.append(" ".join(f"{name}={value}" for name, value in stats.items()
                          if name.startswith(("end_", "frames_", "fallback_")) and value))
    return "\n".join(lines)
