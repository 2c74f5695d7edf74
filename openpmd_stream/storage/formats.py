"""The table of file formats. A file's bytes decide how it is read; its suffix is only a hint."""

from collections.abc import Callable
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    # The suffixes by which it is recognised in a folder.
    suffixes: tuple[str, ...]
    # Those that choose it for a copy.
    copy_suffixes: tuple[str, ...] = ()
    is_folder: bool = False
    is_text: bool = False


FORMATS = (
    Format("bp5", (".bp", ".bp5"), copy_suffixes=(".bp5", ".bp"), is_folder=True),
    Format("bp4", (".bp4",), copy_suffixes=(".bp4",), is_folder=True),
    Format("hdf5", (".h5", ".hdf5"), copy_suffixes=(".h5", ".hdf5")),
    Format("json", (".json",), is_text=True),
    Format("toml", (".toml",), is_text=True),
)


def _in_both_cases(suffixes: tuple[str, ...]) -> tuple[str, ...]:
    return (*suffixes, *map(str.upper, suffixes))


def _suffixes(is_wanted: Callable[[Format], bool]) -> tuple[str, ...]:
    return _in_both_cases(
        tuple(suffix for one in filter(is_wanted, FORMATS) for suffix in one.suffixes)
    )


FOLDER_SUFFIXES = _suffixes(lambda one: one.is_folder)
FILE_SUFFIXES = _suffixes(lambda one: not one.is_folder)
TEXT_SUFFIXES = _suffixes(lambda one: one.is_text)
BINARY_SUFFIXES = _suffixes(lambda one: not one.is_text)
HDF5_SUFFIXES = _suffixes(lambda one: one.name == "hdf5")
TEXT_FORMATS = tuple(one.name for one in FORMATS if one.is_text)
COPY_FORMATS = {suffix: one.name for one in FORMATS for suffix in _in_both_cases(one.copy_suffixes)}


def is_stream(path: str) -> bool:
    """Whether it names the contact file of an SST stream, which need not exist yet."""
    return path.endswith(".sst")
