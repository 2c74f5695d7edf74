"""The density of a bunch in phase space."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.filters import Where, checked_filter
from ..beam.reader import Convention
from ..beam.source import Source
from ..core.view import as_view
from ..errors import ArgumentError
from .bunches import bunch_title, choose_bunch
from .densities import default_planes, densities, draw_density
from .style import new_figure, one_panel


def phase_space(
    series: Source,
    iteration: int | None = None,
    *,
    plane: tuple[str, str] | None = None,
    species: str | None = None,
    bins: int | None = None,
    convention: Convention | None = None,
    where: Where = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the density of the beam in phase space, at one iteration.

    The weighted histogram is filled a piece at a time, so the beam need not fit in memory.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number. By default, the last that still has a beam: 10 particles are enough.
    plane : (str, str), optional
        Two quantities, such as ("x", "y"). By default there is a panel for each
        position with its momentum.
    species : str, optional
        The name of the species. Needed only if there are several.
    bins : int, optional
        The bins along each axis, from 1 to 4096. By default 16 to 200, by the particle count.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure. Without `plane`, it gets the first.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, species or component.
    ValueError
        If `plane` is not a pair, `bins` is out of range, or you name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.phase_space("sample_data/ring_bp5_group/monitor.bp", 52, plane=("x", "y"))
    >>> figure.axes[0].get_xlabel()
    'x [mm]'
    """
    view = as_view(series)
    bunch = choose_bunch(view, iteration, species, convention)
    if plane is not None and (isinstance(plane, str) or len(plane) != 2):
        raise ArgumentError(f"plane is a pair of names such as ('x', 'px'), not {plane!r}.")
    if bins is not None and not (isinstance(bins, int) and 1 <= bins <= 4096):
        raise ArgumentError(f"bins is a whole number from 1 to 4096, not {bins!r}.")
    planes = [(plane[0], plane[1])] if plane else default_planes(bunch)
    if ax is None:
        figure, axes = new_figure(1, len(planes), bunch_title(view, bunch, where))
    else:
        figure, axes, planes = one_panel(ax, "")[0], [ax], planes[:1]
    labels = axes[0].get_xlabel(), axes[0].get_ylabel()
    found = densities(bunch, planes, checked_filter(where), bins, labels_so_far=labels)
    for one, density in zip(axes, found, strict=True):
        draw_density(one, density)
    return figure
