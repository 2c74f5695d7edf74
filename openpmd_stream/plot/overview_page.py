"""The one-page overview, which chooses its panels by the kind of run."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam import losses
from ..beam.bunch import SPEED_OF_LIGHT, Bunch
from ..beam.direction import usual_direction
from ..beam.filters import Where, checked_filter
from ..beam.normal_modes import SAMPLED_TURNS
from ..beam.source import Source
from ..beam.summary import summaries
from ..beam.tune import centroid_in
from ..codes.base import Convention
from ..core.component import loader_of
from ..core.description import sample_species
from ..core.grid import MeshComponent
from ..core.groups import Iteration
from ..core.view import View, as_view
from ..errors import UNREADABLE, ArgumentError, NotFoundError, UnknownKeyError
from ..standard.units import time_of, time_unit
from ..text import lower_case
from .bunches import choose_bunch
from .meshes import Cut, can_be_drawn, cut_along, draw_cut, peak_of
from .phase_spaces import Plane, Portrait, default_planes, draw_portrait, portraits
from .rings import draw_losses, draw_spectrum
from .style import describe_filter, describe_output, figure_title, literal, new_figure
from .trends import abscissa_of, draw_across_monitors, panels_of

Panel = Callable[[Axes], None]

_MOST_PANELS = 9
_MOST_ALONG_A_LINE = 12
_FIELDS_BESIDE_A_BEAM = 3
_WITHOUT_DATA = (*UNREADABLE, NotFoundError, UnknownKeyError, ArgumentError)


def overview(
    series: Source,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
    where: Where = None,
    axis: str | None = None,
) -> Figure:
    """Plot one page that suits the series. Start here for a first look at a run.

    A ring gets its turns, tunes and losses. A beam line gets the energy, the bunch length, the
    normalised emittance, β and the dispersion along s. Both get the share of the injected beam
    that is left, or of the first output if that is unknown. A plasma run gets the fields that are
    not zero, the first one's peak over all cells, and its beam against time. The page has at most
    twelve panels, and leaves out those without data.

    That peak reads the field whole in every output, so select fewer if it is large. A thetaMode
    mesh is shown at θ = 0, unless that shows less than half of the peak. Of more than four
    monitors, the first is drawn, in a band that holds all.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. By default, the first with "beam" or "bunch" in its name, or else
        the one with the most particles.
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

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such species.
    ValueError
        If the series has nothing to plot, or no particle passes `where`.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.overview("sample_data/ring_bp5_group/monitor.bp")
    >>> figure.savefig("overview.png")
    """
    view, axis = as_view(series), lower_case(axis)
    view.require_iterations()
    last, known = view.at(-1), sample_species(view)
    if species is None and known:
        beams = [name for name in known if any(word in name for word in ("beam", "bunch"))]
        species = beams[0] if beams else max(known, key=lambda name: known[name].count)
    table = None
    if species is not None:
        table = summaries(view, species, recompute, convention, workers, where=where, axis=axis)
        if where is not None and not table["count"].any():
            raise ArgumentError(f"No particle of {view.label} passes the filter. Loosen it.")
    along = axis or (None if table is None else table.attrs["axis"]) or usual_direction(view)
    room = _MOST_PANELS - 1 if species is None else _FIELDS_BESIDE_A_BEAM
    cuts = list(itertools.islice(_cuts_that_show_something(last, along), room))
    panels: list[Panel] = [functools.partial(draw_cut, cut=cut, along=along) for cut in cuts]
    if cuts and len(view.numbers) > 1:
        panels.append(_peak_panel(view, last, cuts[0]))
    if table is not None:
        bunch = choose_bunch(view, None, species, convention)
        most = _MOST_ALONG_A_LINE if abscissa_of([table]).name == "s_ref" else _MOST_PANELS
        panels += _beam_panels(view, table, bunch, where, along)[: most - len(panels)]
    if not panels:
        raise ArgumentError(
            f"{view.path} has nothing to plot but zeros. `openpmd-stream info` lists its records."
        )
    output = f"last output: {describe_output(view, last)}"
    title = figure_title(view, species or "", output, describe_filter(where))
    figure, axes = new_figure(math.ceil(len(panels) / 3), min(len(panels), 3), title)
    for draw, one in zip(panels, axes, strict=False):
        draw(one)
    for unused in axes[len(panels) :]:
        unused.remove()
    return figure


def _cuts_that_show_something(output: Iteration, along: str) -> Iterator[Cut]:
    """One component of each mesh comes before a second of any."""
    meshes = [
        [mesh] if isinstance(mesh, MeshComponent) else list(mesh.components().values())
        for mesh in output.meshes.values()
    ]
    parts = [one for row in itertools.zip_longest(*meshes) for one in row if one is not None]

    def rank(part: MeshComponent) -> tuple[bool, bool]:
        name = part.path.removeprefix("meshes/")
        return name not in (f"E/{along}", f"E{along}", "rho"), not name.startswith("E")

    cuts = (cut_along(part, along) for part in sorted(parts, key=rank) if can_be_drawn(part))
    return (cut for cut in cuts if not cut.is_blank)


def _peak_panel(view: View, last: Iteration, shown: Cut) -> Panel:
    """The largest value in the whole mesh of the first panel, against time."""
    rows = {}
    for iteration in view:
        try:
            mesh = iteration.meshes.get(shown.name)
            if isinstance(mesh, MeshComponent) and can_be_drawn(mesh):
                peak = peak_of(mesh).height
                rows[iteration.index] = {"time": time_of(loader_of(mesh).content()), "peak": peak}
        except UNREADABLE as error:
            view.log.skip(iteration.index, error)
    table = pandas.DataFrame.from_dict(rows, "index")
    table.attrs["units"] = {"time": time_unit(loader_of(last).content()), "peak": shown.unit}
    return _trend(table, f"peak |{shown.name}|", ("peak",))


def _trend(table: pandas.DataFrame, title: str, names: tuple[str, ...]) -> Panel:
    return functools.partial(draw_across_monitors, table=table, names=names, title=title)


def _beam_panels(
    view: View, table: pandas.DataFrame, bunch: Bunch, where: Where, along: str
) -> list[Panel]:
    abscissa = abscissa_of([table]).name

    def trends(*topics: str) -> list[Panel]:
        found = panels_of({"": table}, *topics) if len(table) > 1 else {}
        return [_trend(table, title, names) for title, names in found.items()]

    by_axis = _phase_panels(view, table, bunch, where)
    phases = list(by_axis.values())
    if abscissa == "turn":
        panels = trends("size", "emittance", "survival") + phases + trends("centroid")
        return panels + _ring_panels(view, table, where)
    if abscissa == "s_ref":
        optics = trends("size", "beta", "dispersion", "spread", "centroid", "survival")
        emittance = trends("normalised") or trends("emittance")
        return trends("energy", "length") + emittance + optics + phases
    has_changed = table["survival"].nunique() > 1 and np.ptp(table["survival"].dropna()) > 1e-9
    second = ["survival"] if has_changed else []
    phases = [by_axis[name] for name in sorted(by_axis, key=lambda name: name != along)]
    return trends("energy", "normalised") + phases + trends(*second, "spread", "size", "length")


def _phase_panels(
    view: View, table: pandas.DataFrame, bunch: Bunch, where: Where
) -> dict[str, Panel]:
    try:
        planes = default_planes(bunch)
    except ArgumentError:
        return {}
    planes, extent = _with_known_extent(planes, table, bunch)
    title = literal(describe_output(view, bunch.reader.species))

    def draw(axes: Axes, portrait: Portrait) -> None:
        draw_portrait(axes, portrait)
        axes.set_title(title, fontsize=10)

    count = table["count"].get(loader_of(bunch.reader.species).number)
    count = None if count is None or np.isnan(count) else int(count)
    found = portraits(bunch, planes, checked_filter(where), count=count, extent=extent)
    return {
        axis: functools.partial(draw, portrait=portrait)
        for (axis, _), portrait in zip(planes, found, strict=True)
    }


def _with_known_extent(
    planes: list[Plane], table: pandas.DataFrame, bunch: Bunch
) -> tuple[list[Plane], np.ndarray | None]:
    """Moments have the extent already. In a plasma run, momenta are shown as gamma beta."""
    number = loader_of(bunch.reader.species).number
    if table.attrs["convention"] == "stored" or number not in table.index:
        return planes, None
    row = table.loc[number]
    extent = np.array([[row[f"{n}_min"], row[f"{n}_max"]] for plane in planes for n in plane])
    reader = bunch.reader
    mass = reader.constant("mass") if "mass" in reader.components else reader.common_mass
    if not reader.is_relative and mass is not None and mass > 0:
        extent[1::2] /= mass * SPEED_OF_LIGHT
        planes = [(axis, f"u{axis}") for axis, _ in planes]
    return planes, extent if np.isfinite(extent).all() else None


def _ring_panels(view: View, table: pandas.DataFrame, where: Where) -> list[Panel]:
    panels: list[Panel] = []
    first = table[table["monitor"] == table["monitor"].iloc[0]] if "monitor" in table else table
    with suppress(ArgumentError, UserWarning), warnings.catch_warnings(action="error"):
        # An aliased spectrum is better left out.
        centroid = centroid_in(first, view)
        # Sharper ones would take a pass over all particles.
        is_best = not centroid.resolution or len(first) > SAMPLED_TURNS
        panels.append(functools.partial(draw_spectrum, centroid=centroid, names_tunes=is_best))
    if where is not None:  # the losses are those of the whole beam
        return panels
    with suppress(*_WITHOUT_DATA):
        return [*panels, functools.partial(draw_losses, lost=losses(view))]
    return panels
