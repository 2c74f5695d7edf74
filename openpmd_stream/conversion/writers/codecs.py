"""Which lossless compression a copy gets. For BP, that depends on how openpmd-api was built."""

from ...errors import MissingPackageError
from ...storage.base import Array
from ..draft import for_one_pass, pieces
from ..options import Target

BLOSC = {
    "type": "blosc",
    "parameters": {"compressor": "zstd", "clevel": "1", "doshuffle": "BLOSC_SHUFFLE"},
}
_BZIP2_LEVEL = 1
BZIP2 = {"type": "bzip2", "parameters": {"blockSize100k": str(_BZIP2_LEVEL)}}
# More than the header that ADIOS2 puts before a compressed block.
_HEADER_BYTES = 128
# Each build of ADIOS2 has its own codecs. Every HDF5 has gzip.
_READERS_WITHOUT = {
    "blosc": "conda-forge's openpmd-api and ImpactX, and PyPI's adios2,",
    "bzip2": "PyPI's openpmd-api and adios2, and this package when it uses them,",
}


def codec_for(target: Target) -> str | None:
    """Raises if compression was asked for, and cannot be had."""
    if not target.compress:
        return None
    if target.format == "hdf5":
        return "gzip"
    from ...storage.bp.codec_client import has_operator

    if has_operator("blosc"):
        return "blosc"
    has_bzip2 = has_operator("bzip2")
    # In one file an array keeps its operator, also in a later step in which it does not shrink.
    if has_bzip2 and not target.is_variable_based:
        return "bzip2"
    lacks = "blosc, and its bzip2 needs a name with %T" if has_bzip2 else "blosc and bzip2"
    raise MissingPackageError(
        f"{target.place.path} cannot be compressed: the installed openpmd-api lacks {lacks}. "
        "Copy to .h5, leave out --compress, or install PyPI's openpmd-api, which has blosc."
    )


def who_cannot_read(target: Target) -> list[str]:
    """A note for the report, if common readers lack the copy's codec."""
    codec = codec_for(target)
    if codec not in _READERS_WITHOUT:
        return []
    return [
        f"{_READERS_WITHOUT[codec]} lack {codec}, so they cannot read this copy. For them, copy "
        "to .h5 or leave out --compress."
    ]


def shrinks_with_bzip2(array: Array, target: Target) -> bool:
    """ADIOS2 fails on a block that bzip2 does not make smaller, so each is tried beforehand."""
    import bz2

    source = for_one_pass(array, target)
    blocks = (source.read(box.ranges).tobytes() for box in pieces(array, target))
    return all(len(bz2.compress(raw, _BZIP2_LEVEL)) + _HEADER_BYTES < len(raw) for raw in blocks)
