"""What became of one iteration, and the errors that end a job."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import NamedTuple

from ..core.loader import Loader
from ..errors import AccessError, Error, VerificationError, WriteError
from ..index.run_dates import date_of
from ..problems import Problem, ProblemLog
from ..standard.root import Root
from .checksums import Checksums, Hashes, Origin
from .compare import Difference
from .draft import Draft


class Outcome(NamedTuple):
    number: int
    # False if the source could not be read; `problems` then says why.
    read: bool
    problems: list[Problem]
    differences: tuple[Difference, ...] = ()
    bytes_written: int = 0
    # Set in place of a problem if the file system failed, which says nothing about the source.
    failure: AccessError | None = None
    origin: Origin | None = None
    # Of its file in the copy, if it has one of its own.
    hashes: Hashes | None = None
    # Whether the copy's bytes differ from its checksums. None if it has none.
    copy_has_changed: bool | None = None


def date_seconds(root: Root) -> int:
    """As an `Origin` has it. A date without a zone must mean the same on every machine."""
    date = date_of(root)
    return int(date.replace(tzinfo=date.tzinfo or UTC).timestamp()) if date else 0


def origin_of(loader: Loader, draft: Draft) -> Origin:
    date = date_seconds(loader.content().root)
    return Origin(loader.reference.revision, date, is_marked=draft.is_marked)


def checksums_of(outcomes: Iterable[Outcome]) -> Checksums:
    outcomes = list(outcomes)
    hashes = {path: digest for one in outcomes for path, digest in (one.hashes or {}).items()}
    return Checksums(hashes, {one.number: one.origin for one in outcomes if one.origin})


def problems_of(draft: Draft, log: ProblemLog | None = None) -> list[Problem]:
    at = (draft.number,)
    changed = [Problem("changed", message, at) for message in draft.changed]
    dropped = [Problem("dropped", message, at) for message in draft.dropped]
    return (log.problems() if log else []) + changed + dropped


def not_read(number: int, error: Error) -> Outcome:
    if isinstance(error, AccessError):
        return Outcome(number, False, [], failure=error)
    return Outcome(number, False, [Problem("unreadable", str(error), (number,))])


def not_arrived(what: str, destination: str, found: Sequence[Difference]) -> VerificationError:
    texts = "; ".join(difference.text for difference in found)
    return VerificationError(
        f"{what} did not arrive whole in {destination}, and was not kept: {texts}. Check the disk "
        "and its free space, then run again with --resume (resume=True)."
    )


def write_error(destination: str, error: Exception) -> WriteError:
    plain = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # ADIOS2 colours its messages
    cause = getattr(error, "strerror", None) or " ".join(plain.split())
    return WriteError(
        f"{destination} cannot be written: {cause}. Nothing half-written has the copy's name. "
        "Check the free space, the quota, the permissions and the path, then run again with "
        "--resume (resume=True)."
    )
