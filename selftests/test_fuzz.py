# SPDX-License-Identifier: GPL-2.0
"""Runs the libFuzzer targets under ASan and UBSan.

FUZZ_RUNS sets the number of inputs. FUZZ_SECONDS sets a time instead, with a random seed.
"""

import os
import re
import struct

from harness import cfi
from testbed import TOP, apt
from testbed.process import run


def fuzz(directory, sources, runs, *options):
    """Build a target and run it. Return how many edges of its code it reached."""
    apt.install("clang", "libclang-rt-dev")
    target = directory / "target"
    run("clang", "-g", "-O1", "-Wall", "-Werror", "-fsanitize=fuzzer,address,undefined",
        "-fno-sanitize-recover=all", "-fno-strict-aliasing", *cfi.HEADERS, "-o", target, *sources,
        cwd=TOP)

    runs = int(os.environ.get("FUZZ_RUNS", runs))
    seconds = os.environ.get("FUZZ_SECONDS")
    length = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", f"-runs={runs}"]
    # Some kernels randomise more of an address than this ASan can cope with.
    log = run("setarch", "-R", target, *length, "-timeout=20", *options, cwd=directory, merge=True)
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+).*", log)
    print(done[0])
    assert seconds or int(done[1]) == runs
    return int(done[2])


def test_walker(tmp_path):
    sources = [*cfi.SIMULATOR, "kunit-tests/fuzz/chain_fuzz.c"]
    assert fuzz(tmp_path, sources, 8000, "-max_len=256", "-len_control=0") > 1200


def test_code_reader(tmp_path):
    """Starts from pieces of the C library, as few random bytes make a function."""
    apt.install("libc6-i386")
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for is32, library in enumerate(("lib/x86_64-linux-gnu", "lib32")):
        run("objcopy", "-Obinary", "-j.text", f"/usr/{library}/libc.so.6", tmp_path / "text")
        text = (tmp_path / "text").read_bytes()
        for at in range(0, len(text), 1 << 15):
            choices = struct.pack("<HHHBB", 64, 0, 0, 0, is32)
            (corpus / f"{is32}-{at}").write_bytes(choices + text[at:at + 400])
    sources = [*cfi.READER, "kunit-tests/fuzz/code_fuzz.c"]
    assert fuzz(tmp_path, sources, 60000, "-max_len=512", corpus) > 450


def test_elf_and_cfi(tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for layout in ("bfd", "gold", "lld", "no-header", "debug-frame", "both"):
        for bits in ("-m32", "-m64"):
            seed = cfi.shapes(tmp_path, layout, bits, "-Wl,-z,max-page-size=16,-z,norelro")
            run("strip", "--keep-section=.debug_frame", "-o", corpus / f"{layout}{bits}", seed)
    run("strip", "-o", corpus / "long",
        cfi.shapes(tmp_path, "bfd", "-DLONG_FDES", "-Wl,-z,max-page-size=16,-z,norelro"))
    assert fuzz(tmp_path, [*cfi.PARSER, "kunit-tests/fuzz/elf_fuzz.c"], 30000, corpus) > 500
