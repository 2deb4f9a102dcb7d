# SPDX-License-Identifier: GPL-2.0
"""Gives a measurement the same machines as the tests have."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from harness.machine import Machine
from harness.pairs import Pair
from harness.pool import Pool
from testbed import kernels

Result = TypeVar("Result")


def add_options(parser: argparse.ArgumentParser, cpus: Sequence[str]) -> None:
    parser.add_argument("--cpu", action="append", choices=cpus, help="may be repeated")
    parser.add_argument("--kernel", choices=kernels.NAMES, default=kernels.DEFAULT)
    parser.add_argument("--guests", type=int, choices=(1, 2, 3), default=2,
                        help="how many run at a time (default: 2)")


@contextmanager
def start(pair: Pair) -> Iterator[Machine]:
    with tempfile.TemporaryDirectory(prefix="lbr-bench-") as name:
        shared = Path(name).resolve()
        (shared / "work").mkdir()
        pool = Pool(shared, append=["mitigations=off", "nmi_watchdog=0"])
        try:
            machine = Machine(pool.runner(pair), pair, shared / "work",
                              lambda: pool.module(pair.kernel))
            try:
                yield machine
            finally:
                machine.clean_up()
        finally:
            pool.retire()


def on_each(options: argparse.Namespace, cpus: Sequence[str],
            measure: Callable[[Machine], Result]) -> dict[str, Result]:
    """The result for each CPU model that the options choose, from one boot each."""
    def boot(cpu: str) -> Result:
        with start(Pair(options.kernel, cpu)) as machine:
            return measure(machine)

    chosen = [cpu for cpu in cpus if cpu in (options.cpu or cpus)]
    with ThreadPoolExecutor(options.guests) as threads:
        return dict(zip(chosen, threads.map(boot, chosen)))
