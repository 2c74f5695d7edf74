"""What openPMD-validator says of an HDF5 file."""

import contextlib
import io
import re

import pytest


def validator_errors(file):
    """Without iteration numbers, so that those of different files can be compared."""
    validator = pytest.importorskip("openpmd_validator.check_h5")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        validator.check_file(str(file))
    lines = printed.getvalue().splitlines()
    return {re.sub(r"/data/\d+", "", line) for line in lines if line.startswith("Error")}
