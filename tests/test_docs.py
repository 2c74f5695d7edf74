"""The manual's examples run, and its reference is complete."""

import re
import shutil

import click
import pytest
from support import DATA, ROOT, SAMPLES
from support.examples import examples, run_examples

import openpmd_stream as ops
from openpmd_stream.cli import commands
from openpmd_stream.version import __version__

MANUAL = [page for page in sorted((ROOT / "docs").glob("*.md")) if examples(page)]


@pytest.fixture
def clone(tmp_path):
    """As much of the repository as the examples use."""
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    shutil.copytree(DATA / "warpx_rz", tmp_path / "tests" / "data" / "warpx_rz")
    shutil.copytree(ROOT / "converters", tmp_path / "converters")
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *(pytest.param(page, marks=pytest.mark.slow) for page in MANUAL)],
    ids=lambda page: page.name,
)
def test_examples(clone, page):
    run_examples(page, clone)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_page_is_spoiled_by_what_an_earlier_one_has_left(clone):
    for page in ROOT / "README.md", *MANUAL:
        run_examples(page, clone)


def test_the_citation_names_this_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_reference_lists_the_public_names_and_no_others():
    listed = re.findall(r"^::: (\S+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    modules = ops, ops.beam, ops.plot, ops.compat
    public = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert sorted(listed) == sorted(public)


def test_the_reference_has_every_command_and_each_option_says_what_it_does():
    text = (ROOT / "docs" / "commands.md").read_text()
    for name, command in commands.commands.items():
        assert f":module: openpmd_stream.cli.{name}\n" in text
        options = [one for one in command.params if isinstance(one, click.Option)]
        assert [one.name for one in options if not re.match(r"\w", one.help or "")] == [], name
