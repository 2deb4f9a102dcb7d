# SPDX-License-Identifier: GPL-2.0
"""A machine under test is a pair of a kernel and a CPU model."""

from typing import NamedTuple

MATRIX_CPUS = ("haswell", "skylake", "sapphirerapids")
# Each of Debian's kernels and each of those CPUs, in few boots.
MAIN_PAIRS = ("6.1/haswell", "6.12/skylake", "6.12/sapphirerapids", "7.3/skylake")
# The matrix: each kernel once, and each of those CPUs on one of them.
MATRIX_PAIRS = (("5.10", "haswell"), ("6.1", "skylake"), ("6.12", "skylake"),
                ("7.3", "sapphirerapids"), ("debug", "skylake"))


class Pair(NamedTuple):
    kernel: str
    cpu: str

    def __str__(self) -> str:
        return f"{self.kernel}/{self.cpu}"


HARDWARE = Pair("running", "hardware")
