"""The size and state of every series below a folder, for `ls`."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Literal, NamedTuple

from ..errors import Error, ReplacedError, UnfinishedError
from ..index.base import SeriesIndex, total_sizes
from ..index.candidates import Candidate, is_foreign
from ..index.pattern import Pattern
from ..parallel import Progress
from ..problems import Problem
from ..sources.ahead import map_ahead
from ..sources.folders import Folder
from ..sources.identity import stat_of
from ..sources.paths import join
from ..storage.bp.store import sizes_among
from .inspection import SETTLING_SECONDS, Verdict, is_quadratic, look_at

# A helper thread makes one request at a time, so longer sets of files are left to the caller's.
_MOST_MEMBERS_FOR_A_HELPER = 64


class SeriesSummary(NamedTuple):
    """None stands for what cannot be told."""

    path: str
    state: Literal["closed", "unfinished", "damaged"]
    format: str | None = None
    encoding: str | None = None
    iterations: int | None = None
    bytes: int | None = None
    metadata_bytes: int | None = None
    files: int | None = None
    rescue: Literal["metadata", "unclosed", "damage"] | None = None
    problems: tuple[Problem, ...] = ()


def summarise(
    candidates: Sequence[Candidate], max_steps: int, progress: Progress | None = None
) -> list[SeriesSummary]:
    """One for each that is not foreign, in their order. Errors become a series' problems."""
    summaries: dict[Candidate, SeriesSummary | None] = {}
    # Damage that may be a running writer's doing. All such series share one wait.
    in_doubt: dict[Candidate, tuple[Problem, ...]] = {}

    def look(candidate: Candidate) -> tuple[SeriesSummary | None, tuple[Problem, ...]]:
        return _summary(candidate, max_steps, in_doubt.get(candidate))

    def look_at_each(chosen: Sequence[Candidate]) -> None:
        short = [one for one in chosen if one.members <= _MOST_MEMBERS_FOR_A_HELPER]
        long = [[one] for one in chosen if one.members > _MOST_MEMBERS_FOR_A_HELPER]
        for batch in short, *long:
            with closing(map_ahead(look, batch)) as results:
                for candidate, (summary, doubtful) in zip(batch, results, strict=True):
                    if doubtful:
                        in_doubt[candidate] = doubtful
                    else:
                        summaries[candidate] = summary
                    if progress:
                        progress(len(summaries), len(candidates))

    look_at_each(candidates)
    if in_doubt:
        time.sleep(SETTLING_SECONDS)
        look_at_each(list(in_doubt))
    return [summary for one in candidates if (summary := summaries[one]) is not None]


def _summary(
    candidate: Candidate, max_steps: int, earlier: Sequence[Problem] | None
) -> tuple[SeriesSummary | None, tuple[Problem, ...]]:
    """None if it is foreign, and the damage that takes a second look."""
    path, index = candidate.path, None
    doubtful: tuple[Problem, ...] = ()
    try:
        verdict, index, is_settled = look_at(path, earlier)
        summary = _of_verdict(verdict, index, max_steps)
        doubtful = () if is_settled else verdict.damage
    except (UnfinishedError, ReplacedError) as error:
        summary = SeriesSummary(path, "unfinished", problems=(Problem("unfinished", str(error)),))
    except (Error, OSError) as error:
        summary = SeriesSummary(path, "damaged", problems=(Problem("unreadable", str(error)),))
    # Whatever opens is openPMD, so only the others take this further look.
    if index is None and is_foreign(candidate):
        return None, ()
    with suppress(Error):
        summary = _with_sizes(summary, _members(candidate) if index is None else index.files())
    return summary, doubtful


def _of_verdict(verdict: Verdict, index: SeriesIndex | None, max_steps: int) -> SeriesSummary:
    problems = verdict.damage + verdict.unfinished
    summary = SeriesSummary(verdict.path, "unfinished", verdict.format, problems=problems)
    if index is None:
        return summary
    if verdict.damage:
        summary = summary._replace(state="damaged")
    elif index.writer_closed and not verdict.unfinished:
        summary = summary._replace(state="closed")
    count = 0
    if verdict.is_readable:
        count = sum(fault is None for _, fault in index.faults(index.numbers))
        if index.store is not None and is_quadratic(index) and len(index.store) > max_steps:
            summary = summary._replace(rescue="metadata")
        elif index.store is not None and index.format == "hdf5" and not index.writer_closed:
            summary = summary._replace(rescue="unclosed")
        elif verdict.damage:
            summary = summary._replace(rescue="damage")
    return summary._replace(encoding=index.encoding, iterations=count)


def _members(candidate: Candidate) -> list[str]:
    pattern = Pattern.parse(candidate.path) if candidate.members else None
    if pattern is None:
        return [candidate.path]
    return [join(pattern.folder, name) for name in pattern.existing()]


def _with_sizes(summary: SeriesSummary, paths: list[str]) -> SeriesSummary:
    """From the file system alone, since a series that does not open takes room too."""
    found = list(map_ahead(_sizes_of, paths))
    files, (size, metadata) = sum(one[0] for one in found), total_sizes(one[1:] for one in found)
    return summary._replace(files=files, bytes=size, metadata_bytes=metadata)


def _sizes_of(path: str) -> tuple[int, int, int | None]:
    stat = stat_of(path)
    if stat is None:
        return 0, 0, None
    if not stat.is_folder:
        return 1, stat.size, None
    files = Folder(path).list()
    return len(files), sum(file.size for file in files.values()), sizes_among(files)[1]
