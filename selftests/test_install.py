# SPDX-License-Identifier: GPL-2.0
"""Each way of installing, from a clone and through to a profile.

Installing happens in a guest, whose changes to files are lost when it ends. Compiling the module
there takes about a minute a file, so the host compiles the same sources first.
"""

import re
import shutil
import subprocess

import pytest

from harness import judge, lbrctl, perf, scenes, subjects
from testbed import TOP, apt, cache, kernels
from testbed.process import run

pytestmark = pytest.mark.model

INSTALLING = 900  # seconds
MAKE = ("env", "-u", "MAKEFLAGS", "make")
# Its package lbrctl has a systemd unit, which a user may have enabled.
PREVIOUS = "dd95a79"


@pytest.fixture
def clone(tmp_path):
    """A clone of a repository with the tree as it is now, committed or not."""
    repository = tmp_path / "repository"
    run("git", "init", "--bare", repository)
    git = ("git", f"--git-dir={repository}", f"--work-tree={TOP}",
           "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=TOP)
    run(*git, "commit", "--message=test", cwd=TOP)
    run("git", "clone", f"file://{repository}", tmp_path / "clone")
    return tmp_path / "clone"


@pytest.fixture
def guest(machine):
    """The machine, with a directory of modules that can be written."""
    machine.run("mkdir /tmp/install && cp -a /lib/modules/$(uname -r) /tmp/install/modules && "
                "mount --bind /tmp/install/modules /lib/modules/$(uname -r)")
    machine.defer("umount /lib/modules/$(uname -r) && rm -r /tmp/install")
    return machine


def compile_for_dkms(machine, root, label="current"):
    """Compile the sources under `root` as DKMS would, and have the guest's DKMS take the result."""
    [sources] = root.glob("usr/src/*")
    kernel, override = kernels.get(machine.kernel), "/etc/dkms/lbr-callstack.conf"
    files = [(str(file.relative_to(sources)), file.read_bytes()) for file in sources.rglob("*")
             if file.is_file() and file.name != "dkms.conf"]

    def make(directory):
        shutil.copytree(sources, directory, dirs_exist_ok=True)
        kernel.make(directory, f"KERNELRELEASE={kernel.release}")

    built = cache.provide(f"dkms-{label}-{kernel.name}", make,
                          cache.digest(kernel.release, *sorted(files)))
    module = shutil.copy(built / "lbr_callstack.ko", root)
    machine.run(f"echo 'MAKE[0]=\"cp {module} .; true\"' >{override}")
    machine.defer(f"rm -f {override}")


def require_profile(machine, folder):
    assert f"/{folder}/lbr_callstack.ko" in machine.run("modinfo -n lbr_callstack").stdout
    machine.run("modprobe lbr_callstack")
    # The stack is deeper than the LBR, and must be complete from the first sample.
    subject = subjects.Subject()
    recording = perf.record(machine, f"-g -e instructions:u -c {perf.PERIOD}",
                            f"{subject.build(machine)} deep 30000")
    judge.against_graph(recording.samples, subject.stacks("deep")).require(complete=99, wrong=0)


def require_gone(machine):
    assert "not found" in machine.run("modprobe lbr_callstack", check=False).stderr
    assert machine.run("find /lib/modules/$(uname -r)/ /usr/src /var/lib/dkms -maxdepth 3 "
                       "-name 'lbr?callstack*'", check=False).stdout == ""


@pytest.mark.matrix
@pytest.mark.kernels("6.12")
@pytest.mark.cpus("skylake")
def test_make_install(guest, clone):
    run(*MAKE, kernels.JOBS, f"KDIR={kernels.get(guest.kernel).headers}", cwd=clone, merge=True)
    guest.run("cd clone && make && make install", timeout=INSTALLING)
    require_profile(guest, "updates")
    guest.unload()
    guest.run("make -C clone uninstall")
    require_gone(guest)
    run(*MAKE, "clean", cwd=clone)
    assert run("git", "status", "--short", "--ignored", cwd=clone) == ""


@pytest.mark.matrix
@pytest.mark.kernels("6.1")
@pytest.mark.cpus("skylake")
def test_dkms(guest, clone):
    run(*MAKE, "dkms-source", f"DESTDIR={guest.directory}/staged", cwd=clone)
    compile_for_dkms(guest, guest.directory / "staged")
    guest.run(f"make -C {clone} dkms-install", timeout=INSTALLING)
    assert "installed" in guest.run("dkms status lbr-callstack").stdout
    require_profile(guest, "updates/dkms")
    guest.unload()
    guest.run(f"make -C {clone} dkms-uninstall")
    require_gone(guest)


@pytest.fixture(scope="module", autouse=True)
def host_packages():
    """Before a guest boots, as it keeps what it has seen of the host's files."""
    apt.install("build-essential", "debhelper", "dh-dkms", "dkms", "systemd", "linux-perf", "rpm",
                "rpmlint")


def make_packages(clone, kind):
    """The results of `make deb` or `make rpm`: the module's, and the tool's."""
    run(*MAKE, kind, cwd=clone, merge=True)
    assert run("git", "status", "--short", cwd=clone) == ""
    module, tool = sorted(clone.glob(f"*.{kind}"))
    return module, tool


@pytest.fixture
def packages(clone):
    return make_packages(clone, "deb")


@pytest.mark.slow
def test_contents_of_the_packages(packages, tmp_path):
    version = run(lbrctl.build(tmp_path), "--version").split()[1]
    assert [file.name for file in packages] == [f"lbr-callstack-dkms_{version}_amd64.deb",
                                                f"lbrctl_{version}_amd64.deb"]
    module, tool = (run("dpkg-deb", "--contents", file) for file in packages)
    for name in ("dkms.conf", "Kbuild", "include/lbrcs_version.h", "arch-x86-lbr/detect.c"):
        assert f"/usr/src/lbr-callstack-{version}/{name}\n" in module
    for name in ("/usr/bin/lbrctl", "/man8/lbrctl.8.gz"):
        assert f"{name}\n" in tool
    assert re.fullmatch(r"libc6 \(.*?\)\n", run("dpkg-deb", "--field", packages[1], "Depends"))


@pytest.mark.matrix
@pytest.mark.kernels("6.1")
@pytest.mark.cpus("skylake")
def test_packages(guest, packages):
    run("dpkg-deb", "--extract", packages[0], guest.directory / "unpacked")
    compile_for_dkms(guest, guest.directory / "unpacked")
    guest.run("dpkg --install {} {}".format(*packages), timeout=INSTALLING)
    require_profile(guest, "updates/dkms")
    assert "is working" in guest.run("lbrctl status").stdout
    guest.unload()
    guest.run("dpkg --purge lbrctl lbr-callstack-dkms", timeout=INSTALLING)
    require_gone(guest)


@pytest.fixture
def rpms(clone):
    return make_packages(clone, "rpm")


def test_contents_of_the_rpms(rpms, tmp_path):
    version = run(lbrctl.build(tmp_path), "--version").split()[1]
    assert [file.name for file in rpms] == [f"lbr-callstack-dkms-{version}-1.noarch.rpm",
                                            f"lbrctl-{version}-1.x86_64.rpm"]
    module, tool = (run("rpm", "--query", "--list", "--package", file) for file in rpms)
    assert f"/usr/src/lbr-callstack-{version}/dkms.conf\n" in module
    assert "/usr/bin/lbrctl\n" in tool and "/man8/lbrctl.8.gz\n" in tool
    report = run("rpmlint", "--config", TOP / "scripts/packaging/rpmlint.toml", *rpms)
    assert "2 packages and 0 specfiles checked; 0 errors, 0 warnings" in report, report


@pytest.mark.kernels("6.12")
@pytest.mark.cpus("skylake")
def test_rpms(guest, rpms):
    (unpacked := guest.directory / "unpacked").mkdir()
    run("sh", "-c", 'rpm2archive - <"$0" | tar -xz', rpms[0], cwd=unpacked)
    compile_for_dkms(guest, unpacked)
    # What they need is installed, but as Debian's packages, of which rpm knows nothing.
    rpm = "rpm --dbpath /tmp/install/rpm --nodeps"
    guest.run(f"{rpm} --install {rpms[0]} {rpms[1]}", timeout=INSTALLING)
    require_profile(guest, "updates/dkms")
    assert "is working" in guest.run("lbrctl status").stdout
    guest.unload()
    guest.run(f"{rpm} --erase lbrctl lbr-callstack-dkms", timeout=INSTALLING)
    require_gone(guest)


def start_systemd(machine, units, preparation):
    """A systemd in namespaces of its own, which knows only the units under the path `units`.

    Returns a prefix for commands that are to run beside it.
    """
    targets = machine.directory / "targets"
    targets.mkdir()
    for name in ("sysinit", "basic", "multi-user"):
        (targets / f"{name}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    manager = machine.start(f"""exec unshare --pid --cgroup --kill-child --mount-proc sh -ec '
        mount -t tmpfs tmpfs /run
        {preparation}
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        export container=test SYSTEMD_UNIT_PATH={targets}:{units} SYSTEMD_GENERATOR_PATH=/none
        exec /lib/systemd/systemd --system --unit=basic.target --log-target=null'""")
    inside = f"nsenter --all --wd=. --target $(pgrep --parent {manager.pid})"
    machine.run(f"until {inside} systemctl is-active basic.target; do sleep 0.5; done")
    machine.defer("while grep -qsvx 0 /sys/module/lbr_callstack/refcnt; do sleep 0.1; done")
    return inside


def has_history():
    """Whether PREVIOUS can be built. A shallow clone or a tarball lacks it."""
    return bool(shutil.which("git")) and not subprocess.run(
        ["git", "cat-file", "-e", f"{PREVIOUS}^{{commit}}"], cwd=TOP,
        capture_output=True).returncode


@pytest.mark.matrix
@pytest.mark.kernels("6.1")
@pytest.mark.cpus("skylake")
@pytest.mark.skipif(not has_history(), reason=f"needs commit {PREVIOUS} from the git history")
def test_upgrade_with_the_unit_enabled(guest, packages):
    (old := guest.directory / "old").mkdir()
    run("git", "archive", f"--output={old}/sources.tar", PREVIOUS, cwd=TOP)
    run("tar", "-xf", "sources.tar", cwd=old)
    run(*MAKE, "deb", cwd=old, merge=True)
    # The guest shows the host's files, where a container's policy may forbid starting services.
    inside = start_systemd(guest, "/run/units:/etc/systemd/system", """
        rm -f /usr/sbin/policy-rc.d
        mkdir /run/units
        ln -s /lib/systemd/system/lbrctl.service /lib/systemd/system/modprobe@.service /run/units
    """)

    def install(label, module, tool):
        run("dpkg-deb", "--extract", module, unpacked := guest.new_file("unpacked"))
        compile_for_dkms(guest, unpacked, label)
        guest.run(f"{inside} dpkg --install {module} {tool}", timeout=INSTALLING)

    install("previous", *sorted(old.glob("*.deb")))
    guest.run(f"systemctl --root=/ enable lbrctl && {inside} systemctl daemon-reload && "
              f"{inside} systemctl restart multi-user.target && "
              f"{scenes.until(f'{inside} systemctl is-active lbrctl')}")
    install("current", *packages)
    assert "is working" in guest.run("lbrctl status").stdout

    # The changelog's steps for a user who has not disabled the unit beforehand.
    guest.run(f"{inside} systemctl daemon-reload && {inside} systemctl stop lbrctl && "
              "rm /etc/systemd/system/multi-user.target.wants/lbrctl.service")
    guest.unload()
    require_profile(guest, "updates/dkms")
    assert "helper" not in guest.stats()

    guest.run(f"{inside} dpkg --purge lbrctl lbr-callstack-dkms", timeout=INSTALLING)
    guest.unload()
    require_gone(guest)
    assert guest.run("find /etc/systemd -name 'lbrctl*'").stdout == ""


def install_tools(directory, *arguments):
    run(*MAKE, "-C", TOP, "-j2", f"O={directory}/objects", *arguments)


def test_install_tools(tmp_path):
    root = tmp_path / "a root"
    install_tools(tmp_path, "install-tools", f"DESTDIR={root}", "PREFIX=/opt", "CFLAGS=-O0")
    assert run("find", root, "-type", "f", "-printf", "%P %m\n").count("\n") == 2
    assert "lbrctl" in run(root / "opt/bin/lbrctl", "--version")
    assert run("groff", "-man", "-ww", "-z", root / "opt/share/man/man8/lbrctl.8", merge=True) == ""
    install_tools(tmp_path, "uninstall-tools", f"DESTDIR={root}", "PREFIX=/opt")
    assert run("find", root, "-type", "f") == ""
