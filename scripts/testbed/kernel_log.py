# SPDX-License-Identifier: GPL-2.0
"""Recognises trouble in a kernel log."""

import re

_TROUBLE = re.compile("|".join([
    # Not "RETBleed: WARNING:" and its like, which are advice about the CPU.
    # Nor ORC's complaint about a register. It makes that with no module too, if an NMI hits
    # error_entry() and the interrupt had hit the prologue of a function that aligns its stack.
    r"(^|\] )WARNING:(?! missing \w+ value at )",
    r"\bBUG\b", r"\bOops\b", "Kernel panic", "general protection fault,",
    "KASAN:", "UBSAN:", "Call Trace:", "unchecked MSR access",
    "NMI received for unknown reason", r"rcu.*detected (expedited )?stall",
    r"blocked for more than \d+ seconds", "irq loop stuck", "suspected memory leak",
]))


def first_warning(log: str) -> str | None:
    """The first line of `log` that must fail a run."""
    return next((line for line in log.splitlines() if _TROUBLE.search(line)), None)
