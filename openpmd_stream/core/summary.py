"""What a series holds, from its metadata alone: for reprs and the info command."""

import html
from typing import TYPE_CHECKING, Any

from ..errors import UNREADABLE
from ..text import printable
from .iteration import Iteration

if TYPE_CHECKING:
    from ..series import Series


def producer(series: "Series") -> str:
    attrs = series.attrs
    return " ".join(str(attrs[name]) for name in ("software", "softwareVersion") if name in attrs)


def sample_iterations(series: "Series") -> list[Iteration]:
    """The first and the last iteration that load."""
    found: dict[int, Iteration] = {}
    for order in iter(series), reversed(series):
        for iteration in order:
            try:
                iteration._watched(iteration._content.inspect)
            except UNREADABLE:
                continue
            found[iteration.index] = iteration
            break
    return list(found.values())


def records(series: "Series") -> dict[str, dict[str, Any]]:
    """Each component of the first or last iteration, as it first appears."""
    found: dict[str, dict[str, Any]] = {}
    for iteration in sample_iterations(series):
        for path, component in iteration.components().items():
            facts = {"dtype": str(component.dtype), "shape": list(component.shape)}
            found.setdefault(path, facts | {"constant": component.constant})
    return found


def _headline(series: "Series") -> str:
    numbers = series._numbers
    span = f", {numbers[0]} to {numbers[-1]}" if numbers else ""
    # Counting a file-based series' readable members would open each of them.
    count = len(numbers) if series.encoding == "file" else len(series)
    noun = "iteration" if count == 1 else "iterations"
    return f"{series.format.upper()} {series.encoding}-based, {count} {noun}{span}"


def as_text(series: "Series") -> str:
    groups = dict.fromkeys("/".join(path.split("/")[:2]) for path in records(series))
    problems = f"; {len(found)} problems" if (found := series._known_problems()) else ""
    contents = ", ".join(groups) or "no records"
    return printable(f"<Series {series.path}: {_headline(series)}; {contents}{problems}>")


def as_html(series: "Series") -> str:
    def cells(tag: str, *texts: object) -> str:
        escaped = (html.escape(printable(text)) for text in texts)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in escaped)

    def table(title: str, rows: list[tuple[object, ...]], is_open: bool) -> str:
        body = "".join(f"<tr>{cells('td', *row)}</tr>" for row in rows)
        summary = cells("summary", f"{title} ({len(rows)})")
        return f"<details{' open' * is_open}>{summary}<table>{body}</table></details>" * bool(rows)

    components: list[tuple[object, ...]] = [
        (path, facts["dtype"], tuple(facts["shape"]), "constant" * facts["constant"])
        for path, facts in records(series).items()
    ]
    return (
        f"<div>{cells('strong', series.path)}{cells('p', _headline(series), producer(series))}"
        + table("Problems", [(problem,) for problem in series._known_problems()[:50]], True)
        + table("Records", components, len(components) <= 30)
        + table("Attributes", list(series.attrs.items()), False)
        + "</div>"
    )
