# SPDX-License-Identifier: GPL-2.0
"""`lbrctl serve` starts, holds the device and stops as it always did, and does nothing else."""

from signal import SIGCONT, SIGHUP, SIGINT, SIGSTOP, SIGTERM

from harness import lbrctl, rules

NOT_NEEDED = "lbrctl: serve is no longer needed: the module reads unwind tables itself\n"


def refusal(machine, prefix=""):
    result = machine.run(f"{prefix} {lbrctl.binary(machine)} serve --daemon", check=False)
    assert result.stdout == ""
    return result.status, result.stderr


def test_refusals_name_their_cause(machine):
    assert refusal(machine) == (3, "lbrctl: the module is not loaded; see 'lbrctl status'\n")
    machine.load()
    for prefix, cause in ((lbrctl.AS_NOBODY, "needs root"),
                          ("setpriv --bounding-set -sys_admin", "CAP_SYS_ADMIN")):
        status, message = refusal(machine, prefix)
        assert status == 1 and cause in message
    lbrctl.serve(machine)
    status, message = refusal(machine)
    assert status == 1 and "another helper" in message


def test_daemon(machine):
    machine.load()
    # The pipe ends only if the daemon lets go of it; and descriptor 0 is free for the taking.
    started = machine.run(f"{lbrctl.binary(machine)} serve --daemon <&- | cat")
    pid = started.stdout.split()[-1]
    stop = f"kill {pid}; while [ -e /proc/{pid}/fd/0 ]; do sleep 0.1; done"
    machine.defer(f"[ ! -e /sys/module/lbr_callstack ] || {{ {stop}; }}")
    assert machine.stats()["helper"] == 1
    assert (started.stdout, started.stderr) == (f"lbrctl: serving as process {pid}\n", NOT_NEEDED)

    assert "in use" in machine.run("rmmod lbr_callstack", check=False).stderr
    machine.run(stop)
    machine.run("until rmmod lbr_callstack; do sleep 0.1; done", timeout=100)


def test_signals(machine):
    machine.load()
    for signal, status in ((SIGTERM, 0), (SIGINT, 0), (SIGHUP, 128 + SIGHUP)):
        helper = lbrctl.serve(machine)
        helper.signal(SIGSTOP)
        helper.signal(SIGCONT)
        assert machine.stats()["helper"] == 1
        helper.signal(signal)
        result = helper.wait(check=False)
        assert (result.status, result.stdout, result.stderr) == (
            status, f"lbrctl: serving as process {helper.pid}\n", NOT_NEEDED)
        assert machine.stats()["helper"] == 0


def test_says_what_tables_off_means_and_never_runs(machine):
    machine.load()
    machine.set_parameter("tables", 0)
    helper = lbrctl.serve(machine)
    machine.run(f"until grep -q sigtimedwait /proc/{helper.pid}/wchan; do sleep 0.1; done")
    switches = f"grep -E '^State|ctxt_switches' /proc/{helper.pid}/status"
    asleep = machine.run(switches).stdout

    steps = f"open={rules.library(machine)} work=deep"
    rules.require_lbr_alone(rules.record(machine, steps), "deep")
    assert machine.stats()["rules_misses"] > 0
    assert "sleeping" in asleep and machine.run(switches).stdout == asleep

    notice = helper.stderr.read_text()
    assert "tables=0" in notice and "stay short" in notice and NOT_NEEDED not in notice
    machine.run(notice.split("'")[1])
    rules.require_complete(rules.record(machine, steps), "deep")
