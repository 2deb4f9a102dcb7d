# SPDX-License-Identifier: GPL-2.0
"""lbrctl's command line, and `lbrctl status` in each state that it tells apart."""

import fnmatch
import json
import math
import re
import subprocess

import pytest

from harness import elf, lbrctl, sampler, scenes
from harness.machine import MODULE
from testbed import TOP
from testbed.process import run

STATUSES = {"working": 0, "not-loaded": 3, "unsupported-cpu": 4, "lbr-hidden": 5,
            "switched-off": 6, "lbr-held": 7}
WITHOUT_LBR = {
    "amd": ("unsupported-cpu", "not an Intel CPU"),
    "ivybridge": ("unsupported-cpu", "model 0x3a"),
    "skylake,lbr=absent": ("lbr-hidden", "virtual machine"),
    "skylake,lbr=deaf": ("lbr-hidden", "virtual machine"),
    "sapphirerapids,lbr=absent": ("lbr-hidden", "virtual machine"),
}


@pytest.fixture
def program(tmp_path_factory):
    return lbrctl.build(tmp_path_factory.getbasetemp())


def status(machine, state, prefix=""):
    """Require `state` of both forms, and return the text and the JSON."""
    command = f"{prefix} {lbrctl.binary(machine)} status"
    text, data = (machine.run(line, check=False) for line in (command, f"{command} --json"))
    report = json.loads(data.stdout)
    assert (report["state"], report["working"]) == (state, state == "working")
    assert text.status == data.status == STATUSES[state]
    assert text.stderr == data.stderr == ""
    assert report["reason"] in text.stdout and report["advice"] in text.stdout
    assert report["advice"] or state == "working"
    assert all(warning["text"] in text.stdout for warning in report["warnings"])
    assert any(source["in_use"] for source in report["sources"].values()) == report["working"]
    return text.stdout, report


def limits(report):
    """The files that the warnings tell the user to raise."""
    return [warning["raise"] for warning in report["warnings"] if warning["raise"]]


def test_help_and_version(program):
    header = (TOP / "include/lbrcs_version.h").read_text()
    assert run(program, "--version").split() == [
        "lbrctl", re.search(r'LBRCS_VERSION\s+"(.*)"', header)[1]]
    manual = (TOP / "tools/lbrctl.8").read_text().replace("\\-", "-")
    for word in ("status", "run", "--json", "--version"):
        assert word in run(program, "status", "--help") and word in manual


@pytest.mark.parametrize("arguments, cause", [
    ("", "give a command"), ("stats", "unknown command 'stats'"), ("status --jason", "--jason"),
    ("status now", "unexpected argument 'now'"), ("run --json --", "run needs a command")])
