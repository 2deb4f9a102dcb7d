# SPDX-License-Identifier: GPL-2.0
"""Servers under load, for profilers to attach to."""

from pathlib import Path

from testbed import apt
from testbed.process import run

from . import scenes
from .machine import Machine

# A short recording of it misses the usual 99%, as accuracy.rst says. This holds what is reached.
NGINX_COMPLETE = 96


def nginx(machine: Machine) -> tuple[list[str], Path]:
    """Start nginx, and a client that keeps it busy. Return its workers' PIDs and its log."""
    apt.install("nginx-light", "wrk", "openssl", "iproute2")
    home = machine.directory
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
        "-keyout", home / "key.pem", "-out", home / "certificate.pem")
    (home / "page.txt").write_text("".join(f"line {number}\n" for number in range(2000)))
    site = scenes.local_copy(machine, home / "page.txt")
    (home / "nginx.conf").write_text(f"""
        daemon off;
        worker_processes 2;
        pid {site}/pid;
        events {{}}
        http {{
            access_log {site}/log;
            gzip on;
            keepalive_requests 20;
            server {{
                listen 127.0.0.1:8443 ssl reuseport;
                ssl_certificate {home}/certificate.pem;
                ssl_certificate_key {home}/key.pem;
                root {site};
            }}
        }}
    """)
    server = machine.start(f"ip link set lo up && exec nginx -e stderr -c {home}/nginx.conf")
    machine.run(scenes.until(f"[ $(pgrep --count --parent {server.pid}) = 2 ]"))
    machine.start("exec wrk --threads 1 --connections 8 --duration 1h --timeout 1m "
                  "--header 'Accept-Encoding: gzip' https://127.0.0.1:8443/page.txt")
    machine.run(scenes.until(f"grep -q ' 200 ' {site}/log"))
    return machine.run(f"pgrep --parent {server.pid}").stdout.split(), site / "log"
