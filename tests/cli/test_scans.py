"""Several runs in `stats` and `plot`, and counting from the end."""

import json
import os
import shutil

import pandas
import pytest
from support import BEAM_LOST, RING, call

import openpmd_stream as ops


@pytest.fixture
def runs(tmp_path):
    """Two whole runs, one that lost its beam, and one without metadata."""
    sources = {"a": RING, "short": BEAM_LOST, "broken": RING, "b": RING}
    paths = {run: shutil.copytree(one, tmp_path / run / "m.bp") for run, one in sources.items()}
    (paths["broken"] / "md.idx").write_bytes(b"x" * 200)
    return paths


def rows(done):
    return [(row["run"], row["turn"]) for row in json.loads(done.stdout)]


def last_turn(path):
    return ops.open(path).table("particles/beam")["turn"].iloc[-1]


@pytest.mark.parametrize("option", ["--turns", "--iteration"])
def test_final_states(runs, option):
    done = call("stats", runs["a"], runs["short"], runs["b"], option, -1, "--json")
    end = last_turn(BEAM_LOST)
    assert done.returncode == 0 and rows(done) == [("a", 29), ("short", end), ("b", 29)]
    assert f"before turn 29: short at turn {end}." in done.stderr
    assert done.stderr.count("summaries that the run stored") == 1


@pytest.mark.parametrize("turns", ["25", "25:26"])
def test_runs_that_fail_are_named_and_left_out(runs, turns):
    done = call("stats", *runs.values(), "--turns", turns, "--json")
    assert done.returncode == 3 and rows(done) == [("a", 25), ("b", 25)]
    assert "Left out short: " in done.stderr and "Left out broken: " in done.stderr


def test_a_short_run_keeps_the_turns_that_it_has(runs):
    done = call("stats", runs["a"], runs["short"], "--turns", "0,25", "--json")
    assert done.returncode == 3 and rows(done) == [("a", 0), ("a", 25), ("short", 0)]
    assert "Incomplete short: " in done.stderr
    assert call("stats", runs["short"], "--turns", "0,25").returncode == 1


def test_the_only_run_that_is_left_keeps_its_label(runs):
    done = call("stats", runs["broken"], runs["a"], "--turns", 0, "--json")
    assert done.returncode == 3 and rows(done) == [("a", 0)]


def test_a_mistake_is_said_once(runs):
    done = call("stats", runs["a"], runs["b"], "--columns", "sigx_")
    assert done.returncode == 1 and not done.stdout and done.stderr.count("no column") == 1


def test_a_warning_is_printed_once(tmp_path):
    paths = [shutil.copytree(RING, tmp_path / run / "m.bp") for run in "abc"]
    alone = call("stats", paths[0], "--turns", -1).stderr
    assert alone.count("Warning:") == 1
    assert call("stats", *paths, "--turns", -1).stderr.count("Warning:") == 1


def test_the_figure_survives_too(runs, tmp_path):
    done = call("plot", *runs.values(), "--turns", "25:", "-o", tmp_path / "scan.png")
    assert done.returncode == 3 and (tmp_path / "scan.png").exists()
    assert done.stderr.count("Left out") == 2


@pytest.mark.parametrize("run", ["short", "broken"])
def test_nothing_is_written_into_a_run_that_is_left_out(runs, run):
    output = runs[run] / "table.csv"
    assert call("stats", *runs.values(), "--turns", 25, "-o", output).returncode == 1
    assert not output.exists()


@pytest.mark.parametrize("option", ["--turns", "--iteration"])
def test_a_broken_end_is_not_taken_for_the_final_state_in_silence(runs, option):
    os.truncate(runs["a"] / "data.0", 100_000)
    done = call("stats", runs["a"], option, -1, "--json")
    (row,) = json.loads(done.stdout)
    assert done.returncode == 3 and row["turn"] < 29 and "1480" in done.stderr


def test_export_counts_from_the_end(tmp_path):
    assert call("export", RING, tmp_path / "a.parquet", "--iteration", -2).returncode == 0
    assert set(pandas.read_parquet(tmp_path / "a.parquet")["iteration"]) == {1429}
    done = call("export", RING, tmp_path / "b.parquet", "--iteration", -31)
    assert done.returncode == 1 and "only 30" in done.stderr
