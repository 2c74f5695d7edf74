"""info, stats and plot, and how the command ends."""

import csv
import io
import json
import shlex
import subprocess
import sys
from collections.abc import Mapping

import h5py
import pytest
from support import BP4_BEAM_LOST, DATA, RING, THREE_MONITORS, WARPX, monitor, run

import openpmd_stream as ops


def test_info_prints_a_command_that_works(tmp_path):
    done = run("info", RING)
    assert done.returncode == 0
    for fact in (
        "BP5, group-based",
        "ImpactX 24.09",
        "30, from 1 to 1480",
        "position/x",
        "closed",
        "square",
    ):
        assert fact in done.stdout
    program, *words = shlex.split(done.stdout.splitlines()[-1])
    assert program == "openpmd-stream" and run(*words, cwd=tmp_path).returncode == 0
    assert len(ops.open(tmp_path / "converted")) == 30


def test_info_as_json():
    facts = json.loads(run("info", THREE_MONITORS, "--json").stdout)
    assert (facts["format"], facts["encoding"], facts["writer_closed"], facts["advice"]) == (
        "bp4",
        "group",
        True,
        None,
    )
    assert facts["iterations"] == {"count": 18, "first": 1, "last": 293}
    assert facts["monitors"] == pytest.approx([0, 4.2, 12.6])
    assert facts["data_bytes"] == (THREE_MONITORS / "data.0").stat().st_size
    assert facts["records"]["particles/beam/id"] == {
        "dtype": "uint64",
        "shape": [200],
        "constant": False,
    }


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["info", BP4_BEAM_LOST], 3, "562, 613, 664"),
        (["stats", BP4_BEAM_LOST], 3, "562, 613, 664"),
        (["info", DATA / "odd" / "killed_bp5_groups" / "s.bp5"], 0, "not closed"),
        (["info", DATA / "odd" / "empty_strings" / "s.h5"], 0, "UTF-8"),
        (["info", RING.with_name("nothing.bp")], 1, "does not exist"),
        (["convert", RING, "m_%T.nc"], 1, ".bp5"),
        (["convert", RING, "m_%T.h5", "--start", 9999], 1, "from 1 to 1480"),
        (["convert", RING, "m_%T.h5", "--every", 0], 2, "--every"),
        (["convert", RING, "m_%T.h5", "--memory", "lots"], 2, "--memory"),
        (["verify", RING, "m_%T.h5"], 1, "No file matches"),
        (["stats", RING, "--columns", "sigx"], 1, "sig_x"),
        (["stats", RING, "--monitor", 1], 1, "no monitor 1"),
        (["stats", RING, "-o", RING / "md.0"], 1, "part of the source"),
        (["stats", WARPX["2d"]], 1, "--species"),
        (["plot", THREE_MONITORS, "--kind", "tunes"], 1, "--monitor"),
        (["plot", RING, "--kind", "mesh"], 1, "no mesh"),
        (["plot", RING, "--kind", "tunes", "--plane", "x,y"], 2, "phase-space"),
        (["plot", RING, "-o", "/dev/null/a.png"], 1, "/dev/null/a.png"),
    ],
)
def test_exit_status_and_message(tmp_path, words, status, said):
    done = run(*words, cwd=tmp_path)
    assert done.returncode == status and said in done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


