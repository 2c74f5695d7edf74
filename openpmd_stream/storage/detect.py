"""Choose the store for a path from its bytes, whatever its suffix says."""

import os

from ..errors import DamagedError, UnfinishedError, UnsupportedError
from ..sources.descriptors import close_files
from ..sources.folders import source_at
from ..sources.identity import FileStat, Identity, replaced, stat_of
from ..sources.paths import exists, is_folder, is_regular, join
from ..sources.remote.status import FolderHints
from ..sources.source import Source
from .base import Rescue, Store
from .bp.folder import BpFolder, read_header
from .formats import FILE_SUFFIXES, FOLDER_SUFFIXES
from .hdf5 import superblock
from .hdf5.library.handles import close_hdf5

_BP_FILES = ("md.idx", "md.0", "mmd.0", "data.0")
BP_HINTS = FolderHints(
    FOLDER_SUFFIXES, _BP_FILES, numbered="data.", files=(*FILE_SUFFIXES, ".tar"), anchor="md.0"
)


def is_bp_folder(path: str) -> bool:
    return any(is_regular(join(path, name)) for name in _BP_FILES)


def store_stat(path: str) -> FileStat | None:
    """One stat for a file or a BP folder. A writer begins with md.0, and a copy with data.0."""
    if not path.endswith(FOLDER_SUFFIXES):  # a guess that only saves a request
        stat = stat_of(path)
        if stat is None or not stat.is_folder:
            return stat
    metadata = stat_of(join(path, "md.0"))
    if metadata is None:
        return None if is_folder(path) else stat_of(path)
    return folder_stat(metadata, stat_of(join(path, "data.0")))


def folder_stat(metadata: FileStat, data: FileStat | None) -> FileStat:
    if data is None:
        return metadata
    size, modified, changed, device, inode, ownership = metadata
    times = max(modified, data.modified), max(changed, data.changed)
    return FileStat(size + data.size, *times, device, inode, ownership)


def stat_as_read(identity: Identity) -> FileStat | None:
    """The `store_stat` of what has been opened, with as few further requests as can be."""
    anchor = identity.known_stat(identity.anchor)
    if anchor is None or identity.anchor == identity.path:
        return anchor
    data = join(identity.path, "data.0")
    return folder_stat(anchor, identity.known_stat(data) or stat_of(data))


def _first_look(path: str) -> BpFolder | Source:
    """What lies at `path`, with an identity that has the stat of its anchor."""
    folder = BpFolder(Identity(path, join(path, "md.0")))
    # A guess that only saves a request.
    if path.endswith(FOLDER_SUFFIXES) and folder.metadata.stat() is not None:
        return folder
    file = source_at(path, Identity(path, path))
    stat = file.stat()
    if stat is None or not stat.is_folder:
        return file
    folder.metadata.stat()
    return folder


def open_store(path: str, expected: FileStat | None = None, rescue: Rescue | None = None) -> Store:
    """Reads are checked against the run once `store.identity` is sealed.

    `expected` is the `store_stat` from when the series was opened.
    """
    return _open_store(_first_look(path), expected, rescue)


def _open_store(
    file: BpFolder | Source, expected: FileStat | None, rescue: Rescue | None = None
) -> Store:
    path, identity = file.path, file.identity
    assert identity is not None
    if expected is not None and not expected.has_same_bytes(stat_as_read(identity)):
        raise replaced(path)
    if isinstance(file, BpFolder):
        return _open_bp(file)
    if identity.first_stat is None or not identity.first_stat.is_regular:
        raise UnsupportedError(f"{path} is not a regular file. Give the path of a series.")
    if superblock.find(file) is not None:
        from .hdf5.store import Hdf5Store

        return Hdf5Store(file, rescue)
    head = file.read_start(4096)
    if not head.strip(b"\0") or superblock.SIGNATURE.startswith(head):
        raise UnfinishedError(
            f"{path} is empty: its writer is just starting, or was killed before it wrote "
            "anything. Wait for the run, or repeat it in another folder."
        )
    if head.startswith(b"ADIOS-BP"):
        raise UnsupportedError(
            f"{path} is one file of a BP series. Open its folder, {os.path.dirname(path)}."
        )
    if b"\0" not in head:
        from .text import TextStore, text_format

        if text_format(head):
            return TextStore(file)
    raise UnsupportedError(
        f"{path} is not a BP5, BP4, HDF5, JSON or TOML file. Give the path of an openPMD series; "
        "rewrite BP3 files as BP4 with adios2_reorganize first."
    )


def _open_bp(folder: BpFolder) -> Store:
    path = folder.path
    index_header = read_header(folder.index)
    # BP4 repeats the header in md.0, and can be read without its index.
    header = index_header or read_header(folder.metadata)
    if header is not None and header.version == 4:
        from .bp4.store import Bp4Store

        return Bp4Store(folder, index_header)
    if header is not None:
        from .bp5.store import Bp5Store

        return Bp5Store(folder, index_header)
    if not is_bp_folder(path):
        raise UnfinishedError(
            f"{path} holds none of {', '.join(_BP_FILES)}: its writer is just starting, or was "
            "killed before it wrote anything. Wait for the run, or repeat it in another folder."
        )
    index = join(path, "md.idx")
    has_metadata = source_at(join(path, "md.0")).size() > 0
    if not source_at(index).size() and (exists(index) or not has_metadata):
        raise UnfinishedError(
            f"{index} is empty: the writer has not finished its first step, or was killed before "
            "it did. Wait for the run, or repeat it in another folder."
        )
    if read_header(folder.index) or read_header(folder.metadata):  # it was written meanwhile
        return open_store(path)
    state = "has no valid header" if exists(index) else "is missing"
    raise DamagedError(
        f"{index} {state}, and nothing else says where the data lies. Restore a backup into "
        "another folder."
    )


def is_being_written(path: str) -> bool:
    """Whether the flag in its header says so. JSON and TOML have none."""
    if is_folder(path):
        header = read_header(source_at(join(path, "md.idx")))
        return header is None or header.writer_active
    return is_open_hdf5(path)


def is_open_hdf5(path: str) -> bool:
    """Whether it is an HDF5 file that its writer has not closed."""
    return is_regular(path) and superblock.is_open_for_writing(path)


def require_finished(path: str, expected: FileStat | None = None) -> tuple[Identity, Store | None]:
    """Raise unless a writer has completed `path`. It gives the store if that took opening it."""
    found = _first_look(path)
    assert found.identity is not None
    stat = found.identity.first_stat
    if not isinstance(found, BpFolder) and stat is not None and stat.is_regular:
        block = superblock.find(found)
        if block is not None:
            block.require_whole(found)
            if block.writer_active:
                raise _unfinished(path)
            return found.identity, None
    store = _open_store(found, expected)
    if not store.writer_closed:
        raise _unfinished(path)
    return store.identity, store


def _unfinished(path: str) -> UnfinishedError:
    return UnfinishedError(
        f"{path} is unfinished: its writer has not closed it, so it is still running or was "
        "killed. Wait for the run, or repeat it in another folder."
    )


def release(prefix: str) -> None:
    """Close all that is open at paths starting with `prefix`. It reopens if it is read again."""
    close_hdf5(prefix)
    close_files(prefix)
