"""The hidden file beside a copy that says what it was made from. docs/convert.md has its format."""

import itertools
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.selection import Selection
from ..core.view import View
from ..errors import DestinationError
from ..index.base import JoinedPath, SeriesIndex
from ..index.pattern import read_fields
from ..ring.finding import find_ring
from ..sources.paths import exists, join, parent, real_path
from ..standard.bookkeeping import Recorded
from ..storage.formats import is_stream
from .options import FieldChoice, ParticleChoice, PathFilter, Place, Target

VERSION = 4


class SourceFiles(NamedTuple):
    """A file-based source when its copy was begun. A restart leaves its first file untouched."""

    first: int
    # That file's size and its two times, in nanoseconds.
    stamp: list[int]
    # When the newest file was last changed, by the clock of the source's file system.
    newest: int

    @staticmethod
    def of(view: View, numbers: Iterable[int]) -> "SourceFiles | None":
        """`numbers` are those that go into the copy."""
        index = view.index
        members = index.members
        if members is None:
            return None
        first = min((n for n in numbers if not members.is_unsettled(n)), default=None)
        stat = None if first is None else members.stat(first)
        if first is None or stat is None:
            return None
        newest = max(one.changed for one in map(members.stat, index.numbers) if one)
        return SourceFiles(first, [stat.size, stat.modified, stat.changed], newest)

    def first_is_untouched(self, view: View) -> bool:
        now = SourceFiles.of(view, [self.first] if self.first in view.index else [])
        return now is not None and now.stamp == self.stamp


def turns_to_record(view: View) -> Recorded | None:
    """None if a copy of this view tells its turns by itself, or has none."""
    if not (view.selections or view.circumference) or is_stream(view.path):
        return None
    ring = find_ring(view)
    if ring is None or ring.circumference is None or ring.uses_period:
        return None
    return Recorded(ring.circumference, ring.is_inferred)


def new_ids_to_record(view: View) -> tuple[int, ...]:
    """Those of a single series are in its attributes already."""
    return view.index.new_ids() if len(view.index.parts) > 1 else ()


class SourcePath(NamedTuple):
    absolute: str
    # From the copy's folder, so that the two can be moved together.
    relative: str

    @staticmethod
    def of(index: SeriesIndex, place: Place) -> "SourcePath":
        source = relative = str(_canonical(index))
        if "://" not in source:
            with suppress(ValueError):  # on another drive
                relative = os.path.relpath(source, os.path.realpath(place.folder))
        return SourcePath(source, relative)

    def may_be(self, other: "SourcePath") -> bool:
        return self.absolute == other.absolute or self.relative == other.relative


class State(NamedTuple):
    # As in `SourcePath`. Of a restarted run, these are its first part's.
    source: str
    relative_source: str
    pattern: str
    selections: tuple[Selection, ...]
    paths: PathFilter
    compress: bool
    # Drawn when a copy is started. A job that finds another here has lost the destination.
    token: str
    # The files that are there belong to an older copy, and are being removed.
    overwriting: bool = False
    # In metres. A copy of some turns cannot tell it, and so could not count them.
    circumference: float | None = None
    source_files: SourceFiles | None = None
    particles: ParticleChoice = ParticleChoice()
    # All outputs that a file-based source has had, if `every` counts them: some may be deleted.
    outputs: tuple[range, ...] = ()
    fields: FieldChoice = FieldChoice()
    later_parts: tuple[SourcePath, ...] = ()

    @property
    def parts(self) -> list[SourcePath]:
        return [SourcePath(self.source, self.relative_source), *self.later_parts]

    @staticmethod
    def of(view: View, target: Target) -> "State":
        first, *later = (SourcePath.of(part, target.place) for part in view.index.parts)
        options = view.selections, target.paths, target.compress
        turns = target.turns or turns_to_record(view)
        return State(
            first.absolute,
            first.relative,
            target.place.name,
            *options,
            os.urandom(8).hex(),
            circumference=turns.circumference if turns else None,
            source_files=SourceFiles.of(view, view.numbers),
            particles=target.particles,
            outputs=_outputs_of(view),
            fields=target.fields,
            later_parts=tuple(later),
        )

    def continuing(self, stored: "State") -> "State":
        """This job's state, when it goes on with the copy that `stored` describes."""
        source_files = stored.source_files or self.source_files
        circumference = self.circumference or stored.circumference
        return self._replace(
            token=stored.token, source_files=source_files, circumference=circumference
        )

    def with_outputs_of(self, view: View) -> "State":
        return self._replace(outputs=_outputs_of(view))

    def applied_to(self, view: View, copied: Iterable[int]) -> View:
        """`view` as it was when files that have been deleted from the source were still there."""
        if view.index.members is None or not view.selections:
            return view
        deleted = frozenset(
            n for n in itertools.chain(copied, *self.outputs) if n not in view.index
        )
        selections = list(view.selections)
        for at, (old, new) in enumerate(zip(self.selections, selections, strict=False)):
            if old.indices and new.indices:
                listed = {*new.indices, *(n for n in old.indices if n not in view.index)}
                selections[at] = new._replace(indices=tuple(sorted(listed)))
                deleted |= listed.difference(new.indices)
        return replace(view, deleted=deleted, selections=tuple(selections))

    def to_text(self) -> str:
        fields = self._asdict() | self.paths._asdict() | self.particles._asdict()
        fields |= self.fields.as_plain()
        del fields["paths"], fields["particles"], fields["fields"]
        fields["selections"] = [selection._asdict() for selection in self.selections]
        fields["source_files"] = self.source_files and self.source_files._asdict()
        fields["later_parts"] = [part._asdict() for part in self.later_parts]
        fields["outputs"] = [[one.start, one.stop, one.step] for one in self.outputs]
        return json.dumps({"version": VERSION, **fields}, indent=1) + "\n"

    @staticmethod
    def read(path: str) -> "State | None":
        if not exists(path):
            return None
        try:
            fields = read_fields(path)
            if fields["version"] > VERSION:
                raise DestinationError(
                    f"{path} was written by a newer openpmd_stream. Upgrade to continue that copy."
                )
            return _from_fields(fields)
        except (ValueError, LookupError, TypeError) as error:
            raise DestinationError(
                f"{path}, which says what this copy was made from, is unreadable ({error}). "
                "Restore it from a backup. Or move it away: `verify` and `audit` can do without it."
            ) from error

    def require_owner(self, place: Place) -> None:
        stored = State.read(place.state_path)
        if stored is None or stored.token != self.token:
            raise DestinationError(
                f"Another job has taken over {place.path}, so this one stops. Give each job a "
                "destination of its own, or let them share one with --shard."
            )

    def conflict(self, wanted: "State") -> str | None:
        """Why `wanted` cannot continue the copy that this describes."""
        # The run may have been restarted again since.
        parts, now = self.parts, wanted.parts
        if len(now) < len(parts) or not all(map(SourcePath.may_be, parts, now)):
            return f"was made from another source, {JoinedPath([one.absolute for one in parts])}"
        if self.pattern != wanted.pattern:
            return f"was made with another padding, as {self.pattern}"
        old, new = self.selections, wanted.selections
        if len(old) != len(new) or not all(map(_continues, old, new)):
            return f"was made with another selection ({describe(old) or 'all iterations'})"
        if self.paths != wanted.paths:
            include, exclude = map(list, self.paths)
            return f"was made with other paths (include {include}, exclude {exclude})"
        if self.particles != wanted.particles:
            return f"was made with other particles ({self.particles.describe() or 'all'})"
        if self.fields != wanted.fields:
            return f"was made with other fields ({self.fields.describe() or 'whole'})"
        if self.compress != wanted.compress:
            return f"was made {'with' if self.compress else 'without'} compression"
        return None


