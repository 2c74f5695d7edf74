"""An option that is given twice adds up, or is refused."""

import json

import click
import pandas
import pytest
from click.testing import CliRunner
from support import RING

import openpmd_stream as ops
from openpmd_stream.cli import commands

OPTIONS = [
    (name, option)
    for name, command in commands.commands.items()
    for option in command.params
    if isinstance(option, click.Option)
]


def invoke(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)


def test_no_command_drops_the_first_value():
    single = [(name, one) for name, one in OPTIONS if not (one.multiple or one.is_flag)]
    assert len(single) > 50
    for name, option in single:
        done = invoke(name, option.opts[0], "1", f"{option.opts[-1]}=2", "a", "b")
        assert done.exit_code == 2 and f"{option.opts[-1]} is given 2 times" in done.stderr


def test_both_halves_of_a_switch(tmp_path):
    done = invoke("convert", RING, tmp_path / "m.h5", "--no-verify", "--verify")
    assert done.exit_code == 2 and "--verify or --no-verify is given" in done.stderr
    assert invoke("info", RING, "--json", "--json").exit_code == 0


def test_the_words_of_a_script_are_not_ours():
    done = invoke("run", "--max-steps", "x", "script.py", "--timeout", 1, "--timeout", 2)
    assert "'x' is neither" in done.stderr


@pytest.mark.filterwarnings("ignore:.*does not store its turns")
def test_filters_and_turns_add_up(tmp_path):
    words = ["--where", "x > 0 or px > 0", "--where", "y > 0"]
    words += ["--turns", "27:", "--turns", "1,3", "--turns", "2:4"]
    series = ops.open(RING).select(turns=[1, 2, 3, 27, 28, 29])
    right = ops.beam.moments(series, where="(x > 0 or px > 0) and y > 0")["count"].to_dict()
    rows = json.loads(invoke("stats", RING, "--json", *words).stdout)
    assert {row["iteration"]: row["count"] for row in rows} == right
    assert invoke("export", RING, tmp_path / "p.parquet", *words).exit_code == 0
    assert (
        pandas.read_parquet(tmp_path / "p.parquet").groupby("iteration").size().to_dict() == right
    )
    assert invoke("convert", RING, tmp_path / "m.h5", *words).exit_code == 0
    assert ops.open(tmp_path / "m.h5").table("particles/beam")["count"].to_dict() == right


def test_a_bracket_cannot_reach_into_the_next_filter():
    with pytest.raises(ops.Error, match="unmatched"):
        invoke("stats", RING, "--where", "x > 0) or (y > 0", "--where", "t > 0")


@pytest.mark.parametrize(
    "words",
    [
        ("stats", "--turns", "1,000"),
        ("stats", "--turns", "1 0:20"),
        ("stats", "--columns", ""),
        ("plot", "--plane", ""),
        ("plot", "--kind", "losses", "--species", "beam"),
    ],
    ids=" ".join,
)
def test_what_would_be_misread_or_ignored_is_wrong_usage(words):
    assert invoke(*words, RING).exit_code == 2


def test_a_plane_may_hold_an_expression_with_a_comma(tmp_path):
    done = invoke("plot", RING, "--plane", "hypot(x, y),px^2", "-o", tmp_path / "p.png")
    assert done.exit_code == 0 and (tmp_path / "p.png").stat().st_size


@pytest.mark.parametrize(
    "keys", [("timeout", "timeout"), ("headers.A", "headers.A"), ("a.b", "a"), ("a", "a.b")]
)
def test_a_storage_option_is_given_once(keys):
    pairs = [f"--storage-option={key}=SECRET{at}" for at, key in enumerate(keys)]
    done = invoke("info", RING, *pairs)
    assert done.exit_code == 2 and " is given " in done.stderr and "SECRET" not in done.output
