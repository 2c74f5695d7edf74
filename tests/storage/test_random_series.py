"""Write a random series with openpmd-api, and compare random slices with what was written."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import layouts
from support.compare import fresh_components

import openpmd_stream as ops

DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
NAMES = ["s.bp5", "s_%T.bp5", "s.bp4", "s_%T.bp4", "s.h5", "s_%06T.h5", "s.json"]


def fill_at_random(draw, name):
    targets = {"5": ["buffer", "disk", "new_step"], "4": ["buffer", "disk"]}.get(name[-1], [])
    kinds = {
        path: (draw(st.sampled_from(DTYPES)), draw(st.integers(1, 3)))
        for path in ("meshes/a", "meshes/B/x")
    }

    def fill(w):
        for path, (dtype, rank) in kinds.items():
            shape = draw(arrays.array_shapes(min_dims=rank, max_dims=rank, max_side=7))
            values = (layouts.ramp(w.seed, *shape) % 120).astype(dtype)
            w.declare(path, shape, dtype)
            w.data[path] = values
            axis = draw(st.integers(0, rank - 1))
            edges = sorted(
                {0, shape[axis], *draw(st.lists(st.integers(0, shape[axis]), max_size=3))}
            )
            for first, end in draw(st.permutations(list(itertools.pairwise(edges)))):
                part = np.ascontiguousarray(values.take(range(first, end), axis))
                w.node(path).store_chunk(
                    part, [first * (k == axis) for k in range(rank)], part.shape
                )
                if ".bp" in name and draw(st.booleans()):
                    w.flush(draw(st.sampled_from(targets)))

    return fill


def check_random_slice(data, component, values):
    key = data.draw(
        arrays.basic_indices(values.shape, allow_newaxis=True)
        | arrays.integer_array_indices(values.shape)
    )
    np.testing.assert_array_equal(component[key], values[key], strict=True)


@pytest.mark.slow
@settings(max_examples=80)
@given(st.data())
def test_random_slices(data):
    name = data.draw(st.sampled_from(NAMES))
    encoding = data.draw(st.sampled_from(["group", "variable"])) if ".bp" in name else "group"
    options = data.draw(
        st.sampled_from([None, layouts.compressed("blosc"), layouts.engine(StatsLevel="1")])
    )
    indices = sorted(data.draw(st.sets(st.integers(0, 10**7), min_size=1, max_size=3)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        written = layouts.write(path, fill_at_random(data.draw, name), options, encoding, indices)
        with ops.open(path, strict=True) as series:
            assert series.indices == indices
            for index in data.draw(st.permutations(indices)):
                for where, values in written[index].data.items():
                    for _ in range(3):
                        check_random_slice(data, series[index][where], values)
        with ops.open(path) as series:
            stored = {index: writer.data for index, writer in written.items()}
            for component, values in fresh_components(series, stored):
                check_random_slice(data, component, values)
