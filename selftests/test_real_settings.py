# SPDX-License-Identifier: GPL-2.0
"""What real kernels, hosts and firmware do, and an emulated machine need not."""

import re
import shutil

import pytest

from harness import judge, sampler, scenes
from test_model import ALL_CPUS, DEBUGCTL, WRITES, probe
from testbed import TOP, kernels

pytestmark = pytest.mark.model

WORK = judge.path("work", "main")
VULNERABILITIES = "/sys/devices/system/cpu/vulnerabilities"
ODD_HOST = "skylake,host-resets=on,boots-recording=on"


def test_the_guest_has_the_nmi_watchdog(machine):
    machine.load()
    assert machine.run("cat /proc/sys/kernel/nmi_watchdog").stdout == "1\n"


@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.1/haswell")
@pytest.mark.cpus("haswell", "sapphirerapids")
def test_samples_while_a_system_call_switches_page_tables(machine, figures):
    machine.load()
    assert machine.run(f"cat {VULNERABILITIES}/meltdown").stdout == "Mitigation: PTI\n"
    start, end = (int(word, 16) for word in machine.run(
        "grep -wE -m2 'entry_SYSCALL_64(_safe_stack)?' /proc/kallsyms").stdout.split()[::3])
    samples = sampler.record(machine, f"{machine.program('entries', '-static')} 12000",
                             sampler.event(period=1009, exclude_kernel=0)).samples
    early = [sample for sample in samples if start <= sample.ip < end]
    # More than the few instructions that there are without PTI.
    assert len({sample.ip for sample in early}) > 6
    stacks = [judge.stack(f"{side}_leaf", side, "main") for side in ("east", "west")]
    figures("early", judge.against_graph(early, stacks)).require(complete=99, wrong=0)


@pytest.mark.kernels("6.12")
@pytest.mark.cpus("skylake")
@pytest.mark.parametrize("retbleed", ["auto", pytest.param("stuff", marks=pytest.mark.matrix)])
@pytest.mark.slow
def test_all_mitigations(pool, pair, tmp_path, figures, retbleed):
    """Retpolines and return thunks add calls and returns to the self-test's own."""
    options = ["mitigations=auto", f"retbleed={retbleed}"]
    with scenes.own_machine(pool, pair, tmp_path, append=options) as (machine, _):
        assert re.match("Mitigation: ", machine.run(f"cat {VULNERABILITIES}/spectre_v2").stdout)
        machine.load(tables=False)
        samples = sampler.record(machine, str(machine.program("nested"))).samples
        machine.unload()
    figures("nested", judge.against_graph(samples, WORK)).require(complete=99)


@pytest.mark.cpus(ODD_HOST)
def test_a_host_that_takes_back_an_idle_lbr(machine, figures):
    machine.load(tables=False)
    # While the unwatched child runs, the LBR is off and the CPU does not idle.
    child = str(machine.program("nested"))
    samples = sampler.record(machine, f"taskset -c 1 {scenes.phases(machine, child, child)}",
                             inherit=False).samples
    for name in "second", "third":
        figures(name, scenes.phase(samples, name)).require(complete=99, wrong=0)


@pytest.mark.cpus(ODD_HOST)
def test_firmware_that_leaves_the_lbr_recording(machine, figures):
    # The driver of the kernels here stops it as a CPU starts. That of older releases does not.
    assert probe(machine, ("write", DEBUGCTL, 1), ("read", DEBUGCTL), cpu=0) == [1, 1]
    machine.load(tables=False)
    machine.run("cd /sys/devices/system/cpu/cpu1 && echo 0 >online && echo 1 >online")
    for cpu in 0, 1:
        samples = sampler.record(machine, f"taskset -c {cpu} {machine.program('nested')}")
        figures(f"CPU {cpu}", judge.against_graph(samples.select(comm="nested"), WORK)).require(
            complete=99)


@pytest.mark.kernels(*kernels.STOCK)
@pytest.mark.on("6.12/skylake")
@pytest.mark.slow
def test_running_a_guest_does_not_wipe_the_lbr(machine, record_property):
    def writes():
        return probe(machine, ("cost", WRITES | ALL_CPUS))[0]

    runs = 50_000
    shutil.copy(TOP / "scripts/programs/vcpu_loads.c", machine.directory)
    (machine.directory / "Kbuild").write_text("obj-m := vcpu_loads.o\n")
    kernels.get(machine.kernel).make(machine.directory, "modules")
    machine.load(tables=False)
    machine.run("insmod vcpu_loads.ko")
    machine.defer("rmmod vcpu_loads")
    with scenes.held_open(machine, scenes.SILENT, all_cpus=True):
        before = writes()
        machine.run(f"echo {runs} >/sys/module/vcpu_loads/parameters/runs")
        each = (writes() - before) / runs
    record_property("figure", f"MSR writes for each KVM_RUN: {each:.1f}")
    # Off and on again, and a legacy LBR's filter. The rest is the other tasks' switches.
    assert 2 <= each < 5
