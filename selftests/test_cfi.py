# SPDX-License-Identifier: GPL-2.0
"""The ELF and CFI parser, in user space: row by row against libdw, and on damaged files."""

import json
import os
import re
import struct
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from harness import cfi, elf, programs
from testbed import apt, cache
from testbed.process import run

LIB = Path("/usr/lib/x86_64-linux-gnu")
VERDICTS = ("equal", "partial", "none", "wrong")
PT_LOAD, PT_GNU_EH_FRAME = 1, 0x6474e550
SAVED_UNCHANGED, SAVED_BELOW_BP, SAVED_UNKNOWN = 0, 0x4000, 0xe000
both_sizes = pytest.mark.parametrize("bits", ["-m64", "-m32"])

# Each package whose shapes Documentation/cfi.rst counts, and its libraries.
CENSUS = {
    "libc6": ("libc.so.6", "ld-linux-x86-64.so.2"), "libssl3": ("libcrypto.so.3",),
    "libgnutls30": ("libgnutls.so.30",), "libgmp10": ("libgmp.so.10",),
    "libaom3": ("libaom.so.3",), "libgfortran5": ("libgfortran.so.5",),
    "libavcodec59": ("libavcodec.so.59",), "libavfilter8": ("libavfilter.so.8",),
    "libavformat59": ("libavformat.so.59",), "libavutil57": ("libavutil.so.57",),
    "libswresample4": ("libswresample.so.4",), "libswscale6": ("libswscale.so.6",),
}


class Oracle:
    def __init__(self, directory):
        apt.install("libdw-dev")
        self.program = programs.build(directory, "cfi_oracle", *cfi.PARSER, "-ldw", "-lelf")

    def load(self, file, *addresses):
        return json.loads(run(self.program, "load", file, *map(str, addresses)))

    def judge(self, file, reference):
        return json.loads(run("timeout", "300", self.program, "compare", file, reference))

    def compare(self, file, reference=None):
        """The parser's result, none of whose rows may differ from libdw's."""
        result = self.judge(file, reference or file)
        assert not rows(result, "wrong"), f"{file}: {result}"
        return result


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("cfi")


@pytest.fixture(scope="module")
def oracle(built):
    return Oracle(built)


def rows(result, *verdicts):
    return sum(shape[verdict] for shape in result["shapes"].values() for verdict in verdicts)


def covered(*results):
    """The percentage of libdw's rows from which the parser gives the caller's frame."""
    return (100 * sum(rows(result, "equal", "partial") for result in results) /
            sum(rows(result, *VERDICTS) for result in results))


def print_shapes(results):
    totals = defaultdict(Counter)
    for result in results:
        for name, shape in result["shapes"].items():
            totals[name].update({verdict: shape[verdict] for verdict in VERDICTS})
    print(f"\n{len(results)} files", *VERDICTS, sep="\t")
    for name, total in sorted(totals.items(), key=lambda item: -item[1].total()):
        print(f"{name:30}", *total.values(), sep="\t")
    print(f"{sum(rows(result, *VERDICTS) for result in results)} rows,",
          f"{covered(*results):.4f}% covered")


def symbols(file):
    return elf.Elf(file).symbols


def check_shapes(oracle, file, reference=None):
    """`file` is a build of cfi_shapes.c, or a changed copy of the build `reference`."""
    marks = {name: address for name, address in symbols(reference or file).items()
             if name.startswith("expect_")}
    loaded = oracle.load(file, *marks.values())
    assert loaded["status"] == "OK" and len(marks) > 30 and "expect_none_no_fde" in marks
    assert ({name: row["kind"] for name, row in zip(marks, loaded["rows"])} ==
            {name: name.split("_")[1] for name in marks})
    result = oracle.compare(file, reference)
    # One is written by hand, and the others are the compiler's.
    assert result["shapes"]["realigned"]["equal"] > 1
    assert not any(result["shapes"][name]["none"] for name in ("realigned", "PLT"))
    return result


