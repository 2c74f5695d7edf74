import shlex
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

from ..sizes import format_size
from ..text import one_line
from . import options
from .output import PARTLY_UNREADABLE, require_delivery, say, say_json

if TYPE_CHECKING:
    from ..core.view import View

_MOST_LINES = 40


@click.command("info")
@click.argument("path")
@options.as_json
def command(path: str, as_json: bool) -> None:
    """Say what a series holds and what is wrong with it, without reading arrays."""
    from ..core.view import open_view

    with open_view(path, quiet=True) as series:
        facts = _facts(series)
        problems = series.known_problems()
    if as_json:
        say_json(facts | {"problems": [problem._asdict() for problem in problems]})
    else:
        _print(facts, [str(problem) for problem in problems])
    require_delivery()
    if any(problem.kind == "unreadable" for problem in problems):
        sys.exit(PARTLY_UNREADABLE)


def _facts(series: "View") -> dict[str, Any]:
    from ..conversion.options import suggested_name
    from ..core import summary
    from ..guarding.forecast import WHY
    from ..guarding.inspection import is_quadratic
    from ..ring.finding import find_ring

    catalog, indices = series.catalog, series.indices
    data, metadata = catalog.sizes()
    ring = find_ring(series)
    first, last = (indices[0], indices[-1]) if indices else (None, None)
    facts: dict[str, Any] = {
        "path": series.path,
        "format": series.catalog.format,
        "encoding": series.catalog.encoding,
        "producer": summary.producer(series) or None,
        "openpmd": catalog.root().text("openPMD"),
        "iterations": {"count": len(indices), "first": first, "last": last},
        "monitors": [monitor.position for monitor in ring.monitors] if ring else [],
        "records": summary.records(series),
        "data_bytes": data,
        "metadata_bytes": metadata,
        "writer_closed": catalog.writer_closed,
        "advice": None,
    }
    if is_quadratic(catalog):
        words = [
            "openpmd-stream",
            "convert",
            series.path,
            f"converted/{suggested_name(series.path)}",
        ]
        facts["advice"] = {"why": WHY, "command": shlex.join(words)}
    return facts


def _print(facts: dict[str, Any], problems: list[str]) -> None:
    span, metadata = facts["iterations"], facts["metadata_bytes"]
    kind = f"{facts['format'].upper()}, {facts['encoding']}-based"
    rows = {
        "Format": f"{kind}, openPMD {facts['openpmd']}",
        "Producer": facts["producer"] or "not stated",
        "Iterations": f"{span['count']}, from {span['first']} to {span['last']}"
        if span["count"]
        else 0,
        "Data": format_size(facts["data_bytes"])
        + (", with its metadata" if metadata is None else ""),
        "Metadata": None if metadata is None else format_size(metadata),
        "Writer": "closed" if facts["writer_closed"] else "not closed: running, or killed",
    }
    if len(places := facts["monitors"]) > 1:
        where = ", ".join(f"{k} at {s:g} m" for k, s in enumerate(places[:8])) + ", ..." * (
            len(places) > 8
        )
        rows["Monitors"] = f"{len(places)} monitors share this series ({where}); use --monitor"
    say(facts["path"])
    for label, text in rows.items():
        if text is not None:
            say(f"  {label:<11}{one_line(text)}")
    width = max(map(len, facts["records"]), default=0)
    records = [
        f"{path:<{width}}  {c['dtype']:<8} {' x '.join(map(str, c['shape']))}"
        + "  constant" * c["constant"]
        for path, c in facts["records"].items()
    ]
    for title, lines in ("Records", records), ("Problems", problems):
        if lines:
            say(f"\n{title}")
        for line in lines[:_MOST_LINES]:
            say(f"  {one_line(line)}")
        if len(lines) > _MOST_LINES:
            say(f"  ... and {len(lines) - _MOST_LINES} more; --json lists all")
    if advice := facts["advice"]:
        say("\n" + textwrap.fill(f"{advice['why']} A file-based copy opens anywhere:", 79))
        say(f"\n  {advice['command']}")
