"""Run the examples of a page in the working folder, on the package that this Python has.

It imports nothing of the tests, so that an installed copy can run it: python -P examples.py PAGE
"""

import os
import re
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)


def examples(page):
    blocks = _BLOCK.findall(page.read_text())
    return [(language, code) for excuse, language, code in blocks if not excuse]


def run_examples(page, folder):
    """The shell's blocks as one script, and then Python's."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for program, wanted in (["bash", "-e", "-c"], "sh"), ([sys.executable, "-c"], "python"):
        code = "\n".join(code for language, code in examples(page) if language == wanted)
        done = subprocess.run(
            [*program, code],
            cwd=folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{page.name}: {done.stderr}"


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]), Path.cwd())
