# SPDX-License-Identifier: GPL-2.0
"""Runs Frama-C's WP on the parser and the decoder, with the contracts in kunit-tests/proof/."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from testbed import TOP, TestbedError, apt
from testbed.process import run

PARTS = ("insn", "cfi", "elf")
_FOLDERS = ("kunit-tests/proof", "kunit-tests/fuzz", "include", "callstack")
_SOURCES = ("kunit-tests/proof/**/*.[ch]", "kunit-tests/fuzz/linux/types.h", "include/rule.h",
            "callstack/cfi/*.[ch]", "callstack/code/insn.[ch]")
# Arithmetic may wrap, as it does in the kernel. Every access to memory gets a goal.
_OPTIONS = """-machdep gcc_x86_64 -no-warn-signed-overflow -no-warn-left-shift-negative
              -no-warn-invalid-bool -no-warn-pointer-downcast -rte-no-shift
              -wp -wp-rte -wp-no-init-const -wp-definitions-terminate -wp-declarations-terminate
              -wp-prover cvc4,z3 -wp-timeout 60 -wp-par 2
              -wp-warn-key pedantic-assigns=inactive""".split()
# The first two follow from the options, and the rest are assumptions that cfi.rst lists.
_HARMLESS = ("can annotate invalid bool", "Missing RTE guards", "populates 'terminates \\true'",
             "Memory model hypotheses")


@dataclass(frozen=True)
class Result:
    proved: int
    goals: int
    open: Sequence[str]  # the goals that are not, and warnings that make a proof worthless

    @property
    def holds(self) -> bool:
        """Frama-C's exit status does not tell."""
        return 0 < self.proved == self.goals and not self.open


def _for_prover(text: str) -> str:
    """The kernel's style starts each line of a comment with a star, which ACSL does not allow."""
    return re.sub(r"/\*@.*?\*/", lambda comment: re.sub(r"(?m)^(\s*)\*(?!/)", r"\1 ", comment[0]),
                  text, flags=re.S)


def prove(part: str, functions: Sequence[str] = (), change: Callable[[str], str] = str,
          options: Sequence[str] = ()) -> Result:
    """Prove one of PARTS, or only some `functions` of it, after a `change` to each file's text."""
    apt.install("frama-c-base", "why3", "z3", "cvc4")
    with tempfile.TemporaryDirectory(prefix="lbr-proof-") as name:
        top = Path(name)
        for file in (file for pattern in _SOURCES for file in TOP.glob(pattern)):
            copy = top / file.relative_to(TOP)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_for_prover(change(file.read_text())))
        headers = " ".join([f"-include {top}/kunit-tests/proof/annotations.h",
                            *(f"-I{top / folder}" for folder in _FOLDERS),
                            "-idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu"])
        environment = "env", f"WHY3CONFIG={top}/why3.conf"
        run(*environment, "why3", "config", "detect")
        output = run(*environment, "frama-c", f"-cpp-extra-args={headers}",
                     top / f"kunit-tests/proof/{part}.c", *_OPTIONS, *options,
                     *["-wp-fct", ",".join(functions)] * bool(functions)).replace(f"{top}/", "")
    summary = re.search(r"Proved goals: +(\d+) / (\d+)", output)
    if not summary:
        raise TestbedError(f"Frama-C has proved nothing:\n{output}")
    faults = [message for message in re.findall(r"^\[.*(?:\n  .*)*", output, re.M)
              if re.search(r"\] Goal (?!.*: Valid)|Warning", message)
              and not any(text in message for text in _HARMLESS)]
    return Result(int(summary[1]), int(summary[2]), faults)
