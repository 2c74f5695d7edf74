"""A component as a Dask array."""

import uuid
from typing import Any

import numpy as np

from ..errors import MissingPackageError
from ..storage.base import Array
from ..storage.boxes import whole


class _Source:
    """What Dask needs of a component. It would take the method `chunks` for a chunk shape."""

    def __init__(self, component: Any) -> None:
        self._component = component
        self.shape, self.dtype, self.ndim = component.shape, component.dtype, component.ndim

    def __getitem__(self, key: Any) -> Any:
        return self._component[key]


def as_dask_array(component: Any, array: Array, chunks: Any, label: str) -> Any:
    """`array` is what stands behind `component`."""
    try:
        import dask.array
        from dask.array.core import normalize_chunks
    except ImportError as error:
        raise MissingPackageError(
            f"{label}: to_dask needs Dask. Install it with `pip install 'openpmd-stream[dask]'`."
        ) from error
    shape, dtype = array.shape, array.dtype
    if isinstance(chunks, str) and (dtype.hasobject or not all(shape)):
        chunks = -1  # Dask cannot work out a size for these
    # A compressed block is unpacked whole, so chunks should not cut through it.
    first = next(array.parts(whole(shape).ranges), None) if array.compressed else None
    packed = None if first is None else first.box.extent
    return dask.array.from_array(
        _Source(component),
        normalize_chunks(chunks, shape, dtype=dtype, previous_chunks=packed),
        # The same path may hold another run next time, and Dask computes one name only once.
        name=f"openpmd-{uuid.uuid4().hex}",
        fancy=False,
        meta=np.empty((0,) * len(shape), dtype),
    )
