# SPDX-License-Identifier: GPL-2.0
"""The rules that lbrctl derives, against binutils' reading of the same .eh_frame. No guest."""

import re
from bisect import bisect_right
from itertools import groupby

import pytest

from harness import lbrctl, programs
from testbed import TOP, apt
from testbed.process import run

PAGE = 4096
NONE, SP, BP, ROOT = range(4)
NO_RULE = (NONE, 0, 0)
BP_UNKNOWN = 255
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    apt.install(*lbrctl.BUILD_PACKAGES, "gcc-multilib", "elfutils")
    return lambda *arguments: programs.build(tmp_path_factory.getbasetemp(), *arguments)


@pytest.fixture(scope="module")
def derive(build):
    """derive(file) is a list of (file offset, rule), each holding until the next."""
    dump = build("rules_dump", f"-I{TOP}/include/uapi", "-ldw", "-lelf")

    def rules(file):
        rows = [tuple(map(int, line.split())) for line in run(dump, file).splitlines()]
        starts = [row[0] for row in rows]
        assert starts == sorted(set(starts))
        assert set(range(0, starts[-1], PAGE)) <= set(starts)
        return [(row[0], row[1:]) for row in rows]

    return rules


def rule_at(rules, offset):
    return rules[bisect_right(rules, offset, key=lambda row: row[0]) - 1][1]


def changes(rules):
    return [next(group) for _, group in groupby(rules, key=lambda row: row[1])]


def code_bias(file):
    """The address of the file's code less its offset."""
    [(offset, address)] = re.findall(r"LOAD +(\w+) (\w+) .* R E ", run("readelf", "-lW", file))
    return int(address, 16) - int(offset, 16)


def section(file, name):
    match = re.search(rf" {re.escape(name)} +\w+ +\w+ (\w+) (\w+)", run("readelf", "-SW", file))
    return range(int(match[1], 16), int(match[1], 16) + int(match[2], 16)) if match else range(0)


def plain_rule(row):
    """What a row of `readelf --debug-dump=frames-interp` amounts to."""
    if row["ra"] == "u":
        return ROOT, 0, 0
    cfa = re.fullmatch(r"([re])(sp|bp)\+([1-9]\d*)", row["CFA"])
    word = 8 if cfa and cfa[1] == "r" else 4
    if not cfa or row["ra"] != f"c-{word}":
        return NO_RULE
    saved = row.get(f"{cfa[1]}bp", "u")
    slot = int(saved[2:]) // word if saved.startswith("c-") else 0 if saved in "us" else BP_UNKNOWN
    return SP if cfa[2] == "sp" else BP, int(cfa[3]), BP_UNKNOWN if slot == 1 else min(slot, 255)


def by_binutils(file):
    bias = code_bias(file)
    listing = run("readelf", "--debug-dump=frames-interp,no-follow-links", file)
    common, rules, ends = {}, {}, {0: NO_RULE}
    for entry in re.sub(r" \(\w+\)", "", listing).split("\n\n"):
        title, *table = entry.strip().splitlines() or [""]
        rows = [dict(zip(table[0].split(), line.split())) for line in table[1:]]
        if cie := re.match(r'(\w+) .* CIE "(\w*)"', title):
            common[cie[1]] = "S" in cie[2], rows
        elif fde := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", title):
            trampoline, initial = common[fde[1]]
            end = int(fde[3], 16)
            ends[end - bias] = NO_RULE
            for row in rows or [{**initial[0], "LOC": fde[2]}]:
                if (address := int(row["LOC"], 16)) < end:
                    rules[address - bias] = NO_RULE if trampoline else plain_rule(row)
    return sorted({**ends, **rules}.items())


def require_agreement(derived, file):
    plt = section(file, ".plt")  # readelf does not evaluate its expression
    expected = by_binutils(file)
    offsets = {offset for offset, _ in changes(derived) + expected if offset not in plt}
    assert len(offsets) > 10
    assert not [(hex(offset), rule_at(derived, offset), rule_at(expected, offset))
                for offset in sorted(offsets)
                if rule_at(derived, offset) != rule_at(expected, offset)][:10]


@pytest.mark.parametrize("file", [LIBC, "/usr/lib32/libc.so.6", "/usr/bin/bash",
                                  "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"])
def test_every_byte_of_a_stock_file(derive, file):
    require_agreement(derive(file), file)


@pytest.mark.parametrize("flags", ["-static", "-no-pie", "-m32", "-Os", "-Wl,--no-eh-frame-hdr",
                                   "-Wl,-z,noseparate-code", "-fno-omit-frame-pointer"])
def test_every_byte_of_other_layouts(build, derive, flags):
    program = build("nested", flags)
    require_agreement(derive(program), program)


def test_file_without_section_headers(build, derive, tmp_path):
    run("eu-strip", "--strip-sections", "-o", tmp_path / "bare", build("nested"))
    assert changes(derive(tmp_path / "bare")) == changes(derive(build("nested")))


@pytest.mark.parametrize("flags", ["-m64", "-m32"])
def test_only_start_and_clone_are_roots(build, derive, flags):
    program = build("nested", flags, "-static", "-Wl,-u,pthread_create")
    bias = code_bias(program)
    names = sorted((int(address, 16) - bias, name) for address, name in
                   re.findall(r"^(\w+) [tTW] _*(\w+)$", run("nm", program), re.M))
    roots = {rule_at(names, offset) for offset, rule in derive(program) if rule[0] == ROOT}
    assert {"start", "clone", "clone3"} <= roots <= {"start", "clone", "clone3", "start_context"}


@pytest.mark.parametrize("flags, word", [("-m64", 8), ("-m32", 4)])
def test_plt_entries(build, derive, flags, word):
    program = build("nested", flags, "-Wl,-z,lazy")
    rules = derive(program)
    entries = section(program, ".plt")[16::16]
    assert len(entries) >= 2
    # A 6-byte jump and a 5-byte push, and then the jump to the resolver.
    for entry in entries:
        assert [rule_at(rules, entry + byte) for byte in range(16)] == (
            [(SP, word, 0)] * 11 + [(SP, 2 * word, 0)] * 5)


def test_file_that_is_not_elf(derive):
    assert changes(derive(TOP / "COPYING")) == [(0, NO_RULE)]
