import sys

import pytest

from openpmd_stream.conversion import writers


@pytest.fixture
def without_adios2(monkeypatch):
    """As on a machine that has no wheel of it, where openpmd-api writes BP."""
    monkeypatch.setitem(sys.modules, "adios2.bindings", None)
    monkeypatch.setattr(writers, "_has_adios2", writers._has_adios2.__wrapped__)
