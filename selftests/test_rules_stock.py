# SPDX-License-Identifier: GPL-2.0
"""With the helper, Debian's programs have complete stacks over the second half of a run."""

import pytest

from harness import jobs, judge, lbrctl, perf, sampler

QUICK = ("python3",)
MIN_SAMPLES = 2000

SERVER = """
import json, socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            rows = [{"id": n, "name": f"item {n * int(line)}"} for n in range(400)]
            self.wfile.write(b"%d\\n" % len(json.dumps(sorted(rows, key=str))))
server = socketserver.UnixStreamServer("/run/rules-test.socket", Handler)
print("ready", flush=True)
server.handle_request()
"""
CLIENT = """
import socket
client = socket.socket(socket.AF_UNIX)
client.connect("/run/rules-test.socket")
for n in range(200):
    client.send(b"%d\\n" % n)
    client.recv(100)
"""


def require_second_half(figures, samples):
    # The cut comes before a pair of twins, not between them.
    starts = [index for index, sample in enumerate(samples) if sample.event == samples[0].event]
    assert len(starts) >= MIN_SAMPLES
    figures("whole run", judge.against_dwarf(samples))
    second_half = samples[starts[len(starts) // 2]:]
    figures("second half", judge.against_dwarf(second_half)).require(complete=95, wrong=0.5)


@pytest.mark.cpus("skylake")
@pytest.mark.parametrize("name", [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.matrix) for name in jobs.NAMES])
def test_stock_program(machine, figures, name):
    machine.load()
    helper = lbrctl.serve(machine)
    command = jobs.command(name, machine.directory, 280_000_000)
    require_second_half(figures, sampler.record(machine, command, *sampler.twins()).samples)
    assert lbrctl.stop(helper) == ""


@pytest.mark.matrix
@pytest.mark.cpus("skylake")
def test_attaching_to_a_running_server(machine, figures):
    (machine.directory / "server.py").write_text(SERVER)
    (machine.directory / "client.py").write_text(CLIENT)
    machine.defer("rm -f /run/rules-test.socket")
    server = machine.start("exec /usr/bin/python3 -I -S server.py")
    server.wait_for_output("ready")
    machine.load()
    lbrctl.serve(machine)

    events = " ".join(f"-e instructions/period={perf.PERIOD},name={terms}/u" for terms in (
        "dwarf,call-graph=dwarf,stack-size=16384", "fp,call-graph=fp"))
    # Without --data, perf leaves out the existing mappings that hold the unwind tables.
    recording = perf.record(machine, f"--data --mmap-pages 64M {events} -p {server.pid}",
                            "/usr/bin/python3 -I -S client.py")
    require_second_half(figures, recording.samples)
