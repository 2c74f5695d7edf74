"""A bounded, ordered map over a process pool, an executor or Dask; and the helper threads.

It knows nothing of series. It may import errors, sizes and text.
"""

from .ordered import ordered_map
from .workers import Progress, Workers

__all__ = ["Progress", "Workers", "ordered_map"]
