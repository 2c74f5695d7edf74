"""Check a copy against its own checksums, without its source."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

from ..errors import ArgumentError, DamagedError, NotFoundError, VerificationError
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
    agree,
    checksum_name,
    hashes_of,
    patterns_named_by,
)
from .options import OneFile, Place, Target, hidden_path
from .sinks.contents import Contents
from .stored import StoredFile, checksums_of_each

_FOLDERS_DOWN = 3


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
        count = len(self.unchanged)
        if self.intact:
            which = "The one iteration" if count == 1 else f"All {count} iterations"
            state = "is as it was" if count == 1 else "are as they were"
            return one_line(f"{which} in {self.copy} {state} written.")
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
        return "\n".join(map(one_line, lines))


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
    report = check_copy(_place_of(absolute(copy, storage_options)), helpers, progress)
    if not report.intact:
        error = VerificationError(str(report))
        error.report = report
        raise error
    return report


def check_copy(
    place: Place,
    workers: Workers,
    progress: Progress | None,
    is_wanted: Callable[[int], bool] = lambda _: True,
) -> Audit:
    """As far as the checksums allow, it reads only the iterations that are wanted."""
    started = time.monotonic()
    known = ChecksumFiles(place, None, "").read()  # with what a killed job has only noted
    report = Audit(str(place.path), str(join(place.folder, checksum_name(place))))
    if not known.members:
        raise _no_checksums(place, report.checksum_file)
    if isinstance(place, Pattern):
        _audit_files(report, place, known, is_wanted, workers, progress)
    else:
        try:
            _audit_one_file(report, place, known, is_wanted, workers, progress)
        finally:
            release(place.path)
    report.seconds = time.monotonic() - started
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


def _audit_files(
    report: Audit,
    pattern: Pattern,
    known: Checksums,
    is_wanted: Callable[[int], bool],
    workers: Workers,
    progress: Progress | None,
) -> None:
    any_padding = pattern._replace(padding=0)
    numbered = ((any_padding.number_in(name), name) for name in known.members)
    listed = sorted((number, name) for number, name in numbered if number is not None)
    if len(listed) < len(known.members):
        raise DamagedError(
            f"{report.checksum_file} lists other files than those of {pattern.name}. Restore it "
            "from a backup."
        )
    listed = [(number, name) for number, name in listed if is_wanted(number)]
    files = [StoredFile(join(pattern.folder, name), (*known.members[name],)) for _, name in listed]
    with closing(checksums_of_each(files, workers)) as results:
        for done, ((number, name), (hashes, _)) in enumerate(zip(listed, results, strict=True), 1):
            wanted = known.members[name]
            if agree(wanted, hashes):
                report.unchanged.append(number)
            else:
                (report.changed if hashes else report.missing).append(number)
                report.changed_files += [p for p in wanted if hashes.get(p) != wanted[p]]
            if progress:
                progress(done, len(listed))
    report.extra = sorted(n for name, n in pattern.existing().items() if name not in known.members)


def _audit_one_file(
    report: Audit,
    place: OneFile,
    known: Checksums,
    is_wanted: Callable[[int], bool],
    workers: Workers,
    progress: Progress | None,
) -> None:
    wanted = known.members.get(place.name)
    if wanted is None:
        raise DamagedError(
            f"{report.checksum_file} lists {min(known.members)}, and not {place.name}. Give the "
            "copy and its checksum file their names back."
        )
    is_part = not all(map(is_wanted, known.origins))
    if is_part and _find_iterations(report, place, known, is_wanted, workers):
        return
    statuses = (status_of(join(place.folder, path)) for path in wanted)
    total, read = sum(status.st_size for status in statuses if status), 0

    def advance(count: int) -> None:
        nonlocal read
        read += count
        if progress:
            progress(-(-read >> 20), -(-total >> 20))

    hashes = hashes_of(place.path, listed=wanted, advance=advance)
    report.changed_files = [path for path in wanted if hashes.get(path) != wanted[path]]
    if not report.changed_files:
        report.changed, report.missing, report.extra = [], [], []
        report.unchanged = sorted(known.origins) or _contents(place).numbers
    elif not is_part:
        _find_iterations(report, place, known, is_wanted, workers)


def _contents(place: OneFile) -> Contents:
    kind = COPY_FORMATS.get("." + place.name.rpartition(".")[2], "bp5")
    return Contents(place.path, Target(place, kind))


def _find_iterations(
    report: Audit,
    place: OneFile,
    known: Checksums,
    is_wanted: Callable[[int], bool],
    workers: Workers,
) -> bool:
    """Which of them have changed, as far as the iteration list can tell. True if surely none."""
    contents = _contents(place)
    there = set(filter(is_wanted, contents.numbers))
    report.missing = sorted(filter(is_wanted, known.origins.keys() - there))
    report.extra = sorted(there - known.origins.keys()) if known.origins else []
    numbers = sorted(n for n in there if n in known.origins and known.origins[n].values)
    # Every iteration shows what lies outside them.
    if known.outside in ("", contents.outside_digest):
        with closing(checksums_of_each(map(contents.read_back, numbers), workers)) as results:
            pairs = zip(numbers, results, strict=True)
            report.unchanged = [n for n, (_, values) in pairs if values == known.origins[n].values]
    report.changed = sorted(set(numbers).difference(report.unchanged))
    return not report.missing and len(report.unchanged) == len(there)
