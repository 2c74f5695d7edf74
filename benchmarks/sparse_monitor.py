"""Write a full-size BP5 group-based monitor in seconds, as sparse files.

ADIOS2's writer takes 1.3 GB of RAM at 1,000 turns and grows quadratically, so this lays out the
bytes directly (docs/bp-layout.md). Two things are left as holes to save disk: the particles, except
in every `fill_every`th step and the last, and each step's description of the variables that it does
not write. It is for scale only: correctness is tested on series that ADIOS2 wrote.
"""

import hashlib
import os
import struct
from pathlib import Path

import numpy as np
from support.monitor import COMPONENTS, SUMMARIES, expected, index_of

NAMES = sorted(["id", *COMPONENTS])
TYPE_CODES = {"uint8": 5, "uint32": 7, "uint64": 8, "float32": 9, "float64": 10}
HEAD = [
    ("BitFieldCount", "integer", 8, 0),
    ("BitField", "integer[BitFieldCount]", 8, 8),
    ("DataBlockSize", "integer", 8, 16),
]
ARRAY_FIELDS = [
    ("Dims", "integer"),
    ("BlockCount", "integer"),
    ("DBCount", "integer"),
    ("Shape", "integer[Dims]"),
    ("Count", "integer[DBCount]"),
    ("Offset", "integer[DBCount]"),
    ("DataBlockLocation", "integer[BlockCount]"),
]


