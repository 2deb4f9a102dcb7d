# SPDX-License-Identifier: GPL-2.0
"""Decides on which kernels and CPUs each test runs."""

from collections import Counter
from itertools import product

import pytest

import emulator_stamp
from harness.local import has_lbr
from harness.pairs import HARDWARE, MATRIX_CPUS, MATRIX_PAIRS, Pair
from testbed import TOP, kernels
from testbed.guest import DEFAULT_CPU

# Each further pair would cost a boot, so a plain run leaves them to the matrix. Best first.
QUICK_PAIRS = ("6.12/skylake", "6.12/sapphirerapids", "6.12/amd", "debug/skylake", "7.3/skylake",
               "5.10/skylake", "6.1/haswell")
# Tests go to a parallel worker in batches, each of which may cost a boot and a load.
BATCH = 25


def _marked(test: pytest.Item, marker: str) -> tuple[str, ...]:
    mark = test.get_closest_marker(marker)
    return mark.args if mark else ()


def candidates(test: pytest.Item) -> list[Pair]:
    """Every pair that a test function might run on, before its parameters are known."""
    if test.config.option.hardware:
        return [HARDWARE]
    marks = [*test.iter_markers(), *(mark for table in test.iter_markers("parametrize")
                                     for row in table.args[1]
                                     for mark in getattr(row, "marks", ()))]
    named = [word.rpartition("/")[2] for mark in marks if mark.name in ("on", "cpus")
             for word in mark.args]
    cpus = dict.fromkeys([*MATRIX_CPUS, *named, *test.config.option.cpu])
    return [Pair(*pair) for pair in product(kernels.NAMES, cpus)]


def _tests_the_emulator(test: pytest.Item) -> bool:
    return test.path.name == emulator_stamp.TESTS.name


def _quick(test: pytest.Item, pairs: list[Pair]) -> list[Pair]:
    """A plain run has each test on one pair only, unless it is marked "smoke"."""
    if _tests_the_emulator(test):
        return [pair for pair in pairs if str(pair) in QUICK_PAIRS or pair.cpu in MATRIX_CPUS]
    quick = [pair for name in QUICK_PAIRS for pair in pairs if str(pair) == name]
    return quick if test.get_closest_marker("smoke") else quick[:1]


def _wanted(test: pytest.Item) -> set[Pair]:
    option = test.config.option
    if option.hardware:
        return {HARDWARE}
    only_kernels, only_cpus = _marked(test, "kernels"), _marked(test, "cpus")
    pairs = [Pair(*pair.split("/")) for pair in _marked(test, "on")] or [
        Pair(*pair) for pair in product(only_kernels or [kernels.DEFAULT],
                                        only_cpus or [DEFAULT_CPU])]
    if not test.get_closest_marker("matrix"):
        if option.matrix:
            # A test keeps its first kernel, or its first CPU, where it cannot take the matrix's.
            first = pairs[0]
            cpus = (only_cpus or MATRIX_CPUS) if first.cpu in MATRIX_CPUS else ()
            pairs += [Pair(kernel if kernel in (only_kernels or kernels.NAMES) else first.kernel,
                           cpu if cpu in cpus else first.cpu) for kernel, cpu in MATRIX_PAIRS]
        elif is_plain_run(test.config):
            pairs = _quick(test, pairs)
    return {Pair(kernel, cpu) for pair in pairs
            for kernel in option.kernel or [pair.kernel] for cpu in option.cpu or [pair.cpu]
            if kernel in (only_kernels or kernels.NAMES) and (not only_cpus or cpu in only_cpus)}


def _pair(test: pytest.Item) -> Pair | None:
    pair: Pair | None = test.callspec.params.get("pair") if hasattr(test, "callspec") else None
    return pair


def is_plain_run(config: pytest.Config) -> bool:
    """Whether this is `make test`, with no test, kernel or CPU chosen."""
    option = config.option
    return config.args == [str(TOP / "selftests")] and not (
        option.matrix or option.hardware or option.keyword or option.markexpr or option.kernel
        or option.cpu)


def arrange(tests: list[pytest.Item]) -> None:
    """Drop what is not wanted, and bring together the tests that share a guest."""
    kept = []
    for test in tests:
        option = test.config.option
        if test.get_closest_marker("matrix") and not (option.matrix or "matrix" in option.markexpr):
            continue
        if test.get_closest_marker("slow") and is_plain_run(test.config):
            continue
        if _tests_the_emulator(test) and is_plain_run(test.config) and emulator_stamp.is_current():
            test.add_marker(pytest.mark.skip(reason="the emulator has passed as it is now"))
        pair = _pair(test)
        if pair not in (None, HARDWARE):
            if unknown := set(_marked(test, "on")) - set(map(str, candidates(test))):
                raise pytest.UsageError(f"{test.nodeid}: no such pair: {' '.join(unknown)}")
            if pair not in _wanted(test):
                continue
        if pair == HARDWARE and any(map(test.get_closest_marker, ("model", "cpus", "kernels"))):
            test.add_marker(pytest.mark.skip(reason="needs the emulated machine"))
        elif pair == HARDWARE and not (has_lbr() or test.get_closest_marker("any_machine")):
            test.add_marker(pytest.mark.skip(reason="needs an LBR"))
        elif pair and pair.kernel == "5.10" and test.get_closest_marker("newer_kernels"):
            test.add_marker(pytest.mark.skip(reason="needs a newer kernel"))
        kept.append(test)

    loads = {path: ".load(" in path.read_text() for path in {test.path for test in kept}}
    sizes = Counter(map(_pair, kept))

    def turn(test: pytest.Item) -> tuple[bool, int, str, bool, bool]:
        # The slow kernel and then the long queues start first, so that the workers end together.
        # In each, the files that never load the module come first, so that the others can pass
        # it on, and the tests that boot a guest of their own come last.
        pair = _pair(test)
        return (not str(pair).startswith("debug"), -sizes[pair], str(pair),
                "machine" not in getattr(test, "fixturenames", ()), loads[test.path])

    tests[:] = sorted(kept, key=turn)
    seen: Counter[Pair | None] = Counter()
    for test in tests:
        pair = _pair(test)
        test.add_marker(pytest.mark.xdist_group(f"{pair}#{seen[pair] // BATCH}"))
        seen[pair] += not test.get_closest_marker("skip")
