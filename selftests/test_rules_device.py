# SPDX-License-Identifier: GPL-2.0
"""/dev/lbr_callstack keeps the terms of include/uapi/lbr_callstack.h, whatever it is sent."""

import pytest

from harness import lbrctl, rules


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
    machine.set_parameter("max_rules_kb", 128)
    outcomes, usage = play(machine, "fill")
    assert (outcomes["page_0"], outcomes["page_63"]) == ("ok", "ENOSPC")
    assert set(outcomes.values()) == {"ok", "ENOSPC"}
    assert 64 * 1024 < max(usage.values()) <= 128 * 1024


def test_a_rule_applies_to_code_without_a_table(machine):
    library = rules.library(machine, "-fno-asynchronous-unwind-tables")
    recording = rules.record(machine, f"open={library} work=before rule=true work=after")
    rules.require_lbr_alone(recording, "before")
    rules.require_complete(recording, "after")


def test_a_rule_loses_to_a_table(machine):
    steps = f"open={rules.library(machine)} rule=false work=misled"
    rules.require_complete(rules.record(machine, steps), "misled")

    # Without the table, the same rule is believed: chains end at a false root.
    machine.set_parameter("tables", 0)
    before = machine.stats()["end_root"]
    recording = rules.record(machine, steps)
    rules.require_lbr_alone(recording, "misled")
    assert machine.stats()["end_root"] - before >= 0.99 * len(recording.select(comm="misled"))


@pytest.mark.parametrize("prefix, error", [
    (lbrctl.AS_NOBODY, "EACCES"), ("setpriv --bounding-set -sys_admin", "EPERM")],
    ids=["nobody", "root_without_sys_admin"])
def test_only_an_administrator_may_open(machine, prefix, error):
    assert play(machine, "fill", prefix)[0] == {"open": error}
