"""The figure of a mesh."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.source import Source
from ..core.grid import MeshComponent
from ..core.node import label_of
from ..core.view import as_view
from ..errors import UnknownKeyError, nearest
from ..standard.names import flat_name
from .cuts import cut_of, draw_cut
from .style import one_panel
from .titles import describe_output, figure_title


def mesh_slice(
    series: Source,
    mesh: str | None = None,
    iteration: int | None = None,
    *,
    across: str | None = None,
    at: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one component of a mesh, or a cut through it.

    At most 2,000 cells are read along each axis. A thetaMode mesh is shown at θ = 0, and complex
    values by their magnitude.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    mesh : str, optional
        The component, such as "E/z". By default, the first one.
    iteration : int, optional
        An iteration number. By default, the last.
    across : str, optional
        The axis to cut across. By default a 3-D mesh is cut across y, or across its first axis if
        it has no y, and other meshes are drawn whole.
    at : float, optional
        Where to cut, in the axis' unit, which is mostly metres. By default, in the middle.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, component or axis.
    ValueError
        If the mesh is empty or has more than three axes, or `at` lies outside it or is given for
        a mesh that is drawn whole.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.mesh_slice("tests/data/warpx_rz", "E/z")
    >>> print(figure.axes[0].get_title())
    E/z at θ = 0
    """
    view = as_view(series)
    view.require_iterations()
    output = view.at(-1) if iteration is None else view[iteration]
    found = {flat_name(name): one for name, one in output.meshes.components().items()}
    name = flat_name((mesh or next(iter(found), "")).removeprefix("meshes/"))
    component = found.get(name)
    if not isinstance(component, MeshComponent):
        choices = nearest(name, output.meshes.components())
        raise UnknownKeyError(
            f"{label_of(output)} has no mesh component {mesh or 'at all'}; {choices}."
        )
    cut = cut_of(component, across, at)
    figure, axes = one_panel(ax, figure_title(view, describe_output(view, output)))
    draw_cut(axes, cut)
    return figure
