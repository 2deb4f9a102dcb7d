# SPDX-License-Identifier: GPL-2.0
"""Runs the chain builder's libFuzzer target under ASan and UBSan. FUZZ_RUNS makes it longer."""

import os
import re

from testbed import TOP, apt
from testbed.process import run

SOURCES = ("builder.c", "program.c", "fuzz/chain_fuzz.c")
RUNS = int(os.environ.get("FUZZ_RUNS", 8000))


def test_chain_builder(tmp_path):
    apt.install("clang", "libclang-rt-dev")
    target = tmp_path / "chain_fuzz"
    run("clang", "-g", "-O1", "-Wall", "-Werror", "-fsanitize=fuzzer,address,undefined",
        "-fno-sanitize-recover=all", "-fno-strict-aliasing",
        "-Ikunit-tests/fuzz", "-Iinclude", "-o", target,
        *(f"kunit-tests/{name}" for name in SOURCES), cwd=TOP)

    # Some kernels randomise more of an address than this ASan can cope with.
    log = run("setarch", "-R", target, "-seed=1", f"-runs={RUNS}", "-max_len=512",
              "-len_control=0", "-timeout=20", cwd=tmp_path, merge=True)
    runs, edges = map(int, re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log).groups())
    assert runs == RUNS and edges > 500
