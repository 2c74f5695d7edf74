"""Iterations that a failing file system has kept from being copied."""

from ..errors import AccessError
from ..problems import name_iterations

# A bad sector should not keep the rest from being copied, but a dead server ends the job.
_MOST_FAILURES = 20


class FailedReads:
    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._errors: dict[int, AccessError] = {}

    def note(self, number: int, error: AccessError) -> None:
        self._errors[number] = error
        if len(self._errors) >= _MOST_FAILURES:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if not self._errors:
            return
        numbers = sorted(self._errors)
        first = self._errors[numbers[0]]
        raise AccessError(
            f"{first} This kept {name_iterations(numbers)} from being copied to "
            f"{self._destination}; --resume (resume=True) adds the rest.",
            first.errno,
            first.filename,
        ) from first
