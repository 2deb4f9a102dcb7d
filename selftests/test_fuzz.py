# SPDX-License-Identifier: GPL-2.0
"""Runs the libFuzzer targets under ASan and UBSan.

FUZZ_RUNS sets the number of inputs. FUZZ_SECONDS sets a time instead, with a random seed.
"""

import os
import re

from harness import cfi
from testbed import TOP, apt
from testbed.process import run


def fuzz(directory, sources, runs, *options):
    """Build a target and run it. Return how many edges of its code it reached."""
    apt.install("clang", "libclang-rt-dev")
    target = directory / "target"
    run("clang", "-g", "-O1", "-Wall", "-Werror", "-fsanitize=fuzzer,address,undefined",
        "-fno-sanitize-recover=all", "-fno-strict-aliasing", "-Ikunit-tests/fuzz", "-Iinclude",
        "-Icallstack", "-o", target, *sources, cwd=TOP)

    runs = int(os.environ.get("FUZZ_RUNS", runs))
    seconds = os.environ.get("FUZZ_SECONDS")
    length = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]
    # Some kernels randomise more of an address than this ASan can cope with.
    log = run("setarch", "-R", target, *length, "-timeout=20", *options, cwd=directory, merge=True)
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+).*", log)
    print(done[0])
    assert seconds or int(done[1]) == runs
    return int(done[2])


def test_chain_builder(tmp_path):
    sources = [f"kunit-tests/{name}" for name in ("builder.c", "program.c", "fuzz/chain_fuzz.c")]
    assert fuzz(tmp_path, sources, 8000, "-max_len=512", "-len_control=0") > 500


def test_elf_and_cfi(tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for layout in ("bfd", "gold", "lld", "no-header", "debug-frame", "both"):
        for bits in ("-m32", "-m64"):
            seed = cfi.shapes(tmp_path, layout, bits, "-Wl,-z,max-page-size=16,-z,norelro")
            run("strip", "--keep-section=.debug_frame", "-o", corpus / f"{layout}{bits}", seed)
    run("strip", "-o", corpus / "long",
        cfi.shapes(tmp_path, "bfd", "-DMANY_ROWS", "-Wl,-z,max-page-size=16,-z,norelro"))
    assert fuzz(tmp_path, [*cfi.PARSER, "kunit-tests/fuzz/elf_fuzz.c"], 30000, corpus) > 500
