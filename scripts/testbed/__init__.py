# SPDX-License-Identifier: GPL-2.0
"""Builds kernels, the module and an emulated Intel machine, and runs commands on it."""

import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]

progress = sys.stderr  # where say() writes


class TestbedError(Exception):
    """A failure whose message tells the user all there is to know."""

    __test__ = False  # pytest would collect it by its name


def say(message: str) -> None:
    """Announce a step that takes a while."""
    print(f"testbed: {message}", file=progress, flush=True)
