# SPDX-License-Identifier: GPL-2.0
"""Builds QEMU with the PMU model of scripts/pmu-model, and selects the emulated CPU."""

import functools
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from . import TOP, TestbedError, apt, cache, say
from .process import run

MODEL = TOP / "scripts/pmu-model"

_PROGRAM = "qemu-system-x86_64"
_BUILD_PACKAGES = ("gcc", "libc6-dev", "make", "dpkg-dev", "meson", "ninja-build", "pkg-config",
                   "libglib2.0-dev", "libpixman-1-dev", "libattr1-dev", "libcap-ng-dev",
                   "libfdt-dev", "zlib1g-dev")
_FIRMWARE = {"seabios": "/usr/share/seabios", "qemu-system-data": "/usr/share/qemu"}
_CONFIGURE = (
    "--target-list=x86_64-softmmu", "--without-default-features", "--without-default-devices",
    "--with-devices-x86_64=testbed", "--with-git-submodules=ignore", "--enable-tcg",
    "--enable-virtfs", "--enable-attr", "--enable-cap-ng", "--enable-fdt=system",
    "--disable-docs", "--disable-tools", "--disable-install-blobs", "--disable-werror",
    "--disable-debug-info", "--disable-pie", "--disable-stack-protector",
    "--disable-qom-cast-debug", "--extra-ldflags=-no-pie",
)

# The QEMU CPU beneath each part. The kernel's driver goes by the model number.
PARTS = {
    "ivybridge": "IvyBridge",
    "haswell": "Haswell-noTSX",
    "skylake": "Skylake-Client-v3",
    "goldmont": "Denverton-v2,model=92",
    "tremont": "Snowridge-v2",
    "sapphirerapids": "Skylake-Client-v3,model=143,level=32",
    "alderlake": "Skylake-Client-v3,model=151,level=32",
    "amd": "EPYC",
}
_WITHOUT_PMU = {"amd"}

# Each option's default and, unless it is a number, its words as pmu.h numbers them.
_OPTIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    "hypervisor": ("on", ("off", "on")),
    "pmu": ("on", ("off", "on")),
    "lbr": ("present", ("present", "absent", "deaf")),
    "defect": ("none", ("none", "no-push", "no-pop", "no-clear", "no-filter")),
    "freeze": ("part", ("part", "overflow", "interrupt")),
    "skid": ("16", ()),
    "seed": ("1", ()),
    "zero-calls": ("record", ("record", "drop")),
    "idle-clears": ("on", ("off", "on")),
    "db-clears": ("on", ("off", "on")),
    "host-resets": ("off", ("off", "on")),
    "boots-recording": ("off", ("off", "on")),
    "lines": ("off", ("off", "on")),
    "thread": ("single", ("single", "multi")),
}


class _Hook(NamedTuple):
    """`code` goes before the line with the last of `anchors`, which are sought in turn."""

    anchors: tuple[str, ...]
    code: str


def _before(*anchors: str, code: str) -> _Hook:
    return _Hook(anchors, code)


_INCLUDE = '#include "target/i386/pmu/hooks.h"'
_END = "\n}\n"  # of a function

