"""A script that decompresses ADIOS2 blocks with whatever operators openpmd-api was built with.

No library offers a call for that. But ADIOS2 picks the operator from a block's first byte, so we
let openpmd-api write a carrier series with one compressed block of the right raw size, swap in
our block, and read it back. The cost is that of one block, whatever series it came from.

A request is two u64 (stored and raw size) and the block. A reply is a u64 and that many bytes of
error message, or a zero and the raw bytes. Given an operator's name as its argument, the script
only replies "yes" or "no": whether openpmd-api has that operator.
"""

import functools
import json
import os
import struct
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

# In md.0 of a one-writer step: where the variable block's struct starts, and within that, where
# the first array's slot points to its blocks' compressed sizes.
_STRUCT, _SIZES_POINTER = 48, 64 + 56
_TRIAL_BYTES = 4096


def _api() -> Any:
    import openpmd_api  # noqa: TID251 - a script, which does not import its own package

    return getattr(openpmd_api, "__wrapped__", openpmd_api)  # as in real_api.py


def _write_carrier(path: Path, operator: str, size: int) -> None:
    io = _api()
    engine = {"type": "bp5", "parameters": {"StatsLevel": "0"}}
    options = {"adios2": {"engine": engine, "dataset": {"operators": [{"type": operator}]}}}
    series = io.Series(str(path), io.Access.create, json.dumps(options))
    mesh = series.write_iterations()[0].meshes["block"][io.Mesh_Record_Component.SCALAR]
    mesh.reset_dataset(io.Dataset(np.dtype(np.uint8), [size]))
    mesh.store_chunk(np.zeros(size, np.uint8))
    series.close()


@functools.cache
def _has(operator: str) -> bool:
    """openpmd-api writes plain values if it lacks one, so only the file can tell."""
    with tempfile.TemporaryDirectory(prefix="openpmd-stream-") as folder:
        path = Path(folder) / "trial.bp5"
        _write_carrier(path, operator, _TRIAL_BYTES)
        return b"MetaArrayOp\0" in (path / "mmd.0").read_bytes()


def _decompress(stored: bytes, size: int, folder: Path) -> bytes:
    # Every ADIOS2 has "null", but that writes all of the block's zeros to the disk.
    io, path = _api(), folder / "carrier.bp5"
    _write_carrier(path, "blosc" if _has("blosc") else "null", size)

    metadata = bytearray((path / "md.0").read_bytes())
    at = _STRUCT + struct.unpack_from("<Q", metadata, _STRUCT + _SIZES_POINTER)[0]
    if b"MetaArrayOp\0" not in (path / "mmd.0").read_bytes():
        raise RuntimeError("openpmd-api was compiled with no operator that can carry the block")
    struct.pack_into("<Q", metadata, at, len(stored))
    (path / "md.0").write_bytes(metadata)
    (path / "data.0").write_bytes(stored)

    series = io.Series(str(path), io.Access.read_only)
    values = series.iterations[0].meshes["block"][io.Mesh_Record_Component.SCALAR].load_chunk()
    series.flush()
    series.close()
    return bytes(values.tobytes())


def main() -> None:
    # The libraries may print, so replies get a descriptor of their own.
    replies, requests = os.fdopen(os.dup(1), "wb"), sys.stdin.buffer
    os.dup2(2, 1)
    if sys.argv[1:]:
        replies.write(b"yes" if _has(sys.argv[1]) else b"no")
        replies.flush()
        return
    while True:
        header = requests.read(16)
        if not header:  # the client has gone
            break
        stored_bytes, size = struct.unpack("<QQ", header)
        stored = requests.read(stored_bytes)
        with tempfile.TemporaryDirectory(prefix="openpmd-stream-") as folder:
            try:
                reply = bytes(8) + _decompress(stored, size, Path(folder))
            except Exception as error:
                message = " ".join(f"{type(error).__name__}: {error}".split()).encode()
                reply = struct.pack("<Q", len(message)) + message
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
