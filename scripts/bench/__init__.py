# SPDX-License-Identifier: GPL-2.0
"""Measures the module beside the stock kernel, and writes the manual's figures."""
