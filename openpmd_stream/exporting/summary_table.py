"""The table that `stats` makes, as a Parquet file."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas

from ..errors import DestinationError
from ..sources.paths import is_regular
from ..text import one_line
from .destination import appearing_whole, checked_path
from .parquet_file import parquet_file
from .result import RECORD_NAME, new_record


def write_summaries(table: pandas.DataFrame, destination: str, facts: Mapping[str, Any]) -> None:
    """It replaces an earlier table of `stats`, and no other file. `facts` join the metadata."""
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


def _as_array(column: pandas.Series) -> Any:
    import pyarrow

    if column.dtype.kind == "f":  # NaN stays NaN, and Parquet has no long double
        return pyarrow.array(column.to_numpy(np.float64, na_value=np.nan))
    try:
        return pyarrow.array(column)
    except (pyarrow.ArrowException, UnicodeError, OverflowError):
        # An attribute may be complex, or change its type on the way.
        return pyarrow.array([one_line(value) for value in column], mask=column.isna().to_numpy())
