# SPDX-License-Identifier: GPL-2.0
"""The static checks. Each is also shown a planted fault, which it must report."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import layers
from testbed import TOP, apt, cache, kernels, module
from testbed.process import run

pytestmark = pytest.mark.lint

KERNEL_ROOMS = ("arch-x86-lbr", "callstack", "include", "kunit-tests")
# These advise the use of macros, types, functions and habits that only the kernel has.
KERNEL_ONLY_CHECKS = (
    "ARRAY_SIZE", "BIT_MACRO", "PREFER_DEFINED_ATTRIBUTE_MACRO", "PREFER_FALLTHROUGH",
    "PREFER_KERNEL_TYPES", "SSCANF_TO_KSTRTO", "STRCPY", "STRNCPY", "USE_NEGATIVE_ERRNO",
    "VOLATILE",
    # The names in the C library, elfutils and QEMU are not ours to choose.
    "CAMELCASE",
)
# Some files stand in for the kernel's macros, or have macros that write ACSL or whole functions,
# or that take the names of types and members, which the prover needs in place of casts.
MACRO_FILES = re.compile(r"kunit-tests/(proof/.*|fuzz/linux/.*|builder\.c)|.*/ladder\.h|"
                         r"callstack/cfi/elf_(file\.h|headers\.c)")
MACRO_CHECKS = ("AVOID_EXTERNS", "COMPLEX_MACRO", "MACRO_ARG_PRECEDENCE", "MACRO_ARG_REUSE",
                "MACRO_ARG_UNUSED", "MACRO_WITH_FLOW_CONTROL", "MULTISTATEMENT_MACRO_USE_DO_WHILE",
                "SPACING", "TRAILING_SEMICOLON")
# Their formats have no comments, or they are the licence itself.
WITHOUT_SPDX = re.compile(r"COPYING|.*/(changelog|copyright|source/format)|Documentation/ABI/.*")


def project_files():
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=TOP)
    return [Path(name) for name in listing.split("\0") if (TOP / name).is_file()]


def head(file, lines=1):
    return "\n".join((TOP / file).read_text(errors="replace").splitlines()[:lines])


def findings(*command, cwd=TOP):
    """What a checker that is quiet on success has to say."""
    result = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    return result.stdout + result.stderr or (f"exit status {result.returncode}"
                                             if result.returncode else "")


def is_c(file):
    return file.suffix in (".c", ".h")


def has_odd_macros(file):
    return MACRO_FILES.fullmatch(str(file))


def is_kernel_c(file):
    return (is_c(file) and file.parts[0] in KERNEL_ROOMS
            and not {"fuzz", "proof"} & {*file.parts})


def is_python(file):
    return file.suffix == ".py" or re.match("#!.*python", head(file))


def is_shell(file):
    return file.suffix == ".sh" or re.match(r"#!.*\b(ba)?sh\b", head(file))


def checkpatch(files, *options):
    """All files take a minute, so those that have passed as they are now are left out."""
    tree = kernels.source()
    command = (tree / "scripts/checkpatch.pl", f"--root={tree}", "--strict", "--terse",
               "--no-summary", "--show-types", *options, "--file")
    script = cache.digest(repr(command), command[0].read_bytes())
    keys = {file: cache.digest(script, str(file), (TOP / file).read_bytes()) for file in files}
    with cache.locked(f"checkpatch-{cache.digest(*options)}") as passed, \
            tempfile.TemporaryDirectory() as view:
        # It needs relative names, but writes to its directory and takes .git for the kernel's.
        for entry in TOP.glob("[!.]*"):
            Path(view, entry.name).symlink_to(entry)
        known = passed.read_text().split() if passed.exists() else []
        changed = [file for file in files if keys[file] not in known]
        if changed and (found := findings(*command, *changed, cwd=view)):
            return found
        passed.write_text("\n".join(keys.values()))
    return ""


def checkpatch_user_space(files):
    return checkpatch(files, f"--ignore={','.join(KERNEL_ONLY_CHECKS)}")


def checkpatch_odd_macros(files):
    return checkpatch(files, f"--ignore={','.join(KERNEL_ONLY_CHECKS + MACRO_CHECKS)}")


def kernel_doc(files):
    return findings(kernels.source() / "scripts/kernel-doc", "-none", *files)


def shellcheck(files):
    apt.install("shellcheck")
    return findings("/usr/bin/shellcheck", "--external-sources", *files)


def flake8(files):
    apt.install("flake8")
    return findings("/usr/bin/flake8", "--jobs=1", *files)


def mypy(files):
    apt.install("mypy")
    with cache.locked("mypy") as directory:
        return findings("/usr/bin/mypy", f"--cache-dir={directory}", "--no-error-summary", *files)


def spdx(files):
    return "\n".join(f"{file}: no SPDX line" for file in files
                     if "SPDX-License-Identifier: " not in head(file, 2))


def docutils(files):
    apt.install("python3-docutils")
    return "".join(findings("/usr/bin/rst2pseudoxml", "--report=warning", "--syntax-highlight=none",
                            file, os.devnull) for file in files)


# Each checker, its files, and a faulty file with what must be said about it.
CHECKS = [
    (checkpatch, lambda file: is_kernel_c(file) and not has_odd_macros(file),
     "a.c", "int a = 1+1;\n", "CHECK:SPACING"),
    (checkpatch_user_space,
     lambda file: is_c(file) and not is_kernel_c(file) and not has_odd_macros(file),
     "a.c", "int a = 1+1;\n", "CHECK:SPACING"),
    (checkpatch_odd_macros, has_odd_macros, "a.c", "int a; \n", "TRAILING_WHITESPACE"),
    (kernel_doc, is_kernel_c, "a.c", "/**\n * f() - Do.\n */\nvoid f(int a)\n{\n}\n", "'a'"),
    (shellcheck, is_shell, "a.sh", "#!/bin/sh\nrm $1\n", "SC2086"),
    (flake8, is_python, "a.py", "import os\n", "F401"),
    (mypy, lambda file: is_python(file) and not re.match("test_|conftest", file.name),
     "a.py", "def f(a):\n    pass\n", "no-untyped-def"),
    (spdx, lambda file: not WITHOUT_SPDX.fullmatch(str(file)), "a.c", "int a;\n", "no SPDX"),
    (docutils, lambda file: file.suffix == ".rst", "a.rst", "An *open emphasis\n", "emphasis"),
]


@pytest.mark.parametrize("checker, applies, name, fault, report", CHECKS,
                         ids=[check[0].__name__ for check in CHECKS])
def test_checker(checker, applies, name, fault, report, tmp_path):
    (tmp_path / name).write_text(fault)
    assert report in checker([tmp_path / name])

    files = list(filter(applies, project_files()))
    assert files
    if found := checker(files):
        pytest.fail(found, pytrace=False)


def module_order(top, files):
    return layers.faults([*layers.includes(top, files), *layers.references(top, files)],
                         layers.MODULE_RANKS)


def python_order(top, files):
    return layers.faults([*layers.imports(top, files)], layers.PYTHON_RANKS)


# Each checker, a faulty tree, and what must be said about it.
DISORDERS = {
    "include-upwards": (module_order, {"callstack/util/a.c": '#include "perf/b.h"\n',
                                       "callstack/perf/b.h": ""}, "b.h, which is not below"),
    "call-upwards": (module_order, {"arch-x86-lbr/a.c": "void b(void); void a(void) { b(); }",
                                    "callstack/b.c": "void b(void) {}"}, "b.c, which is not below"),
    "unknown-room": (module_order, {"callstack/new/a.c": '#include "b.h"\n', "include/b.h": ""},
                     "callstack/new/ has no place"),
    "include-circle": (module_order, {"callstack/a.c": '#include "b.h"\n', "callstack/a.h": "",
                                      "callstack/b.h": '#include "a.h"\n'}, "a circle"),
    "symbol-circle": (module_order, {
        "callstack/a.c": "int count; void b(void); void a(void) { b(); }",
        "callstack/b.c": "extern int count; void b(void) { count++; }"}, "a circle"),
    "import-upwards": (python_order, {"scripts/testbed/a.py": "from harness import b",
                                      "scripts/harness/b.py": ""}, "b.py, which is not below"),
    "import-sideways": (python_order, {"scripts/bench/a.py": "import b", "selftests/b.py": ""},
                        "b.py, which is not below"),
    "import-circle": (python_order, {"scripts/harness/a.py": "from . import b",
                                     "scripts/harness/b.py": "from .a import c"}, "a circle"),
}


@pytest.mark.parametrize("checker, tree, report", DISORDERS.values(), ids=DISORDERS)
def test_order_checker_finds(checker, tree, report, tmp_path):
    for name, text in tree.items():
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    for file in tmp_path.rglob("*.c"):
        run("gcc", f"-I{tmp_path}/include", f"-I{tmp_path}/callstack", "-c", file,
            "-o", file.with_suffix(".o"))
    assert report in checker(tmp_path, [*map(Path, tree)])


def test_order_of_the_module():
    kernel = kernels.get(kernels.DEFAULT)
    files = [file for file in project_files()
             if is_kernel_c(file) and file.parts[0] != "kunit-tests"]
    with module.workspace(f"module-{kernel.name}") as copy:
        kernel.make(copy, "-s", "modules")
        if found := module_order(copy, files):
            pytest.fail(found, pytrace=False)


def test_order_of_the_python_packages():
    if found := python_order(TOP, list(filter(is_python, project_files()))):
        pytest.fail(found, pytrace=False)


def planted_fault(file):
    """At the end of a file, so that sparse must have understood all that comes before."""
    if file.suffix != ".c":
        return ""
    return ("\n#ifdef __CHECKER__\n"
            f"static int planted_{cache.digest(str(file))}(int __user *planted_fault)"
            " { return *planted_fault; }\n#endif\n")


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=() if name == kernels.DEFAULT else pytest.mark.slow)
    for name in kernels.NAMES])
def test_sparse_and_extra_warnings(name):
    kernel = kernels.get(name)
    apt.install("sparse")
    with module.workspace(f"lint-{name}", planted_fault) as copy:
        output = kernel.make(copy, "-s", "W=1", "KCFLAGS=-Werror", *kernel.sparse, "modules")
        lines = [line.replace(f"{copy}/", "") for line in output.splitlines()]

        planted = set()
        for line in lines[:]:
            if match := re.fullmatch(r"(.*):(\d+):\d+: warning: dereference of noderef.*", line):
                file = Path(os.path.normpath(match[1]))
                if "planted_fault" in (copy / file).read_text().splitlines()[int(match[2]) - 1]:
                    planted.add(file)
                    lines.remove(line)

    if any(re.search("warning|error", line, re.I) for line in lines):
        pytest.fail("\n".join(lines), pytrace=False)
    patterns = ["arch-x86-lbr/**/*.c", "callstack/**/*.c"]
    patterns += ["kunit-tests/*_kunit.c"] * (name == "debug")
    sources = {file.relative_to(TOP) for pattern in patterns for file in TOP.glob(pattern)}
    assert sources and not sources - planted, "sparse missed the fault planted in these files"
