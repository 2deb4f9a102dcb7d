# SPDX-License-Identifier: GPL-2.0
"""/dev/lbr_callstack keeps the terms of include/uapi/lbr_callstack.h, whatever it is sent."""

import pytest

from harness import lbrctl, rules

pytestmark = pytest.mark.on("debug/skylake")


@pytest.fixture(autouse=True)
def loaded(machine):
    machine.load()


def play(machine, group, prefix=""):
    """Each case's outcome, and the bytes that rules took after it."""
    machine.run(f"cp {machine.program('rules_device')} /tmp/rules_device")
    output = machine.run(f"{prefix} /tmp/rules_device {group} "
                         f"{machine.switch_path}_stats/rules_bytes", timeout=100).stdout
    rows = [line.split() for line in output.splitlines()]
    return {row[0]: row[1] for row in rows}, {row[0]: int(row[2]) for row in rows}


def test_malformed_answers_change_nothing(machine):
    outcomes, usage = play(machine, "malformed")
    special = {"open": "ok", "sound": "ok", "too_many": "E2BIG", "bad_pointer": "EFAULT",
               "unknown_ioctl": "ENOTTY", "empty_read": "EAGAIN"}
    assert len(outcomes) == 22
    assert outcomes == dict.fromkeys(outcomes, "EINVAL") | special
    assert usage.pop("sound") > max(usage.values())
    # A ticket may take a little memory of its own.
    assert len({bytes for case, bytes in usage.items() if case != "open"}) == 1
    stats = machine.stats()
    assert stats["rules_pages"] == 2 and stats["rules_refused"] >= 14


def test_rules_follow_their_mapping(machine):
    outcomes, usage = play(machine, "stale")
    assert outcomes == {
        "open": "ok", "mapped_anew": "ESTALE", "made_executable": "ESTALE", "moved_here": "ESTALE",
        "other_space": "ESTALE", "mapped_elsewhere": "ok", "one_page_dropped": "ok",
        "both_pages_dropped": "ok", "kernel_thread": "ESRCH", "no_thread": "ESRCH"}
    assert usage["mapped_elsewhere"] > usage["one_page_dropped"] > usage["both_pages_dropped"]


def test_rules_end_with_their_process_or_their_helper(machine):
    outcomes, usage = play(machine, "lifetime")
    assert {case: outcome for case, outcome in outcomes.items() if outcome != "ok"} == {
        "answer_after_exit": "ESRCH", "answer_after_exec": "ESTALE", "second_open": "EBUSY"}
    for event in ("exit", "exec", "close"):
        assert usage[f"before_{event}"] > 4096 and usage[f"after_{event}"] == 0


def test_memory_is_capped(machine):
    machine.set(rules.MEMORY_LIMIT, 128)
    outcomes, usage = play(machine, "fill")
    assert (outcomes["page_0"], outcomes["page_63"]) == ("ok", "ENOSPC")
    assert set(outcomes.values()) == {"ok", "ENOSPC"}
    assert 64 * 1024 < max(usage.values()) <= 128 * 1024


@pytest.mark.parametrize("prefix, error", [
    (lbrctl.AS_NOBODY, "EACCES"), ("setpriv --bounding-set -sys_admin", "EPERM")],
    ids=["nobody", "root_without_sys_admin"])
def test_only_an_administrator_may_open(machine, prefix, error):
    assert play(machine, "fill", prefix)[0] == {"open": error}