_HOOKS = {
    "accel/tcg/cpu-exec.c": [
        _before('"internal.h"', code=_INCLUDE),
        _before("void cpu_loop_exec_tb(", "assert(icount_enabled",
                code="pmu_budget_spent(cpu, tb->icount); return;"),
    ],
    "accel/tcg/translate-all.c": [
        _before('"internal.h"', code=_INCLUDE),
        _before("void cpu_restore_state_from_tb(", "CF_USE_ICOUNT",
                code="pmu_refund(cpu, insns_left);"),
    ],
    # A block starts by testing the sign of a word, whose lower half the block before has just
    # stored the budget in. Loading the whole word would stall the host until that store is done.
    "include/exec/gen-icount.h": [
        _before("void gen_tb_start(", "CF_NOIRQ) {",
                code="tcg_gen_ld16s_i32(count, cpu_env, offsetof(ArchCPU, neg.icount_decr.u16.high)"
                     " - offsetof(ArchCPU, env));"),
    ],
    "target/i386/meson.build": [_before("subdir('tcg')", code="subdir('pmu')")],
    "target/i386/helper.h": [_before("(rdrand,", code='#include "target/i386/pmu/helpers.h"')],
    "target/i386/cpu.c": [
        _before('"sev.h"', code=_INCLUDE),
        _before("void x86_cpu_reset(", "parent_reset", code="pmu_reset(env);"),
        _before("int x86_cpu_pending_interrupt(", "CPU_INTERRUPT_POLL",
                code="if (pmu_in_skid(env)) interrupt_request &= ~CPU_INTERRUPT_HARD;"),
        _before("void x86_cpu_common_class_init(", _END, code="pmu_add_properties(oc);"),
    ],
    "target/i386/tcg/misc_helper.c": [
        _before('"helper-tcg.h"', code=_INCLUDE),
        _before("void helper_cpuid(", "cpu_x86_cpuid",
                code="uint32_t leaf = env->regs[R_EAX], subleaf = env->regs[R_ECX];"),
        _before("void helper_cpuid(", _END, code="pmu_cpuid(env, leaf, subleaf);"),
    ],
    "target/i386/tcg/seg_helper.c": [
        _before('"helper-tcg.h"', code=_INCLUDE),
        _before("void do_interrupt_all(", "CPU_LOG_INT",
                code="pmu_interrupt_begin(env, intno, is_int);"),
        _before("void do_interrupt_all(", _END, code="pmu_interrupt_end(env);"),
    ],
    "target/i386/tcg/sysemu/misc_helper.c": [
        _before('helper-tcg.h"', code=_INCLUDE),
        _before("void helper_wrmsr(", "switch", code="if (pmu_wrmsr(env, val)) return;"),
        _before("void helper_rdmsr(", "switch", code="if (pmu_rdmsr(env)) return;"),
        _before("void do_hlt(", "halted", code="pmu_halt(env);"),
    ],
    "target/i386/tcg/translate.c": [
        _before("void gen_op_ld_v(", code='#include "target/i386/pmu/lines.h"'),
        _before("void i386_tr_insn_start(", _END,
                code="if (pmu_counts_lines())"
                     " gen_pmu_touch(dc, tcg_constant_tl(dc->base.pc_next), true);"),
        _before("Compute SEG:REG", code='#include "target/i386/pmu/translate.h"'),
        _before("void i386_tr_tb_start(", _END, code="gen_pmu_block_start();"),
        _before("void i386_tr_tb_stop(", _END, code="gen_pmu_block_end(dc);"),
        # A fault of QEMU's own: these instructions' helpers compute the flags from an outdated
        # state. The junk reaches EFLAGS if the CPU then stops, as the model has it do often.
        _before("/* CMPXCHG8, CMPXCHG16", "mod == 3", code="gen_update_cc_op(s);"),
        _before("void gen_repz(", "fn(s, ot)", code="gen_pmu_element(s, ot);"),
        _before("void gen_repz2(", "fn(s, ot)", code="gen_pmu_element(s, ot);"),
        _before("/* stac */", "gen_set_eflags", code="gen_helper_pmu_stac(cpu_env);"),
        _before("/* sti */", "gen_set_eflags", code="gen_helper_pmu_sti(cpu_env);"),
        _before("void gen_repz(", "gen_jmp_rel_c", code="gen_pmu_repeat();"),
        _before("void gen_repz2(", "gen_jmp_rel_c", code="gen_pmu_repeat();"),
        _before("/* call Ev", "gen_op_jmp_v", code="gen_pmu_branch(s, PMU_INDIRECT_CALL, s->T0);"),
        _before("/* jmp Ev", "gen_op_jmp_v", code="gen_pmu_branch(s, PMU_INDIRECT_JUMP, s->T0);"),
        _before("case 0xc2: /* ret", "gen_op_jmp_v", code="gen_pmu_branch(s, PMU_RETURN, s->T0);"),
        _before("case 0xc3: /* ret", "gen_op_jmp_v", code="gen_pmu_branch(s, PMU_RETURN, s->T0);"),
        _before("/* call im", "gen_jmp_rel(", code="gen_pmu_relative(s, PMU_CALL, diff);"),
        _before("/* jmp im", "gen_jmp_rel(", code="gen_pmu_relative(s, PMU_JUMP, diff);"),
        _before("/* jmp Jb", "gen_jmp_rel(", code="gen_pmu_relative(s, PMU_JUMP, diff);"),
        _before("void gen_jcc(", "gen_jmp_rel_c", code="gen_pmu_relative(s, PMU_NOT_TAKEN, 0);"),
        _before("void gen_jcc(", "gen_jmp_rel(", code="gen_pmu_relative(s, PMU_JCC, diff);"),
        _before("case 0xe3:", "gen_jmp_rel_c", code="gen_pmu_relative(s, PMU_NOT_TAKEN, 0);"),
        _before("case 0xe3:", "gen_jmp_rel(", code="gen_pmu_relative(s, PMU_JCC, diff);"),
        _before("gen_helper_rdmsr(", code="gen_pmu_end_block(s);"),
        _before("gen_helper_cpuid(", code="gen_pmu_end_block(s);"),
        _before("gen_helper_rdpmc(",
                code="gen_helper_pmu_rdpmc(cpu_env); gen_pmu_end_block(s); break;"),
    ],
}


