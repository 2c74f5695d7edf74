"""The engine's options. Each is honoured, or refused here."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..codes.base import AXES
from ..core.view import View, as_view
from ..errors import ArgumentError, nearest
from ..sizes import parse_size


class OpenOptions(NamedTuple):
    dropped: frozenset[str]
    iteration: int | None
    iterations: Iterable[int] | slice | None
    # `mask_and_scale`, for the variables that `scale_by_name` does not list.
    scale: bool
    scale_by_name: dict[str, bool]
    most_bytes: int
    at_values: bool
    convention: str | None
    keeps_coords: bool

    @staticmethod
    def of(
        drop: Any,
        iteration: Any,
        iterations: Any,
        scale: Any,
        max_memory: Any,
        coordinates: Any,
        convention: Any,
        *,
        decode_coords: Any = None,
        decode_timedelta: Any = None,
        use_cftime: Any = None,
        # No variable holds dates or characters, so these two hold whatever they say.
        decode_times: Any = None,
        concat_characters: Any = None,
        **unknown: Any,
    ) -> "OpenOptions":
        if unknown:
            raise TypeError(
                f"The engine openpmd has no option {', '.join(unknown)}. Check its spelling."
            )
        if iteration is not None and iterations is not None:
            raise ArgumentError("Give iteration= or iterations=, not both.")
        if isinstance(iterations, str) or not isinstance(iterations, Iterable | slice | None):
            raise ArgumentError(
                f"iterations is a list of numbers or a slice, not {iterations!r}. "
                "For one, use iteration=."
            )
        _require_one_of("coordinates", coordinates, ("values", "cells"))
        _require_one_of("convention", convention, (None, *AXES))
        _require_one_of("decode_coords", decode_coords, (None, True, False, "coordinates", "all"))
        for name, value in ("decode_timedelta", decode_timedelta), ("use_cftime", use_cftime):
            if any(value.values()) if isinstance(value, Mapping) else value:
                raise ArgumentError(
                    f"{name} cannot be honoured: a simulation's times are plain numbers, and often "
                    "far below a nanosecond. Leave it out."
                )
        by_name, scale = (dict(scale), True) if isinstance(scale, Mapping) else ({}, scale)
        for value in scale, *by_name.values():
            if not isinstance(value, int | np.bool_):
                raise ArgumentError(
                    f"mask_and_scale is True, False, or a dict of those by variable, not {value!r}."
                )
        return OpenOptions(
            dropped=frozenset([drop] if isinstance(drop, str) else () if drop is None else drop),
            iteration=iteration,
            iterations=iterations,
            scale=bool(scale),
            scale_by_name=by_name,
            most_bytes=parse_size(max_memory),
            at_values=coordinates == "values",
            convention=convention,
            keeps_coords=decode_coords is None or bool(decode_coords),
        )

    def scales(self, name: str) -> bool:
        """Whether this variable is in SI units, with NaN for its padding."""
        return bool(self.scale_by_name.get(name, self.scale))

    def require_scalable(self, stored: Collection[str], names: Collection[str], path: str) -> None:
        """`names` are all variables, and `stored` those that can be given as they are stored."""
        for name, scale in self.scale_by_name.items():
            if name not in (names if scale else stored) and name not in self.dropped:
                raise ArgumentError(
                    f"mask_and_scale names {name!r}, which is neither a record that was opened "
                    f"from {path} nor its time; {nearest(str(name), stored)}."
                )

    def select(self, source: Any) -> View:
        whole, part = as_view(source), self.iterations
        if isinstance(part, slice):
            every = 1 if part.step is None else part.step
            view = whole.select(start=part.start, stop=part.stop, every=every)
        else:
            view = whole.select(indices=part if self.iteration is None else [self.iteration])
        view.require_iterations()
        return view


def _require_one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        listed = " or ".join(repr(choice) for choice in choices if choice is not None)
        raise ArgumentError(f"{name} is {listed}, not {value!r}.")
