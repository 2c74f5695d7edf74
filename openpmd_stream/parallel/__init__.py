"""A bounded, ordered map over a process pool, an executor or Dask."""

from .ordered import Workers, ordered_map

__all__ = ["Workers", "ordered_map"]
