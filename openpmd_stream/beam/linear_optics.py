"""A ring's tunes, Twiss parameters and dispersion, from the map that its particles follow."""

from typing import Any

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.view import View, as_view
from ..errors import ArgumentError
from ..parallel import Progress, Workers
from ..reduce.engine import run
from ..ring.finding import find_ring
from .direction import direction_in
from .normal_modes import OneTurnMap, fit_map
from .source import Beam, Source, choose_beam
from .tracking import Sampling, Tracks, require_ids
from .tune import coordinates_along, require_every_turn, sampled_tracks, warn_of_guess

NO_MAP = (
    "the tracks determine no stable one-turn map. They may be too few or too much alike, or the "
    "lattice is unstable or changes during the run"
)
NO_MOMENTUM = "the beam has no momentum along its axis, by which to turn momenta into angles"


def optics(
    series: Source,
    *,
    species: str | None = None,
    convention: Convention | None = None,
    axis: str | None = None,
    allow_aliasing: bool = False,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.Series:
    """Find the ring's linear optics at a monitor, from the one-turn map that fits the tracks.

    These belong to the lattice, and do not depend on whether the beam is matched to it. The map
    is fitted to at most 512 particles, over the first 1,024 of the selected turns. It needs at
    least 8 successive turns of one monitor.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    allow_aliasing : bool, default False
        Accept one turn in every N. The tunes are then the fraction of N times the true ones.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting iterations.

    Returns
    -------
    pandas.Series
        The fractional tunes `qx`, `qy` and `qs` of the normal modes; `beta_x` and `alpha_x` of
        each transverse mode in its own plane, as Mais and Ripken define them; `dispersion_x` and
        `dispersion_px`, defined as in `moments`, so per -pt for ImpactX; and the same for y. A beam
        along y has z in place of y. ``attrs["matrix"]`` is the 6 x 6 map of
        ``attrs["coordinates"]``, and ``attrs["residual"]`` the share of the motion that the fit
        leaves unexplained. What the tracks do not determine is NaN.

    Raises
    ------
    KeyError
        If the species or its `id` record is missing.
    ValueError
        If the turns are too few or not successive, several monitors share the series (choose one
        with `monitors`), or no stable map fits the tracks.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> ring = beam.optics("sample_data/ring_bp5_group/monitor.bp")
    >>> ring[["qx", "qy"]].round(4).tolist()
    [0.5173, 0.4833]
    """
    view = as_view(series)
    beam, sample = choose_beam(view, species, convention, axis)
    require_ids(sample)
    along = direction_in(view, beam)
    sampling, places = turns_in(view, beam)
    notes = require_every_turn(view.path, places, len(places), sampling, allow_aliasing)
    warn_of_guess(view.path, sampling)
    tracks = sampled_tracks(view, beam, along, Workers(workers, executor), progress)
    momentum = reference_momentum(tracks, beam)
    has_angles = beam.is_relative or momentum is not None
    one_turn = fit_map(as_angles(tracks, momentum)) if has_angles else None
    if one_turn is None:
        raise ArgumentError(
            f"{view.label} has no optics: {NO_MAP if has_angles else NO_MOMENTUM}. Select turns in "
            "which the beam circulates in one lattice."
        )
    names = coordinates_along(along)
    found = pandas.Series(_parameters(one_turn, names, beam), name="optics")
    lengths = [f"{kind}_{name}" for kind in ("beta", "dispersion") for name in names[:4:2]]
    found.attrs.update(
        units=dict.fromkeys(found.index, "1") | dict.fromkeys(lengths, sample.unit(names[0])),
        notes=notes + _why_undefined(one_turn, names),
        matrix=one_turn.matrix,
        coordinates=names,
        residual=one_turn.residual,
        convention=beam.convention,
        species=beam.name,
    )
    return found


def turns_in(view: View, beam: Beam) -> tuple[Sampling, pandas.DataFrame]:
    """With the place of each output. This reads no particle."""
    ring = find_ring(view)
    stack, _ = run(view, Tracks(beam, [], np.empty(0, np.uint64), ring, len(view)))
    _, places = stack.finished(view)
    return Sampling.of(view, ring), pandas.DataFrame(places.values())


def reference_momentum(tracks: np.ndarray, beam: Beam) -> float | None:
    """With its sign. None if momenta are relative already, or the beam does not travel."""
    if beam.is_relative:
        return None
    forward = tracks[5][np.isfinite(tracks[5])]
    return float(forward.mean()) if len(forward) and abs(forward.mean()) > forward.std() else None


def as_angles(tracks: np.ndarray, momentum: float | None) -> np.ndarray:
    """With momenta relative to the reference momentum, if there is one."""
    if momentum is None:
        return tracks
    scaled = tracks / np.array([1, abs(momentum)] * 2 + [1, momentum])[:, None, None]
    scaled[5] -= 1
    return np.asarray(scaled)


def betas_of(one_turn: OneTurnMap) -> list[float]:
    return [float(abs(one_turn.vectors[2 * k, k]) ** 2) for k in (0, 1)]


def _parameters(one_turn: OneTurnMap, names: list[str], beam: Beam) -> dict[str, float]:
    one, other, synchrotron = one_turn.tunes
    found = {f"q{names[0]}": one, f"q{names[2]}": other, "qs": min(synchrotron, 1 - synchrotron)}
    # pt falls as the energy rises.
    dispersion = one_turn.dispersion * (-1 if beam.is_relative else 1) + 0.0
    for k, (name, beta) in enumerate(zip(names[:4:2], betas_of(one_turn), strict=True)):
        position, momentum = one_turn.vectors[2 * k : 2 * k + 2, k]
        found[f"beta_{name}"] = beta
        found[f"alpha_{name}"] = -(position.conjugate() * momentum).real
        found[f"dispersion_{name}"], found[f"dispersion_p{name}"] = dispersion[2 * k : 2 * k + 2]
    return found


def _why_undefined(one_turn: OneTurnMap, names: list[str]) -> list[str]:
    reasons = [f"q{name}: no particle moves in {name}." for name in names[:4:2]]
    reasons.append(
        "qs: the energies change, but not as in a synchrotron oscillation about the middle of the "
        "beam. The other values are those at a fixed energy."
        if one_turn.kick_residual
        else "qs: the tracks show no synchrotron oscillation."
    )
    notes = [why for why, tune in zip(reasons, one_turn.tunes, strict=True) if np.isnan(tune)]
    if np.isnan(one_turn.dispersion).all():
        notes.append("dispersion: the particles' energies do not differ enough to show it.")
    return notes
