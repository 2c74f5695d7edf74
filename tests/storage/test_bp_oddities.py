"""What ADIOS2 can store beside, or beyond, what openPMD series usually hold."""

import numpy as np
import openpmd_api as io
import pytest
from adios2 import bindings

import openpmd_stream as ops

LONG = "é" * 35_000


@pytest.mark.parametrize(
    "value",
    ["x" * 65_535, "x" * 65_536, "y" * 200_000, [LONG], ["a", LONG, "", "z" * 131_072, "b"]],
    ids=["longest plain", "length 0", "thrice round", "list of one", "list"],
)
def test_bp4_strings_whose_length_has_wrapped_round(tmp_path, value):
    series = io.Series(str(tmp_path / "s.bp4"), io.Access.create)
    iteration = series.write_iterations()[0]
    iteration.set_attribute("deck", value)
    rho = iteration.meshes["rho"][io.Record_Component.SCALAR]
    rho.reset_dataset(io.Dataset(np.dtype("f8"), [3]))
    rho.store_chunk(np.ones(3))
    series.close()
    assert ops.open(tmp_path / "s.bp4", strict=True)[0].attrs["deck"] == value


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("engine", ["BP4", "BP5"])
@pytest.mark.parametrize("kind", ["local value", "string"])
def test_a_variable_that_openpmd_does_not_use_takes_nothing_else(tmp_path, engine, kind):
    adios, path = bindings.ADIOS(), tmp_path / "s.bp"
    out = adios.DeclareIO("out")
    out.SetEngine(engine)
    writer = out.Open(str(path), bindings.Mode.Write)
    writer.BeginStep()
    out.DefineAttribute("/openPMD", "1.1.0")
    x, one = np.arange(5.0), np.array([3])
    writer.Put(out.DefineVariable("/data/0/meshes/f", x, [5], [0], [5]), x, bindings.Mode.Sync)
    if kind == "string":
        writer.Put(out.DefineVariable("rank"), LONG)
    else:
        local = out.DefineVariable("rank", one, [bindings.LocalValueDim], [], [])
        writer.Put(local, one, bindings.Mode.Sync)
    writer.EndStep()
    writer.Close()
    assert ops.open(path)[0]["meshes/f"][...].tolist() == x.tolist()
    report = ops.convert(path, tmp_path / "c_%T.h5")
    assert report.converted == [0] and not report.complete
    assert any("rank" in one.message for one in report.problems if one.kind == "dropped")