class Image:
    """A copy of a 64-bit file, to be damaged."""

    def __init__(self, original, directory):
        self.bytes = bytearray(original.read_bytes())
        self.path = directory / "damaged"
        self.length = None
        file = elf.Elf(original)
        self.header = {name: header.start for name, header in file.section_headers.items()}
        self.at = {name: file.section(name).start for name in self.header}
        self.size = {name: len(file.section(name)) for name in self.header}
        self.segments = [offset for _, offset in file.segment_headers]

    def get(self, kind, offset):
        return struct.unpack_from(f"<{kind}", self.bytes, offset)[0]

    def put(self, kind, offset, *values):
        struct.pack_into(f"<{kind}", self.bytes, offset, *values)

    def fill(self, section, byte):
        self.put(f"{self.size[section]}s", self.at[section], bytes([byte]) * self.size[section])

    def segment(self, kind):
        return next(offset for offset in self.segments if self.get("I", offset) == kind)

    def replace_section(self, name, content):
        self.put("QQ", self.header[name] + 24, len(self.bytes), len(content))
        self.bytes += content

    def save(self):
        self.path.write_bytes(self.bytes)
        os.truncate(self.path, len(self.bytes) if self.length is None else self.length)
        return self.path


@pytest.mark.parametrize("name", [
    "libc.so.6", "ld-linux-x86-64.so.2", "libcrypto.so.3", "libgnutls.so.30", "libstdc++.so.6",
    "../../lib32/libc.so.6", "../../lib32/ld-linux.so.2", "../../bin/perl"])
def test_host_file(oracle, name):
    apt.install("libssl3", "libgnutls30", "libc6-i386")
    result = oracle.compare(LIB / name)
    assert rows(result, "equal") > 1000 and covered(result) >= 99.9


@both_sizes
def test_vdso(oracle, built, tmp_path, bits):
    run(programs.build(built, "vdso_image", bits), tmp_path / "vdso")
    result = oracle.compare(tmp_path / "vdso")
    result["shapes"].pop("signal frame", None)
    assert rows(result, "equal") > 10 and covered(result) == 100


@both_sizes
@pytest.mark.parametrize("layout", cfi.LAYOUTS)
def test_layout(oracle, built, layout, bits):
    result = check_shapes(oracle, cfi.shapes(built, layout, bits))
    assert bool(result["debug_frame"]) == (layout in ("debug-frame", "both"))


@both_sizes
@pytest.mark.parametrize("flag", ["-Wa,--gdwarf-cie-version=3", "-Wa,--gdwarf-cie-version=4",
                                  "-DDISCARDED"])
def test_debug_frame_variant(oracle, built, flag, bits):
    # libdw is misled by some of these, so it gets the same code with a plain .debug_frame.
    file, plain = (cfi.shapes(built, "debug-frame", bits, *flags) for flags in ([flag], []))
    assert file.read_bytes() != plain.read_bytes()
    assert check_shapes(oracle, file, plain)["debug_frame"] == oracle.load(plain)["debug_frame"]


def test_64_bit_dwarf(oracle, built):
    assert check_shapes(oracle, cfi.shapes(built, "both", "-gdwarf64"))["debug_frame"]


