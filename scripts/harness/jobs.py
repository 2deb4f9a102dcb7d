# SPDX-License-Identifier: GPL-2.0
"""Work for Debian's own programs, which are built without frame pointers.

Like real ones, the jobs of the interpreters go deeper than the LBR while they start.
"""

import random
import shlex
from collections.abc import Callable
from pathlib import Path

from testbed import apt
from testbed.process import run

Command = list[str | Path]


def _write(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def _prose(lines: int, seed: int = 0) -> str:
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(400)]
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(lines))


def _xz(directory: Path, instructions: int) -> Command:
    text = _write(directory / "text", _prose(instructions // 70_000))
    return ["/usr/bin/xz", "-6", "-T1", "--keep", "--force", text]


def _bc(directory: Path, instructions: int) -> Command:
    rounds = max(1, instructions // 8_000_000)
    return ["/usr/bin/bc", "-lq", _write(directory / "pi.bc", f"""
        scale = 100
        for (i = 0; i < {rounds}; i++) pi = 4 * a(1)
        quit
    """)]


def _sqlite3(directory: Path, instructions: int) -> Command:
    return ["/usr/bin/sqlite3", ":memory:", f"""
        CREATE TABLE t(id INTEGER PRIMARY KEY, name TEXT, size INTEGER);
        CREATE INDEX by_name ON t(name);
        CREATE VIEW sizes AS SELECT size, count(*) AS n FROM t GROUP BY size;
        CREATE VIEW common AS SELECT size FROM sizes WHERE n > (SELECT avg(n) FROM sizes);
        CREATE VIEW picked AS SELECT name FROM t WHERE size IN (SELECT size FROM common);
        SELECT count(*) FROM t WHERE name IN (SELECT name FROM picked);
        WITH RECURSIVE n(i) AS
            (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {instructions // 13_000})
        INSERT INTO t SELECT i, printf('%x', i * 7919 % 10007), i % 97 FROM n;
        SELECT count(*) FROM (SELECT size, max(name) FROM t GROUP BY size ORDER BY 2);
        SELECT sum(b.size) FROM t a JOIN t b ON b.id = a.size WHERE a.name LIKE '%1%';
    """]


def _python3(directory: Path, instructions: int) -> Command:
    return ["/usr/bin/python3", "-I", "-S", _write(directory / "job.py", f"""
import json, re
for i in range({instructions // 850_000}):
    text = json.dumps([{{"id": n, "name": f"item {{n * i}}"}} for n in range(40)])
    rows = sorted(json.loads(text), key=lambda row: row["name"])
    re.sub(r"\\d+", lambda match: match[0][::-1], text)
""")]


def _perl(directory: Path, instructions: int) -> Command:
    return ["/usr/bin/perl", _write(directory / "job.pl", f"""
        use strict;
        use warnings;
        use File::Basename;
        use IO::File;
        sub label {{ my ($n) = @_; return sprintf("item %d of %x", $n, $n * 7919) }}
        for my $round (1 .. {instructions // 950_000}) {{
            my %seen;
            for my $n (1 .. 40) {{
                (my $text = label($n * $round)) =~ s/(\\d+)/reverse $1/ge;
                $seen{{$_}}++ for split / /, $text;
            }}
            my $keys = join ",", sort keys %seen;
        }}
    """)]


def _bash(directory: Path, instructions: int) -> Command:
    return ["/usr/bin/bash", _write(directory / "job.sh", f"""
        declare -A seen
        label() {{ printf -v text 'item %d of %x' "$1" $(($1 * 7919)); }}
        for ((n = 0; n < {instructions // 100_000}; n++)); do
            label $n
            if [[ $text == *7* ]]; then seen[${{text: -2}}]=${{text//item/thing}}; fi
        done
    """)]


def _git(directory: Path, instructions: int) -> Command:
    def commit(number: int) -> str:
        text = _prose(150, number // 2) + _prose(50, number)
        return (f"commit refs/heads/main\ncommitter Job <job@example.com> {number} +0000\ndata 0\n"
                f"M 644 inline file{number % 3}\ndata {len(text)}\n{text}\n")

    history = _write(directory / "history",
                     "".join(map(commit, range(max(1, instructions // 1_500_000)))))
    repository = directory / "repository"
    run("git", "init", "--bare", repository)
    run("sh", "-c", 'git --git-dir "$0" fast-import <"$1"', repository, history)
    return ["/usr/bin/git", f"--git-dir={repository}", "log", "--patch", "--stat",
            "--output=/dev/null", "main"]


def _cc1plus(directory: Path, instructions: int) -> Command:
    source = _write(directory / "job.ii", """
        template <typename T, int N> struct Table {
            T row[N + 2];
            T largest(T floor) const {
                for (const T &value : row)
                    if (value % (N + 3) > floor)
                        floor = value * N;
                return floor;
            }
        };
    """ + "".join(f"long f{n}(const Table<long, {n + 8}> &t) {{ return t.largest({n}); }}\n"
                  for n in range(max(1, instructions // 17_000_000))))
    return [run("g++", "-print-prog-name=cc1plus").strip(), "-quiet", "-fpreprocessed", "-O2",
            source, "-o", "/dev/null"]


# Each job's package, and what writes its input.
_JOBS: dict[str, tuple[str, Callable[[Path, int], Command]]] = {
    "xz": ("xz-utils", _xz), "bc": ("bc", _bc), "sqlite3": ("sqlite3", _sqlite3),
    "python3": ("python3", _python3), "perl": ("perl", _perl), "bash": ("bash", _bash),
    "git": ("git", _git), "cc1plus": ("g++", _cc1plus),
}
NAMES = tuple(_JOBS)


def command(name: str, directory: Path, instructions: int = 100_000_000) -> str:
    """Write the job's input under `directory`, and return its command line.

    The job is one process, needs no wrapper or redirection, and runs roughly that many user
    instructions after its start-up, which takes python3 and cc1plus 50 million.
    """
    package, prepare = _JOBS[name]
    apt.install(package)
    own = directory / f"{name}-{instructions}"
    own.mkdir(exist_ok=True)
    return shlex.join(map(str, prepare(own, instructions)))
