"""The manual's examples run, and its reference is complete."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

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


def test_every_public_name_and_argument_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text()
    for module in ops, ops.beam, ops.plot, ops.compat:
        for name in module.__all__:
            found = getattr(module, name)
            words = [name]
            if inspect.isfunction(found):
                words += inspect.signature(found).parameters
            elif name in ("Series", "Iteration", "Species", "Mesh", "Component", "Report"):
                words += {member for member in dir(found) if member[0] != "_"} - set(dir(dict))
            assert [word for word in words if not re.search(rf"\b{word}\b", text)] == [], name


def test_every_option_is_in_the_reference():
    text = (ROOT / "docs" / "commands.md").read_text()
    for name, command in commands.commands.items():
        options = [
            option for parameter in command.params for option in parameter.opts if option[0] == "-"
        ]
        assert f"## {name}" in text and [option for option in options if option not in text] == []
