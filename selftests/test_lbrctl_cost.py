# SPDX-License-Identifier: GPL-2.0
"""Measures what the helper costs, and prints it among the figures."""

import re
from signal import SIGSTOP

import pytest

from harness import jobs, lbrctl, sampler
from testbed import apt

INSTRUCTIONS = 280_000_000
MAX_MEMORY_KB = 32 * 1024


@pytest.mark.matrix
@pytest.mark.kernels("6.12")
@pytest.mark.cpus("skylake")
@pytest.mark.parametrize("name", ["python3", "cc1plus"])
def test_cost(machine, record_property, name):
    apt.install("linux-perf")
    command = jobs.command(name, machine.directory, INSTRUCTIONS)
    machine.load()
    helper = lbrctl.serve(machine)
    counting = machine.start(f"exec perf stat -x, -e instructions,task-clock -p {helper.pid} -- "
                             "sh -c 'echo counting; until [ -e done ]; do sleep 1; done'")
    counting.wait_for_output("counting")
    machine.run(sampler.command_line(machine, "/dev/null", command))
    helper.signal(SIGSTOP)
    memory = machine.run(f"for pid in $(pgrep --pgroup {helper.pid}); do "
                         "cat /proc/$pid/smaps_rollup; done; touch done").stdout
    private, files = (sum(map(int, re.findall(rf"^{field}: +(\d+)", memory, re.M)))
                      for field in ("Pss_Anon", "Pss_File"))
    instructions, milliseconds = (float(line.split(",")[0])
                                  for line in counting.wait().stderr.splitlines()[-2:])

    stats = machine.stats()
    record_property("figure", (
        f"{name}: {stats['rules_misses']} misses, {stats['rules_pages']} pages; the helper ran "
        f"{instructions / 1e6:.0f} million instructions in {milliseconds / 1000:.1f} s, and holds "
        f"{private} KiB and {files} KiB of mapped files"))
    assert stats["rules_pages"] > 0 and 0 < private < MAX_MEMORY_KB
