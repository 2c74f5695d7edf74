"""Further contenders, each as a whole process: python tasks.py TASK PATH COUNT

Each checks what it has read, and imports only its own library.
"""

import sys
import time
from collections.abc import Callable

import numpy as np

STRIDE = 938
X = "particles/beam/position/x"


def _check_turns(arrays: list[np.ndarray], turns: int) -> None:
    assert [values[0] for values in arrays] == [10.0 * turn for turn in range(turns)]


def one_array_ours(path: str, turns: int) -> None:
    import openpmd_stream as ops

    _check_turns([iteration[X][...][:1].copy() for iteration in ops.open(path)], turns)


def _api_x(iteration) -> np.ndarray:
    values = iteration.particles["beam"]["position"]["x"].load_chunk()
    iteration.close()
    return values[:1].copy()


def one_array_api_deferred(path: str, turns: int) -> None:
    import openpmd_api as io

    series = io.Series(path, io.Access.read_only, '{"defer_iteration_parsing": true}')
    _check_turns([_api_x(series.iterations[1 + STRIDE * k].open()) for k in range(turns)], turns)


def one_array_api_linear(path: str, turns: int) -> None:
    import openpmd_api as io

    series = io.Series(path, io.Access.read_linear)
    _check_turns([_api_x(iteration) for iteration in series.read_iterations()], turns)


def last_step_ours(path: str, steps: int) -> None:
    import openpmd_stream as ops

    series = ops.open(path)
    numbers = series.indices
    assert len(numbers) == steps and series[numbers[-1]][X][...][0] == steps - 1


def last_step_adios2(path: str, steps: int) -> None:
    """It counts the steps, and does not learn their iteration numbers."""
    from adios2 import bindings

    adios = bindings.ADIOS()
    io = adios.DeclareIO("reader")
    engine = io.Open(path, bindings.Mode.ReadRandomAccess)
    variable, values = io.InquireVariable(f"/data/{X}"), np.empty(4)
    variable.SetStepSelection((engine.Steps() - 1, 1))
    engine.Get(variable, values, bindings.Mode.Sync)
    assert engine.Steps() == steps and values[0] == steps - 1


def search_ours(path: str, turns: int) -> None:
    import warnings

    import openpmd_stream as ops

    warnings.simplefilter("ignore", ops.ProblemWarning)
    series = ops.open(path)
    assert len(series) > turns - 110 and series.at(-1).attrs["time"] == 238 * (len(series) - 1)


def read_through(path: str, _: int) -> None:
    buffer = bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _time_plane(read: Callable[[], np.ndarray], side: int) -> None:
    """Prints the best seconds of the read alone, since the viewer's imports take far longer."""
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        plane = read()
        seconds.append(time.perf_counter() - start)
        assert plane.shape == (side, side) and (plane == side // 2).all()
    print(min(seconds))


def plane_ours(path: str, side: int) -> None:
    import openpmd_stream as ops

    series = ops.open(path)
    _time_plane(lambda: series[0]["meshes/E/x"][:, :, side // 2], side)


def plane_viewer(path: str, side: int) -> None:
    from openpmd_viewer import OpenPMDTimeSeries

    series = OpenPMDTimeSeries(path.rpartition("/")[0])
    _time_plane(lambda: series.get_field("E", "x", iteration=0, slice_across="x")[0], side)


def _check_blocks(values: np.ndarray) -> None:
    assert np.array_equal(values.reshape(-1)[::STRIDE], np.arange(0, values.size, STRIDE))


def blocks_ours(path: str, _: int) -> None:
    import openpmd_stream as ops

    _check_blocks(ops.open(path)[0]["meshes/E/x" if "blocks3d" in path else X][...])


def blocks_api(path: str, _: int) -> None:
    import openpmd_api as io

    series = io.Series(path, io.Access.read_only)
    iteration = series.iterations[0]
    is_mesh = "blocks3d" in path
    record = iteration.meshes["E"] if is_mesh else iteration.particles["beam"]["position"]
    values = record["x"].load_chunk()
    series.flush()
    _check_blocks(values)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
