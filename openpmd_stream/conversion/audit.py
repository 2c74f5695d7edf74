"""Check a copy against its own checksums, without its source."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

from ..errors import AccessError, ArgumentError, DamagedError, NotFoundError, VerificationError
from ..index.locate import PathLike, absolute, resolve
from ..index.pattern import Pattern
from ..parallel import Progress, Workers
from ..problems import name_iterations
from ..sources.paths import exists, is_folder, is_regular, join, names_in, split, status_of
from ..storage.detect import release
from ..storage.formats import COPY_FORMATS
from ..text import one_line
from .checksums import (
    SUFFIX,
    ChecksumFiles,
    Checksums,
    Hashes,
    agree,
    checksum_name,
    hashes_of,
    patterns_named_by,
)
from .options import OneFile, Place, Target, hidden_path
from .report import marked_note
from .sinks.contents import Contents
from .stored import Stored, StoredFile, attempted_checksums

_FOLDERS_DOWN = 3

# It is told of an iteration that the system fails to read.
Failed = Callable[[int, AccessError], None]


@dataclass
class Audit:
    """What `audit` found. Print it for the summary that the command shows.

    Attributes
    ----------
    copy : str
        The path or pattern of the copy.
    checksum_file : str
        The file that it was checked against.
    intact : bool
        Whether the copy has all files that are listed there, with their bytes, and no others.
    unchanged, changed, missing, extra : list of int
        The iterations that are as they were written, that are not, that are gone, and that the
        checksum file does not know.
    changed_files : list of str
        The files that fail their checksum or are gone, from the copy's folder.
    marked : list of int
        The iterations that were unfinished or damaged in the source, and may hold wrong values.
    seconds : float
        How long it took.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> _ = ops.convert("sample_data/ring_bp5_group/monitor.bp", "kept/m_%T.h5", every=10)
    >>> print(ops.audit("kept"))
    All 3 iterations in ...m_%T.h5 are as they were written.
    """

    copy: str
    checksum_file: str
    unchanged: list[int] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)
    extra: list[int] = field(default_factory=list)
    changed_files: list[str] = field(default_factory=list)
    marked: list[int] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def intact(self) -> bool:
        """Whether the copy has all files that its checksum file lists, unchanged, and no others."""
        return not (self.changed or self.missing or self.extra or self.changed_files)

    def to_dict(self) -> dict[str, Any]:
        """Give it as plain values, ready for JSON. This is what ``--json`` prints.

        Returns
        -------
        dict
            Every attribute by name.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> _ = ops.convert("sample_data/ring_bp5_group/monitor.bp", "told/m_%T.h5", every=10)
        >>> ops.audit("told").to_dict()["unchanged"]
        [1, 511, 1021]
        """
        return asdict(self) | {"intact": self.intact}

    def __str__(self) -> str:
        return "\n".join(map(one_line, [*self._findings(), *marked_note(self.marked)]))

    def _findings(self) -> list[str]:
        count = len(self.unchanged)
        if self.intact:
            which = "The one iteration" if count == 1 else f"All {count} iterations"
            state = "is as it was" if count == 1 else "are as they were"
            return [f"{which} in {self.copy} {state} written."]
        total = count + len(self.changed) + len(self.missing)
        lines = [f"{self.copy} is not as it was written."]
        if total:
            lines = [f"{count} of {total} iterations in {self.copy} are as they were written."]
        found = {"Changed": self.changed, "Missing": self.missing, "Extra": self.extra}
        lines += [
            f"{label}: {name_iterations(numbers, every_one=True)}."
            for label, numbers in found.items()
            if numbers
        ]
        if self.changed_files and Pattern.parse(self.copy) is None:
            lines.append(f"These fail their checksum: {', '.join(self.changed_files)}.")
        if self.changed or self.missing or self.changed_files:
            lines.append(
                "Restore only those from a backup. If you still have the source, "
                "`convert --resume` writes them again."
            )
        if self.extra:
            lines.append(
                "Nothing vouches for what is extra. If the source has it, `convert --resume` "
                "compares the two and adds its checksums."
            )
        return lines


def audit(
    copy: PathLike,
    *,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Audit:
    """Check that a copy is as `convert` wrote it. It needs no source, and changes nothing.

    It reads every byte, and compares with the ``*.sha256`` file beside the copy. That does not say
    whether the copy holds all of its source: `verify` does.

    Parameters
    ----------
    copy : path
        The path or pattern that `convert` was given, its checksum file, or a folder with one copy
        in it. It may lie in a tar archive or behind a URL. Extra files behind a URL show only if
        the server lists its folders.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``. It counts iterations, or the MiB of a copy in one file.
    storage_options : dict, optional
        For a URL, as in `open`.

    Returns
    -------
    Audit
        Its `unchanged` lists the iterations.

    Raises
    ------
    VerificationError
        If an iteration has changed, is missing or is extra. The error's `report` is the `Audit`.
    FileNotFoundError
        If the copy has no checksum file. With the source, ``convert(resume=True)`` adds one.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import os
    >>> _ = ops.convert("sample_data/ring_bp5_group/monitor.bp", "archive/m_%T.h5", every=10)
    >>> ops.audit("archive/m_%T.h5").unchanged
    [1, 511, 1021]
    >>> os.remove("archive/m_511.h5")
    >>> try:
    ...     ops.audit("archive/m_%T.h5")
    ... except ops.VerificationError as error:
    ...     print(error.report.missing)
    [511]
    """
    helpers = Workers(workers, executor).checked()
    report = Auditor(_place_of(absolute(copy, storage_options)), helpers, progress).run()
    if not report.intact:
        error = VerificationError(str(report))
        error.report = report
        raise error
    return report


def _place_of(path: str) -> Place:
    folder, name = split(path)
    if name.endswith(SUFFIX):
        members = list(Checksums.read(path, strict=True).members)
        for named in patterns_named_by(folder, name):
            if any(named.number_in(member) is not None for member in members):
                return named
        return OneFile(folder, name.removesuffix(SUFFIX))
    if name.lower().endswith(".pmd"):
        return _place_of(resolve(path))
    pattern = Pattern.parse(path)
    if pattern is not None or name.endswith(tuple(COPY_FORMATS)):
        return pattern or OneFile(folder, name)
    found = _checksum_files_in(path)
    if len(found) > 1:
        choices = "".join(f"\n  {one}" for one in found[:12])
        raise ArgumentError(f"{path} holds {len(found)} copies. Choose one:{choices}")
    if not found:
        cause = "has no checksum file (*.sha256)" if exists(path) else "does not exist"
        raise NotFoundError(
            f"{path} {cause}. Give the DEST that `convert` was given. To a copy without a checksum "
            "file, `convert --resume` adds one after comparing it with the source."
        )
    return _place_of(found[0])


def _checksum_files_in(folder: str) -> list[str]:
    """The nearest ones. An archive often has a folder or two around its files."""
    level = [folder]
    for _ in range(_FOLDERS_DOWN + 1):
        listed = [(above, name) for above in level for name in sorted(names_in(above))]
        paths = [join(above, name) for above, name in listed if not name.startswith(".")]
        if found := [path for path in paths if path.endswith(SUFFIX)]:
            return found
        level = [p for p in paths if not p.endswith(tuple(COPY_FORMATS)) and is_folder(p)]
    return []


def _no_checksums(place: Place, path: str) -> NotFoundError | DamagedError:
    if is_regular(path):
        return DamagedError(f"{path} lists no file. Restore it from a backup.")
    if exists(hidden := hidden_path(place, "partial")):
        return NotFoundError(
            f"{place.path} is not finished, and lies in {hidden}. `convert --resume` finishes it. "
            "If the source is gone, convert the series in that folder."
        )
    if not (place.existing() if isinstance(place, Pattern) else exists(place.path)):
        return NotFoundError(
            f"{place.path} does not exist. Give the DEST that `convert` was given."
        )
    return NotFoundError(
        f"{place.path} has no checksum file {split(path)[1]}. Give the DEST that `convert` was "
        "given. To a copy without one, `convert --resume` adds it after comparing with the source."
    )


class Auditor:
    """As far as the checksums allow, it reads only the iterations that are wanted.

    Without `failed`, it raises at the first one that the system fails to read.
    """

    def __init__(
        self,
        place: Place,
        workers: Workers,
        progress: Progress | None,
        is_wanted: Callable[[int], bool] = lambda _: True,
        failed: Failed | None = None,
    ) -> None:
        self._place, self._workers, self._progress = place, workers, progress
        self._is_wanted, self._failed, self._started = is_wanted, failed, time.monotonic()
        # The iterations that `failed` was told of.
        self.unread: set[int] = set()
        self.known = ChecksumFiles(place, None, "").read()  # with what a killed job has only noted
        self._report = Audit(str(place.path), str(join(place.folder, checksum_name(place))))

    def run(self) -> Audit:
        place, report = self._place, self._report
        if not self.known.members:
            raise _no_checksums(place, report.checksum_file)
        if isinstance(place, Pattern):
            self._audit_files(place)
        else:
            try:
                self._audit_one_file(place)
            finally:
                release(place.path)
        report.marked = self.known.marked()
        report.seconds = time.monotonic() - self._started
        return report

    def _read(
        self, numbers: list[int], stored: Iterable[Stored]
    ) -> Iterator[tuple[Hashes, str] | None]:
        """The checksums of each, or None where reading has failed."""
        with closing(attempted_checksums(stored, self._workers)) as results:
            for number, result in zip(numbers, results, strict=True):
                if not isinstance(result, AccessError):
                    yield result
                elif self._failed is None:
                    raise result
                else:
                    self.unread.add(number)
                    self._failed(number, result)
                    yield None

    def _audit_files(self, pattern: Pattern) -> None:
        report, members = self._report, self.known.members
        any_padding = pattern._replace(padding=0)
        numbered = ((any_padding.number_in(name), name) for name in members)
        listed = sorted((number, name) for number, name in numbered if number is not None)
        if len(listed) < len(members):
            raise DamagedError(
                f"{report.checksum_file} lists other files than those of {pattern.name}. Restore "
                "it from a backup."
            )
        listed = [(number, name) for number, name in listed if self._is_wanted(number)]
        files = (StoredFile(join(pattern.folder, name), (*members[name],)) for _, name in listed)
        results = self._read([number for number, _ in listed], files)
        for done, ((number, name), result) in enumerate(zip(listed, results, strict=True), 1):
            if result is not None:
                wanted, hashes = members[name], result[0]
                if agree(wanted, hashes):
                    report.unchanged.append(number)
                else:
                    (report.changed if hashes else report.missing).append(number)
                    report.changed_files += [p for p in wanted if hashes.get(p) != wanted[p]]
            if self._progress:
                self._progress(done, len(listed))
        report.extra = sorted(n for name, n in pattern.existing().items() if name not in members)

    def _audit_one_file(self, place: OneFile) -> None:
        report, known = self._report, self.known
        wanted = known.members.get(place.name)
        if wanted is None:
            raise DamagedError(
                f"{report.checksum_file} lists {min(known.members)}, and not {place.name}. Give "
                "the copy and its checksum file their names back."
            )
        is_part = not all(map(self._is_wanted, known.origins))
        if is_part and self._find_iterations(place):
            return
        try:
            hashes = self._hashes_of(place, wanted)
        except AccessError:
            # The iteration list still tells what lies beside a bad sector, if it finds that.
            if self._failed is not None and not is_part:
                self._find_iterations(place)
            if not self.unread:
                raise
            report.changed_files = list(wanted)
            return
        report.changed_files = [path for path in wanted if hashes.get(path) != wanted[path]]
        if not report.changed_files:
            report.changed, report.missing, report.extra = [], [], []
            report.unchanged = sorted(known.origins) or _contents(place).numbers
        elif not is_part:
            self._find_iterations(place)

    def _hashes_of(self, place: OneFile, listed: Hashes) -> Hashes:
        statuses = (status_of(join(place.folder, path)) for path in listed)
        total, read = sum(status.st_size for status in statuses if status), 0

        def advance(count: int) -> None:
            nonlocal read
            read += count
            if self._progress:
                self._progress(-(-read >> 20), -(-total >> 20))

        return hashes_of(place.path, listed=listed, advance=advance)

    def _find_iterations(self, place: OneFile) -> bool:
        """Which of them have changed, as far as the iteration list tells. True if surely none."""
        report, origins, contents = self._report, self.known.origins, _contents(place)
        there = set(filter(self._is_wanted, contents.numbers))
        report.missing = sorted(filter(self._is_wanted, origins.keys() - there))
        report.extra = sorted(there - origins.keys()) if origins else []
        numbers = sorted(n for n in there if n in origins and origins[n].values)
        # Every iteration shows what lies outside them.
        if self.known.outside in ("", contents.outside_digest):
            pairs = zip(numbers, self._read(numbers, map(contents.read_back, numbers)), strict=True)
            report.unchanged = [n for n, found in pairs if found and found[1] == origins[n].values]
        report.changed = sorted(set(numbers).difference(report.unchanged))
        return not report.missing and len(report.unchanged) == len(there)


def _contents(place: OneFile) -> Contents:
    kind = COPY_FORMATS.get("." + place.name.rpartition(".")[2], "bp5")
    return Contents(place.path, Target(place, kind))
