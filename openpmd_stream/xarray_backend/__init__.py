"""The xarray engine "openpmd". xarray imports every engine at start-up, so this file is light.

It turns a `View` into datasets and trees. It may import beam and the packages below that.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import xarray
from xarray.backends import BackendEntrypoint

from ..errors import ArgumentError
from ..storage.formats import FOLDER_SUFFIXES

if TYPE_CHECKING:
    from ..core.view import View


class OpenPMDBackend(BackendEntrypoint):
    """Opens an openPMD series lazily. docs/xarray.md describes the mapping and the options."""

    description = "Open openPMD series (ADIOS2 BP5 and BP4, HDF5, JSON) in bounded memory"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "mask_and_scale")

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        text = os.fsdecode(filename_or_obj)
        if "://" in text:  # without the rest of a chain of URLs, or a query
            text = re.split(r"::|\?", text)[0]
        name = os.path.basename(text.rstrip("/"))
        # Other engines may want an HDF5 or JSON file, so only a pattern claims those.
        return name.endswith((*FOLDER_SUFFIXES, ".pmd")) or bool(re.search(r"%\d*T|%0\d+d", name))

    # xarray inspects this signature, so it names each of xarray's decoders.
    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        iteration: int | None = None,
        iterations: Iterable[int] | slice | None = None,
        mask_and_scale: bool | Mapping[str, bool] = True,
        max_memory: int | str = "2 GB",
        coordinates: str = "values",
        convention: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        index_cache: bool = True,
        decode_times: Any = None,
        decode_timedelta: Any = None,
        decode_coords: Any = None,
        concat_characters: Any = None,
        use_cftime: Any = None,
    ) -> xarray.Dataset:
        from .options import OpenOptions
        from .tree import open_leaf

        request = OpenOptions.of(
            drop_variables, iteration, iterations, mask_and_scale, max_memory, coordinates,
            convention, decode_coords=decode_coords, decode_timedelta=decode_timedelta,
            use_cftime=use_cftime,
        )  # fmt: skip
        return open_leaf(_view(filename_or_obj, storage_options, index_cache), group, request)

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        iteration: int | None = None,
        iterations: Iterable[int] | slice | None = None,
        mask_and_scale: bool | Mapping[str, bool] = True,
        max_memory: int | str = "2 GB",
        coordinates: str = "values",
        convention: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        index_cache: bool = True,
        **decoders: Any,
    ) -> dict[str, xarray.Dataset]:
        from .options import OpenOptions
        from .tree import open_groups

        request = OpenOptions.of(
            drop_variables, iteration, iterations, mask_and_scale, max_memory, coordinates,
            convention, **decoders,
        )  # fmt: skip
        return open_groups(_view(filename_or_obj, storage_options, index_cache), group, request)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xarray.DataTree:
        groups = self.open_groups_as_dict(filename_or_obj, **options)
        tree = xarray.DataTree.from_dict(groups)
        for path, dataset in groups.items():
            tree[path].set_close(dataset.close)
        return tree


def _view(source: Any, storage_options: Mapping[str, Any] | None, index_cache: bool) -> "View":
    from ..core.view import given_view, open_view

    view = given_view(source)
    if view is None:
        return open_view(source, index_cache=index_cache, storage_options=storage_options)
    if storage_options is not None or not index_cache:
        raise ArgumentError(
            f"{view.path} is open already, so storage_options and index_cache cannot apply. "
            "Pass them to ops.open."
        )
    return view