def _insert(name: str, text: str, hook: _Hook) -> str:
    first, *rest = hook.anchors
    if text.count(first) != 1:
        raise TestbedError(f"QEMU's {name} has {first!r} {text.count(first)} times, not once")
    position = text.index(first)
    for anchor in rest:
        found = text.find(anchor, position)
        if not position <= found <= text.find(_END, position):
            raise TestbedError(f"QEMU's {name} has no {anchor!r} in the function with {first!r}")
        position = found + 1
    line = text.rfind("\n", 0, position) + 1
    return f"{text[:line]}{hook.code}\n{text[line:]}"


def _update(path: Path, text: str) -> None:
    """Write only on a change, so that the build stays incremental."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def _add_model(source: Path, model: dict[str, str]) -> None:
    for name, text in model.items():
        _update(source / "target/i386/pmu" / name, text)
    _update(source / "configs/devices/x86_64-softmmu/testbed.mak", model["devices.mak"])
    for name, hooks in _HOOKS.items():
        original = source / f"{name}.original"
        if not original.exists():
            (source / name).rename(original)
        _update(source / name,
                functools.reduce(functools.partial(_insert, name), hooks, original.read_text()))


def _fetch_and_configure(directory: Path, model: dict[str, str]) -> None:
    say("fetching Debian's source of QEMU")
    download = directory / "download"
    download.mkdir()
    with apt.archive("bookworm", kind="deb-src") as archive:
        run("apt-get", *archive.options, "source", "--download-only", "qemu", cwd=download)
    run("dpkg-source", "--extract", next(download.glob("*.dsc")), directory / "src")
    shutil.rmtree(download)
    _add_model(directory / "src", model)
    (directory / "build").mkdir()
    run("../src/configure", *_CONFIGURE, cwd=directory / "build", merge=True)


def _build(destination: Path, model: dict[str, str]) -> None:
    apt.install(*_BUILD_PACKAGES)
    tree = cache.provide("qemu-build", lambda directory: _fetch_and_configure(directory, model),
                         key=cache.digest(*_CONFIGURE, *_HOOKS))
    say("building QEMU with the PMU model (a few minutes the first time)")
    _add_model(tree / "src", model)
    run("ninja", f"-j{len(os.sched_getaffinity(0))}", _PROGRAM, cwd=tree / "build", merge=True)
    # A guest that is running keeps the file it was started from.
    Path(shutil.copy(tree / "build" / _PROGRAM, destination / "new")).rename(destination / _PROGRAM)


@functools.cache
def binary() -> Path:
    """QEMU with the model as it is in this checkout, built first if need be."""
    apt.install(*_FIRMWARE)
    model = {path.name: path.read_text() for path in sorted(MODEL.iterdir())
             if path.suffix in (".c", ".h", ".mak", ".build")}
    key = cache.digest(repr(model), repr(_HOOKS), *_CONFIGURE)
    return cache.provide("qemu", lambda directory: _build(directory, model), key,
                         incremental=True) / _PROGRAM


def _property(option: str, value: str) -> str:
    if option not in _OPTIONS:
        raise TestbedError(f"unknown CPU option '{option}'; there are: {', '.join(_OPTIONS)}")
    words = _OPTIONS[option][1]
    if not (value in words if words else re.fullmatch("[0-9]{1,9}", value)):
        expected = " or ".join(words) or "a number of up to nine digits"
        raise TestbedError(f"CPU option '{option}' takes {expected}, not '{value}'")
    if option in ("hypervisor", "pmu", "thread"):
        return f"{option}={value}"
    return f"pmu-{option}={words.index(value) if words else int(value)}"


def arguments(cpu: str) -> list[str]:
    """QEMU's arguments for a part with options, such as "skylake" or "haswell,skid=0"."""
    part, *settings = cpu.split(",")
    if part not in PARTS:
        raise TestbedError(f"unknown CPU '{part}'; there are: {', '.join(PARTS)}")
    options = {option: default for option, (default, _) in _OPTIONS.items()}
    options.update(setting.partition("=")[::2] for setting in settings)

    properties = {option: _property(option, value) for option, value in options.items()}
    accelerator = f"tcg,{properties.pop('thread')}"
    if part not in _WITHOUT_PMU and options["pmu"] == "on":
        if options["thread"] == "multi":
            raise TestbedError("CPU option 'thread=multi' needs 'pmu=off'")
        properties["part"] = f"pmu-part={part}"
    # check=off: QEMU would list each feature of the real part that it cannot emulate.
    return ["-accel", accelerator,
            "-cpu", ",".join([PARTS[part], "check=off", *properties.values()]),
            *(word for directory in _FIRMWARE.values() for word in ("-L", directory))]