@pytest.mark.parametrize("table", [True, False], ids=["table", "no-table"])
@pytest.mark.parametrize("sections", ["kept", "stripped", "damaged"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_missing_parts(oracle, built, tmp_path, linker, sections, table):
    # The C library's start files end .eh_frame with its terminator.
    original = cfi.shapes(built, linker, run("gcc", "-print-file-name=crtendS.o").strip())
    image = Image(original, tmp_path)
    if sections != "kept":
        image.put("Q", 40, 0 if sections == "stripped" else 1 << 60)
    if not table:
        image.put("BB", image.at[".eh_frame_hdr"] + 2, 0xff, 0xff)
    result = check_shapes(oracle, image.save(), original)
    if table or sections == "kept":
        assert result["allocated"] <= image.size[".eh_frame"] + image.size[".eh_frame_hdr"]


def test_index_is_sorted_and_yields(oracle, built):
    result = check_shapes(oracle, cfi.shapes(built, "no-header", "-DMANY_FDES"))
    assert result["eh_frame"] > 20000 and covered(result) > 99.9
    # More often than its two passes over the FDEs account for: so in the sort too.
    assert result["yields"] > 2 * result["eh_frame"] // 4096 + 1


@both_sizes
@pytest.mark.parametrize("layout", ["bfd", "no-header", "debug-frame"])
def test_no_fde_is_too_long_or_too_dear(oracle, built, layout, bits):
    file = cfi.shapes(built, layout, bits, "-DLONG_FDES")
    assert rows(check_shapes(oracle, file), "equal") > 3000
    marks = [address for name, address in symbols(file).items() if "_long_" in name]
    assert len(marks) > 5 and max(row["work"] for row in oracle.load(file, *marks)["rows"]) < 300


FUNCTION = """.globl f; f: .cfi_startproc; sub $24, %rsp; .cfi_def_cfa_offset 32
              at: call *%rdi; add $24, %rsp; .cfi_def_cfa_offset 8; ret; .cfi_endproc
           """
OTHER = ".text; .globl _start; _start: .cfi_startproc; call *%rdi; hlt; .cfi_endproc\n"
EMPTY = ".cfi_startproc; .cfi_endproc\n"


def written_out(letters, size):
    """A CIE and an FDE for _start, as no assembler would write them."""
    return f"""{OTHER.replace(".cfi_startproc", "").replace(".cfi_endproc", "")}
        .section .eh_frame, "a", @unwind
        1: .long 3f - 2f; 2: .long 0; .byte 1; .asciz "{letters}"; .byte 1, 0x78, 16, 1, 0x1b
        .byte 0x0c, 7, 8, 0x90, 1; .balign 8; 3:
        .long 5f - 4f; 4: .long 4b - 1b, _start - ., {size}; .byte 0; .balign 8; 5: .text
    """


def link(tmp_path, *sources, flags=()):
    files = [tmp_path / f"{number}.s" for number in range(len(sources))]
    for file, source in zip(files, sources):
        file.write_text(f'{source}\n.section .note.GNU-stack, "", @progbits\n')
    apt.install("lld", "mold")
    run("gcc", "-nostdlib", "-o", tmp_path / "linked", *flags, *files)
    return tmp_path / "linked"


ODD_FILES = {
    **{f"empty-{linker}": ([OTHER + EMPTY + FUNCTION], f"-fuse-ld={linker}")
       for linker in ("bfd", "gold", "lld", "mold")},
    "code-on-both-sides": ([OTHER + '.section .early, "ax"\n' + FUNCTION], "-fuse-ld=lld",
                           "-no-pie", "-Wl,-z,separate-code,--section-start=.early=0x100000"),
    # GNU as moves what precedes the first instruction into the CIE.
    "restore-in-cie": ([FUNCTION.replace("startproc;", "startproc; .cfi_offset 3, -16; "
                                         ".cfi_restore 3;") + OTHER],),
    "unknown-letter-last": ([FUNCTION, written_out("zRQ", 3)],),
    "unknown-letter-first": ([written_out("zQR", 3), FUNCTION],),
    "negative-range": ([FUNCTION, written_out("zR", -3)], "-Wl,--no-eh-frame-hdr"),
}


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_entry_costs_no_other(oracle, tmp_path, name):
    sources, *flags = ODD_FILES[name]
    file = link(tmp_path, *sources, flags=flags)
    [row] = oracle.load(file, symbols(file)["at"])["rows"]
    assert (row["kind"], row["function"]) == ("reg", symbols(file)["f"])
    # libdw must come to an end too, though it is misled by some of these.
    assert oracle.judge(file, file)["status"] == "OK"


def test_code_that_is_far_away(oracle, tmp_path):
    source = tmp_path / "far.c"
    source.write_text("""__attribute__((section(".far"))) void f(void (*g)(void)) { g(); g(); }
                         void _start(void) { f(0); f(0); }""")
    file = link(tmp_path, flags=[
        source, "-mcmodel=large", "-fno-pie", "-no-pie", "-fno-dwarf2-cfi-asm",
        "-Wl,--no-eh-frame-hdr,--section-start=.far=0x180000000"])
    result = oracle.compare(file)
    assert result["eh_frame"] == 2 and covered(result) == 100


def test_gold_leaves_discarded_fdes_over_live_code(oracle, tmp_path):
    def functions(name, size):
        return ".cfi_sections .debug_frame\n" + "".join(
            f".p2align 4; {name}{n}: .cfi_startproc; nop; .cfi_def_cfa_offset {size};"
            f".skip {20 + n * size % 37}; .cfi_endproc\n" for n in range(200))

    live = ".globl _start; _start:\n" + functions("live", 16)
    flags = ["-fuse-ld=gold", "-pie", "-Wl,--gc-sections"]
    reference = link(tmp_path, live, flags=flags).rename(tmp_path / "reference")
    file = link(tmp_path, functions("dead", 32), live, functions("gone", 48), flags=flags)
    assert symbols(file) == symbols(reference) and symbols(file)["_start"] < 200 * 20
    result = oracle.compare(file, reference)
    assert result["debug_frame"] == 200 and rows(result, "equal") == 400


def test_realigned_frame_does_not_trust_a_popped_rbp(oracle, built):
    file = cfi.shapes(built, "bfd")
    code = run("objdump", "--disassemble=entry", "--no-show-raw-insn", file)
    call, ret = (int(re.search(rf"(\w+):\s+{name}", code)[1], 16) for name in ("call", "ret"))
    in_body, at_end = oracle.load(file, call, ret)["rows"]
    assert in_body["bp"] == SAVED_BELOW_BP and at_end["bp"] in (SAVED_UNCHANGED, SAVED_UNKNOWN)


def test_compressed_debug_frame_is_left_out(oracle, built):
    result = oracle.load(cfi.shapes(built, "debug-frame", "-gz", "-DMANY_FDES"))
    assert result["status"] in ("OK", "ENODATA") and not result["debug_frame"]
    assert result["allocated"] < 1000


def huge_table(image):
    """All its sizes agree with each other and with the file, which is sparse."""
    image.length = 1 << 32
    image.put("Q", image.segment(PT_GNU_EH_FRAME) + 32, 1 << 30)
    for segment in image.segments:
        if image.get("I", segment) == PT_LOAD:
            image.put("Q", segment + 32, 1 << 31)
    image.put("I", image.at[".eh_frame_hdr"] + 8, (4 << 20) + 1)


def huge_section(name):
    def damage(image):
        image.length = 1 << 32
        image.put("Q", image.header[name] + 32, (128 << 20) + 1)
    return damage


def many_segments(count):
    def damage(image):
        first = image.segment(PT_LOAD)
        image.put("Q", 32, len(image.bytes))
        image.put("H", 56, count)
        image.bytes += image.bytes[first:first + 56] * count
    return damage


def many_sections(image):
    image.length = 1 << 30
    image.put("H", 60, 4097)


def put(section, kind, offset, *values):
    return lambda image: image.put(kind, image.at.get(section, 0) + offset, *values)


def cut(length):
    return lambda image: setattr(image, "length", length(image))


# The layout, the damage, and the error.
DAMAGE = {
    "empty": ("bfd", cut(lambda image: 0), "ENODATA"),
    "not-elf": ("bfd", put(None, "4s", 0, b"#!/b"), "ENODATA"),
    "arm64": ("bfd", put(None, "H", 18, 183), "ENODATA"),
    "relocatable": ("bfd", put(None, "H", 16, 1), "ENODATA"),
    "no-cfi": ("no-header", put(None, "Q", 40, 0), "ENODATA"),
    "truncated": ("bfd", cut(lambda image: image.at[".eh_frame"] + 40), "ENOEXEC"),
    "program-headers-outside": ("bfd", put(None, "Q", 32, 2**64 - 8), "ENOEXEC"),
    "program-header-size": ("bfd", put(None, "H", 54, 1), "ENOEXEC"),
    "33-segments": ("bfd", many_segments(33), "ENOEXEC"),
    "65535-segments": ("bfd", many_segments(65535), "ENOEXEC"),
    "too-many-sections": ("no-header", many_sections, "ENOEXEC"),
    "huge-section": ("no-header", huge_section(".eh_frame"), "ENOEXEC"),
    "eh-frame-zeros": ("bfd", lambda image: image.fill(".eh_frame", 0), "ENOEXEC"),
    "eh-frame-ones": ("bfd", lambda image: image.fill(".eh_frame", 0xff), "ENOEXEC"),
    "entry-past-section": ("no-header", put(".eh_frame", "I", 0, 1 << 20), "ENOEXEC"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_file_is_refused(oracle, built, tmp_path, name):
    layout, damage, error = DAMAGE[name]
    original = cfi.shapes(built, layout)
    image = Image(original, tmp_path)
    damage(image)
    result, whole = oracle.load(image.save()), oracle.load(original)
    assert (whole["status"], result["status"]) == ("OK", error)
    assert result["allocated"] <= whole["allocated"] and result["read"] <= 2 * whole["read"]


@pytest.mark.parametrize("damage", [
    put(".eh_frame_hdr", "B", 0, 2), put(".eh_frame_hdr", "i", 4, 1 << 30),
    put(".eh_frame_hdr", "I", 8, 1 << 20), put(".eh_frame_hdr", "i", 12, 1 << 30),
    put(".eh_frame_hdr", "i", 16, 1 << 30), huge_table],
    ids=["version", "eh-frame-outside", "table-past-header", "unsorted", "fde-outside", "huge"])
def test_a_damaged_search_table_is_done_without(oracle, built, tmp_path, damage):
    original = cfi.shapes(built, "bfd")
    image = Image(original, tmp_path)
    damage(image)
    result, whole = check_shapes(oracle, image.save(), original), oracle.load(original)
    assert result["kept"] == whole["kept"] and result["allocated"] <= 2 * whole["allocated"]


def test_too_many_fdes(oracle, built, tmp_path):
    image = Image(cfi.shapes(built, "no-header"), tmp_path)
    content = struct.pack("<II", 4, 1) * ((4 << 20) + 1)
    image.replace_section(".eh_frame", content)
    result = oracle.load(image.save())
    assert result["status"] == "ENOEXEC" and result["allocated"] == len(content)
    assert result["yields"] >= 1000


@pytest.mark.parametrize("damage", [
    lambda image: image.fill(".debug_frame", 0xee), huge_section(".debug_frame"),
    put(".debug_frame", "B", 8, 9)], ids=["garbage", "huge", "cie-version"])
def test_damaged_debug_frame_keeps_eh_frame(oracle, built, tmp_path, damage):
    original = cfi.shapes(built, "both")
    image = Image(original, tmp_path)
    damage(image)
    result, whole = oracle.compare(image.save(), original), oracle.load(original)
    assert result["eh_frame"] == whole["eh_frame"] and rows(result, "equal") > 30
    assert whole["debug_frame"] and not result["debug_frame"]
    assert (whole["kept"], result["kept"]) == (4, 2)


@pytest.mark.matrix
def test_census(oracle):
    def unpack(root):
        with apt.archive() as archive:
            archive.unpack(list(CENSUS), root)

    root = cache.provide("cfi-census", unpack, key=cache.digest(*CENSUS))
    results = [oracle.compare(root / LIB.relative_to("/") / name)
               for names in CENSUS.values() for name in names]
    print_shapes(results)
    assert all(covered(result) >= 99.9 for result in results)


def is_x86_program(file):
    if file.is_symlink() or not file.is_file() or not os.access(file, os.R_OK):
        return False
    with open(file, "rb") as stream:
        return re.match(rb"\x7fELF(\x01.{11}[\2\3]\0\x03|\x02.{11}[\2\3]\0\x3e)\0", stream.read(20),
                        re.S)


@pytest.mark.matrix
def test_all_of_usr(oracle):
    files = (Path(folder, name) for folder, _, names in os.walk("/usr") for name in names)
    # Files of debug information keep the headers of the code, but not its bytes.
    results = {file: oracle.judge(file, file) for file in files
               if is_x86_program(file) and not file.is_relative_to("/usr/lib/debug")}
    print_shapes(results.values())
    for file, result in results.items():
        if rows(result, "none") > 20 or rows(result, "wrong"):
            print(file, result)
    assert not [file for file, result in results.items()
                if result["status"] == "ENOEXEC" or rows(result, "wrong")]
    shapeless, total = (sum(rows(result, *kinds) for result in results.values())
                        for kinds in (["none"], VERDICTS))
    assert len(results) > 500 and shapeless <= total / 1000
