"""Where a dataset's chunks lie. h5py has these calls only if the HDF5 it was built on has them."""

from typing import Any


def stored_chunks(dataset: Any) -> list[Any] | None:
    """h5py's `StoreInfo` for each chunk that was written. None before HDF5 1.10.5."""
    chunks: list[Any] = []
    if hasattr(dataset, "chunk_iter"):  # from 1.10.10 and 1.12.3 on
        dataset.chunk_iter(chunks.append)
        return chunks
    count = count_chunks(dataset)
    # Each of these calls goes through the chunks before it.
    return None if count is None else [dataset.get_chunk_info(k) for k in range(count)]


def count_chunks(dataset: Any) -> int | None:
    """How many were written. None before HDF5 1.10.5."""
    return int(dataset.get_num_chunks()) if hasattr(dataset, "get_num_chunks") else None


def chunk_at(dataset: Any, corner: tuple[int, ...]) -> Any:
    """Its `StoreInfo`. None if it was not written, and before HDF5 1.10.5."""
    if not hasattr(dataset, "get_chunk_info_by_coord"):
        return None
    chunk = dataset.get_chunk_info_by_coord(corner)
    return None if chunk.byte_offset is None else chunk
