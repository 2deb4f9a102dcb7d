# SPDX-License-Identifier: GPL-2.0
"""Keeps a test's verdicts: one JSON file a test, and a line each in pytest's summary."""

import json
import re
from pathlib import Path

import pytest

from harness.judge import Verdict
from harness.pairs import HARDWARE, Pair


class Figures:
    def __init__(self, test: pytest.Item, pair: Pair, results: Path) -> None:
        self._test = test
        name = f"{test.path.stem}.{test.name}"
        self._file = results / (re.sub(r"[^\w.,=-]+", "_", name).strip("_") + ".json")
        self._figures: dict[str, dict[str, float]] = {}
        self._document = {"test": name, "kernel": pair.kernel, "cpu": pair.cpu,
                          "emulated": pair != HARDWARE, "figures": self._figures}

    def __call__(self, label: str, verdict: Verdict) -> Verdict:
        """Keep `verdict` under `label`, and hand it back."""
        self._figures[label] = {
            "recorded": verdict.recorded, "judged": verdict.judged, "complete": verdict.complete,
            "wrong": verdict.wrong, "mean_right_callers": round(verdict.mean_callers, 3)}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.write_text(json.dumps(self._document, indent=2) + "\n")
        self._test.user_properties.append(("figure", f"{self._test.name} {label}: {verdict}"))
        return verdict
