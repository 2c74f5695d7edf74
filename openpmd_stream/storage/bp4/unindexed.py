"""Steps without arrays, which BP4 leaves out of its index.

Their attributes still reach the data files, after the last process group and without a header.
Reading them names the lost outputs, and keeps later steps' attributes from going stale.
"""

import struct
from collections.abc import Iterator

import numpy as np

from ...sources.source import Source, Window
from ..base import Attributes, Tree, Value, decode
from ..long_double import read_long_doubles
from .entries import DTYPES, LONG_DOUBLE, STRING, STRINGS

_COUNTS_BYTES = 24


def _group_header(data: Source, at: int) -> tuple[int, int] | None:
    """The step number and the end of the process group at `at`, if there is one."""
    window = Window(data, 0, data.size(), ahead=128)
    if at + 4 > window.size or window.read(at, 4) != b"[PGI":
        return None
    size, _, name_size = struct.unpack("<QcH", window.read(at + 4, 11))
    label_at = at + 15 + name_size + 4
    (label_size,) = struct.unpack("<H", window.read(label_at, 2))
    return struct.unpack("<I", window.read(label_at + 2 + label_size, 4))[0], at + 4 + size


def attribute_sets(data: Source, at: int, step: int) -> Iterator[tuple[int, Tree]]:
    """Each set of attributes from `at` on, until a later step's process group comes."""
    while at < data.size():
        group = _group_header(data, at)
        if group is None:
            tree, end = read_attribute_set(data, at)
            yield at, tree
        else:
            group_step, end = group
            if group_step != step:
                return
        at = end


def read_attribute_set(data: Source, at: int) -> tuple[Tree, int]:
    """The attributes at `at`, and where they end."""
    window = Window(data, 0, data.size(), ahead=16 << 10)
    lead = window.read(at, min(_COUNTS_BYTES + 4, window.size - at))
    at += min(lead.index(mark) for mark in (b"[AMD", b"PGI]") if mark in lead)
    nodes: dict[str, dict[str, Value]] = {}
    while window.read(at, 4) == b"[AMD":
        (length,) = struct.unpack("<I", window.read(at + 4, 4))
        entry = window.read(at + 4, length)
        if not entry.endswith(b"AMD]"):
            raise ValueError("an attribute has no end mark")
        name_end = 10 + struct.unpack_from("<H", entry, 8)[0]
        node, _, key = decode(entry[10:name_end]).rpartition("/")
        code, body = entry[name_end + 3], entry[name_end + 4 : -4]
        nodes.setdefault(node, {})[key] = _value(data.path, code, body)
        at += 4 + len(entry)
    if window.read(at, 4) != b"PGI]":
        raise ValueError("a set of attributes has no end mark")
    attrs: dict[str, Attributes] = dict(nodes)
    return Tree(attrs, {}), at + 4


def _value(path: str, code: int, body: bytes) -> Value:
    if code == STRING:
        return decode(body[4:])
    if code == STRINGS:
        texts, at = [], 4
        while at < len(body):
            start, at = at + 4, at + 4 + struct.unpack_from("<I", body, at)[0]
            texts.append(decode(body[start:at].removesuffix(b"\0")))
        return texts
    if code == LONG_DOUBLE:
        values = read_long_doubles(path, body[4:])
    else:
        values = np.frombuffer(body[4:], DTYPES[code])
    return values[0] if len(values) == 1 else values
