# SPDX-License-Identifier: GPL-2.0
"""Command-line options and fixtures of the end-to-end tests."""

import os
from pathlib import Path

import pytest

import emulator_stamp
import selection
import testbed
from figures import Figures
from harness.machine import Machine
from harness.pool import Pool
from testbed import TOP, kernels


def pytest_addoption(parser):
    group = parser.getgroup("lbr_callstack")
    group.addoption("--kernel", action="append", default=[], choices=kernels.NAMES,
                    help="run on this kernel instead of each test's own; may be repeated")
    group.addoption("--cpu", action="append", default=[],
                    help="run on this CPU model instead of each test's own; may be repeated")
    group.addoption("--matrix", action="store_true", help="run on every kernel and CPU model")
    group.addoption("--hardware", action="store_true",
                    help="use no guest: load ./lbr_callstack.ko into the RUNNING kernel")
    group.addoption("--results", type=Path, default=TOP / "results",
                    help="where to keep the figures (default: results/)")


def pytest_configure():
    # Downloads and builds start inside tests, whose output is captured.
    testbed.progress = os.fdopen(os.dup(2), "w")


def pytest_sessionfinish(session, exitstatus):
    config = session.config
    if (exitstatus == pytest.ExitCode.OK and selection.is_plain_run(config)
            and not hasattr(config, "workerinput") and not config.option.collectonly):
        emulator_stamp.renew()


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        failed = {report.nodeid for outcome in ("failed", "error")
                  for report in reporter.getreports(outcome)}
        passed = {report.nodeid for report in reporter.getreports("passed")} - failed
        reporter.line(f"{len(passed)} passed, {len(failed)} failed")


def pytest_generate_tests(metafunc):
    if "pair" in metafunc.fixturenames:
        metafunc.parametrize("pair", selection.candidates(metafunc.definition), ids=str)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    selection.arrange(items)


def pytest_terminal_summary(terminalreporter, config):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    lines = [value for report in sorted(reports, key=lambda report: report.nodeid)
             for name, value in report.user_properties if name == "figure"]
    if lines:
        terminalreporter.section("figures" if config.option.hardware else "figures (emulated PMU)")
        terminalreporter.line("\n".join(lines))


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    machines = Pool(tmp_path_factory.getbasetemp())
    yield machines
    machines.retire()


@pytest.fixture
def machine(pool, pair, tmp_path):
    """The machine under test, without the module."""
    try:
        view = Machine(pool.runner(pair), pair, tmp_path, lambda: pool.module(pair.kernel))
        yield view
        view.clean_up()
    except Exception:
        pool.discard()
        raise


@pytest.fixture(params=[False, True], ids=["lbr", "tables"])
def tables(request):
    """Runs a test twice, for machine.load(tables=tables)."""
    return request.param


@pytest.fixture
def figures(request, pair):
    """figures(label, verdict) prints and keeps a verdict, and returns it."""
    return Figures(request.node, pair, request.config.option.results)
