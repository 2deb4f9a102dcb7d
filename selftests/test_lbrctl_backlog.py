# SPDX-License-Identifier: GPL-2.0
"""The order in which a parser that is behind gets its pages. No guest."""

import pytest

from harness import programs
from testbed import TOP
from testbed.process import run


@pytest.fixture(scope="module")
def order(tmp_path_factory):
    program = programs.build(tmp_path_factory.getbasetemp(), "rules_backlog",
                             f"-I{TOP}/include/uapi")
    return lambda *requests: run(program, *requests).split()


def page(address, space=1, generation=1, tid=1):
    return f"{space},{generation},{address},{tid}"


def needs(*pages):
    return [f"need={wanted}" for wanted in pages]


def test_the_newest_need_comes_first_and_guesses_last(order):
    assert order(*needs(page(1)), f"guess={page(2)}", *needs(page(3)), f"guess={page(4)}") == [
        page(3), page(1), page(2), page(4)]


def test_a_page_waits_once_for_all_threads(order):
    assert order(*needs(page(1), page(2), page(3), page(2, tid=9)), f"guess={page(1)}") == [
        page(2, tid=9), page(3), page(1)]


def test_other_mappings_wait_apart(order):
    pages = [page(1), page(1, space=2), page(1, generation=2)]
    assert order(*needs(*pages)) == pages[::-1]


@pytest.mark.parametrize("waiting, taken", [(7, True), (8, False)])
def test_a_long_backlog_takes_no_guess(order, waiting, taken):
    assert (page(99) in order(*needs(*map(page, range(waiting))), f"guess={page(99)}")) == taken


def test_a_full_backlog_drops_the_oldest(order):
    pages = [*map(page, range(300))]
    assert order(*needs(*pages)) == pages[::-1][:256]
