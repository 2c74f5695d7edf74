"""`open`, and the `Series` that it returns: a thin face over a `View`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .core import summary
from .core.iteration import Iteration
from .core.node import Attrs
from .core.view import Face, open_view
from .errors import Error
from .index.locate import PathLike
from .parallel import Workers
from .problems import Problem
from .reduce.engine import map_iterations
from .text import one_line

if TYPE_CHECKING:
    import pandas
    import xarray

Result = TypeVar("Result")


def open(path: PathLike, *, strict: bool = False) -> "Series":
    """Open a series for reading. It is never changed or locked.

    `path` is a file, a BP folder, a pattern such as "monitor_%T.h5", or a folder with one series.
    With `strict`, anything that would join `problems` raises instead.
    """
    return Series(open_view(path, strict=strict))


class Series(Face):
    """Iterations by number. Iterating yields those that can be read, in ascending order."""

    @property
    def path(self) -> str:
        return self._view.path

    @property
    def format(self) -> str:
        """One of "bp5", "bp4", "hdf5", "json" and "toml", as the bytes say."""
        return self._view.catalog.format

    @property
    def encoding(self) -> str:
        """One of "file", "group" and "variable"."""
        return self._view.catalog.encoding

    @property
    def attrs(self) -> Attrs:
        """The root attributes as stored; in a file-based series, those of its first file."""
        return self._view.attrs

    @property
    def indices(self) -> list[int]:
        """The numbers of the iterations that can be read, ascending."""
        return self._view.indices

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired, and why. Reading further iterations may add to it."""
        return self._view.find_problems()

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Iteration]:
        return iter(self._view)

    def __reversed__(self) -> Iterator[Iteration]:
        return reversed(self._view)

    def __contains__(self, number: object) -> bool:
        return number in self._view

    def __getitem__(self, number: int) -> Iteration:
        return self._view[number]

    def at(self, position: int) -> Iteration:
        """The iteration at a position in `indices`; negative ones count from the end."""
        return self._view.at(position)

    def select(
        self,
        *,
        start: int | None = None,
        stop: int | None = None,
        every: int = 1,
        indices: Iterable[int] | None = None,
    ) -> "Series":
        """A lazy view with the same interface.

        It keeps the iteration numbers from `start` up to but not including `stop`, of those the
        ones in `indices`, and of those every `every`th output, beginning with the first.
        """
        return Series(self._view.select(start=start, stop=stop, every=every, indices=indices))

    def refresh(self) -> list[int]:
        """Pick up what a running writer has finished since. Returns the new iteration numbers."""
        return self._view.refresh()

    def map(
        self, function: Callable[[Iteration], Result], *, workers: int = 1, executor: Any = None
    ) -> list[Result]:
        """`function` of each iteration, in order.

        It runs in `workers` processes, or on a `concurrent.futures` executor or Dask client.
        """
        return list(map_iterations(self._view, function, Workers(workers, executor)))

    def table(self, path: str = "", columns: Sequence[str] | None = None) -> "pandas.DataFrame":
        """The scalar attributes of the node at `path`, by iteration number. No array is read.

        It also has each iteration's `time`, a species' particle `count`, and in a ring the `turn`.
        """
        from .reduce.tables import attribute_table

        return attribute_table(self._view, path, columns)

    def to_xarray(self, group: str | None = None, **options: Any) -> "xarray.Dataset":
        """One species or mesh as a lazy Dataset. Takes the options of `xarray.open_dataset`."""
        from .xarray_backend import from_view

        return from_view(self._view, group, **options)

    def close(self) -> None:
        """Close the open files. Anything that is read afterwards opens what it needs again."""
        self._view.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        with suppress(Error):
            return summary.as_text(self._view)
        return f"<Series {one_line(self.path)}: unreadable>"

    def _repr_html_(self) -> str | None:
        with suppress(Error):
            return summary.as_html(self._view)
        return None
