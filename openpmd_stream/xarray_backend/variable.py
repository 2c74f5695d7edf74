"""A variable whose Dask tasks cannot be mistaken for those of another."""

import uuid
from typing import Any

import xarray

_NAMED_BY_ARGUMENTS = "open_dataset-"


class LazyVariable(xarray.Variable):
    """xarray names tasks after the arguments of `open_dataset`, and a backend has no say in that.

    The same arguments can mean another run, another working folder or, in `open_groups`, another
    species. Dask would then compute one of the two, and give its values for both.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **named: Any) -> Any:
        options = dict(named.get("from_array_kwargs") or {})
        if str(options.get("name")).startswith(_NAMED_BY_ARGUMENTS):
            options["name"] += uuid.uuid4().hex
        named["from_array_kwargs"] = options
        chunked = super().chunk(*arguments, **named)
        return xarray.Variable(chunked.dims, chunked.data, chunked.attrs, chunked.encoding)
