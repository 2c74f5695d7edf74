"""Long doubles, int8 and non-UTF-8 text, which BP holds but adios2's bindings cannot pass.

These are common: a mesh's `position` set from Python is a long double. Each is written as a value
of the same size that the bindings do take, and then put right in the metadata on disk.
openpmd-api is no way round, since it cannot write foreign groups.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ...standard.repairs import is_utf8
from ...storage.base import encode

_BP5_FILES = ("md.0", "mmd.0")


class Placeholders:
    def __init__(self) -> None:
        self._long_doubles: set[tuple[bytes, bool]] = set()
        self._small_integers: list[bytes] = []
        self._texts: list[tuple[bytes, list[tuple[bytes, bytes]]]] = []

    def for_numbers(self, name: str, values: np.ndarray, is_variable: bool) -> np.ndarray:
        if values.dtype == np.int8 and not values.ndim and not is_variable:
            self._small_integers.append(encode(name))  # they would become letters
        if values.dtype.char != "g":
            return values
        if values.itemsize == 8:  # on this machine it is a double
            return values.view(np.float64)
        self._long_doubles.add((encode(name), is_variable))
        return values.view(np.complex128)

    def for_text(self, name: str, value: str | list[str]) -> str | list[str]:
        texts = [value] if isinstance(value, str) else value
        if all(map(is_utf8, texts)):
            return value
        plain = [text.encode("utf-8", "replace") for text in texts]
        self._texts.append((encode(name), list(zip(plain, map(encode, texts), strict=True))))
        return plain[0].decode() if isinstance(value, str) else [text.decode() for text in plain]

    def _are_needed(self) -> bool:
        return bool(self._long_doubles or self._small_integers or self._texts)

    def restore(self, path: str, kind: str, starts: tuple[int, int] = (0, 0)) -> None:
        """In md.0 and mmd.0, from these offsets on."""
        if not self._are_needed():
            return
        names = _BP5_FILES if kind == "bp5" else ("md.0",)
        with ExitStack() as stack:
            files = [stack.enter_context(Path(path, name).open("r+b")) for name in names]
            for file, start in zip(files, starts, strict=False):
                file.seek(start)
            contents = [bytearray(file.read()) for file in files]
            (self._restore_bp5 if kind == "bp5" else self._restore_bp4)(*contents)
            for file, start, content in zip(files, starts, contents, strict=False):
                file.seek(start)
                file.write(content)

    @contextmanager
    def restored_in_step(self, path: str) -> Iterator[None]:
        """Around the end of one step of an open BP5 series."""
        if not self._are_needed():
            yield
            return
        metadata, formats = (Path(path, name).stat().st_size for name in _BP5_FILES)
        yield
        self.restore(path, "bp5", (metadata, formats))
        # A new variable brings a new description of all of them.
        self._long_doubles = {
            (name, True) for name, is_variable in self._long_doubles if is_variable
        }
        self._small_integers, self._texts = [], []

    def _restore_bp5(self, metadata: bytearray, formats: bytearray) -> None:
        variables = _names_after(rb"BPG_16_13_", formats)
        # An attribute's type is the byte before its name: "0" plus its code, and 18 for a list.
        complex_numbers = _names_after(rb"[=O]", metadata)
        letters, strings = _names_after(rb"\?", metadata), _names_after(rb"[>P]", metadata)
        for name, is_variable in self._long_doubles:
            if is_variable:
                for at in variables.get(name, []):
                    formats[at - 3 : at] = b"11_"
                continue
            for at in complex_numbers.get(name, []):
                metadata[at - 1] -= 2  # from the code 13 to 11
        for name in self._small_integers:
            metadata[letters[name][0] - 1] = ord("1")
        for name, texts in self._texts:
            # The name is padded to 8 bytes, and a pointer to each text comes before the texts.
            at = strings[name][0] + len(name) + 1 + 8 * len(texts)
            for plain, real in texts:
                at = _swap(metadata, plain + b"\0", real + b"\0", at)

    def _restore_bp4(self, metadata: bytearray) -> None:
        # By name, where its first entry goes on. A name follows two zeros and its length.
        entries: dict[bytes, int] = {}
        wanted = {name for name, _ in (*self._long_doubles, *self._texts)}
        wanted.update(self._small_integers)
        lengths = set(map(len, wanted))
        for match in re.finditer(rb"(?s)(?<=\0\0..)/", metadata):
            start = match.start()
            length = int.from_bytes(metadata[start - 2 : start], "little")
            name = bytes(metadata[start : start + length]) if length in lengths else b""
            if name in wanted:
                entries.setdefault(name, start + length)
        for name, _ in self._long_doubles:
            metadata[entries[name] + 2] = 7
        for name in self._small_integers:
            metadata[entries[name] + 2] = 0
        for name, texts in self._texts:
            at = entries[name]
            for plain, real in texts:
                at = _swap(metadata, _counted(plain), _counted(real), at)


def _names_after(tag: bytes, content: bytearray) -> dict[bytes, list[int]]:
    """Where each path begins that follows the pattern `tag`. One pass serves all names."""
    found: dict[bytes, list[int]] = {}
    for match in re.finditer(tag + rb"(?=(/[^\0]*)\0)", content):
        found.setdefault(bytes(match[1]), []).append(match.end())
    return found


def _counted(text: bytes) -> bytes:
    return len(text).to_bytes(2, "little") + text


def _swap(content: bytearray, old: bytes, new: bytes, start: int = 0) -> int:
    at = content.index(old, start)
    content[at : at + len(old)] = new
    return at + len(old)
