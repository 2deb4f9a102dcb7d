# SPDX-License-Identifier: GPL-2.0
"""Control flow other than plain calls and returns: the cases, and how to record and judge one.

test_control_flow.py holds the module to them, and `make table` compares it with the stock kernel.
"""

import contextlib
import dataclasses
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testbed.runner import TIMEOUT

from . import elf, judge, sampler
from .judge import Stack, Verdict, path, stack
from .machine import Machine
from .perf import PERIOD
from .programs import FRAME_POINTERS
from .recording import Frame, Recording, Sample

ROUNDS = 30_000  # of about 1,000 instructions
MUSL_START = "libc_start_main_stage2"
_UNWINDER_CALLERS = {"_Unwind_RaiseException": ["__cxa_throw", "_Unwind_Resume_or_Rethrow"],
                     "_Unwind_Resume": ["guarded"]}  # in flow_throw.cc
_TRACING = "/sys/kernel/tracing"
_GENERATED, _GENERATED_SPACING = range(0x10000000, 0x10001000), 256


@dataclass(frozen=True)
class Case:
    """A scenario of one of the programs flow_*, its truth, and what the module must achieve."""

    title: str
    program: str
    scenario: str
    stacks: Sequence[Stack] = ()  # the call graph, as far as it is needed
    twin: bool = False  # the judge is a DWARF twin, which only the PMU model can give
    through: str | None = None  # a chain that gets this far is complete
    complete: float = 0  # percent, without tables
    # If that takes more than 16 records: the percent complete and the right callers with 16.
    # They are four fifths of what the stock --call-graph lbr gets.
    on_16_records: tuple[float, float] | None = None
    landing: str | None = None  # it calls after_* or work_*, and every such call must show
    variant: str = ""  # tells apart the cases of one scenario
    flags: Sequence[str] = ()
    rounds: int = ROUNDS
    event: Mapping[str, int] = field(default_factory=dict)
    environment: str = ""
    return_probes: Sequence[str] = ()
    leaf: Callable[[Sample], str] = lambda sample: sample.symbols[0]

    @property
    def name(self) -> str:
        return self.scenario + self.variant

    @property
    def on_pmu(self) -> bool:
        """Whether a hardware event samples it. The stock LBR mode takes no other."""
        return "type" not in self.event


def levels(*functions: str, callers: Sequence[str] = ()) -> list[Stack]:
    """The stacks of a sample in any of `functions`, each of which is called by the next."""
    return [stack(*functions[level:], *callers) for level in range(len(functions))]


def _under(name: str, *callers: str) -> list[Stack]:
    """The same for DEFINE_PATH(name) and its `callers`, which main() leads to."""
    return [*path(name, *callers, "main"), *levels(*callers, "main")]


def _doomed(*callers: str) -> list[Stack]:
    return [("leave", *path("doomed", *callers, "main")[0]), *_under("doomed", *callers)]


def _in_handler(name: str, handler: str, interrupted: Iterable[Stack]) -> list[Stack]:
    own = [true[:true.index("main")] for true in _under(name, handler, "__restore_rt")]
    return [(*inner, *outer) for outer in interrupted for inner in own if inner]


def _signals(scenario: str, nested: bool) -> list[Stack]:
    sending = stack("send", "signalled", scenario, "main")
    resending = ("send", "first_handler", "__restore_rt", *sending)
    return [*_under("work", "signalled", scenario), sending,
            *_in_handler("first", "first_handler", [sending]),
            *(_in_handler("second", "second_handler", [resending]) + [resending]) * nested]


def _timer() -> list[Stack]:
    # The timer may even expire within the call that sets it.
    plain = [*_under("work", "signal_timer"),
             *levels("setitimer", "set_timer", callers=("signal_timer", "main"))]
    return plain + _in_handler("first", "timer_handler", plain)


def _edges(*callers: str) -> list[Stack]:
    return levels("empty_handler", "__restore_rt", "send", "signal_edges", *callers, "main")


def _family(*callers: str) -> list[Stack]:
    return [*_under("parent", *callers), *_under("child", *callers)]


