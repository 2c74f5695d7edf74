"""The caller's choice of who runs the tasks."""

from typing import Any, NamedTuple

from ..errors import ArgumentError


class Workers(NamedTuple):
    """Who does the work: this many processes of our own, or the caller's executor."""

    number: int = 1
    executor: Any = None

    @property
    def inline(self) -> bool:
        return self.executor is None and self.number == 1

    def checked(self) -> "Workers":
        if not isinstance(self.number, int) or self.number < 1:
            raise ArgumentError(f"workers must be a whole number from 1 up, not {self.number!r}.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ArgumentError(
                f"executor must be a concurrent.futures executor or a Dask client, not "
                f"{self.executor!r}."
            )
        return self
