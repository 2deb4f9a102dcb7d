# SPDX-License-Identifier: GPL-2.0
"""Remembers that the emulator has passed its own tests, so that a plain run can skip them."""

from testbed import TOP, cache, qemu

TESTS = TOP / "selftests/test_model.py"
_STAMP = cache.ROOT / "emulator-passed"


def _key() -> str:
    files = [TESTS, TOP / "scripts/testbed/qemu.py", *qemu.MODEL.iterdir(),
             *TOP.glob("scripts/programs/model_*")]
    return cache.digest(*(file.read_bytes() for file in sorted(files)))


def is_current() -> bool:
    return _STAMP.exists() and _STAMP.read_text() == _key()


def renew() -> None:
    _STAMP.write_text(_key())
