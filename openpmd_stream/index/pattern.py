"""File name patterns such as "monitor_%06T.bp5", and the state file that a copy has beside it."""

import json
import math
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import AccessError, DamagedError
from ..sources.descriptors import folded
from ..sources.folders import source_at
from ..sources.paths import exists, join, names_in, split

_PLACEHOLDER = re.compile(r"%(\d*)T")


class Pattern(NamedTuple):
    folder: str
    prefix: str
    padding: int
    suffix: str

    @staticmethod
    def parse(path: str) -> "Pattern | None":
        folder, name = split(path)
        match = _PLACEHOLDER.search(name)
        if match is None:
            return None
        prefix, suffix = name[: match.start()], name[match.end() :]
        padding = int(match[1] or 0)
        return Pattern(folder, prefix, padding, suffix)

    @property
    def name(self) -> str:
        placeholder = f"%0{self.padding}T" if self.padding else "%T"
        return f"{self.prefix}{placeholder}{self.suffix}"

    @property
    def path(self) -> str:
        return join(self.folder, self.name)

    @property
    def state_path(self) -> str:
        """The hidden file in which `convert` notes what it made these files from."""
        return state_path_of(self.folder, self._replace(padding=0).name)

    def member_name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.padding}d}{self.suffix}"

    def member_path(self, number: int) -> str:
        return join(self.folder, self.member_name(number))

    def existing(self) -> dict[str, int]:
        """The names on disk that match with any padding: openpmd-api cannot read a mixture."""
        listed = set(names_in(self.folder))
        names = sorted(listed | self._spelled_otherwise(listed))
        numbered = zip(names, map(self._replace(padding=0).number_in, names), strict=True)
        return {name: number for name, number in numbered if number is not None}

    def _spelled_otherwise(self, listed: set[str]) -> set[str]:
        """Where case is ignored, "m_1.h5" is taken if "M_1.h5" is listed."""
        shape = re.compile(
            f"{re.escape(folded(self.prefix))}([0-9]+){re.escape(folded(self.suffix))}"
        )
        matches = filter(None, map(shape.fullmatch, map(folded, listed)))
        ours = {self.prefix + match[1] + self.suffix for match in matches}
        return {name for name in ours - listed if exists(join(self.folder, name))}

    def number_in(self, name: str) -> int | None:
        """A plain %T matches any padding. Numbers may outgrow a stated one."""
        if not (name.startswith(self.prefix) and name.endswith(self.suffix)):
            return None
        digits = name[len(self.prefix) : len(name) - len(self.suffix)]
        if not (digits.isascii() and digits.isdigit()) or int(digits) >= 2**64:
            return None
        number = int(digits)
        if self.padding and name != self.member_name(number):
            return None
        return number


def state_path_of(folder: str, name: str) -> str:
    import hashlib

    # Not the name itself: other readers take any name with a pattern's suffix for a member.
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    return join(folder, f".openpmd-stream-{digest[:8]}.state")


def read_fields(path: str) -> Any:
    """Raises ValueError unless the file is there and holds JSON."""
    file = source_at(path)
    try:
        return json.loads(file.read(0, file.size()))
    except DamagedError as error:
        raise ValueError(str(error)) from error


def recorded_circumference(state_path: str) -> float | None:
    """A copy of every 50th turn looks like a ring 50 times as long, so `convert` notes it."""
    with suppress(ValueError, LookupError, TypeError):
        length = float(read_fields(state_path)["circumference"])
        return length if 0 < length < math.inf else None
    return None


def recorded_source(path: str) -> str | None:
    """The series from which `convert` made the one at `path`, if it did."""
    pattern = Pattern.parse(path)
    state_path = pattern.state_path if pattern else state_path_of(*split(path))
    with suppress(ValueError, LookupError, TypeError, AccessError):
        source = read_fields(state_path)["source"] if exists(state_path) else None
        return source if isinstance(source, str) else None
    return None
