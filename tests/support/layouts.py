"""Small series written with the options that change the bytes on disk."""

import json

import numpy as np
import openpmd_api as io

from .compare import assert_matches_by_path, each_iteration


def ramp(seed, *shape):
    return (np.arange(np.prod(shape)) + 1.0 + 1000 * seed).reshape(shape)


class Writer:
    """One iteration being written, and a record of what went into it."""

    def __init__(self, iteration, seed):
        self.iteration, self.seed, self.data, self.attrs = iteration, seed, {}, {}

    def node(self, path):
        kind, *names = path.split("/")
        node = getattr(self.iteration, kind)
        for name in names:
            node = node[name]
        return node

    def attribute(self, path, name, value):
        self.node(path).set_attribute(name, value)
        self.attrs[path, name] = value

    def declare(self, path, shape, dtype="f8"):
        self.node(path).reset_dataset(io.Dataset(np.dtype(dtype), list(shape)))

    def whole(self, path, values):
        self.declare(path, values.shape, values.dtype)
        if values.size:
            self.node(path).store_chunk(values)
        self.data[path] = values

    def constant(self, path, value, length):
        self.declare(path, [length])
        self.node(path).make_constant(value)
        self.data[path] = np.full(length, value)

    def block(self, path, start, count, span=False):
        component, self.seed = self.node(path), self.seed + 1
        values = ramp(self.seed, *count)
        if span:
            np.asarray(component.store_chunk(start, count).current_buffer())[...] = values
        else:
            component.store_chunk(values, start, count)
        old = self.data.get(path, np.empty([0] * len(count)))
        growth = [(0, n - m) for n, m in zip(component.shape, old.shape, strict=True)]
        self.data[path] = np.pad(old, growth, constant_values=np.nan)
        self.data[path][tuple(slice(a, a + n) for a, n in zip(start, count, strict=True))] = values

    def flush(self, target):
        self.iteration.series_flush(
            json.dumps({"adios2": {"engine": {"preferred_flush_target": target}}})
        )


def blocks(w, between=lambda: None, span=False):
    """Out of order, not contiguous in the whole array, one too small to compress, and a hole."""
    w.whole("particles/e/position/x", ramp(w.seed, 40))
    w.attribute("particles/e", "labels", ["a", f"b{w.seed}"])
    w.attribute("particles/e", "limits", [0.5, w.seed + 0.5])
    w.declare("meshes/rho", [4, 5, 6])
    w.declare("meshes/E/x", [5, 7])
    for start, count in ([0, 2, 3], [4, 3, 3]), ([0, 0, 0], [4, 5, 3]), ([1, 0, 3], [2, 2, 3]):
        between()
        w.block("meshes/rho", start, count, span)
        w.block("meshes/E/x", [0, start[0] + start[1] * 2], [5, 1 + start[1]], span)


def overlap(w):
    w.declare("meshes/rho", [6, 6])
    for start in [2, 2], [0, 0], [1, 2]:
        w.block("meshes/rho", start, [4, 4])
        w.flush("buffer")


def zero_blocks(w):
    w.declare("meshes/rho", [4, 5])
    for start, count in ([0, 0], [0, 0]), ([0, 0], [4, 5]), ([2, 0], [0, 5]):
        w.block("meshes/rho", start, count)


def growing(w):
    for rows in 2, 4, 6:
        w.declare("meshes/rho", [rows, 3])
        w.block("meshes/rho", [rows - 2, 0], [2, 3])
        w.flush("disk")


def joined(w):
    w.declare("particles/e/position/x", [io.Dataset.JOINED_DIMENSION])
    parts = [ramp(w.seed + n, n) for n in (3, 5, 2)]
    for part in parts:
        w.node("particles/e/position/x").store_chunk(part, [], [len(part)])
    w.data["particles/e/position/x"] = np.concatenate(parts)


def types(w):
    for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "g", "c8", "c16"]:
        values = ramp(0, 5) * {"i": -1, "c": 1 + 2j}.get(code[0], 1)
        w.whole(f"particles/e/{code}", values.astype(code))
        w.attribute("particles/e", f"list_{code}", values.astype(code) if code[0] != "c" else 1.0)
    for name, value in {
        "flag": True, "words": ["", "two wörds"], "short": np.int16(-3), "single": np.float32(0.1),
        "third": np.longdouble(1) / 3, "complex": np.complex64(1 - 2j),
        "huge": np.uint64(2**64 - 1),
    }.items():  # fmt: skip
        w.attribute("particles/e", name, value)


def plain(w):
    """The old attribute encoding crashes the writer on a list of strings, so on any mesh."""
    w.whole("particles/e/position/x", ramp(w.seed, 5))
    w.attribute("particles/e", "limits", [0.5, w.seed + 0.5])
    w.attribute("particles/e", "fixed", 7.5)


