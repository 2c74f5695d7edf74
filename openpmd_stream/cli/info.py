import shlex
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

from ..sizes import format_size
from ..text import one_line
from . import options
from .options import series_argument
from .output import PARTLY_UNREADABLE, require_delivery, say, say_json

if TYPE_CHECKING:
    from ..core.view import View

_MOST_LINES = 40
_ELSEWHERE = " Other iterations may have this too."


@click.command("info")
@series_argument("path")
@options.as_json
def command(path: str, as_json: bool) -> None:
    """Say what a series holds and what is wrong with it, without reading arrays.

    It looks for faults inside only a few iterations, such as the first and the last.
    """
    from ..core.view import open_view

    with open_view(path, quiet=True) as view:
        facts = _facts(view)
        problems = view.known_problems()
        # Loading shows these, and only a few iterations are loaded.
        sampled = [p for p in view.log.problems() if 0 < len(p.iterations) < len(view.numbers)]
    if as_json:
        say_json(facts | {"problems": [problem._asdict() for problem in problems]})
    else:
        _print(facts, [f"{one}{_ELSEWHERE * (one in sampled)}" for one in problems])
    require_delivery()
    if any(problem.kind == "unreadable" for problem in problems):
        sys.exit(PARTLY_UNREADABLE)


def _facts(view: "View") -> dict[str, Any]:
    from ..conversion.options import suggested_name
    from ..core import description
    from ..guarding.forecast import WHY
    from ..guarding.inspection import is_quadratic
    from ..ring.finding import find_ring

    index, indices = view.index, view.indices
    data, metadata = index.sizes()
    ring = find_ring(view)
    first, last = (indices[0], indices[-1]) if indices else (None, None)
    facts: dict[str, Any] = {
        "path": view.path,
        "parts": [
            {"path": one.path, "format": one.format, "encoding": one.encoding}
            for one in index.parts
        ],
        "format": view.index.format,
        "encoding": view.index.encoding,
        "producer": description.producer(view) or None,
        "openpmd": index.root().text("openPMD"),
        "iterations": {"count": len(indices), "first": first, "last": last},
        "monitors": [monitor.position for monitor in ring.monitors] if ring else [],
        "records": description.records(view),
        "meshes": description.grids(view),
        "data_bytes": data,
        "metadata_bytes": metadata,
        "writer_closed": index.writer_closed,
        "advice": None,
    }
    if any(map(is_quadratic, index.parts)):
        sources = [*["--join"] * (len(index.parts) > 1), *(part.path for part in index.parts)]
        words = ["openpmd-stream", "convert", *sources, f"converted/{suggested_name(view.path)}"]
        facts["advice"] = {"why": WHY, "command": shlex.join(words)}
    return facts


def _print(facts: dict[str, Any], problems: list[str]) -> None:
    span, metadata = facts["iterations"], facts["metadata_bytes"]
    kinds = (f"{one['format'].upper()}, {one['encoding']}-based" for one in facts["parts"])
    kind = "; ".join(dict.fromkeys(kinds))
    iterations = "0"
    if span["count"]:
        iterations = f"{span['count']}, from {span['first']} to {span['last']}"
    data_size = format_size(facts["data_bytes"])
    if metadata is None:
        data_size += ", with its metadata"
    rows = {
        "Format": f"{kind}, openPMD {facts['openpmd']}",
        "Producer": facts["producer"],
        "Iterations": iterations,
        "Data": data_size,
        "Metadata": None if metadata is None else format_size(metadata),
        "Writer": "closed" if facts["writer_closed"] else "not closed: running, or killed",
    }
    places = facts["monitors"]
    if len(places) > 1:
        where = ", ".join(f"{k} at {s:g} m" for k, s in enumerate(places[:8]))
        if len(places) > 8:
            where += ", ..."
        rows["Monitors"] = f"{len(places)} monitors share this series ({where}); use --monitor"
    for part in facts["parts"]:
        say(part["path"])
    for label, text in rows.items():
        if text is not None:
            say(f"  {label:<11}{one_line(text)}")
    width = max(map(len, facts["records"]), default=0)
    records = []
    for path, record in facts["records"].items():
        shape = " x ".join(map(str, record["shape"]))
        note = "  constant" if record["constant"] else ""
        records.append(f"{path:<{width}}  {record['dtype']:<8} {shape}{note}")
    on_grid: dict[str, list[str]] = {}
    for name, grid in facts["meshes"].items():
        on_grid.setdefault(_describe_grid(grid), []).append(name)
    meshes = [f"{', '.join(names)}: {grid}" for grid, names in on_grid.items()]
    for title, lines in ("Records", records), ("Meshes", meshes), ("Problems", problems):
        if lines:
            say(f"\n{title}")
        for line in lines[:_MOST_LINES]:
            say(f"  {one_line(line)}")
        if len(lines) > _MOST_LINES:
            say(f"  ... and {len(lines) - _MOST_LINES} more; --json lists all")
    advice = facts["advice"]
    if advice:
        say("\n" + textwrap.fill(f"{advice['why']} A file-based copy opens anywhere:", 79))
        say(f"\n  {advice['command']}")


def _describe_grid(grid: dict[str, Any]) -> str:
    axes = []
    for axis in grid["axes"]:
        unit = {"": " (unit unknown)", "1": ""}.get(axis["unit"], f" {axis['unit']}")
        axes.append(f"{axis['label']} from {axis['from']:.4g} to {axis['to']:.4g}{unit}")
    return f"{grid['geometry']}; {', '.join(axes)} in iteration {grid['iteration']}"
