"""The table that `stats` makes, as a Parquet file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas

from ..text import one_line
from .destination import appearing_whole, checked_path
from .parquet_file import parquet_file
from .result import new_record


def write_summaries(table: pandas.DataFrame, destination: str, facts: Mapping[str, Any]) -> None:
    """It replaces an earlier file, as `stats` does in every format. `facts` join the metadata."""
    arrays = {"iteration": _as_array(table.index.to_series())}
    for label, column in table.items():
        name = one_line(label)
        while name in arrays:
            name += "_attribute"
        arrays[name] = _as_array(column)
    with appearing_whole(checked_path(destination), True) as path, parquet_file(path) as output:
        output.write(arrays)
        output.finish(new_record(**facts))


def _as_array(column: pandas.Series) -> Any:
    import pyarrow

    if column.dtype.kind == "f":  # NaN stays NaN, and Parquet has no long double
        return pyarrow.array(column.to_numpy(np.float64, na_value=np.nan))
    try:
        return pyarrow.array(column)
    except (pyarrow.ArrowException, UnicodeError, OverflowError):
        # An attribute may be complex, or change its type on the way.
        return pyarrow.array([one_line(value) for value in column], mask=column.isna().to_numpy())
