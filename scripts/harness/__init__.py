# SPDX-License-Identifier: GPL-2.0
"""What the end-to-end tests and the benchmarks are written with; see Documentation/testing.rst."""