def up(size, to):
    return -(-size // to) * to


def u64(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def struct_header(fields, record_size, text_size):
    """The 28-byte header of one struct description, and the description's whole length."""
    text_at = 28 + 16 * fields
    end = up(text_at + text_size, 4)
    size = end + 12
    header = struct.pack(">H", size & 0xFFFF) + struct.pack(
        "<BBIIiBBHHBB", 2, 0, text_at, fields, record_size, 8, 28, 2, end & 0xFFFF, 0, 8
    )
    return header + struct.pack(">H", size >> 16) + struct.pack("<H", end >> 16), size


def add_fields(table, text, fields):
    for name, kind, size, offset in fields:
        table.append((len(text), len(text) + len(name) + 1, size, offset))
        text += f"{name}\0{kind}\0".encode()


def table_bytes(rows, text_at):
    return (np.array(rows, "<u4") + np.array([text_at, text_at, 0, 0], "<u4")).tobytes()


def describe(name, record_size, fields):
    table, text = [], bytearray(f"{name}\0".encode())
    add_fields(table, text, fields)
    header, size = struct_header(len(table), record_size, len(text))
    return (header + table_bytes(table, 28 + 16 * len(table)) + text).ljust(size, b"\0")


def format_header(size, substructs):
    """A format's id, and the bytes of its mmd.0 record up to the first struct."""
    key = (
        bytes([2, (size >> 18) & 0xFF])
        + struct.pack(">H", (size >> 2) & 0xFFFF)
        + hashlib.sha1(u64(size)).digest()[:8]
    )
    return key, u64(12, size) + key + struct.pack(
        ">HBBBBH", size & 0xFFFF, 0, 2, substructs, 0, size >> 16
    )


def attribute_format():
    body = describe(
        "GenericAttributes",
        32,
        [
            ("PrimAttrCount", "integer", 8, 0),
            ("PrimAttrs", "PrimAttr[PrimAttrCount]", 24, 8),
            ("StrAttrCount", "integer", 8, 16),
            ("StrAttrs", "StrAttr[StrAttrCount]", 24, 24),
        ],
    )
    body += describe(
        "StrAttr",
        24,
        [
            ("name", "string", 8, 0),
            ("ElementCount", "integer", 8, 8),
            ("Values", "string[ElementCount]", 8, 16),
        ],
    )
    body += describe(
        "PrimAttr",
        24,
        [
            ("name", "string", 8, 0),
            ("TotalElementSize", "integer", 8, 8),
            ("Values", "char[TotalElementSize]", 1, 16),
        ],
    )
    key, header = format_header(8 + len(body), 2)
    return key, header + body  # fmt: skip


def attributes(step, particles):
    root = f"/data/{index_of(step)}"
    beam = f"{root}/particles/beam"
    one = np.float64(1)
    numbers = {f"{root}/time": np.float64(238 * step), f"{root}/dt": one, f"{root}/timeUnitSI": one}
    numbers |= {f"{beam}/{name}": np.float64(step + k / 128) for k, name in enumerate(SUMMARIES)}
    for axis in "xyt":
        numbers[f"{beam}/positionOffset/{axis}/value"] = np.float64(step)
        numbers[f"{beam}/positionOffset/{axis}/shape"] = np.array([particles], "u8")
    for name in [*NAMES, *(f"positionOffset/{axis}" for axis in "xyt")]:
        record = name.partition("/")[0]
        numbers[f"{beam}/{name}/unitSI"] = one
        numbers[f"{beam}/{record}/timeOffset"] = np.float32(0)
        numbers[f"{beam}/{record}/unitDimension"] = np.eye(7)[0] * record.startswith("position")
    if step:
        return numbers, {}
    numbers["/openPMDextension"] = np.uint32(0)
    numbers["__openPMD_internal/useSteps"] = np.uint8(1)
    numbers["__openPMD_internal/openPMD2_adios2_schema"] = np.uint64(0)
    texts = {"/openPMD": "1.1.0", "/basePath": "/data/%T/", "/iterationFormat": "/data/%T/"}
    return numbers, texts | {
        "/iterationEncoding": "groupBased",
        "/particlesPath": "particles/",
        "/software": "ImpactX",
    }


def attribute_block(key, numbers, texts):
    """Each table is followed by what it points to, as ADIOS2 lays them out."""
    body = bytearray(32)

    def put(data):
        at = len(body)
        body.extend(data.ljust(up(len(data), 8), b"\0"))
        return at

    numbers_at = put(bytes(24 * len(numbers)))
    for k, (name, value) in enumerate(numbers.items()):
        tag = chr(48 + TYPE_CODES[value.dtype.name] + 18 * value.ndim)
        row = put(f"{tag}{name}\0".encode()), value.nbytes, put(value.tobytes())
        struct.pack_into("<3Q", body, numbers_at + 24 * k, *row)
    texts_at = put(bytes(24 * len(texts)))
    for k, (name, value) in enumerate(texts.items()):
        row = put(f"{chr(48 + 14)}{name}\0".encode()), 1, put(u64(len(body) + 8))
        put(f"{value}\0".encode())
        struct.pack_into("<3Q", body, texts_at + 24 * k, *row)
    body[:32] = u64(len(numbers), numbers_at, len(texts), texts_at if texts else 0)
    return key + u64(len(body)) + bytes(4) + body


def write(path, steps, particles, fill_every):
    Path(path).mkdir(parents=True)
    index, md, mmd, data = (
        os.open(Path(path, name), os.O_CREAT | os.O_WRONLY, 0o644)
        for name in ("md.idx", "md.0", "mmd.0", "data.0")
    )
    os.write(
        index,
        (b"ADIOS-BP v2.:.2 Index Table".ljust(32, b"\0") + b"2:2\0\0\5\2\0n").ljust(64, b"\0")
        + b"w"
        + u64(32, 1, 1, 1, 0),
    )
    meta_array = describe(
        "MetaArray", 56, [(name, kind, 8, 8 * k) for k, (name, kind) in enumerate(ARRAY_FIELDS)]
    )
    attribute_key, record = attribute_format()
    mmd_at, md_at, data_at = os.write(mmd, record), 0, 0
    table, text = [], bytearray(b"MetaData\0")
    add_fields(table, text, HEAD)
    head_text, live, array_size = len(text), len(NAMES), 8 * particles

    for step in range(steps):
        first, new_text = step * live, len(text)
        fields = [
            f"BPG_8_{8 if name == 'id' else 10}_/data/{index_of(step)}/particles/beam/{name}"
            for name in NAMES
        ]
        add_fields(
            table,
            text,
            [(name, "MetaArray", 56, 56 * (1 + first + k)) for k, name in enumerate(fields)],
        )
        record_size = 56 * (1 + first + live)

        header, size = struct_header(len(table), record_size, len(text))
        key, lead = format_header(8 + size + len(meta_array), 1)
        at, text_at = mmd_at + len(lead), 28 + 16 * len(table)
        os.pwrite(mmd, lead + header + table_bytes(table[:3], text_at), mmd_at)
        os.pwrite(
            mmd, table_bytes(table[-live:], text_at) + text[:head_text], at + text_at - 16 * live
        )
        os.pwrite(
            mmd,
            bytes(text[new_text:]).ljust(size - text_at - new_text, b"\0") + meta_array,
            at + text_at + new_text,
        )
        mmd_at = at + size + len(meta_array)

        words = (first + live + 63) // 64
        arrays_at = record_size + 8 * words
        tail = b"".join(
            u64(1, 1, 1, *range(arrays_at + 32 * k, arrays_at + 32 * k + 32, 8))
            for k in range(live)
        )
        tail += (((1 << live) - 1) << first).to_bytes(8 * words, "little")
        tail += b"".join(u64(particles, particles, 0, k * array_size) for k in range(live))
        body_size = arrays_at + 32 * live
        block = attribute_block(attribute_key, *attributes(step, particles))
        step_size = 24 + 24 + body_size + len(block)
        os.pwrite(
            md,
            u64(step_size - 8, 24 + body_size, len(block))
            + key
            + u64(body_size)
            + bytes(4)
            + u64(words, record_size, live * array_size),
            md_at,
        )
        os.pwrite(md, tail + block, md_at + 48 + 56 * (1 + first))

        if step % fill_every == 0 or step == steps - 1:
            os.pwrite(
                data, b"".join(expected(step, name, particles).tobytes() for name in NAMES), data_at
            )
        os.write(index, b"s" + u64(32, md_at, step_size, 0, data_at))
        md_at, data_at = md_at + step_size, data_at + up(live * array_size, 4096)
