# SPDX-License-Identifier: GPL-2.0
"""Compares sampled stacks with the truth: a DWARF twin, or a call graph known in advance.

A chain is complete if it equals the true stack, and wrong if it is not a prefix of it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import elf
from .recording import Frame, Sample

MAX_STACK = 127  # the default of kernel.perf_event_max_stack
MIN_JUDGED = 100
MIN_JUDGED_SHARE = 0.9

_LONGEST_CALL = 15
_CLONE = {"clone", "__clone", "clone3", "__clone3"}

Stack = tuple[str, ...]


@dataclass
class Verdict:
    recorded: int
    judged: int = 0
    complete: int = 0
    wrong: int = 0
    right_callers: int = 0
    faults: Counter[str] = field(default_factory=Counter, repr=False)

    @property
    def complete_percent(self) -> float:
        return 100 * self.complete / self.judged

    @property
    def wrong_percent(self) -> float:
        return 100 * self.wrong / self.judged

    @property
    def mean_callers(self) -> float:
        """Callers per sample, counted up to the first one that is not right."""
        return self.right_callers / self.judged

    @property
    def unjudged_percent(self) -> float:
        return 100 - 100 * self.judged / self.recorded

    def __str__(self) -> str:
        return (f"{self.judged} of {self.recorded} judged, {self.complete_percent:.1f}% complete, "
                f"{self.wrong_percent:.1f}% wrong, {self.mean_callers:.1f} right callers")

    def require(self, *, complete: float = 0, callers: float = 0, wrong: float = 0.5) -> None:
        """Fail below `complete` percent or `callers` a sample, or above `wrong` percent."""
        assert complete or callers, "a bare IP is never wrong: give a floor"
        assert (self.complete_percent >= complete and self.mean_callers >= callers
                and self.wrong_percent <= wrong), (
            f"{self}; wanted {complete}% complete, {callers:.1f} callers, at most {wrong}% wrong"
            + self._commonest_faults())

    def _commonest_faults(self) -> str:
        """Wrong chains come first, however few."""
        faults = sorted(self.faults.most_common(), key=lambda item: not item[0].startswith("wrong"))
        return "".join(f"\n{count} x {fault}" for fault, count in faults[:6])

    def _count(self, sample: Sample, truth: Sequence[object], matched: int, needed: int) -> None:
        wrong = matched < len(sample.frames)
        complete = not wrong and matched >= min(needed, MAX_STACK)
        self.judged += 1
        self.complete += complete
        self.wrong += wrong
        self.right_callers += max(matched - 1, 0)
        if not complete:
            self.faults[f"{'wrong' if wrong else 'short'}: {_show(sample.frames)}\n"
                        f"    truth: {_show(truth)}"] += 1

    def _checked(self) -> "Verdict":
        assert self.judged >= max(MIN_JUDGED, MIN_JUDGED_SHARE * self.recorded), (
            f"only {self.judged} of {self.recorded} samples could be judged"
            + self._commonest_faults())
        return self


def _show(frames: Sequence[object]) -> str:
    return " < ".join(map(str, frames))


def _leading(matches: Iterable[bool]) -> int:
    return [*matches, False].index(False)


def reaches_root(frames: Sequence[Frame]) -> bool:
    # _start has no name in a stripped program, but its callee has.
    return len(frames) > 1 and (frames[-1].symbol in {"_start", *_CLONE}
                                or frames[-2].symbol == "__libc_start_main")


def _twins(samples: Sequence[Sample]) -> list[dict[str, Sample]]:
    """Group the samples that one interrupt took, by event name."""
    groups: dict[int, list[dict[str, Sample]]] = defaultdict(list)
    for sample in samples:
        own = groups[sample.tid]
        if not own or sample.event in own[-1] or next(iter(own[-1].values())).ip != sample.ip:
            own.append({})
        own[-1][sample.event] = sample
    return [group for own in groups.values() for group in own]


def _twin_may_err(twin: Sample, depth: int) -> bool:
    """Whether DWARF had nothing sound to go by for the frame at `depth`."""
    if depth == 0:
        # Before the kernel has saved the user's registers, perf gets those of the entry before.
        # An event that excludes the kernel has an IP of 0 there.
        return not 0 < twin.ip < 2**63
    callee = twin.frames[depth - 1]
    if not callee.file.startswith("/usr/") or not Path(callee.file).is_file():
        return False
    # Without CFI, as in GMP's assembly, it follows the frame pointer.
    file = elf.read(callee.file)
    return not file.fde(file.address(callee.address))


def against_dwarf(samples: Sequence[Sample], event: str = "fp",
                  through: str | None = None) -> Verdict:
    """Judge the samples of `event` by their twins of the event "dwarf".

    An event whose name begins with "lbr" is taken to be `--call-graph lbr`. With `through`, a
    chain that reaches that function counts as complete.
    """
    lbr = event.startswith("lbr")

    def agree(depth: int, frame: Frame, true: Frame) -> bool:
        if depth == 0:
            return lbr or frame == true  # for the LBR, perf shows a call's target as the leaf
        # DWARF gives the last byte of the call, or the very address that a signal interrupted.
        # The LBR gives the call's first byte, and a callchain the byte after its last.
        distance = frame.address - true.address
        return frame.file == true.file and (-_LONGEST_CALL < distance <= 0 if lbr else
                                            0 <= distance <= 1)

    verdict = Verdict(sum(sample.event == event for sample in samples))
    for group in _twins(samples):
        if event not in group:
            continue
        sample, truth = group[event], group["dwarf"].frames if "dwarf" in group else ()
        matched = _leading(agree(depth, *pair)
                           for depth, pair in enumerate(zip(sample.frames, truth)))
        if not reaches_root(truth) or (matched < min(len(sample.frames), len(truth))
                                       and _twin_may_err(group["dwarf"], matched)):
            verdict.faults[f"no true stack: {_show(truth) or 'no twin'}"] += 1
            continue
        names = group["dwarf"].symbols
        verdict._count(sample, truth, matched,
                       names.index(through) + 1 if through in names else len(truth))
    return verdict._checked()


def stack(*functions: str) -> Stack:
    """A true stack, innermost first, from main() or a thread's function on through glibc."""
    if functions[-1] == "main":
        return *functions, "__libc_start_call_main", "__libc_start_main", "_start"
    return *functions, "start_thread", "clone"


def path(name: str, *callers: str) -> list[Stack]:
    """The true stacks of DEFINE_PATH(name) in programs/work.h, when `callers` lead to it."""
    functions = [f"{name}_{level}" for level in ("leaf", "inner", "middle", "outer")]
    return [stack(*functions[level:], *callers) for level in range(len(functions))]


def against_graph(samples: Sequence[Sample], stacks: Iterable[Stack],
                  through: str | None = None) -> Verdict:
    """Judge samples by name. Those whose leaf begins none of `stacks` are not judged.

    With `through`, a chain that reaches that function counts as complete.
    """
    by_leaf = defaultdict(list)
    for true in stacks:
        by_leaf[true[0]].append(true)

    verdict = Verdict(len(samples))
    for sample in samples:
        names = ["clone" if name in _CLONE else name for name in sample.symbols]
        if not names or names[0] not in by_leaf:
            verdict.faults[f"not in the graph: {_show(sample.frames[:1])}"] += 1
            continue
        matched, truth = max((_leading(name == function for name, function in zip(names, true)),
                              true) for true in by_leaf[names[0]])
        verdict._count(sample, truth, matched, truth.index(through) + 1 if through else len(truth))
    return verdict._checked()
