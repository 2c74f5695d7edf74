"""Where a copy goes, and what is kept in it."""

import fnmatch
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError
from ..index.base import has, paths_in
from ..index.locate import PathLike, absolute
from ..index.pattern import Pattern, state_path_of
from ..parallel import Progress, Workers
from ..problems import Problem
from ..sources.paths import exists, join, split
from ..sources.remote.addresses import is_url
from ..sources.url import Url
from ..standard.bookkeeping import Recorded
from ..standard.names import species_name
from ..storage.formats import COPY_FORMATS
from ..text import lower_case


class PathFilter(NamedTuple):
    """Globs on paths within an iteration. One that matches a group matches all below it."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @staticmethod
    def of(
        include: str | Iterable[str] | None, exclude: str | Iterable[str] | None
    ) -> "PathFilter":
        lists = ([globs] if isinstance(globs, str) else globs or () for globs in (include, exclude))
        return PathFilter(*(tuple(sorted({glob.strip("/") for glob in globs})) for globs in lists))

    def keeps(self, path: str) -> bool:
        included = not self.include or any(matches(path, glob) for glob in self.include)
        return included and not any(matches(path, glob) for glob in self.exclude)


def matches(path: str, glob: str) -> bool:
    return fnmatch.fnmatchcase(path, glob) or fnmatch.fnmatchcase(path, glob + "/*")


class ParticleChoice(NamedTuple):
    """Which particles a copy keeps. Without `species`, it is about all of them."""

    where: str | None = None
    fraction: float | None = None
    species: str | None = None
    convention: str | None = None
    # How the copy's attributes spell `where`, if it was begun when that text had another meaning.
    recorded_where: str | None = None

    @staticmethod
    def checked(
        where: str | None, fraction: float | None, species: str | None, convention: str | None
    ) -> "ParticleChoice":
        if where is None and fraction is None:
            if species is not None or convention is not None:
                raise ArgumentError(
                    "--species and --convention say how to apply --where or --fraction, so they "
                    "need one of those. To copy only one species, use --include particles/NAME."
                )
            return ParticleChoice()
        from ..beam.thinning import Thinning  # here, since it brings pandas

        where, fraction = Thinning.checked(where, fraction)
        if where is None and fraction is None:
            return ParticleChoice()
        convention = lower_case(convention)
        return ParticleChoice(where, fraction, species and species_name(species), convention)

    def describe(self) -> str:
        """Such as "fraction 0.01, species beam"."""
        given = self._replace(recorded_where=None)._asdict()
        return ", ".join(f"{name} {value}" for name, value in given.items() if value)


class FieldChoice(NamedTuple):
    """Which cells of the meshes a copy keeps, and in what type."""

    # Each axis with its two ends, which are equal for a plane and infinite where it is open.
    box: tuple[tuple[str, float, float], ...] = ()
    # One for all axes, or one for each of some.
    stride: int | tuple[tuple[str, int], ...] = ()
    dtype: str | None = None

    @staticmethod
    def checked(box: Any, stride: Any, dtype: Any) -> "FieldChoice":
        return FieldChoice(_checked_box(box), _checked_stride(stride), _checked_dtype(dtype))

    @property
    def drops_cells(self) -> bool:
        return bool(self.box or self.stride)

    @property
    def labels(self) -> set[str]:
        """Of the axes that it names."""
        strides = () if isinstance(self.stride, int) else self.stride
        return {one[0] for one in self.box} | {one[0] for one in strides}

    def stride_along(self, label: str | None) -> int:
        if label is None:
            return 1
        return self.stride if isinstance(self.stride, int) else dict(self.stride).get(label, 1)

    def as_plain(self) -> dict[str, Any]:
        """The arguments of `checked`, as JSON can hold them."""
        box = {a: [None if math.isinf(end) else end for end in ends] for a, *ends in self.box}
        stride = self.stride if isinstance(self.stride, int) else dict(self.stride)
        return {"box": box or None, "stride": stride or None, "dtype": self.dtype}

    def describe(self) -> str:
        """Such as "box z=0.0:5e-06, stride 2"."""
        box = [f"{a}={low}" + f":{high}" * (low != high) for a, low, high in self.box]
        stride = self.stride
        strides = [str(stride)] if isinstance(stride, int) else [f"{a}={n}" for a, n in stride]
        given = {"box": " ".join(box), "stride": " ".join(strides), "dtype": self.dtype}
        return ", ".join(f"{name} {value}" for name, value in given.items() if value)


def _checked_box(box: Any) -> tuple[tuple[str, float, float], ...]:
    if box is None:
        return ()
    with suppress(TypeError, ValueError, AttributeError, OverflowError):
        found = []
        for label, given in sorted(box.items()):
            low, high = (given, given) if isinstance(given, Real) else given
            ends = -math.inf if low is None else low, math.inf if high is None else high
            low, high = (float(end) + 0.0 for end in ends)
            is_text = isinstance(given, str | bytes)
            if is_text or not (isinstance(label, str) and low < math.inf and high > -math.inf):
                raise ValueError
            found.append((label, low, high))
        return tuple(found)
    raise ArgumentError(
        f"The box {box!r} does not give each axis two ends or one place. Write it like "
        "{'z': (0, 5e-6), 'y': 0}, with None for an open end."
    )


def _checked_stride(stride: Any) -> int | tuple[tuple[str, int], ...]:
    if stride is None:
        return ()
    by_label = stride if isinstance(stride, Mapping) else {"": stride}
    for label, step in by_label.items():
        if not (isinstance(label, str) and isinstance(step, Integral) and 1 <= int(step) < 2**31):
            raise ArgumentError(
                f"stride is a whole number from 1 up, or one for each of some axes such as "
                f"{{'z': 4}}, not {stride!r}."
            )
    steps = tuple(sorted((label, int(step)) for label, step in by_label.items() if step > 1))
    return steps if isinstance(stride, Mapping) or not steps else int(stride)


def _checked_dtype(dtype: Any) -> str | None:
    if dtype is None:
        return None
    with suppress(TypeError, ValueError, SyntaxError):
        if np.dtype(dtype).name in ("float32", "float64"):
            return str(np.dtype(dtype).name)
    raise ArgumentError(
        f"dtype is 'float32' or 'float64', not {dtype!r}. Complex meshes get two of that type."
    )


class OneFile(NamedTuple):
    """A destination without %T."""

    folder: str
    name: str

    @property
    def path(self) -> str:
        return join(self.folder, self.name)

    @property
    def state_path(self) -> str:
        return state_path_of(self.folder, self.name)


Place = Pattern | OneFile
# What other programs take for the number of a file, and we would take for a part of its name.
_WILDCARD = re.compile(r"(?:[*?]|\[[0-9-]+\])+|\{[^{}]*\}|#{2,}")


def hidden_path(place: Place, ending: str) -> str:
    """Of one of our own files beside the copy. They differ from the state file in their ending."""
    folder, name = split(place.state_path)
    return join(folder, name.removesuffix("state") + ending)


_EVERYTHING = PathFilter(), ParticleChoice(), FieldChoice()


class Target(NamedTuple):
    place: Place
    format: str
    paths: PathFilter = PathFilter()
    compress: bool = False
    memory: int = 256_000_000
    particles: ParticleChoice = ParticleChoice()
    turns: Recorded | None = None
    fields: FieldChoice = FieldChoice()
    # The restarts of a joined source at which the particles may have got new ids.
    new_ids: tuple[int, ...] = ()
    # What the source's own checksums have shown.
    damage: tuple[Problem, ...] = ()

    def damage_in(self, number: int) -> list[Problem]:
        return [problem for problem in self.damage if has(problem.iterations, number)]

    @property
    def is_variable_based(self) -> bool:
        return isinstance(self.place, OneFile) and self.format != "hdf5"

    @property
    def keeps_everything(self) -> bool:
        return (self.paths, self.particles, self.fields) == _EVERYTHING

    def for_earlier_copy(self) -> "Target":
        """Whose iterations are taken over as they are, whatever has befallen the source."""
        paths, particles, fields = _EVERYTHING
        return self._replace(paths=paths, particles=particles, fields=fields, damage=())

    def encoding_attributes(self) -> dict[str, str]:
        if isinstance(self.place, Pattern):
            encoding, names = "fileBased", self.place.name.rpartition(".")[0]
        elif self.is_variable_based:
            encoding, names = "variableBased", "/data"
        else:
            encoding, names = "groupBased", "/data/%T/"
        return {"iterationEncoding": encoding, "iterationFormat": names}

    def bp4_buffer(self) -> dict[str, str]:
        """BP4 keeps a whole step in memory, unless this makes it write whenever it is full."""
        size = max(2 * self.piece_cells(1), 8 << 20) >> 10
        return (
            {"MaxBufferSize": f"{size}Kb", "BufferGrowthFactor": "1.5"}
            if self.format == "bp4"
            else {}
        )

    @property
    def small_bytes(self) -> int:
        """An iteration with no more values than this is read at once, and held in memory."""
        return self.piece_cells(1) // 8

    def piece_cells(self, item_bytes: int) -> int:
        """Source, copy, a writer's buffer and a codec may each hold a piece at once."""
        return max(1, min(self.memory // 8, 32 << 20) // item_bytes)


class Settings(NamedTuple):
    """How a job goes about its work. What it writes is the `Target`."""

    verify: bool
    resume: bool
    overwrite: bool
    dry_run: bool
    shard: tuple[int, int] | None
    workers: Workers
    progress: Progress | None
    following: bool


class MissingPatternError(ArgumentError):
    """The destination needs a %T, and has none. `suggestion` is one that has."""

    suggestion = ""


def local_path(given: PathLike) -> str:
    """Absolute. Raises unless a copy can lie there."""
    is_address = isinstance(given, str) and is_url(given)
    path = given if is_address else absolute(given)
    if is_address or isinstance(path, Url):
        raise ArgumentError(
            "A copy cannot lie behind a URL or in an archive. Give a path on a mounted file system."
        )
    return os.fspath(path)


def parse_destination(given: PathLike, source: str) -> tuple[Place, str]:
    """The place, and the format that its suffix stands for."""
    path = local_path(given)
    pattern = Pattern.parse(path)
    is_there = pattern.existing() if pattern else exists(path)
    if not is_there:
        _refuse_wildcard(os.fspath(given), source)
    if pattern is None:
        return _one_file(os.fspath(given), path, source)
    if Pattern.parse(pattern.suffix) or re.search(r"%\d*T", pattern.folder):
        raise ArgumentError(f"{given} may have %T only once, and only in the file name.")
    suffix = "." + pattern.suffix.rpartition(".")[2] if "." in pattern.suffix else ""
    if suffix not in COPY_FORMATS:
        raise ArgumentError(
            f"{given} does not end in a suffix that names a format. Use .bp5, .bp4 or .h5."
        )
    if (
        pattern.suffix[0].isdigit()
        or pattern.prefix[-1:].isdigit()
        or pattern.prefix.startswith(".")
    ):
        raise ArgumentError(
            f"The files of {given} would be hidden, or their numbers unclear. Use a name such as "
            f"monitor_%06T{suffix}."
        )
    return pattern, COPY_FORMATS[suffix]


def _one_file(given: str, path: str, source: str) -> tuple[OneFile, str]:
    place = OneFile(*os.path.split(path))
    kind = COPY_FORMATS.get(os.path.splitext(place.name)[1])
    if re.search(r"%\d*T", place.folder):
        raise ArgumentError(f"{given} may have %T only once, and only in the file name.")
    if "%" in place.name:
        cause = "has a % that is not %T, which stands for the iteration number of each file"
    elif kind == "bp4":
        cause = "has no %T, and a copy in one file is .bp5, .bp or .h5"
    elif kind is None:
        cause = "has no %T, and does not end in .bp5, .bp or .h5, as a copy in one file does"
    else:
        return place, kind
    raise _missing_pattern(given, cause, _with_pattern(given, source))


def _refuse_wildcard(given: str, source: str) -> None:
    folder, name = os.path.split(given)
    stem, suffix = os.path.splitext(name)
    found = _WILDCARD.search(name)
    if found is None:
        return
    if "%" not in stem:
        stem = _WILDCARD.sub("%06T", stem, count=1)
    stem = _WILDCARD.sub("", stem)
    meant = os.path.join(folder, stem + (suffix if suffix in COPY_FORMATS else ".bp5"))
    cause = f"has {found[0]} in its name, where only %T stands for the iteration number"
    raise _missing_pattern(given, cause, meant if "%" in stem else _with_pattern(meant, source))


def _missing_pattern(given: str, cause: str, suggestion: str) -> MissingPatternError:
    error = MissingPatternError(
        f"{given} {cause}. For a file for each iteration, use {shlex.quote(suggestion)}."
    )
    error.suggestion = suggestion
    return error


def suggested_name(source: str, suffix: str = ".bp5") -> str:
    stem = os.path.splitext(os.path.basename(paths_in(source)[0].rstrip("/" + os.sep)))[0]
    return f"{re.sub(r'_?%[0-9]*T', '', stem) or 'series'}_%06T{suffix}"


def _with_pattern(given: str, source: str) -> str:
    stem, suffix = os.path.splitext(given.rstrip("/" + os.sep))
    if suffix in COPY_FORMATS:
        return re.sub(r"_?%\w*", "", stem) + "_%06T" + suffix
    return os.path.join(given, suggested_name(source))
