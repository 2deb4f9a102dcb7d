# SPDX-License-Identifier: GPL-2.0
"""The reader of machine code, in user space: against objdump, real CFI and known frames."""

import json
import re
import subprocess

import pytest

from harness import cfi, elf, programs
from testbed import apt
from testbed.process import run

LIB = "/usr/lib/x86_64-linux-gnu"

# Each file, and the least that must be right and the most that may be wrong, in percent, both at
# call sites and elsewhere. The limits leave Debian 12's figures 2 points, and a third more errors.
# They judge a reading alone. The walker rejects most wrong ones, as they lead to no call.
FILES = {
    "libc": (f"{LIB}/libc.so.6", 88, 0.9),
    "libcrypto": (f"{LIB}/libcrypto.so.3", 92, 0.9),
    "libc-32": ("/usr/lib32/libc.so.6", 82, 3.1),
    "python3": ("/usr/bin/python3", 88, 0.6),
    "perl": ("/usr/bin/perl", 83, 1.5),
    "bash": ("/usr/bin/bash", 89, 0.3),
}
WITHOUT_ASSEMBLY = ("python3", "perl", "bash")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    apt.install("libssl3", "libc6-i386")
    return programs.build(tmp_path_factory.mktemp("code"), "code_oracle", *cfi.PARSER, *cfi.READER,
                          "-Wno-missing-field-initializers")


def ask(*command, text=""):
    """The oracle's result, and the mistakes that it names."""
    done = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
    return json.loads(done.stdout), done.stderr


def disassemble(file, *options):
    return run("objdump", "-d", "-M", "intel", "--insn-width=15", *options, file)


def assemble(directory, bits, source):
    (directory / "case.s").write_text(source + "\n")
    run("as", f"--{bits}", "-o", "case.o", "case.s", cwd=directory)
    run("ld", "-m", "elf_i386" if bits == 32 else "elf_x86_64", "--eh-frame-hdr", "-e0",
        "-o", "case", "case.o", cwd=directory)
    return directory / "case"


@pytest.mark.parametrize("name, bits, registers", [
    ("libc", 64, "xyz"), ("libcrypto", 64, "xyz"), ("libc-32", 32, "x")])
def test_decoder(oracle, record_property, name, bits, registers):
    text = disassemble(FILES[name][0])
    assert all(f"{size}mm" in text for size in registers)
    result, mistakes = ask(oracle, "decode", str(bits), text=text)
    record_property("figure", f"decoder {name}: {result}")
    assert not result["wrong"], mistakes
    # libcrypto has tables among its code, and instructions of AMD's XOP.
    assert result["decoded"] > 100_000 and result["refused"] <= result["decoded"] / 2000


def test_decoder_on_32_bit_vectors(oracle, tmp_path):
    """No 32-bit file of Debian's base system has these. They share opcodes with LES and BOUND."""
    lines = ["les (%eax), %ecx", "lds 8(%esp), %edx", "bound %eax, (%ebx)",
             "vaddps %ymm1, %ymm2, %ymm3", "vpshufd $1, 4(%esp), %ymm0", "vpextrd $1, %xmm0, %ebp",
             "vmovd %xmm1, %ebx", "andn %eax, %ebx, %ebp", "blsr %eax, %esi", "kmovw %k1, %edi",
             "vpternlogd $1, 64(%eax,%ebx,4), %zmm1, %zmm2{%k1}", "vcvttsd2usi %xmm0, %ebp",
             "vmovdqu64 0x1234(%ebp), %zmm7", "vzeroupper"]
    text = disassemble(assemble(tmp_path, 32, "\n".join(lines)))
    result, mistakes = ask(oracle, "decode", "32", text=text)
    assert not result["wrong"], mistakes
    assert result["decoded"] == len(lines) - 3, "all but the first three, which are refused"


def test_a_wrong_length_or_write_is_noticed(oracle):
    text = "0:\t48 89 e5 90 \tmov    rbp,rsp\n0:\t48 89 e5 \tmov    rbx,rsp\n"
    assert ask(oracle, "decode", "64", text=text)[0]["wrong"] == 2


def stack_effect(instruction, word):
    """By how much the instruction lowers the stack pointer, or None if that is not plain."""
    if change := re.fullmatch(r"(sub|add) +[er]sp,0x(\w{1,7})", instruction):
        return int(change[2], 16) * (1 if change[1] == "sub" else -1)
    if re.match(r"\w+ +[er]sp\b|leave|jmp|call|ret|repz ret", instruction):
        return None
    return word * (instruction.startswith("push") - bool(re.match(r"popf?\b", instruction)))