def as_begun(target: Target) -> Target:
    """With its filter in the spelling that the copy's first iterations have recorded."""
    if target.particles.where is not None:
        with suppress(DestinationError):  # it is raised again if the state is needed
            stored = State.read(target.place.state_path)
            if (
                stored is not None
                and stored.particles._replace(recorded_where=None) == target.particles
            ):
                return target._replace(particles=stored.particles)
    return target


def _from_fields(fields: dict[str, Any]) -> State:
    selections = tuple(Selection.checked(**stored) for stored in fields["selections"])
    paths = PathFilter.of(fields["include"], fields["exclude"])
    known = {name: fields[name] for name in State._fields if name in fields}
    # Version 1 has none of these, and kept all particles.
    particles = ParticleChoice(*map(fields.get, ParticleChoice._fields))
    if not all(isinstance(text, str | None) for text in particles._replace(fraction=None)):
        raise TypeError("the filter, the species and the convention are text")
    where, recorded = particles.where, particles.recorded_where
    if where is not None and fields["version"] < 3:  # ^ was xor, and & bound tighter than >
        from ..beam.syntax import with_explicit_bit_operators

        where = with_explicit_bit_operators(where)
        recorded = None if where == particles.where else particles.where
    checked = ParticleChoice.checked(
        where, particles.fraction, particles.species, particles.convention
    )._replace(recorded_where=recorded)
    known.update(selections=selections, paths=paths, particles=checked)
    known["fields"] = FieldChoice.checked(*map(fields.get, FieldChoice._fields))
    if known.get("source_files") is not None:
        files = known["source_files"]
        known["source_files"] = SourceFiles(
            int(files["first"]), files["stamp"], int(files["newest"])
        )
    known["outputs"] = tuple(range(*bounds) for bounds in known.get("outputs", ()))
    known["later_parts"] = tuple(SourcePath(**part) for part in known.get("later_parts", ()))
    return State(**known)


def _outputs_of(view: View) -> tuple[range, ...]:
    counts = any(selection.every > 1 for selection in view.selections)
    if view.index.members is None or not counts:
        return ()
    found: list[range] = []
    for number in sorted(view.deleted.union(view.index.numbers).difference(view.index.leftovers())):
        if found and (len(found[-1]) == 1 or number - found[-1][-1] == found[-1].step):
            found[-1] = range(found[-1].start, number + 1, number - found[-1][-1])
        else:
            found.append(range(number, number + 1))
    return tuple(found)


def _canonical(index: SeriesIndex) -> str:
    """The same text for each way of spelling a series' path."""
    if index.members is not None:
        return join(real_path(parent(index.path)), index.members.pattern._replace(padding=0).name)
    return real_path(index.path)


def _continues(old: Selection, new: Selection) -> bool:
    """A list of iterations, such as one monitor's, may have grown with the source."""
    if old.indices and new.indices and new.indices[: len(old.indices)] == old.indices:
        return old._replace(indices=None) == new._replace(indices=None)
    return old == new


def describe(selections: tuple[Selection, ...]) -> str:
    parts = []
    for start, stop, every, indices in selections:
        named = {"start": start, "stop": stop, "every": every if every > 1 else None}
        parts += [f"{name} {value}" for name, value in named.items() if value is not None]
        if indices is not None:  # it is drawn from what the selections before it have left
            listed = f"{len(indices)} listed iteration" + "s" * (len(indices) != 1)
            parts = [part for part in parts if "listed" not in part] + [listed]
    return ", ".join(parts)