def _fibers() -> list[Stack]:
    """Each leaf carries the fiber's name, so that no fiber's stack passes for another's."""
    stacks = []
    for name in "red", "green", "blue":
        functions = [*path("after", "main")[0][:4], "shared_wait",
                     *["shared_step"] * (name != "blue"), f"{name}_task", f"{name}_fiber"]
        stacks += [(f"{leaf} of {name}", *functions[level + 1:], "__start_context")
                   for level, leaf in enumerate(functions)]
    return stacks


def _in_fiber(sample: Sample) -> str:
    return f"{sample.symbols[0]} of {sample.comm}"


def _goroutines() -> list[Stack]:
    red = ("main.redWork", *["main.descend"] * 20, "main.red", "runtime.goexit")
    blue = ("main.blueWork", *["main.descend"] * 40, "main.blue", "runtime.goexit")
    return [("main.spin", *red), red, ("runtime.duffcopy", *blue), blue]


def _large(scenario: str) -> list[Stack]:
    return _under("work", *(f"large_{number}" for number in range(10)), scenario)


_FP_ROOT = "__libc_start_call_main"  # the last frame that a frame pointer leads to
_DEEP = ["descend"] * 50
_RING = ["ring_c", "ring_b", "ring_a"] * 40 + ["among"]
_GAPS = ["between_gaps"] * 9 + (["gap"] + ["between_gaps"] * 10) * 10 + ["gap", "between_gaps"]

_LOOP = Case("``longjmp`` in a loop", "flow_jumps", "longjmp_loop",
             _under("after", "longjmp_loop"), twin=True, landing="longjmp_loop")
_DEAD = Case("``longjmp``, dead frames left in a live one", "flow_jumps", "longjmp_dead_frames",
             _doomed("catcher", "longjmp_dead_frames")
             + _under("after", "after_hollow", "catcher", "longjmp_dead_frames"),
             landing="catcher")
_THROW = Case("``throw`` in a loop", "flow_throw", "throw_loop", _under("after", "throw_loop"),
              twin=True, landing="throw_loop")
_NESTED = Case("nested signals", "flow_signals", "signal_nested", _signals("signal_nested", True),
               complete=95)
_FIBERS = Case("fibers on adjacent stacks", "flow_fibers", "fibers_on_heap", _fibers(),
               landing="shared_wait", leaf=_in_fiber)
