# SPDX-License-Identifier: GPL-2.0
"""Frames whose CFI is unusual, wrong or missing, each in the modes of programs/flow_depth.h."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from .cases import MUSL_START, Case
from .judge import Stack, stack
from .programs import FRAME_POINTERS, MUSL

MODES = ("shallow", "deep", "under")
CALLEE = "inward"  # what each unusual frame calls


def stacks(mode: str, frames: Sequence[Stack], callers: Stack, start: Stack,
           recursive: bool = False) -> list[Stack]:
    """The stacks of all samples from `callers` in. They lead from `start` to run()."""
    def ladder(name: str) -> list[str]:
        return ["descend" if recursive and rung < 39 else f"{name}_{rung:02}" for rung in range(40)]

    work = ["work_leaf", "work_inner", "work_middle", "work_outer"]
    outer = ["repeat", *ladder("upper") * (mode == "under"), "run"]
    inner = [*work, *ladder("lower") * (mode == "deep"), CALLEE]
    paths = [[*branch, *outer, *callers] for branch in (
        ["choose"], [f"litter_{rung}" for rung in range(5)], *([*inner, *way] for way in frames))]
    if mode == "primed":
        paths.append([*work, *ladder("lower"), "run", *callers])
    return sorted({(*path[level:], *start) for path in paths for level in range(len(path))})


class Unrecorded(Enum):
    """What tells a frame's size once its record has been pushed out of the LBR."""

    TABLE = auto()
    CODE = auto()
    CODE_AGAINST_TABLE = auto()
    EARLIER_RECORD = auto()


@dataclass(frozen=True)
class Kind:
    title: str
    program: str
    scenario: str
    frames: Sequence[Stack]  # each way from repeat() to CALLEE, innermost first
    unrecorded: Unrecorded = Unrecorded.TABLE
    variant: str = ""
    flags: Sequence[str] = ()
    callers: Stack = ()  # between the scenario and run()
    through: str | None = None

    @property
    def name(self) -> str:
        return self.scenario + self.variant

    def case(self, mode: str) -> Case:
        start = ("main", MUSL_START, "_start") if MUSL in self.flags else stack("main")
        known = stacks(mode, self.frames, (*self.callers, self.scenario), start)
        return Case(f"{self.title}, {mode}", self.program, self.scenario, known,
                    through=self.through, landing=CALLEE, variant=f"{self.variant}_{mode}",
                    flags=self.flags, environment=f"MODE={mode}")


_BSEARCH = [("compare", "bsearch", "searcher")]

KINDS = [
    Kind("wrong CFI", "flow_cfi", "wrong_cfi",
         [(f"miscounted_{size}",) for size in range(16, 129, 16)], Unrecorded.CODE_AGAINST_TABLE),
    Kind("GCC's realigned frame", "flow_cfi", "realigned", [("realigner",)]),
    Kind("CFA saved in the frame", "flow_cfi", "cfa_in_frame", [("cfa_saver",)]),
    Kind("CFA in ``rbx``", "flow_cfi", "cfa_in_rbx", [("rbx_framer",)]),
    Kind("call on another stack", "flow_cfi", "other_stack", [("stack_switcher",)]),
    Kind("no CFI", "flow_cfi", "no_cfi", [("bare",)], Unrecorded.CODE),
    Kind("no CFI, with the only copy of ``rbp``", "flow_cfi", "no_cfi", [("bare",)],
         Unrecorded.CODE, "_lean", ["-DLEAN_REPEAT"]),
    Kind("no CFI, called directly", "flow_cfi", "no_cfi_direct",
         [("bare_scheduled", "direct_caller")], Unrecorded.CODE),
    Kind("no CFI, size varies", "flow_cfi", "no_cfi_varying", [("bare_varying",)],
         Unrecorded.CODE),
    Kind("a probing loop that the CFI leaves out", "flow_cfi", "probing_loop", [("prober",)],
         Unrecorded.CODE),
    Kind("code that cannot be followed", "flow_cfi", "opaque_code", [("opaque",)],
         Unrecorded.EARLIER_RECORD),
    Kind("static musl", "flow_musl", "musl", _BSEARCH, Unrecorded.CODE, "_static",
         [MUSL, "-static"]),
    # Its _start need not be found.
    Kind("dynamic musl", "flow_musl", "musl", _BSEARCH, Unrecorded.CODE, "_dynamic",
         [MUSL], through=MUSL_START),
    Kind("code replaced with ``mprotect``", "flow_generated", "replaced_code", [("generated_0",)],
         Unrecorded.CODE, callers=("run_versions",)),
    Kind("code overwritten in place", "flow_generated", "overwritten_code", [("generated_0",)],
         Unrecorded.CODE, callers=("run_versions",)),
    # run()'s link is in %rbp, and its dead frames are where the later versions have their locals.
    Kind("code replaced, under an outer function's link", "flow_generated", "replaced_code",
         [("generated_0",)], Unrecorded.CODE, "_lean", ["-DLEAN_REPEAT"],
         ("run_versions",)),
    Kind("generated code without a link, among links", "flow_generated", "replaced_code",
         [("generated_0",)], Unrecorded.CODE, "_fp", FRAME_POINTERS, ("run_versions",)),
]
