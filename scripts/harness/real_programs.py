# SPDX-License-Identifier: GPL-2.0
"""Programs with hand-written assembly, generated code or several stacks, and what is known of them.

Each job is sized so that its work outweighs its start-up, in instructions and in a guest's time.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from testbed import apt, cache, conda
from testbed.process import run

from . import programs
from .machine import Machine

_SOURCES = programs.SOURCES / "real"
_DUMP = f"{_SOURCES}/dump_code.sh $PPID"
_POSTGRES = Path("/usr/lib/postgresql/15/bin")
_AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
_VIDEO = "352x288"


@dataclass(frozen=True)
class Program:
    """The patterns are for re.search() in a chain as whole_runs.spell() gives it."""

    # Prepares the job, and returns its command line.
    command: Callable[[Machine], str]
    comm: str
    # Periods that give 500 samples or more. A guest's clock is the host's, so the second is
    # chosen for a fast host.
    instructions: int
    milliseconds: int
    # The samples that the job is there for.
    subject: str
    # What no true chain has, each with the reason. This covers calls through pointers.
    never: Mapping[str, str] = field(default_factory=dict)
    needs_conda: bool = False
    # The least number of frames that the median whole chain must have.
    depth: int = 0


def _video(machine: Machine, name: str, frames: int, *options: str) -> Path:
    apt.install("ffmpeg")
    run("ffmpeg", "-f", "lavfi", "-i", f"testsrc2=size={_VIDEO},rotate=t/4", "-frames:v",
        str(frames), "-pix_fmt", "yuv420p", *options, machine.directory / name)
    return machine.directory / name


def _ffmpeg(machine: Machine) -> str:
    """Decodes H.264, scales it, and encodes MPEG-4."""
    video = _video(machine, "in.mp4", 40)
    return (f"ffmpeg -nostdin -v error -i {video} -vf scale=704:576:flags=lanczos "
            "-c:v mpeg4 -cmp satd -subcmp satd -mbcmp satd -dia_size 4 -f null -")


def _x264(machine: Machine) -> str:
    apt.install("x264")
    return f"x264 --quiet --preset slow --me tesa -o /dev/null {_video(machine, 'in.y4m', 10)}"


def _dgemm(machine: Machine) -> str:
    apt.install("python3-numpy", "libopenblas0-pthread")
    # Emulated, the products take far more of the time than of the instructions.
    rounds = 9 if machine.cpu.startswith("amd") else 12
    # A second thread would spin while it waits for work.
    return ("env OPENBLAS_NUM_THREADS=1 /usr/bin/python3 -c 'import numpy\n"
            f"a = numpy.zeros((400, 400))\nfor _ in range({rounds}): a @ a'")


def _python(version: str, machine: Machine) -> str:
    python = conda.install("python", version) / f"bin/python{version}"
    return f"{python} -I -S -X perf {_SOURCES}/ladder.py 29 2500 '{_DUMP}'"


def _luajit(machine: Machine) -> str:
    apt.install("luajit")
    return f"luajit {_SOURCES}/mixed.lua 3000 '{_DUMP}'"


def _php(machine: Machine) -> str:
    apt.install("php8.2-cli", "php8.2-opcache")
    return ("php8.2 -n -d zend_extension=opcache -d opcache.enable_cli=1 -d opcache.jit=tracing "
            "-d opcache.jit_buffer_size=1M -d opcache.file_update_protection=0 "
            f"{_SOURCES}/mixed.php 2500 '{_DUMP}'")


def _create_cluster(directory: Path) -> None:
    """On the host, as it would take a guest minutes. PostgreSQL refuses to run as root."""
    user = _AS_NOBODY if os.geteuid() == 0 else ()
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        run(*user, _POSTGRES / "initdb", "--no-sync", "--no-locale", "--wal-segsize=1", "data",
            cwd=Path(name))
        # Only template1 is used.
        run("tar", "-cf", directory / "data.tar", "--exclude=base/[45]/*", "data", cwd=Path(name))


def _postgresql(machine: Machine) -> str:
    apt.install("postgresql-15")
    cluster = cache.provide("postgresql-cluster", _create_cluster)
    home = machine.run("mktemp -d").stdout.strip()
    machine.defer(f"rm -r {home}")
    dump = shutil.copy(_SOURCES / "dump_code.sh", machine.directory)
    terms = " + ".join(f"(a * {n} + b) % {n + 6}" for n in range(1, 11))
    # The cursor keeps the generated code mapped until it has been dumped.
    (machine.directory / "job.sql").write_text(f"""\
        CREATE TEMP TABLE t AS SELECT n AS a, n % 97 AS b FROM generate_series(1, 1400) n
        SET jit_above_cost = 0
        BEGIN
        DECLARE c CURSOR FOR SELECT sum({terms}) FROM (SELECT x.a, y.b FROM t x, t y) s
        FETCH c
        SET jit = off
        COPY (SELECT WHERE false) TO PROGRAM '{home}/dump_code.sh $PPID'
    """)
    machine.run(f"cd {home} && tar -xf {cluster}/data.tar && cp {dump} . && chown -R nobody .")
    return (f"{' '.join(_AS_NOBODY)} {_POSTGRES}/postgres --single -F -D {home}/data "
            "-c exit_on_error=on -c shared_buffers=4MB -c jit_inline_above_cost=-1 "
            f"-c jit_optimize_above_cost=-1 template1 <{machine.directory}/job.sql")


def _go(version: str | None, direction: str, machine: Machine, flags: Sequence[str] = ()) -> str:
    """With conda-forge's Go of that version, or else Debian's."""
    apt.install("golang-go", "build-essential")
    go = conda.install("go-nocgo", version) / "bin/go" if version else Path("/usr/bin/go")
    program = machine.directory / "cgo"
    run("env", f"GOCACHE={cache.ROOT}/go", "CGO_ENABLED=1", "CC=gcc", "GOTOOLCHAIN=local", go,
        "build", *flags, "-o", program, _SOURCES / "cgo.go")
    return f"{program} {direction} 2500"


def _only(callee: str, callers: str) -> dict[str, str]:
    """Forbid any other caller. Both are patterns for whole words, whose marks are optional."""
    return {rf"(?<!\S)(?:{callee})(:\S+)? (?!(?:{callers})(:\S+)? )\S+ ":
            f"the caller can only be {callers}"}


def _known(*stack: str) -> dict[str, str]:
    """Forbid any other stack of that leaf."""
    return {pattern: reason for depth in range(1, len(stack)) for pattern, reason
            in _only("^" + r"(:\S+)? ".join(stack[:depth]), stack[depth]).items()}


_ASSEMBLY = r"^\S+:no-cfi "
_GENERATED = r"\[generated\]"
_EVAL = "_PyEval_EvalFrameDefault"

_PYTHON_NEVER = {
    # The trampolines are turned on while the interpreter starts, which is before Py_RunMain().
    rf"{_EVAL}\S* (?!{_GENERATED})\S+ (?=.*Py_RunMain)": "a trampoline is missing",
    rf"(?<!\S)(?!{_EVAL})\S+ {_GENERATED} ": f"a trampoline calls only {_EVAL}",
    # Elsewhere the caller may have been a tail call, but not in the ladder.
    rf"{_GENERATED} {_EVAL}\S* (?=({_GENERATED} PyObject_Vectorcall\S* {_EVAL} ){{8}})":
        "PyObject_Vectorcall is missing"}
# A trace is entered by a jump, and runs in the frame of the interpreter.
_LUAJIT_NEVER = _only(_GENERATED, "lua_pcall")
_PHP_NEVER = {
    **_only(_GENERATED, f"zend_execute|zend_call_function|{_GENERATED}"),
    rf"(?<!\S)(?!execute_ex|{_GENERATED})\S+ zend_execute:\* ": "the interpreter is missing"}
# The executor calls an expression through ExprState.evalfunc, which is at offset 0x20, or at 0x28
# in a ProjectionInfo. Nodes of the plan are called through offset 0x18.
_POSTGRESQL_NEVER = {**_only(_GENERATED, rf"\S+:\*0x2[08]|{_GENERATED}"),
                     **_only("int4(pl|mul|mod)", _GENERATED)}
_GO_DIRECTIONS = (("calls", 3), ("callbacks", 1))
_GO_LEAVES = r"^(c_leaf|main\.leaf) "
_GO_TO_C = ("c_inner", "c_outer", "runtime.asmcgocall.abi0", "runtime.cgocall",
            "main._Cfunc_c_outer.abi0", "main.outer", "main.worker", "runtime.goexit.abi0")
_GO_NEVER = {
    **_known("c_leaf", *_GO_TO_C),
    **_known("main.leaf", "main.inner", "main.goCallback", r"_cgoexp_\w+", "runtime.cgocallbackg1",
             "runtime.cgocallbackg", "runtime.cgocallbackg.abi0", "runtime.cgocallback.abi0",
             "crosscall2", "goCallback", *_GO_TO_C)}

PROGRAMS = {
    "ffmpeg": Program(_ffmpeg, "ffmpeg", 2_000_003, 12, _ASSEMBLY),
    "x264": Program(_x264, "x264", 1_000_003, 7, _ASSEMBLY),
    "dgemm": Program(_dgemm, "python3", 1_000_003, 7, _ASSEMBLY,
                     _only(r"dgemm_kernel_\w+", "dgemm_nn")),
    **{f"python{version}": Program(partial(_python, version), f"python{version}", 1_000_003, 5,
                                   _GENERATED, _PYTHON_NEVER, needs_conda=True, depth=95)
       for version in ("3.12", "3.13")},
    "luajit": Program(_luajit, "luajit", 1_300_021, 3, _GENERATED, _LUAJIT_NEVER),
    "php": Program(_php, "php8.2", 1_700_021, 4, _GENERATED, _PHP_NEVER),
    "postgresql": Program(_postgresql, "postgres", 4_000_037, 10, _GENERATED, _POSTGRESQL_NEVER),
    **{f"go{version or '1.19'}-{direction}": Program(
        partial(_go, version, direction), "cgo", 1_500_007, milliseconds,
        _GO_LEAVES, _GO_NEVER, needs_conda=bool(version))
       for version in (None, "1.24")
       for direction, milliseconds in _GO_DIRECTIONS},
    # Go's tables leave out where %rbp is saved, and that the stack is switched.
    **{f"go1.19-{direction}-tables": Program(
        partial(_go, None, direction, flags=["-ldflags=-compressdwarf=false"]), "cgo", 1_500_007,
        milliseconds, _GO_LEAVES, _GO_NEVER)
       for direction, milliseconds in _GO_DIRECTIONS},
}