def no_arrays(w):
    w.attribute("particles/e", "fixed", w.seed + 0.5)
    w.whole("particles/e/position/x", ramp(w.seed, 4 if w.seed % 20 else 0))


def changing(w):
    """Records that appear late, empty, vanish and turn from constant to array and back."""
    step = w.seed // 10
    w.whole("particles/e/position/x", ramp(w.seed, 4))
    w.attribute("particles/e", "slow", float(step // 2))
    if step % 2:
        w.whole("particles/e/charge", ramp(w.seed + 1, 4))
    else:
        w.constant("particles/e/charge", 2.5, 4)
    if step in (1, 2):
        w.whole("particles/late/position/x", ramp(w.seed, 3 * (step == 1)))


def write(
    path,
    fill=blocks,
    options=None,
    encoding="group",
    indices=(0, 10, 20, 30),
    append=0,
    one_step=False,
):
    settings = {"iteration_encoding": f"{'file' if '%' in str(path) else encoding}_based"}
    if ".bp" in str(path):
        settings["adios2"] = options or {}
    series = io.Series(
        str(path), io.Access.append if append else io.Access.create, json.dumps(settings)
    )
    written = {}
    for index in indices:
        iteration = (series.iterations if one_step else series.write_iterations())[index]
        written[index] = Writer(iteration, index + append)
        fill(written[index])
        iteration.close()
    series.close()
    return written


def compressed(kind, **parameters):
    return {"dataset": {"operators": [{"type": kind, "parameters": parameters}]}}


def engine(**parameters):
    return {"engine": {"parameters": parameters}}


def flushing(target):
    return lambda w: blocks(w, lambda: w.flush(target))


def appended(path):
    return write(path, indices=(0, 10)) | write(path, indices=(20, 30), append=100)


def rewound(path):
    first = write(path)
    return {0: first[0], 10: first[10]} | write(
        path, options=engine(AppendAfterSteps="2"), indices=(25,), append=100
    )


_BOTH = {
    "blocks": {},
    "variable": {"encoding": "variable"},
    "changing": {"encoding": "variable", "fill": changing},
    "one_step": {"one_step": True},
    "stats": {"options": engine(StatsLevel="1", StatsBlockSize="8")},
    "span": {"fill": lambda w: blocks(w, span=True), "options": {"use_span_based_put": True}},
    "blosc": {"options": compressed("blosc", compressor="zstd") | engine(StatsLevel="1")},
    "zfp": {"options": compressed("zfp", accuracy="1e-9"), "indices": (0,)},  # exact for these
    "append": {"make": appended},
    **{fill.__name__: {"fill": fill} for fill in (overlap, zero_blocks, growing, joined, types)},
}
_OLD_ATTRIBUTES = {"fill": plain, "options": engine(UseOneTimeAttributes="off")}
CASES = {f"{name}.{suffix}": case for suffix in ("bp5", "bp4") for name, case in _BOTH.items()} | {
    "flush_disk.bp5": {"fill": flushing("disk")},
    "new_step.bp5": {"fill": flushing("new_step")},
    "new_step_%T.bp5": {"fill": flushing("new_step")},
    "new_step_variable.bp5": {"fill": flushing("new_step"), "encoding": "variable"},
    "flatten_%T.bp5": {"fill": flushing("new_step"), "options": engine(FlattenSteps="on")},
    "async.bp5": {"options": engine(AsyncWrite="on")},
    "direct_io.bp5": {
        "fill": flushing("disk"),
        "options": engine(DirectIO="on", StripeSize="1536"),
    },
    "old_attributes.bp5": _OLD_ATTRIBUTES,
    "old_attributes_variable.bp5": _OLD_ATTRIBUTES | {"encoding": "variable"},
    "rewound.bp5": {"make": rewound},
    "no_arrays.bp5": {"fill": no_arrays},
    "types.h5": {"fill": types},
    "changing.h5": {"fill": changing},
    "blocks.json": {},
}


def make(folder, name):
    case = dict(CASES[name])
    return case.pop("make", write)(folder / name, **case)


def check_series(series, written):
    """A loop yields all that was written, with the same arrays before and after loading."""
    assert_matches_by_path(series, {index: writer.data for index, writer in written.items()})
    for iteration in each_iteration(series, written):
        check(iteration, written[iteration.index])


def check(iteration, written):
    components = iteration.components()
    assert components.keys() == written.data.keys()
    for path, values in written.data.items():
        assert components[path].dtype == values.dtype, path
        np.testing.assert_array_equal(components[path][...], values, strict=True, err_msg=path)
    for (path, name), value in written.attrs.items():
        np.testing.assert_array_equal(iteration[path].attrs[name], value, strict=True, err_msg=name)
