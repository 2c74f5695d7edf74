"""What a series holds, from its metadata alone: for reprs and the info command."""

import html
from typing import Any

from ..errors import UNREADABLE
from ..text import printable
from .component import loader_of
from .grid import OnGrid, axes_of
from .groups import Iteration, Species
from .view import View


def producer(view: View) -> str:
    attrs = view.attrs
    return " ".join(str(attrs[name]) for name in ("software", "softwareVersion") if name in attrs)


def sample_iterations(view: View) -> list[Iteration]:
    """The first and the last iteration that load."""
    found: dict[int, Iteration] = {}
    for order in iter(view), reversed(view):
        for iteration in order:
            try:
                loader_of(iteration).inspect()
            except UNREADABLE:
                continue
            found[iteration.index] = iteration
            break
    return list(found.values())


def sample_species(view: View) -> dict[str, Species]:
    """Those in the first or last iteration."""
    found = {}
    for iteration in reversed(sample_iterations(view)):
        for name, group in _intact(iteration, "particles").items():
            if isinstance(group, Species):
                found[name] = group
    return found


def _intact(iteration: Iteration, folder: str) -> dict[str, Any]:
    """Its meshes or its species, by name, without those that damage has taken."""
    content = loader_of(iteration).content()
    paths = {name: f"{folder}/{name}" for name in content.children.get(folder, ())}
    return {
        name: iteration[path] for name, path in paths.items() if path not in content.outline.lost
    }


def grids(view: View) -> dict[str, dict[str, Any]]:
    """Each mesh's geometry, and its axes with their extent, in the last iteration that has it."""
    found = {}
    for iteration in sample_iterations(view):
        for name, mesh in _intact(iteration, "meshes").items():
            if not isinstance(mesh, OnGrid):
                continue
            columns = zip(mesh.axis_labels, mesh.axis_units, axes_of(mesh), strict=True)
            axes = [
                {"label": label, "unit": unit, "cells": axis.cells}
                | dict(zip(("from", "to"), axis.extent(), strict=True))
                for label, unit, axis in columns
            ]
            found[name] = {"geometry": mesh.geometry, "iteration": iteration.index, "axes": axes}
    return found


def records(view: View) -> dict[str, dict[str, Any]]:
    """Each component of the first or last iteration, as it first appears."""
    found: dict[str, dict[str, Any]] = {}
    for iteration in sample_iterations(view):
        for path, component in iteration.components().items():
            facts = {"dtype": str(component.dtype), "shape": list(component.shape)}
            found.setdefault(path, facts | {"constant": component.constant})
    return found


def _headline(view: View) -> str:
    numbers = view.numbers
    span = f", {numbers[0]} to {numbers[-1]}" if numbers else ""
    # Counting a file-based series' readable members would open each of them.
    count = len(numbers) if view.index.encoding == "file" else len(view)
    noun = "iteration" if count == 1 else "iterations"
    return f"{view.index.format.upper()} {view.index.encoding}-based, {count} {noun}{span}"


def as_text(view: View) -> str:
    groups = dict.fromkeys("/".join(path.split("/")[:2]) for path in records(view))
    found = view.known_problems()
    problems = f"; {len(found)} problems" if found else ""
    contents = ", ".join(groups) or "no records"
    return printable(f"<Series {view.path}: {_headline(view)}; {contents}{problems}>")


def as_html(view: View) -> str:
    def cells(tag: str, *texts: object) -> str:
        escaped = (html.escape(printable(text)) for text in texts)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in escaped)

    def table(title: str, rows: list[tuple[object, ...]], is_open: bool) -> str:
        if not rows:
            return ""
        body = "".join(f"<tr>{cells('td', *row)}</tr>" for row in rows)
        summary = cells("summary", f"{title} ({len(rows)})")
        return f"<details{' open' if is_open else ''}>{summary}<table>{body}</table></details>"

    components: list[tuple[object, ...]] = [
        (path, facts["dtype"], tuple(facts["shape"]), "constant" if facts["constant"] else "")
        for path, facts in records(view).items()
    ]
    return (
        f"<div>{cells('strong', view.path)}{cells('p', _headline(view), producer(view))}"
        + table("Problems", [(problem,) for problem in view.known_problems()[:50]], True)
        + table("Records", components, len(components) <= 30)
        + table("Attributes", list(view.attrs.items()), False)
        + "</div>"
    )
