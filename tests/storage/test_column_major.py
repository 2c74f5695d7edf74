"""BP as a Fortran code writes it. tests/data/column_major/write.cpp made the files."""

import numpy as np
import pytest
from support import DATA

import openpmd_stream as ops

pytestmark = pytest.mark.parametrize("name", ["s.bp5", "s.bp4"])


@pytest.mark.parametrize("mesh", ["whole", "blocks"])
def test_each_value_lies_where_the_grid_says(name, mesh):
    series = ops.open(DATA / "column_major" / name, strict=True)
    assert series.indices == [1, 2]
    for iteration in series:
        field = iteration.meshes[mesh]
        assert (field.shape, field.axis_labels) == ((2, 3, 4), ("z", "y", "x"))
        places = np.meshgrid(*field.coordinates().values(), indexing="ij")
        expected = 1000 * iteration.index + sum(places)
        assert np.array_equal(field[...], expected)
        assert np.array_equal(field[1, ::2, 1:], expected[1, ::2, 1:])


def test_we_agree_with_adios2_and_so_does_a_copy(tmp_path, name):
    adios2 = pytest.importorskip("adios2")
    path = DATA / "column_major" / name
    assert ops.convert(path, tmp_path / "copy.h5").complete
    with adios2.FileReader(str(path)) as reader:
        expected = reader.read("/data/2/meshes/blocks")
    for source in path, tmp_path / "copy.h5":
        assert np.array_equal(ops.open(source)[2]["meshes/blocks"][...], expected)