def belies_its_code(file, frames, entry):
    """Whether a function's CFI is plainly wrong, by binutils alone.

    It is if the CFA is not one word above the stack pointer at a return, or if it does not follow
    the stack pointer from one instruction to the next.
    """
    end, table = re.search(rf"pc=0*{entry}\.\.(\w+)\n((?:.+\n)*)", frames).groups()
    word = len(end) // 2
    rows = [(0, str(word))] + [(int(at, 16), offset) for at, offset in
                               re.findall(r"^(\w+) (?:[er]sp([+-]\d+))?", table, re.M)]
    text = disassemble(file, f"--start-address=0x{entry}", f"--stop-address=0x{end}")
    expected = None
    for at, instruction in re.findall(r"^ *(\w+):\t.*\t(.*?) *$", text, re.M):
        offset = [offset for start, offset in rows if start <= int(at, 16)][-1]
        if offset and (expected not in (None, int(offset)) or
                       re.match("(repz )?ret", instruction) and int(offset) != word):
            return True
        # Padding is never run, and may have the rule of the code before it or after it.
        if expected is not None or not re.search(r"nop|xchg +ax,ax|lea +esi,\[esi", instruction):
            effect = stack_effect(instruction, word)
            expected = int(offset) + effect if offset and effect is not None else None
    return False


def overruled(mistakes):
    return set(re.findall(r"overruled in the function at (\w+)", mistakes))


def frames_of(file):
    return run("readelf", "--debug-dump=frames-interp,no-follow-links", file)


@pytest.mark.parametrize("name", FILES)
def test_rules_against_cfi(oracle, record_property, name):
    file, min_right, max_wrong = FILES[name]
    result, mistakes = ask(oracle, "rules", file, "3")
    for where, tally in result.items():
        right, wrong = (100 * count / tally["tried"]
                        for count in (tally["right"], tally["wrong"] + tally["bp_wrong"]))
        record_property("figure", f"reader {name}, {tally['tried']} {where}: {right:.1f}% right, "
                        f"{wrong:.2f}% wrong, {tally['overruled']} overruled, "
                        f"{tally['steps'] // tally['tried']} steps each")
        assert tally["tried"] > 10_000 and right >= min_right and wrong <= max_wrong, mistakes

    if functions := overruled(mistakes):
        assert name not in WITHOUT_ASSEMBLY, mistakes
        frames = frames_of(file)
        assert not [entry for entry in functions if not belies_its_code(file, frames, entry)]


@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("described, wrong", [(40, False), (0, True), (56, True)])
def test_only_a_wrong_table_is_overruled(oracle, tmp_path, bits, described, wrong):
    sp = "%rsp" if bits == 64 else "%esp"
    file = assemble(tmp_path, bits, f"""
        f: .cfi_startproc; sub $40, {sp}; .cfi_adjust_cfa_offset {described}
        call f; add $40, {sp}; .cfi_adjust_cfa_offset -{described}; ret; .cfi_endproc""")
    entry = f"{elf.Elf(file).symbols['f']:x}"
    result, mistakes = ask(oracle, "rules", file, "1")
    assert overruled(mistakes) == ({entry} if wrong else set())
    assert result["calls"]["overruled"] == wrong
    assert belies_its_code(file, frames_of(file), entry) == wrong


