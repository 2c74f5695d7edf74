"""Make the pictures of gallery.md by running its code blocks, in order.

A block that is followed by a picture must leave that picture in the variable `figure`.
"""

import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"```python\n(.*?)```\s*(?:!\[[^\]]*\]\((gallery/\w+\.png)\))?", re.DOTALL)


def main() -> None:
    (DOCS / "gallery").mkdir(exist_ok=True)
    names: dict = {}
    with contextlib.chdir(DOCS.parent):
        for code, picture in BLOCK.findall((DOCS / "gallery.md").read_text(encoding="utf-8")):
            exec(code, names)
            if picture:
                names.pop("figure").savefig(DOCS / picture, dpi=100)
                print(picture)


if __name__ == "__main__":
    main()
