"""Strings in md.0. Each has all of its bytes, after a length that is stored modulo 65536."""

import itertools
from typing import NamedTuple

from ..base import decode
from ..bp.step import ZEROED_SECTOR

_MODULUS = 1 << 16
# That other readers, and the data files, can be trusted with.
LONGEST_TEXT = _MODULUS - 1
# What follows the strings: two tagged offsets, and in a variable an empty list of dimensions.
_TRAILER_BYTES = (18, 22)
_MOST_PLACES_TRIED = 100_000


class Texts(NamedTuple):
    values: list[str]
    end: int


def read_texts(data: bytes, at: int, end: int, count: int) -> Texts:
    """`end` is that of the set of characteristics in which they lie."""
    places = [at]
    while len(places) <= count and places[-1] + 2 <= end:
        places.append(_shortest_end(data, places[-1]))
    is_whole = len(places) > count and places[-1] <= end
    if end - at > _MODULUS and not (is_whole and end - places[-1] in _TRAILER_BYTES):
        places = _search_places(data, at, end, count)
    elif not is_whole:
        raise ValueError("a string runs past its entry")
    stored = [data[start + 2 : stop] for start, stop in itertools.pairwise(places)]
    if any(ZEROED_SECTOR in text for text in stored):
        raise ValueError("a string has zeros")
    return Texts(list(map(decode, stored)), places[-1])


def _shortest_end(data: bytes, at: int) -> int:
    return at + 2 + int.from_bytes(data[at : at + 2], "little")


def _search_places(data: bytes, at: int, end: int, count: int) -> list[int]:
    """The one choice of lengths with which the last string ends where the trailer begins."""
    # For each string: where it may end, and where it may then have begun.
    levels: list[dict[int, list[int]]] = [{at: []}]
    tried = 0
    while len(levels) <= count and levels[-1] and tried < _MOST_PLACES_TRIED:
        level: dict[int, list[int]] = {}
        for start in levels[-1]:
            for stop in range(_shortest_end(data, start), end, _MODULUS):
                level.setdefault(stop, []).append(start)
                tried += 1
        levels.append(level)
    choices = [end - size for size in _TRAILER_BYTES if end - size in levels[-1]]
    places: list[int] = []
    while len(choices) == 1:
        places.append(choices[0])
        choices = levels.pop()[choices[0]]
    if len(places) != count + 1:
        raise ValueError("the lengths of its long strings cannot be told")
    return places[::-1]
