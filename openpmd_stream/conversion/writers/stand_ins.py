"""Long doubles, int8 and non-UTF-8 text, which BP holds but adios2's bindings cannot pass.

These are common: a mesh's `position` set from Python is a long double. Each is written as a value
of the same size that the bindings do take, and then put right in the closed file's metadata.
"""

from pathlib import Path

import numpy as np

from ...standard.repairs import is_utf8
from ...storage.base import encode


class StandIns:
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

    def restore(self, path: str, kind: str) -> None:
        if not (self._long_doubles or self._small_integers or self._texts):
            return
        names = ("md.0", "mmd.0") if kind == "bp5" else ("md.0",)
        files = [bytearray(Path(path, name).read_bytes()) for name in names]
        (self._restore_bp5 if kind == "bp5" else self._restore_bp4)(*files)
        for name, content in zip(names, files, strict=True):
            Path(path, name).write_bytes(content)

    def _restore_bp5(self, metadata: bytearray, formats: bytearray) -> None:
        for name, is_variable in self._long_doubles:
            if is_variable:
                _swap(formats, b"BPG_16_13_%s\0" % name, b"BPG_16_11_%s\0" % name)
                continue
            for flag in 0, 18:  # a scalar or a list; the type is the name's first byte
                old, new = (b"%c%s\0" % (ord("0") + code + flag, name) for code in (13, 11))
                metadata[:] = metadata.replace(old, new)
        for name in self._small_integers:
            _swap(metadata, b"?%s\0" % name, b"1%s\0" % name)
        for name, texts in self._texts:
            tag = next(t for t in (b">", b"P") if t + name + b"\0" in metadata)
            # The name is padded to 8 bytes, and a pointer to each text comes before the texts.
            at = metadata.index(tag + name + b"\0") + len(name) + 2 + 8 * len(texts)
            for plain, real in texts:
                at = _swap(metadata, plain + b"\0", real + b"\0", at)

    def _restore_bp4(self, metadata: bytearray) -> None:
        def entry(name: bytes) -> int:
            return metadata.index(b"\0\0" + _counted(name)) + 4 + len(name)

        for name, _ in self._long_doubles:
            metadata[entry(name) + 2] = 7
        for name in self._small_integers:
            metadata[entry(name) + 2] = 0
        for name, texts in self._texts:
            at = entry(name)
            for plain, real in texts:
                at = _swap(metadata, _counted(plain), _counted(real), at)


def _counted(text: bytes) -> bytes:
    return len(text).to_bytes(2, "little") + text


def _swap(content: bytearray, old: bytes, new: bytes, start: int = 0) -> int:
    at = content.index(old, start)
    content[at : at + len(old)] = new
    return at + len(old)
