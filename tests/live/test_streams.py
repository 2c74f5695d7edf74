"""SST listens on every interface, so its tests run in a network namespace with loopback alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run

import openpmd_stream as ops

CASES = Path(__file__).with_name("stream_cases.py")


@pytest.fixture(scope="module")
def private_network():
    for words in ["unshare", "--net"], ["unshare", "--map-root-user", "--net"]:
        if shutil.which("unshare") and subprocess.run([*words, "true"]).returncode == 0:
            return words
    give_up = pytest.fail if os.environ.get("REQUIRE_SST_TESTS") else pytest.skip
    give_up("`unshare --net` cannot make a private network here, and SST may run in no other")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["TestFollowing", "TestEndings", "TestCopying"])
def test_in_a_private_network(private_network, tmp_path, part):
    words = [sys.executable, "-m", "pytest", "-q", f"{CASES}::{part}", f"--basetemp={tmp_path}"]
    done = subprocess.run([*private_network, *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_what_needs_no_connection_is_refused_with_the_remedy(tmp_path):
    stream = tmp_path / "run.sst"
    with pytest.raises(ValueError, match=r"ops\.follow"):
        ops.open(stream)
    assert "convert --follow" in run("convert", stream, tmp_path / "c_%T.h5").stderr
    with pytest.raises(FileNotFoundError, match="no such contact file"):
        next(ops.follow(stream, timeout=0.1))
    with pytest.raises(ValueError, match="variable-based"):
        ops.follow(tmp_path / "run_%T.sst")
    with pytest.raises(ValueError, match="cannot be read again"):
        ops.convert(stream, tmp_path / "one.h5", follow=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["c_%T.h5", "c.bp5"])
def test_a_destination_in_use_is_refused_before_the_simulation_is_set_going(source, tmp_path, name):
    ops.convert(source, tmp_path / name)
    with pytest.raises(FileExistsError, match="exists already"):
        ops.convert(tmp_path / "run.sst", tmp_path / name, follow=True, timeout=0)