# After each "#" is the rule before that line's instruction.
FRAMES = {
    "probing-loop": (64, """
        push %rbx                       # sp+8
        lea -0x8000(%rsp), %r11         # sp+16
        1: sub $0x1000, %rsp            # r11+32784
        orq $0, (%rsp)                  # r11+32784
        cmp %r11, %rsp                  # r11+32784
        jne 1b                          # r11+32784
        call other                      # sp+32784
        add $0x8000, %rsp               # sp+32784
        pop %rbx                        # sp+16
        ret                             # sp+8"""),
    "realigned-by-a-register": (64, """
        push %rbx                       # sp+8
        mov %rsp, %rbx                  # sp+16
        and $-64, %rsp                  # bx+16
        sub $128, %rsp                  # bx+16
        call other                      # bx+16
        mov %rbx, %rsp                  # bx+16
        pop %rbx                        # sp+16
        ret"""),
    "realigned-in-the-frame": (64, """
        mov %rsp, %rax                  # sp+8
        sub $128, %rsp                  # ax+8
        and $-64, %rsp                  # ax+8
        mov %rax, 40(%rsp)              # ax+8
        call other                      # [sp+40]+8
        mov 40(%rsp), %rsp              # [sp+40]+8
        ret                             # sp+8"""),
    "realigned-main": (32, """
        lea 4(%esp), %ecx               # sp+4
        and $-16, %esp
        push -4(%ecx)
        push %ebp
        mov %esp, %ebp
        push %ecx
        sub $4, %esp                    # [bp-4]+0 bp=[bp-0]
        call other                      # [bp-4]+0 bp=[bp-0]
        mov -4(%ebp), %ecx              # [bp-4]+0 bp=[bp-0]
        leave                           # cx+0 bp=[bp-0]
        lea -4(%ecx), %esp              # cx+0
        ret                             # sp+4"""),
    "vfork": (64, """
        pop %rdi                        # sp+8
        mov $58, %eax                   # sp+0 ret=di
        syscall                         # sp+0 ret=di
        push %rdi                       # sp+0 ret=di
        ret                             # sp+8"""),
    "call-that-never-returns": (64, """
        push %rbp
        sub $32, %rsp                   # sp+16 bp=[cfa-16]
        call other                      # sp+48 bp=[cfa-16]
        .p2align 4                      # sp+48 bp=[cfa-16]
        push %rbx
        pop %rbx
        ret"""),
    "branch-to-a-call-that-never-returns": (64, """
        sub $24, %rsp
        test %eax, %eax                 # sp+32
        jz 1f                           # sp+32
        add $24, %rsp
        ret
        1: call other                   # sp+32
        endbr64                         # sp+32
        ret"""),
    "hotspot": (64, """
        mov %eax, -0x14000(%rsp)        # sp+8
        push %rbp                       # sp+8
        sub $48, %rsp                   # sp+16 bp=[cfa-16]
        mov %rsi, %rbp                  # sp+64 bp=[cfa-16]
        call other                      # sp+64 bp=[cfa-16]
        add $48, %rsp                   # sp+64 bp=[cfa-16]
        pop %rbp                        # sp+16 bp=[cfa-16]
        cmp 0x340(%r15), %rsp           # sp+8
        ja 1f                           # sp+8
        ret                             # sp+8
        1: jmp *%r10"""),
    "hotspot-without-a-push": (64, """
        sub $24, %rsp                   # sp+8
        mov %rbp, 16(%rsp)              # sp+32
        xor %ebp, %ebp                  # sp+32 bp=[cfa-16]
        add $16, %rsp                   # sp+32 bp=[cfa-16]
        pop %rbp                        # sp+16 bp=[cfa-16]
        ret"""),
    "go": (64, """
        0: cmp 16(%r14), %rsp           # sp+8
        jbe 1f                          # sp+8
        sub $40, %rsp                   # sp+8
        mov %rbp, 32(%rsp)              # sp+48
        lea 32(%rsp), %rbp              # sp+48 bp=[cfa-16]
        call other                      # sp+48 bp=[cfa-16]
        mov 32(%rsp), %rbp              # sp+48 bp=[cfa-16]
        add $40, %rsp                   # sp+48
        ret                             # sp+8
        1: call other                   # sp+8
        jmp 0b                          # sp+8"""),
    "nothing-to-go-by": (64, """
        jmp *%rax                       # none"""),
}


@pytest.mark.parametrize("bits, source", FRAMES.values(), ids=FRAMES)
def test_known_frame(oracle, tmp_path, bits, source):
    lines = source.splitlines()
    labelled = "\n".join(f"line{n}: {line}" for n, line in enumerate(lines))
    file = assemble(tmp_path, bits, "other: .cfi_startproc; ret; .cfi_endproc; .p2align 4, 0xcc\n"
                    f"{labelled}\n.p2align 12, 0xcc")
    symbols = elf.Elf(file).symbols
    asked = [n for n, line in enumerate(lines) if "#" in line]
    rules, _ = ask(oracle, "read", file,
                   *("+" * ("call " in lines[n - 1]) + f"{symbols[f'line{n}']:x}" for n in asked))
    assert [f"{lines[n].partition('#')[0]}# {rule}" for n, rule in zip(asked, rules)] == [
        lines[n] for n in asked]
