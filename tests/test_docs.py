"""The manual's examples run, and its reference is complete."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import DATA, ROOT, SAMPLES

import openpmd_stream as ops
from openpmd_stream.cli import commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    blocks = re.findall(
        r"(<!-- not run: [^\n]+ -->\n)?```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL
    )
    return [(language, code) for excuse, language, code in blocks if not excuse]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples(tmp_path, page):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    shutil.copytree(DATA / "warpx_rz", tmp_path / "tests" / "data" / "warpx_rz")
    shutil.copytree(ROOT / "converters", tmp_path / "converters")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for program, wanted in (["bash", "-e", "-c"], "sh"), ([sys.executable, "-c"], "python"):
        code = "\n".join(code for language, code in examples(page) if language == wanted)
        done = subprocess.run(
            [*program, code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr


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
