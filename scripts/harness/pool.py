# SPDX-License-Identifier: GPL-2.0
"""Keeps one machine running for as long as consecutive tests can share it."""

import functools
from collections.abc import Sequence
from pathlib import Path

from testbed import TOP, kernels, module
from testbed.guest import FIXED_LAYOUT, Guest
from testbed.runner import Runner

from .local import Local
from .machine import UNLOAD
from .pairs import HARDWARE, Pair


class Pool:
    def __init__(self, shared: Path, append: Sequence[str] = ()) -> None:
        self._shared = shared
        self._append = append
        self._current: tuple[Pair, Runner] | None = None
        self.module = functools.cache(self._build_module)

    def runner(self, pair: Pair) -> Runner:
        """The machine for `pair`, booted if the last test used another or broke it."""
        if self._current is None or self._current[0] != pair:
            self.retire()
            self._current = pair, (Local(self._shared) if pair == HARDWARE else
                                   Guest(kernels.get(pair.kernel), pair.cpu, self._shared,
                                         append=[FIXED_LAYOUT, *self._append]))
        return self._current[1]

    def _build_module(self, kernel: str) -> Path:
        if kernel == HARDWARE.kernel:
            return TOP / "lbr_callstack.ko"
        directory = self._shared / f"module-{kernel}"
        directory.mkdir(exist_ok=True)
        return module.build(kernels.get(kernel), directory)

    def retire(self) -> None:
        """Release a sound machine. The module that its last test left must unload cleanly."""
        try:
            if self._current is not None:
                self._current[1].cwd = self._shared
                self._current[1].run(UNLOAD)
        finally:
            self.discard()

    def discard(self) -> None:
        if self._current is not None:
            self._current[1].close()
            self._current = None