PROLOGUES = Case("prologues and epilogues", "flow_frames", "prologues",
                 levels("shell_leaf", "shell_inner", "shell_outer", "prologues", "main")
                 + [stack("shell_leaf", "shell_outer", "prologues", "main")],
                 twin=True, complete=95, rounds=ROUNDS // 10, event={"period": 10_007})
STORM = Case("after 10,000 signals", "flow_signals", "signal_storm",
             _edges("signal_storm") + _under("work", "signal_storm"), complete=95, rounds=10_000)
ZERO_LENGTH = Case("zero-length calls", "flow_calls", "zero_length_calls",
                   _under("work", "locator", "zero_length_calls"), landing="locator")


def _with_frame_pointers(case: Case, through: str = _FP_ROOT) -> Case:
    # Without a canary, GCC gives no frame to a leaf that needs none.
    return dataclasses.replace(case, title=f"frame pointers: {case.title}", variant="_fp",
                               flags=[*FRAME_POINTERS, "-fstack-protector-all"], twin=False,
                               through=through, landing=None)


def _deep_links(title: str, scenario: str, stacks: Sequence[Stack]) -> Case:
    """However dear its frames are, it must get as far as the kernel's own walk."""
    return Case(f"many links {title}", "flow_hostile", scenario, stacks, through="main",
                complete=100, flags=(*FRAME_POINTERS, "-fno-asynchronous-unwind-tables"))


def _interpreted(title: str, scenario: str) -> Case:
    hosts = [f"host_{level}" for level in ("leaf", "inner", "middle", "outer")]
    return Case(title, "flow_generated", scenario, _under(
        "work", *(f"generated_{n}" for n in range(3)), "interpret", *hosts, scenario))


PUSHED_RETURNS = _with_frame_pointers(
    _interpreted("return addresses pushed by hand", "pushed_returns"))
INTERPRETER_CALLS = dataclasses.replace(
    _interpreted("an interpreter calls code without links", "interpreter_calls"),
    landing="interpret")
GOROUTINES = Case("Go, 100 goroutines", "flow_goroutines", "goroutines", _goroutines(),
                  rounds=2 * ROUNDS)
RESIDENTS = Case("Go, 100 goroutines in one loop", "flow_goroutines", "resident_goroutines",
                 [("main.resident", *["main.descend"] * 20, "main.green", "runtime.goexit")],
                 rounds=2 * ROUNDS)

GROUPS: dict[str, Sequence[Case]] = {
    "exits": [
        _LOOP,
        Case("``longjmp``, seldom", "flow_jumps", "longjmp_seldom",
             _doomed("slow_catcher", "longjmp_seldom")
             + _under("after", "slow_catcher", "longjmp_seldom"), landing="slow_catcher"),
        _DEAD,
        Case("``longjmp``, dead frames under ``alloca``", "flow_jumps", "longjmp_alloca",
             _doomed("growing_catcher", "longjmp_alloca")
             + _under("after", "growing_catcher", "longjmp_alloca"), landing="growing_catcher"),
        Case("``longjmp`` past one indirect call", "flow_jumps", "longjmp_one_site",
             _doomed("dispatch", "longjmp_one_site")
             + _under("after", "after_hollow", "dispatch", "longjmp_one_site"), landing="dispatch"),
        Case("``longjmp`` within a recursion", "flow_jumps", "longjmp_recursion",
             _under("after", "after_hollow", *["recurse"] * 3, "longjmp_recursion"),
             twin=True, landing="recurse"),
        Case("``longjmp`` out of a handler", "flow_jumps", "longjmp_from_handler",
             _doomed("jumping_handler", "__restore_rt", "trap", "catcher", "longjmp_from_handler")
             + _under("after", "after_cavern", "catcher", "longjmp_from_handler"),
             landing="after_cavern"),  # among stale records, a frame of 8 KB takes a rule
        _THROW,
        Case("``throw``, destructor, rethrow, dead frames", "flow_throw", "throw_dead_frames",
             _under("after", "after_hollow", "catcher", "throw_dead_frames"), twin=True,
             landing="catcher"),
    ],
    "signals": [
        Case("signals in a loop", "flow_signals", "signal_loop", _signals("signal_loop", False),
             complete=95),
        _NESTED,
        Case("nested signals on alternate stacks", "flow_signals", "signal_alternate",
             _signals("signal_alternate", True), complete=95),
        Case("signals from a timer", "flow_signals", "signal_timer", _timer(), complete=95),
        # Most samples skid into a system call whose registers are not all saved.
        Case("entering and leaving a handler", "flow_signals", "signal_edges", _edges(),
             complete=95, rounds=5000, event={"period": 307}),
        STORM,
        # The frame at address 0 is left out, as tools take that for the end of the chain.
        Case("a handler after a call through a null pointer", "flow_signals", "null_calls",
             _in_handler("first", "fault_handler", [stack("call_null", "null_calls", "main")])),
    ],
    "tasks": [
        Case("``fork``", "flow_tasks", "fork_children",
             _family("forker", *_DEEP[:3], "fork_children"), complete=95),
        Case("``vfork``", "flow_tasks", "vfork_children",
             _family("vforker", *_DEEP[:3], "vfork_children"), complete=95),
        Case("new threads", "flow_tasks", "new_threads",
             _under("parent", "spawner", *_DEEP[:3], "new_threads") + path("child", "thread"),
             complete=95, on_16_records=(60, 4.8)),
        Case("``exec``", "flow_tasks", "exec_self", _under("child", "exec_self"), complete=95,
             flags=["-no-pie"]),
        _FIBERS,
        dataclasses.replace(_FIBERS, title="fibers inside the main stack",
                            scenario="fibers_on_stack"),
    ],
    "calls": [
        Case("tail calls", "flow_calls", "tail_calls",
             _under("work", "tail_calls") + [stack(f"hop_{name}", "tail_calls", "main")
                                             for name in ("first", "direct", "indirect")],
             complete=95),
        Case("PLT stubs", "flow_calls", "plt_stubs", twin=True, complete=95,
             flags=["-fno-builtin"], rounds=ROUNDS // 10, event={"period": 10_007}),
        Case("lazy binding", "flow_calls", "lazy_binding", twin=True, complete=95,
             flags=["-fno-builtin", "-Wl,-z,lazy"], environment="LD_BIND_NOT=1",
             rounds=ROUNDS // 10, event={"period": 10_007}),
        Case("the vDSO", "flow_calls", "vdso_calls",
             [true for frames in (1, 2) for true in levels(
                 *["[vdso]"] * frames, "clock_gettime", "clock_reader", "vdso_calls", "main")],
             complete=95, rounds=ROUNDS // 10, event={"period": 10_007}),
        Case("retpolines", "flow_calls", "retpolines", _under("work", "thunk_caller", "retpolines"),
             complete=95, flags=["-mindirect-branch=thunk"]),
        # Every return takes the thunk's own record, and leaves the function's.
        Case("return thunks", "flow_calls", "retpolines",
             _under("work", "thunk_caller", "retpolines"), variant="_returns",
             flags=["-mindirect-branch=thunk", "-mfunction-return=thunk"]),
        ZERO_LENGTH,
        Case("calls of 2 to 15 bytes", "flow_calls", "call_lengths",
             levels("length_end", *(f"length_{n}" for n in range(15, 1, -1)), "call_lengths",
                    "main"), complete=95, on_16_records=(0, 7.8)),
        Case("under uretprobes", "flow_calls", "return_probes",
             _under("work", "probed_inner", "probed_outer", "return_probes"), complete=95,
             return_probes=["probed_inner", "probed_outer"]),
        Case("generated code", "flow_generated", "generated_code",
             _under("work", *(f"generated_{n}" for n in range(3)), "generated_code"), complete=95),
    ],
    "frames": [
        PROLOGUES,
        Case("``alloca``", "flow_frames", "alloca_frames",
             _under("work", "grow_inner", "grow_middle", "grow_outer", "alloca_frames"),
             complete=95),
        Case("recursion", "flow_frames", "recursion", twin=True, complete=95,
             on_16_records=(0, 6.7)),
        Case("ten frames of 16 KB, untouched", "flow_frames", "large_frames",
             _large("large_frames"), complete=95, on_16_records=(0, 9)),
        # One sample cannot search so much, so without rules the chain ends short.
        Case("ten frames of 16 KB, used before", "flow_frames", "large_used_frames",
             _large("large_used_frames")),
    ],
    "mixed": [
        Case("50 frame pointers, asleep in libc", "flow_mixed", "sleep_in_libc",
             [stack("clock_nanosleep", "nanosleep", "usleep", "sleeper", *_DEEP, "sleep_in_libc",
                    "main")], through="main", complete=95, flags=FRAME_POINTERS,
             event={"type": 1, "config": 3, "period": 1, "exclude_kernel": 0}),
        Case("50 frame pointers, at work in libc", "flow_mixed", "work_in_libc", twin=True,
             through="main", complete=95, flags=FRAME_POINTERS, rounds=ROUNDS // 10,
             event={"period": 10_007}),
        Case("frame pointers that skip callers", "flow_mixed", "skipped_callers",
             _under("work", "frameless_inner", "framed", "frameless_outer", "skipped_callers")
             + _under("work", "frameless_inner", "skipped_callers"), complete=95,
             flags=FRAME_POINTERS),
        Case("junk in ``rbp``", "flow_mixed", "junk_links",
             _under("work", "with_junk", "junk_source", "junk_links"), complete=95),
        Case("junk in ``rbp``, outer records lost", "flow_mixed", "junk_past_the_lbr",
             _under("work", "with_junk", "junk_source", "junk_past_the_lbr"),
             landing="junk_past_the_lbr"),
    ],
    "frame_pointers": [
        _with_frame_pointers(Case("50 deep", "flow_frames", "deep_frames",
                                  _under("work", *_DEEP, "deep_frames"))),
        _with_frame_pointers(PROLOGUES),
        _with_frame_pointers(_DEAD),
        _with_frame_pointers(_NESTED),
        _with_frame_pointers(_FIBERS, "__start_context"),
        PUSHED_RETURNS,
        GOROUTINES,
        dataclasses.replace(GOROUTINES, title="Go, with its ``.debug_frame`` uncompressed",
                            variant="_tables", flags=["-ldflags=-compressdwarf=false"]),
        RESIDENTS,
    ],
    "hostile": [
        Case("bad stack pointers", "flow_hostile", "bad_stack_pointer",
             [stack("astray", "bad_stack_pointer", "main")]),
        Case("code as a stack", "flow_hostile", "code_as_stack",
             [stack("astray", "code_as_stack", "main")]),
        Case("unmapped stacks", "flow_hostile", "unmapped_stack",
             [stack("astray", "unmapped_stack", "main")]),
        Case("outer frames paged out", "flow_hostile", "swapped_out_stack",
             path("work", "evictor", *_DEEP[:3], "evicted_thread"), landing="evictor"),
        Case("256 KB of look-alike addresses", "flow_hostile", "look_alikes",
             _under("work", "hoarder", "look_alikes"), landing="hoarder"),
        _deep_links("above stale records", "deep_jumps",
                    [stack("jumper", *["descend"] * 120, "deep_jumps", "main")]),
        _deep_links("above look-alikes", "deep_look_alikes",
                    _under("work", "hoarder", *["descend"] * 120, "deep_look_alikes")),
        dataclasses.replace(
            _deep_links("above system calls", "deep_system_calls",
                        [stack("caller_of_kernel", *["descend"] * 110, "deep_system_calls",
                               "main")]),
            event={"exclude_kernel": 0, "period": 20_011},
            complete=95),  # under many kernel frames, the chain is longer than perf allows
        _deep_links("between large frames", "deep_large_frames",
                    [stack("jumper", *["descend_far"] * 120, "deep_large_frames", "main")]),
        _deep_links("among many mappings", "many_mappings",
                    [stack("jumper", *_RING, "many_mappings", "main")]),
        _deep_links("among too many mappings", "too_many_mappings",
                    [stack("jumper", *_RING, "too_many_mappings", "main")]),
        Case("CFI that is dear to run", "flow_hostile", "wordy_cfi",
             levels(*(f"wordy_{n}" for n in ("offsets", "states", "expressions", "numbers", "cfi")),
                    "main"), complete=95),
        Case("no CFI, 2 KB of dead direct calls", "flow_hostile", "decoy_calls",
             [stack("forgetful", "long_prologue", "decoy_calls", "main")]),
        Case("no CFI, 50 long functions", "flow_hostile", "long_bodies",
             [stack("forgetful", *["long_body"] * 50, "long_bodies", "main")]),
        Case("no CFI in 11 of 120 frames", "flow_hostile", "many_gaps",
             [stack("forgetful", *_GAPS, "many_gaps", "main")]),
    ],
}


@contextlib.contextmanager
def _probed(machine: Machine, program: Path, functions: Sequence[str]) -> Iterator[None]:
    if not functions:
        yield
        return
    file = elf.read(program)
    for name in functions:
        place = f"{program}:{file.offset(file.symbols[name]):#x}"
        machine.run(f"echo 'r:flow/{name} {place}' >>{_TRACING}/uprobe_events")
    machine.run(f"echo 1 >{_TRACING}/events/flow/enable")
    try:
        yield
        profile = machine.run(f"cat {_TRACING}/uprobe_profile").stdout
        assert all(re.search(rf" {name} +[1-9]", profile) for name in functions), profile
    finally:
        machine.run(f"cd {_TRACING} && echo 0 >events/flow/enable && "
                    f"printf -- '-:flow/%s\\n' {' '.join(functions)} >>uprobe_events")


def _named(frame: Frame) -> Frame:
    """Names for code that has none, and one name for a function that has several."""
    if frame.address in _GENERATED:
        name = f"generated_{_GENERATED.index(frame.address) // _GENERATED_SPACING}"
    elif frame.file == "[vdso]":
        name = frame.file
    elif "musl" in frame.file and frame.symbol == "[unknown]":
        name = MUSL_START  # the one function on these stacks that the library does not export
    else:
        name = re.sub(r"^_+(?=.*(sleep|clock_gettime|setitimer)$)|\.abi0$", "", frame.symbol)
    return dataclasses.replace(frame, symbol=name)


def _with_true_leaves(samples: Sequence[Sample]) -> Iterator[Sample]:
    """For the LBR, perf shows a call's target as the leaf. Put the twin's leaf there."""
    # An address in the kernel, where a sample may skid to, goes with many leaves.
    leaves: dict[tuple[int, int], deque[Frame]] = defaultdict(deque)
    for sample in samples:
        if sample.event == "fp":
            leaves[sample.tid, sample.ip] += sample.frames[:1]
    for sample in samples:
        twins = leaves[sample.tid, sample.ip]
        yield (dataclasses.replace(sample, frames=(twins.popleft(), *sample.frames[1:]))
               if sample.event == "lbr" and twins else sample)


def capture(machine: Machine, command: str, events: Sequence[str], environment: str = "",
            timeout: float = TIMEOUT) -> Recording:
    """Record into memory first: writing to the shared directory is so slow that twins get lost."""
    output = machine.new_file("sampler.data")
    line = sampler.command_line(machine, Path("$local"), command, *events)
    machine.run(f"local=$(mktemp) && {environment} {line} && mv $local {output}", timeout)
    return Recording(output)


def record(machine: Machine, case: Case,
           others: Mapping[str, Mapping[str, int]] = {}) -> list[Sample]:
    """The samples of the event "fp", which is -g, from the program's first own instruction on.

    They come with twins of the event "dwarf" if the case needs them, and of `others`, which maps
    an event's name to its own fields. One that copies the stack must be the first of them.
    """
    fields: dict[str, int] = {"period": PERIOD, **case.event}
    twin = {"dwarf": {"dwarf": 1, "exclude_callchain_user": 1}} if case.twin else {}
    # perf unwinds stack copies only if the first event has one.
    events = [sampler.event(name, **own, **fields)
              for name, own in {**twin, **others, "fp": others.get("fp", {})}.items()]

    program = machine.program(case.program, *case.flags)
    command = f"{program} {case.scenario} {case.rounds}"
    with _probed(machine, program, case.return_probes):
        recording = capture(machine, command, events, case.environment, TIMEOUT + case.rounds / 500)

    samples = [dataclasses.replace(sample, frames=tuple(map(_named, sample.frames)))
               for sample in _with_true_leaves(recording.samples)]
    leaves = {true[0] for true in case.stacks}

    def starting(sample: Sample) -> bool:
        known = sample.frames if sample.event == "dwarf" else sample.frames[:1]
        return not any(frame.file == str(program) or frame.symbol in leaves for frame in known)

    return list(itertools.dropwhile(starting, samples))


def _by_leaf(case: Case, samples: Iterable[Sample], event: str) -> list[Sample]:
    return [dataclasses.replace(sample, frames=(
        dataclasses.replace(sample.frames[0], symbol=case.leaf(sample)), *sample.frames[1:]))
        for sample in samples if sample.event == event and sample.frames]


def _is_misled(twin: Sample) -> bool:
    """Just before libgcc's unwinder jumps, it has the landing frame's return address as its own."""
    return any(caller not in _UNWINDER_CALLERS.get(callee, [caller])
               for callee, caller in itertools.pairwise(twin.symbols))


def verdict(case: Case, samples: Sequence[Sample], event: str = "fp") -> Verdict:
    if not case.twin:
        return judge.against_graph(_by_leaf(case, samples, event), case.stacks, case.through)
    return judge.against_dwarf(
        [dataclasses.replace(sample, frames=()) if sample.event == "dwarf" and _is_misled(sample)
         else sample for sample in samples], event, case.through)


def verdict_since_landing(case: Case, samples: Sequence[Sample]) -> Verdict:
    """Complete here means that every call made since control came to `landing` is present."""
    stacks = [true for true in case.stacks if true[0].startswith(("after_", "work_"))]
    leaves = {true[0] for true in stacks}
    return judge.against_graph(
        [sample for sample in _by_leaf(case, samples, "fp") if sample.symbols[0] in leaves],
        stacks, case.landing)


def cut_after(samples: Iterable[Sample], last: str | None) -> list[Sample]:
    """The samples without any frames beyond the function `last`."""
    return [dataclasses.replace(sample, frames=sample.frames[:sample.symbols.index(last) + 1])
            if last in sample.symbols else sample for sample in samples]


def second_half(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The cut comes before a group of twins, not inside one."""
    starts = [index for index, sample in enumerate(samples) if sample.event == samples[0].event]
    return samples[starts[len(starts) // 2]:]
