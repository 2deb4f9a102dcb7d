# SPDX-License-Identifier: GPL-2.0
"""ladder.py LEVELS ROUNDS COMMAND: works below that many Python calls, then runs the command."""

import os
import sys


def label(number: int) -> str:
    return f"item {number} of {number * 7919:x}"


def work(rounds: int) -> None:
    for turn in range(rounds):
        seen: dict[str, int] = {}
        for number in range(40):
            for word in label(number * turn).split():
                seen[word] = seen.get(word, 0) + 1
        ",".join(sorted(seen))


def descend(levels: int, rounds: int) -> None:
    if levels:
        descend(levels - 1, rounds)
    else:
        work(rounds)


descend(int(sys.argv[1]), int(sys.argv[2]))
os.system(sys.argv[3])
