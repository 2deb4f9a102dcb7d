# SPDX-License-Identifier: GPL-2.0
"""The test bed's own reports, and its patience."""

import fcntl
import subprocess

import pytest

from testbed import TOP, TestbedError, apt, kernel_log

pytestmark = pytest.mark.model


@pytest.mark.parametrize("line, is_warning", [
    ("[    3.100000] WARNING: CPU: 0 PID: 1 at kernel/events/core.c:1 f+0x1/0x2", True),
    ("WARNING: possible circular locking dependency detected", True),
    ("[    0.300000] RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable", False),
    ("[    0.300000] Speculative Return Stack Overflow: WARNING: See https://kernel.org", False),
    ("[   59.420793] WARNING: missing R10 value at __kmalloc_noprof+0x17/0x400", False),
    ("[   59.420793] WARNING: stack going in the wrong direction? at f+0x1/0x2", True),
])
def test_which_lines_are_warnings(line, is_warning):
    assert bool(kernel_log.first_warning(f"first line\n{line}\n")) == is_warning


def test_apt_waits_for_another_apt(tmp_path, monkeypatch):
    (tmp_path / "partial").mkdir()
    (tmp_path / "sources.list").touch()
    private = [f"-oDir::State::Lists={tmp_path}", f"-oDir::Etc::SourceList={tmp_path}/sources.list",
               f"-oDir::Etc::SourceParts={tmp_path}/partial", f"-oDir::Cache={tmp_path}"]
    said = []
    with open(tmp_path / "lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        monkeypatch.setattr(apt, "say", lambda text: (said.append(text), lock.close()))
        apt.apt_get(*private, "update")
    assert len(said) == 1 and "waiting for another apt" in said[0]
    with pytest.raises(TestbedError, match="Invalid operation"):
        apt.apt_get(*private, "no-such-operation")


@pytest.mark.matrix
def test_a_timeout_is_reported_with_its_length():
    result = subprocess.run([TOP / "scripts/guest", "--no-module", "--timeout", "2", "--",
                             "sleep infinity"], text=True, capture_output=True)
    assert result.returncode == 125 and "still running after 2 s: sleep" in result.stderr
