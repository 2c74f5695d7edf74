"""Writing Parquet with pyarrow: row groups of one size, our metadata, and the table of `stats`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ..errors import ArgumentError, DestinationError, MissingPackageError
from ..sources.paths import is_regular
from ..text import one_line
from .columns import Batch
from .destination import appearing_whole, checked_path
from .result import RECORD_NAME, new_record

if TYPE_CHECKING:
    import pandas

# A reader skips whole row groups, and the writer holds one in memory.
_BYTES_IN_ROW_GROUP = 16 << 20


def require_pyarrow(path: str) -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise MissingPackageError(
            f"{path}: writing Parquet needs pyarrow. Install it with `pip install pyarrow`."
        ) from error


class ParquetFile:
    """The first table that is written sets the columns."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._writer: Any = None

    def write(self, arrays: Mapping[str, Any]) -> None:
        """One row group, from pyarrow's arrays."""
        import pyarrow
        import pyarrow.parquet

        table = pyarrow.table(dict(arrays))
        if self._writer is None:
            self._writer = pyarrow.parquet.ParquetWriter(
                self._file,
                table.schema,
                compression="zstd",
                use_dictionary=False,  # coordinates do not repeat, and trying takes time
                store_schema=False,  # readers would prefer it to the metadata that comes last
            )
        self._writer.write_table(table)

    def finish(self, record: Mapping[str, Any]) -> None:
        # pandas makes the second into the table's `attrs`.
        text = json.dumps(record)
        self._writer.add_key_value_metadata({RECORD_NAME: text, "PANDAS_ATTRS": text})
        self._writer.close()

    def abandon(self) -> None:
        """Left open, the writer would try to finish its file when it is destroyed."""
        if self._writer is not None:
            with suppress(Exception):
                self._writer.close()
            self._writer.is_open = False


@contextmanager
def parquet_file(path: str) -> Iterator[ParquetFile]:
    with open(path, "wb") as file:
        output = ParquetFile(file)
        try:
            yield output
        except BaseException:
            output.abandon()
            raise


class RowGroups:
    """Gathers batches of any size into full row groups. A column that a batch lacks is null.

    The first batch sets the type of each column that it has, and `types` that of the others.
    """

    def __init__(self, output: ParquetFile, types: Mapping[str, type]) -> None:
        self._output, self._types = output, types
        self._capacity = max(1, _BYTES_IN_ROW_GROUP // (8 * len(types)))
        self._values: Batch = {}
        self._is_null = {name: np.empty(self._capacity, bool) for name in types}
        self._filled = 0

    def add(self, batch: Batch, label: str) -> None:
        if not self._values:
            self._allocate(batch)
        batch = {name: self._in_type(name, values, label) for name, values in batch.items()}
        count, done = len(batch["iteration"]), 0
        while done < count:
            if self._filled == self._capacity:
                self.flush()
            taken = min(count - done, self._capacity - self._filled)
            rows = slice(self._filled, self._filled + taken)
            for name, values in self._values.items():
                self._is_null[name][rows] = name not in batch
                values[rows] = batch[name][done : done + taken] if name in batch else 0
            self._filled, done = rows.stop, done + taken

    def flush(self) -> None:
        import pyarrow

        if not self._values:
            self._allocate({})
        arrays = {}
        for name, values in self._values.items():
            is_null = self._is_null[name][: self._filled]
            mask = is_null if is_null.any() else None
            arrays[name] = pyarrow.array(values[: self._filled], mask=mask)
        self._output.write(arrays)
        self._filled = 0

    def _allocate(self, first: Batch) -> None:
        for name, likely in self._types.items():
            dtype = first[name].dtype if name in first else likely
            self._values[name] = np.empty(self._capacity, dtype)

    def _in_type(self, name: str, values: np.ndarray, label: str) -> np.ndarray:
        dtype = self._values[name].dtype
        if values.dtype == dtype:
            return values
        with np.errstate(invalid="ignore"):
            cast = values.astype(dtype)
            is_exact = np.array_equal(cast, values) and (cast.astype(values.dtype) == values).all()
        if not is_exact:
            raise ArgumentError(
                f"{name} is {values.dtype} in {label}, and does not fit the {dtype} that it was "
                "before. Export those iterations on their own, or leave it out of the columns."
            )
        return cast


def write_summaries(table: "pandas.DataFrame", destination: str, facts: Mapping[str, Any]) -> None:
    """The table of `stats`, with `facts` as metadata. It replaces only another such table."""
    place = checked_path(destination)
    if is_regular(place) and not _holds_summaries(place):
        raise DestinationError(f"{place} exists, and is no table of `stats`. Choose another name.")
    arrays = {"iteration": _as_array(table.index.to_series())}
    for label, column in table.items():
        name = one_line(label)
        while name in arrays:
            name += "_attribute"
        arrays[name] = _as_array(column)
    with appearing_whole(place, True) as path, parquet_file(path) as output:
        output.write(arrays)
        output.finish(new_record(**facts))


def _holds_summaries(path: str) -> bool:
    import pyarrow.parquet

    with suppress(ValueError, LookupError, TypeError, OSError):
        metadata = pyarrow.parquet.read_metadata(path).metadata
        return "sources" in json.loads(metadata[RECORD_NAME.encode()])
    return False


def _as_array(column: "pandas.Series") -> Any:
    import pyarrow

    if column.dtype.kind == "f":  # NaN stays NaN, and Parquet has no long double
        return pyarrow.array(column.to_numpy(np.float64, na_value=np.nan))
    try:
        return pyarrow.array(column)
    except (pyarrow.ArrowException, UnicodeError, OverflowError):
        # An attribute may be complex, or change its type on the way.
        return pyarrow.array([one_line(value) for value in column], mask=column.isna().to_numpy())