def test_stats_shows_the_attributes_of_a_species_that_has_only_those_and_patches(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.attrs.update(openPMD="1.1.0", basePath="/data/%T/", particlesPath="particles/")
        species = file.create_group("data/1/particles/beam")
        species.attrs["energy"] = 3.0
        species["particlePatches/numParticles"] = [0]
    (row,) = json.loads(run("stats", tmp_path / "s.h5", "--json").stdout)
    assert row["energy"] == 3.0


@pytest.mark.slow
def test_stats_stored_and_recomputed_agree(tmp_path):
    chosen = [THREE_MONITORS, "--monitor", 2, "--every", 2, "--columns", "sigma_x,beta_y"]
    stored = list(csv.DictReader(io.StringIO(run("stats", *chosen, "--csv").stdout)))
    done = run("stats", *chosen, "--recompute", "--workers", 2, "-o", tmp_path / "t.json")
    assert "impactx convention" in done.stderr
    assert [(row["iteration"], row["turn"]) for row in stored] == [
        ("28", "0"),
        ("134", "2"),
        ("240", "4"),
    ]
    for text, row in zip(stored, json.loads((tmp_path / "t.json").read_text()), strict=True):
        assert {name: float(value) for name, value in text.items()} == pytest.approx(row, rel=1e-9)


@pytest.mark.slow
def test_text_from_a_file_stays_text(tmp_path):
    with h5py.File(monitor.write(tmp_path / "s.h5", steps=1), "a") as file:
        file.attrs["software"] = "[red]\x1b[2J\nWriter"
        file["data/1/particles/beam"].attrs.update(
            {"=name": "=cmd()", "note": "\x1b]0;x\x07", "minus": -1.5}
        )
    shown = (
        run("info", tmp_path / "s.h5").stdout
        + run("stats", tmp_path / "s.h5", "--columns", "note").stdout
    )
    assert "\x1b" not in shown and r"[red]\x1b[2J\nWriter" in shown
    (row,) = csv.DictReader(io.StringIO(run("stats", tmp_path / "s.h5", "--csv").stdout))
    assert (row["'=name"], row["minus"]) == ("'=cmd()", "-1.5")


def test_escape_codes_reach_no_repr_or_warning(tmp_path):
    code = "\x1b[2J\x9b\n"
    path = monitor.write(tmp_path / "s.h5", steps=1)
    with h5py.File(path, "a") as file:
        file.attrs["meshesPath"] = "meshes/"
        file[f"data/1/particles/a{code}/b{code}/c{code}"] = [1.0]
        file[f"data/1/meshes/E{code}/x{code}"] = [1.0]
        file[f"data/1/meshes/E{code}"].attrs.update({"geometry": code, code: [code, code]})
        file[f"data/1/meshes/rho{code}"] = [1.0]

    def nodes(node):
        yield node
        for child in node.values() if isinstance(node, Mapping) else ():
            yield from nodes(child)

    with pytest.warns(ops.ProblemWarning) as warned:
        series = ops.open(path.rename(tmp_path / f"s{code}.h5"))
        things = [series, *nodes(series[1])]
        things += [thing.attrs for thing in things] + series.problems
        shown = [show(thing) for thing in things for show in (repr, str)]
    shown += [str(warning.message) for warning in warned]
    assert {"Mesh", "Species", "Problem"} <= {type(thing).__name__ for thing in things}
    assert [text for text in shown[2:] if not text.isprintable()] == []
    assert "\x1b" not in shown[0] and r"a\x1b[2J" in repr(series[1])


@pytest.mark.slow
def test_plot_saves_an_overview_by_default(tmp_path):
    assert run("plot", RING, cwd=tmp_path).returncode == 0
    assert (tmp_path / "monitor_overview.png").read_bytes().startswith(b"\x89PNG")
    assert run("plot", RING.parent, "--kind", "losses", "-o", tmp_path / "a.pdf").returncode == 0
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_convert_one_monitor(dest):
    assert run("convert", THREE_MONITORS, dest, "--monitor", 1, "--every", 2).returncode == 0
    assert ops.open(dest).indices == [10, 116, 222]
    assert run("verify", THREE_MONITORS, dest, "--allow-partial").returncode == 0


@pytest.mark.parametrize(("name", "unit"), [("m.bp5", "steps"), ("m_%T.h5", "files")])
def test_a_long_listing_shows_progress(tmp_path, name, unit):
    code = """
import sys
from openpmd_stream.cli import main, output
output.SECONDS_BEFORE_LISTING_SHOWS = float(sys.argv.pop())
main()
"""
    words = [sys.executable, "-c", code, "info", monitor.write(tmp_path / name), "--json"]
    quick, slow = (
        subprocess.run([*words, delay], capture_output=True, text=True) for delay in ("99", "0")
    )
    assert (quick.stderr, slow.stderr) == ("", f"Listing: 1 of 6 {unit}\n")
    assert json.loads(slow.stdout) == json.loads(quick.stdout)
