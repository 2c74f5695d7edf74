"""Every way into a series gives the same answers, whether it is whole, growing or damaged."""

import json
import os
import shutil
import struct

import h5py
import numpy as np
import pytest
import xarray
from support import DATA, OLD_THREE_MONITORS, RING, THREE_MONITORS, WARPX, call, ring_writer, run
from support.watching import watch

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

# Two monitors for six turns. The stored `sig_x` is the output's position.
PLACES, COUNTS = (0, 12), list(range(20, 8, -1))
NUMBERS = [1 + 100 * turn + 13 * monitor for turn in range(6) for monitor in (0, 1)]
BROKEN = 3
SELECTIONS = [{}, {"every": 2}, {"start": 100, "every": 3}, {"start": 114, "every": 2}]
NAMES = ["m_%T.h5", "m_%T.bp5", "m.bp5", "m.bp4"]
# A series that its writer has closed is taken for one that may go on.
NO_WAIT = ["--until-timeout", "--timeout", 0]

# For `run`. It selects nothing, so it is asked for all iterations.
SCRIPT = """
import json, sys
import openpmd_api as io

found = {}
for path in sys.argv[1:]:
    series, found[path] = io.Series(path, io.Access.read_only), []
    for number in series.iterations:
        beam = series.iterations[number].particles["beam"]
        x = beam["position"]["x"].load_chunk()
        series.flush()
        found[path].append([number, len(x), beam.get_attribute("sig_x")])
print(json.dumps(found))
"""


def write(path, first=0, stop=None):
    append = first > 0 and "%" not in path.name
    return ring_writer.write(path, COUNTS[first:stop], PLACES, first=first, append=append)


def damage(path):
    """One output's metadata."""
    if "%" in path.name:
        member = path.with_name(path.name.replace("%T", str(NUMBERS[BROKEN])))
        os.truncate(member / "md.0" if member.is_dir() else member, 100)
        return
    with h5py.File(path, "r") as file:
        at = h5py.h5o.get_info(file[f"data/{NUMBERS[BROKEN]}/particles/beam"].id).addr
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(struct.pack("<Q", 2**64 - 1))


@pytest.fixture(
    scope="module",
    params=[*((name, False) for name in NAMES), *((name, True) for name in [*NAMES[:2], "m.h5"])],
    ids=lambda one: f"{one[0]}-{'damaged' if one[1] else 'whole'}",
)
def finished(request, tmp_path_factory):
    """The path, and the position of the output that is broken."""
    name, is_damaged = request.param
    path = tmp_path_factory.mktemp("run") / name
    ring_writer.write(path, COUNTS, PLACES, encoding="group" if name == "m.h5" else "variable")
    if is_damaged:
        damage(path)
    return path, BROKEN if is_damaged else None


def expected(broken=None, written=None, start=0, every=1):
    """Each answer is a list of iteration number, particle count and `sig_x`."""
    positions = [at for at, number in enumerate(NUMBERS[:written]) if number >= start][::every]
    return [[NUMBERS[at], COUNTS[at], at] for at in positions if at != broken]


def flags(selection):
    return [word for name, value in selection.items() for word in (f"--{name}", value)]


def of_iterations(iterations):
    found = []
    for iteration in iterations:
        try:
            beam = iteration.particles["beam"]
            found.append([iteration.index, len(beam["position/x"][...]), beam.attrs["sig_x"]])
        except ops.DamagedError:
            continue
    return found


def of_rows(rows):
    return [[row["iteration"], row["count"], row["sig_x"]] for row in rows]


def stats(*words):
    return json.loads(call("stats", *words, "--json").stdout)


