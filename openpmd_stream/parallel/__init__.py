"""A bounded, ordered map over a process pool, an executor or Dask.

It knows nothing of series. It may import errors, sizes and text.
"""

from .ordered import Workers, ordered_map

__all__ = ["Workers", "ordered_map"]