def test_wrong_usage(program, arguments, cause):
    result = subprocess.run([program, *arguments.split()], text=True, capture_output=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_lost_output_is_a_failure(program):
    with open("/dev/full", "w") as full:
        result = subprocess.run([program, "status"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"No space left" in result.stderr


def test_models_are_the_modules():
    def models(file, pattern):
        lines = re.findall(pattern, (TOP / file).read_text())
        return sorted(re.findall(r"0x\w\w", " ".join(lines)))

    known = models("arch-x86-lbr/detect.c", r"\{ \{ 0x.*")
    assert known and models("tools/cpu.c", r"\tcase 0x.*") == known


@pytest.mark.kernels("6.12")
@pytest.mark.cpus(*WITHOUT_LBR)
def test_machine_without_a_usable_lbr(machine):
    state, words = WITHOUT_LBR[machine.cpu]
    text, report = status(machine, "not-loaded", lbrctl.AS_NOBODY)
    assert words in text and report["module"] is None

    machine.load()
    fault = machine.stats()["lbr_fault"]
    text, report = status(machine, "working", lbrctl.AS_NOBODY)
    assert f"LBR:     not in use: {fault}\n" in text and "Tables:  in use" in text

    machine.set_parameter("tables", 0)
    status(machine, "working")
    machine.set_parameter("code", 0)
    report = status(machine, state, lbrctl.AS_NOBODY)[1]
    assert report["reason"] == fault
    machine.run(re.search("'(.*)'", report["advice"])[1])
    status(machine, "working")


@pytest.mark.on("6.12/alderlake")
def test_loading_and_switching(machine):
    assert "modprobe lbr_callstack" in status(machine, "not-loaded", lbrctl.AS_NOBODY)[0]
    machine.load()
    text, report = status(machine, "working")
    assert "ready" in text and report["advice"] == ""
    assert "LBR:     in use: 32 entries" in text and "Stacks:  none since loading" in text
    assert report["module"]["depth"] == machine.stats()["depth"]

    machine.switch(False)
    advice = status(machine, "switched-off")[1]["advice"]
    machine.run(re.search("'(.*)'", advice)[1])
    status(machine, "working")


@pytest.mark.slow
def test_counters_are_for_root(machine):
    machine.load(fresh=True)
    samples = sampler.record(machine, str(machine.program("nested"))).samples
    text, report = status(machine, "working")
    counters, stats = report["module"]["counters"], machine.stats()
    assert counters["end_root"] > 100 and report["stacks"]["complete"] == counters["end_root"]
    assert f"Stacks:  {len(samples)} since loading" in text and report["warnings"] == []
    assert counters == {name: stats[name] for name in stats.keys() - report["module"].keys()
                        - {"lbr_fault", "cut_files", "cut_places"}}

    text, report = status(machine, "working", lbrctl.AS_NOBODY)
    assert report["module"]["counters"] is report["stacks"] is None and "only root" in text


def test_tables_on_and_off(machine):
    machine.load()
    machine.start(sampler.command_line(machine, "/dev/null", f"{machine.program('nested')} forever",
                                       sampler.event(period=10**9))).wait_for_output("ready")
    machine.run(scenes.until_stat("tables_pending", "= 0"))
    text, report = status(machine, "working", lbrctl.AS_NOBODY)
    module, stats = report["module"], machine.stats()
    assert module["tables_enabled"] is True and module["tables"] >= 3  # program, libc and ld.so
    for name in ("tables", "tables_bytes", "tables_pending"):
        assert module[name] == stats[name]
    assert (f"Tables:  in use: {stats['tables']} files, {math.ceil(stats['tables_bytes'] / 1024)} "
            f"of {module['max_tables_kb']} KiB\n") in text

    machine.set_parameter("lbr", 0)
    text = status(machine, "working")[0]
    assert "LBR:     not in use: the parameter lbr is off" in text and "recording" not in text
    machine.set_parameter("tables", 0)
    status(machine, "working")
    machine.set_parameter("code", 0)
    assert "all off" in status(machine, "switched-off")[0]

    machine.set_parameter("lbr", 1)
    text, report = status(machine, "working", lbrctl.AS_NOBODY)
    assert "Code:    not in use" in text and report["sources"]["code"]["in_use"] is False
    assert "Tables:  not in use" in text and report["module"]["tables_enabled"] is False
    machine.run(re.search("'(.*)'", report["advice"])[1])
    assert status(machine, "working")[1]["module"]["tables_enabled"]


@pytest.mark.slow
def test_files_without_a_table(machine):
    machine.load(fresh=True)
    assert "warning" not in status(machine, "working")[0].lower()

    nested = machine.program("nested")
    content = bytearray(nested.read_bytes())
    for part in map(elf.read(nested).section, (".eh_frame", ".eh_frame_hdr")):
        content[part.start:part.stop] = b"\x7f" * len(part)
    (machine.directory / "damaged").write_bytes(content)
    (machine.directory / "damaged").chmod(0o755)
    sampler.record(machine, "./damaged")
    text, report = status(machine, "working")
    assert "1 table not loaded: the file is malformed" in text and limits(report) == []

    machine.set_parameter("max_tables_kb", 16)
    machine.run(sampler.command_line(machine, "/dev/null", "bash -c true"))
    text, report = status(machine, "working")
    [limit] = limits(report)
    assert f"Raise {limit}." in text and report["module"]["max_tables_kb"] == 16
    assert machine.run(f"cat {limit}").stdout == "16\n"


@pytest.mark.slow
def test_the_limit_on_tasks(machine):
    machine.load("max_tasks=1 tables=0 code=0")
    nested = machine.program("nested")
    samples = sampler.record(machine, f"sh -c '{nested}; exec {nested}'").samples
    text, report = status(machine, "working")
    bare = 100 * machine.stats()["fallback_unarmed"] / len(samples)
    assert 30 < bare < 70 and report["stacks"]["total"] == len(samples)
    assert "is working, with 1 warning" in text
    assert f"max_tasks (now 1) was hit, and {bare:.1f}% of stacks" in text
    assert limits(report) == [f"{MODULE}/parameters/max_tasks"]

    with scenes.held_open(machine, scenes.SILENT):
        assert limits(status(machine, "working", lbrctl.AS_NOBODY)[1]) == limits(report)


@pytest.mark.slow
def test_the_limit_on_work(machine):
    # With nothing but the LBR, no chain is cheap.
    machine.load(fresh=True, tables=False)
    machine.set_parameter("max_unwind_mips", 1)
    samples = sampler.record(machine, str(machine.program("nested")), *[sampler.event()] * 4).raw
    text, report = status(machine, "working")
    share = 100 * machine.stats()["fallback_overload"] / len(samples)
    assert 10 < share and report["stacks"]["total"] == len(samples)
    assert f"{share:.1f}% were left to the kernel, as stacks were taking too much" in text
    assert f"max_unwind_mips (now 1) was hit by {share:.1f}% of stacks" in text
    assert limits(report) == [f"{MODULE}/parameters/max_unwind_mips"]


def test_the_manual_names_every_file(machine):
    machine.load()
    manual = (TOP / "Documentation/ABI/testing/sysfs-lbr_callstack").read_text()
    paths = machine.run(f"ls -d {scenes.SWITCH} {scenes.STATS}/* {MODULE}/parameters/*").stdout
    patterns = re.findall(r"^What:\s+(.*)", manual, re.M)
    assert all(fnmatch.filter(paths.split(), pattern) for pattern in patterns)
    for path in paths.split():
        assert any(fnmatch.fnmatch(path, pattern) for pattern in patterns), path
        assert path in patterns or f"\n\t\t{path.rpartition('/')[2]} " in manual, path


@pytest.mark.slow
def test_recording_in_progress(machine):
    machine.load(fresh=True)
    machine.start(sampler.command_line(machine, "/dev/null", f"{machine.program('nested')} forever",
                                       sampler.event(period=10**9))).wait_for_output("ready")
    text, report = status(machine, "working")
    assert "recording the calls of 1 task." in text and report["advice"] == ""
    assert report["module"]["armed"]


def test_lbr_held_by_a_branch_recording(machine):
    machine.load()
    branches = sampler.event(branch=sampler.Branch.USER | sampler.Branch.ANY, period=10**9)
    rival = machine.start(sampler.command_line(
        machine, "/dev/null", "sh -c 'echo ready; exec sleep infinity'", branches, all_cpus=True))
    rival.wait_for_output("ready")
    text, report = status(machine, "working", lbrctl.AS_NOBODY)
    assert "LBR:     not in use: the LBR is held by a perf event" in text

    machine.set_parameter("tables", 0)
    status(machine, "working")
    machine.set_parameter("code", 0)
    text, report = status(machine, "lbr-held", lbrctl.AS_NOBODY)
    assert "perf record -b" in text and report["module"]["holder"] == "perf"