def answers(path, selection, copy):
    series = ops.open(path).select(**selection)
    part = slice(selection.get("start"), None, selection.get("every"))
    data = xarray.open_dataset(path, engine="openpmd", group="particles/beam", iterations=part)
    counts = data["valid"].sum("particle")
    call("convert", path, copy / "c_%T.h5", *flags(selection))
    call("convert", path, copy / "f_%T.h5", *flags(selection), "--follow", *NO_WAIT)
    return {
        "select": of_iterations(series),
        "table": of_rows(series.table("particles/beam").reset_index().to_dict("records")),
        "follow": of_iterations(ops.follow(path, 0, **selection)),
        "watch": of_rows(watch(path, *flags(selection), *NO_WAIT).rows),
        "alarm": of_rows(watch(path, *flags(selection), *NO_WAIT, "--stop-if", "count < 0").rows),
        "stats": of_rows(stats(path, *flags(selection))),
        "xarray": np.column_stack([data["iteration"], counts, data["sig_x"]]).tolist(),
        "convert": of_iterations(ops.open(copy / "c_%T.h5")),
        "convert --follow": of_iterations(ops.open(copy / "f_%T.h5")),
    }


@pytest.mark.parametrize("selection", SELECTIONS, ids=str)
def test_which_outputs_are_selected(finished, selection, tmp_path):
    path, broken = finished
    found = answers(path, selection, tmp_path)
    assert found == dict.fromkeys(found, expected(broken, **selection))


@pytest.mark.parametrize("selection", [{"monitor": 1}, {"monitor": 0, "start": 50, "every": 2}])
def test_which_outputs_are_a_monitors(finished, selection, tmp_path):
    (path, broken), more = finished, dict(selection)
    monitor = more.pop("monitor")
    own = [one for one in expected(broken, start=more.get("start", 0)) if one[2] % 2 == monitor]
    call("convert", path, tmp_path / "c_%T.h5", *flags(selection))
    call("convert", path, tmp_path / "f_%T.h5", *flags(selection), "--follow", *NO_WAIT)
    found = {
        "monitors": of_iterations(ops.beam.monitors(path)[monitor].select(**more)),
        "watch": of_rows(watch(path, *flags(selection), *NO_WAIT).rows),
        "stats": of_rows(stats(path, *flags(selection))),
        "convert": of_iterations(ops.open(tmp_path / "c_%T.h5")),
        "convert --follow": of_iterations(ops.open(tmp_path / "f_%T.h5")),
    }
    assert found == dict.fromkeys(found, own[:: more.get("every", 1)])


def test_which_turn_and_monitor_an_output_has(finished):
    path, broken = finished
    data = xarray.open_dataset(path, engine="openpmd", group="particles/beam")
    found = {
        "table": ops.open(path).table("particles/beam", ["turn", "monitor"]).to_numpy().tolist(),
        "watch": [[row["turn"], row["monitor"]] for row in watch(path, *NO_WAIT).rows],
        "stats": [[row["turn"], row["monitor"]] for row in stats(path)],
        "xarray": np.column_stack([data["turn"], data["monitor"]]).tolist(),
    }
    right = [list(divmod(at, 2)) for *_, at in expected(broken)]
    assert found == dict.fromkeys(found, right)


def test_damage_gives_every_command_the_same_status(finished, tmp_path):
    path, broken = finished
    found = [
        call("stats", path),
        watch(path, *NO_WAIT),
        call("convert", path, tmp_path / "c_%T.h5"),
        call("convert", path, tmp_path / "f_%T.h5", "--follow", "--timeout", 0),
    ]
    assert [done.returncode for done in found] == [0 if broken is None else 3] * len(found)
    assert broken is None or all(str(NUMBERS[broken]) in d.stdout + d.stderr for d in found)


@pytest.mark.parametrize(
    ("words", "may_be_meant"),
    [
        (["--monitor", 1], True),
        (["--monitor", 1, "--start", 200], False),
        (["--turns", "0:3"], True),
        (["--turns", "4:"], False),
    ],
)
def test_a_broken_output_counts_wherever_it_may_belong(finished, tmp_path, words, may_be_meant):
    path, broken = finished
    found = [call("stats", path, *words), call("convert", path, tmp_path / "c_%T.h5", *words)]
    right = 3 if may_be_meant and broken is not None else 0
    assert [done.returncode for done in found] == [right, right]


