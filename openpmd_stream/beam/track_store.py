"""Tracks that arrive turn by turn and are analysed particle by particle, in bounded memory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Self

import numpy as np

from ..errors import WriteError
from ..sizes import format_size
from .bunch import Place, Stack
from .normal_modes import SAMPLED_TURNS

_COORDINATES = 6
_TURN_BYTES = 8 * _COORDINATES
# The particles whose tracks lie together in the file. That makes writes of about 100 kB. With a
# power of two, a particle's turns would all compete for one place in the processor's cache.
_IN_A_BLOCK = 2056


class TrackStore(Stack):
    """Keeps the first `particles` columns of each turn, in a file if they are more than `most`.

    The file has no name, so it goes with the process however that ends. As a `Stack`, this has the
    first turns of the `sampled` columns. Close it.
    """

    def __init__(
        self, label: str, turns: int, particles: int, most: int, sampled: np.ndarray
    ) -> None:
        super().__init__(min(turns, SAMPLED_TURNS), (_COORDINATES, len(sampled)))
        self._label, self._turns, self._particles, self._sampled = label, turns, particles, sampled
        self._size = _TURN_BYTES * turns * particles
        self._file: IO[bytes] | None = None
        self._width = particles if particles <= most else min(most, _IN_A_BLOCK)
        if particles > most:
            with self._explained():
                free = shutil.disk_usage(tempfile.gettempdir()).free
                if free < self._size:
                    raise OSError(f"{tempfile.gettempdir()} has only {format_size(free)} free")
                self._file = tempfile.TemporaryFile(buffering=0, prefix="openpmd-stream-")  # noqa: SIM115
        # One block, by turn, coordinate and particle.
        self._block = np.empty(turns * _COORDINATES * self._width)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WriteError(
                f"{self._label}: the tracks need {format_size(self._size)} in the temporary "
                f"folder, which cannot hold them ({error}). Set TMPDIR to a folder with room, "
                "raise max_memory to that size, or choose fewer particles with ids= or where=."
            ) from error

    def _blocks(self) -> Iterator[tuple[int, int]]:
        """The first particle of each, and how many it has."""
        for first in range(0, self._particles, self._width):
            yield first, min(self._width, self._particles - first)

    def add(self, number: int, values: np.ndarray, place: Place) -> Self:
        turn = len(self._places)
        if turn < len(self._values):
            self._values[turn] = values[:, self._sampled]
        if self._file is None:
            self._block.reshape(self._turns, _COORDINATES, -1)[turn] = values[:, : self._particles]
        else:
            with self._explained():
                for first, count in self._blocks():
                    data = np.ascontiguousarray(values[:, first : first + count]).data.cast("B")
                    self._file.seek(_TURN_BYTES * (first * self._turns + turn * count))
                    while data:
                        data = data[self._file.write(data) :]
        self._places[number] = place
        return self

    def tracks(self, at_once: int) -> Iterator[np.ndarray]:
        """Some particles at a time, by turn, coordinate and particle. Copy what you keep."""
        turns = len(self._places)
        for first, count in self._blocks():
            block = self._block[: turns * _COORDINATES * count]
            if self._file is not None:
                with self._explained():
                    self._file.seek(_TURN_BYTES * first * self._turns)
                    room = block.data.cast("B")
                    while room:
                        if not (size := self._file.readinto(room)):  # type: ignore[attr-defined]
                            raise OSError("its file was cut short")
                        room = room[size:]
            values = block.reshape(turns, _COORDINATES, count)
            for at in range(0, count, at_once):
                yield values[:, :, at : at + at_once]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
