"""How a beam changes along its run."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.filters import Where
from ..beam.reader import Convention
from ..beam.runs import Runs, labelled
from ..beam.statistics import column, summaries, transverse_axes
from ..errors import ArgumentError, UnknownKeyError, nearest
from .curves import Tables, draw_columns
from .style import new_figure, one_panel
from .titles import describe_filter, figure_title

# The columns of each panel, by its title.
Panels = dict[str, tuple[str, ...]]


def evolution(
    series: Runs,
    columns: Sequence[str] | None = None,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
    where: Where = None,
    axis: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot how the beam changes along a run, or along several.

    This uses the summaries that the run stored, which reads no particle. If there are none, it
    uses `beam.moments`. A series without turns is plotted along s, or against time.

    Parameters
    ----------
    series : Series, path, or a list or dict of them
        A series, a view of one from `Series.select`, or its path. Several runs are labelled by the
        dict's keys, or by what differs in their paths.
    columns : sequence of str, optional
        What to plot, such as "beta_x", in one panel each. By default: sizes, emittances and
        survival.
    species : str, optional
        The name of the species. Needed only if there are several.
    recompute : bool, default False
        Compute the moments from the particles, even if the run stored summaries.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `beam.moments`.
    ax : matplotlib.axes.Axes, optional
        Draw all `columns` there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such species or numeric column.
    ValueError
        If there is nothing to plot, or you name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.evolution("sample_data/ring_bp5_group/monitor.bp", ["beta_x", "beta_y"])
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['beta_x [m]', 'beta_y [m]']
    """
    views = labelled(series)
    tables = {
        run: summaries(view, species, recompute, convention, workers, where=where, axis=axis)
        for run, view in views.items()
    }
    names = [columns] if isinstance(columns, str) else list(columns or [])
    for run, table in tables.items():
        for name in names:
            values = column(table, name)
            if values is None or values.dtype.kind not in "biuf":
                choices = nearest(name, table.select_dtypes("number"))
                raise UnknownKeyError(
                    f"{views[run].path} has no numeric column {name!r}; {choices}."
                )
    (first, view), *others = views.items()
    if ax is not None:
        if not names:
            raise ArgumentError("ax is one panel. Name what to plot in it with columns=.")
        figure, _ = one_panel(ax, "")
        draw_columns(ax, tables, names, ", ".join(names))
        return figure
    panels = {name: (name,) for name in names} or panels_of(tables, "size", "emittance", "survival")
    if not panels:
        raise ArgumentError(
            f"{view.label} has no beam sizes to plot. Name what to plot with columns= (--columns)."
        )
    name = tables[first].attrs["species"]
    title = f"{len(views)} runs · {name}" if others else figure_title(view, name)
    title = " · ".join(filter(None, [title, describe_filter(where)]))
    figure, axes = new_figure(len(panels), 1, title)
    figure.set_size_inches(7, max(2.4 * len(panels), 4))
    for one, (title, shown) in zip(axes, panels.items(), strict=True):
        draw_columns(one, tables, shown, title)
    return figure


def panels_of(tables: Tables, *topics: str) -> Panels:
    """Those for which the tables have any value."""
    first = next(iter(tables.values()))
    along, across = first.attrs["axis"] or "z", transverse_axes(first)
    if any(transverse_axes(table) != across for table in tables.values()):
        raise ArgumentError(
            "These runs' beams travel along different axes. Name what to plot with columns= "
            "(--columns), or plot them one by one."
        )
    has_grown = any((table["survival"] > 1 + 1e-9).any() for table in tables.values())
    known = {
        "size": ("rms size", [f"sig_{axis}" for axis in across]),
        "emittance": ("emittance", [f"emittance_{axis}" for axis in across]),
        "normalised": ("normalised emittance", [f"emittance_{axis}n" for axis in across]),
        "centroid": ("centroid", [f"{axis}_mean" for axis in across]),
        "length": ("rms bunch length", [f"sig_{along}"]),
        "energy": ("mean kinetic energy", ["kinetic_energy_mean"]),
        "spread": ("rms energy spread", ["sig_kinetic_energy"]),
        "survival": (
            "weight / first output's" if has_grown else "surviving fraction",
            ["survival"],
        ),
    }

    def has_values(name: str) -> bool:
        columns = (column(table, name) for table in tables.values())
        return any(values is not None and values.notna().any() for values in columns)

    panels = (known[topic] for topic in topics)
    return {title: tuple(names) for title, names in panels if any(map(has_values, names))}