@pytest.mark.parametrize("selection", SELECTIONS[1:3], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_a_series_that_grows(tmp_path, name, selection):
    path = write(tmp_path / "run" / name, stop=5)
    series, followed = ops.open(path).select(**selection), []
    with ops.follow(path, 60, until_timeout=True, **selection) as follower:
        for before, written in (None, 5), (5, 9), (9, 12):
            if before:
                write(path, before, written)
                series.refresh()
            right = expected(written=written, **selection)
            followed += of_iterations(next(follower) for _ in right[len(followed) :])
            found = answers(path, selection, tmp_path / str(written))
            found |= {"refresh": of_iterations(series), "one follower": followed}
            assert found == dict.fromkeys(found, right)


def test_files_of_an_earlier_run_do_not_count(tmp_path):
    path = write(tmp_path / "run" / "m_%T.h5")
    leftover = path.with_name(f"m_{NUMBERS[BROKEN]}.h5")
    with h5py.File(leftover, "r+") as file:
        file.attrs["date"] = np.bytes_("2001-01-01 00:00:00 +0000")
    os.utime(leftover, (1e9, 1e9))
    assert NUMBERS[BROKEN] not in ops.open(path).indices
    found = answers(path, {"every": 2}, tmp_path)
    assert found == dict.fromkeys(found, expected(BROKEN)[::2])


@pytest.mark.slow
def test_a_script_under_run_sees_the_same(tmp_path, request):
    right = {str(write(tmp_path / "whole" / name)): expected() for name in NAMES[:2]}
    right |= {str(write(tmp_path / name[2:] / name)): expected() for name in NAMES[2:]}
    for name in NAMES[:2]:
        damage(path := write(tmp_path / "damaged" / name))
        right[str(path)] = expected(BROKEN)
    running = tmp_path / "running.bp5"
    writer = ring_writer.start(running, COUNTS[:5], places=PLACES, hold=str(tmp_path / "never"))
    request.addfinalizer(lambda: (writer.kill(), writer.communicate()))
    with ops.follow(running, 60) as follower:
        right[str(running)] = of_iterations(next(follower) for _ in range(5))
    assert right[str(running)] == expected(written=5)
    (tmp_path / "script.py").write_text(SCRIPT)
    assert json.loads(run("run", tmp_path / "script.py", *right).stdout) == right
    assert {path: of_iterations(ops.open(path)) for path in right} == right


@pytest.mark.parametrize(
    ("path", "more"),
    [
        (RING, []),
        (RING, ["--recompute"]),
        (THREE_MONITORS, []),
        (OLD_THREE_MONITORS, []),
        (DATA / "monitor_at_end" / "particles_lost.bp4", []),
        (WARPX["rz"], ["--species", "bunch"]),
    ],
    ids=["stored", "recomputed", "monitors", "no period", "lost", "plasma"],
)
def test_watch_has_the_columns_of_stats(path, more):
    table = stats(path, *more)
    names = [name for name in table[0] if name != "transmission"]  # it needs the finished run
    assert {"time", "charge_C", "survival", "kinetic_energy_mean"} <= set(names)
    rows = watch(path, *more, "--columns", ",".join(names), "--timeout", 0).rows
    assert len(rows) == len(table)
    for name in names:
        found, right = (np.array([row[name] for row in one], float) for one in (rows, table))
        np.testing.assert_allclose(found, right, rtol=1e-12, err_msg=name)


def test_time_is_in_seconds_everywhere(tmp_path):
    path = shutil.copy(WARPX["2d"], tmp_path)
    with h5py.File(path, "r+") as file:
        for iteration in file["data"].values():
            iteration.attrs.update(time=3.0, timeUnitSI=0.5)
    species = next(iter(ops.open(path).at(0).particles))
    data = xarray.open_dataset(path, engine="openpmd", group=f"particles/{species}")
    rows = [*watch(path).rows, *stats(path, "--species", species)]
    assert {row["time"] for row in rows} == set(data["time"].values) == {1.5}
