"""Folders, globs, suffixes and filters as people type them."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import WARPX, call, fingerprint, ring_writer

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.cli import commands

SAMPLE = Path(__file__).parents[2] / "sample_data/ring_hdf5"
MONITOR = SAMPLE / "monitor.h5"


def invoke(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def run(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "run/diags/openPMD")
    (tmp_path / "run/diags/openPMD/deck.in").rename(tmp_path / "run/deck.in")
    return tmp_path / "run"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    ops.convert(MONITOR, folder / "m_%06T.h5")
    return sorted(folder.glob("m_*.h5"))


def test_a_folder_means_its_main_series_and_finds_its_losses(run):
    assert ops.open(run).path == str(run / "diags/openPMD/monitor.h5")
    for by in "s", "turn":
        assert beam.losses(run, by=by).equals(beam.losses(MONITOR, by=by))


@pytest.mark.parametrize("other", ["diags/openPMD/second.h5", "input_beam.h5"])
def test_several_series_are_listed(run, other):
    shutil.copy(MONITOR, run / other)
    with pytest.raises(ValueError, match="holds 2 series") as caught:
        ops.open(run)
    assert other in str(caught.value) and "particles_lost" not in str(caught.value)


def test_a_scan_does_not_pass_for_its_only_run_with_losses(run):
    (run.parent / "calm").mkdir()
    shutil.copy(MONITOR, run.parent / "calm")
    with pytest.raises(ValueError, match="Choose one"):
        beam.losses(run.parent)


def test_a_folder_is_complete_only_if_it_holds_nothing_else(run, tmp_path):
    copy, lost = tmp_path / "copy/m.h5", run / "diags/openPMD/particles_lost.bp4"
    (run / ".notes").write_text("tune 0.31")
    (run / "empty").mkdir()
    rest = [str(path) for path in (run / ".notes", run / "deck.in", lost)]
    report = ops.convert(run, copy)
    assert (report.complete, report.lost, report.only_in_folder) == (False, False, rest)
    assert "fully copied" not in str(report)
    done = invoke("verify", run, copy, "--ended")
    assert done.exit_code == 1
    assert "this copy: diags/openPMD/particles_lost.bp4, .notes, deck.in.\n" in done.stdout
    assert f"Keep {run}." in done.stderr
    assert not ops.verify(run, copy, allow_partial=True).complete
    assert ops.verify(report.source, copy).complete
    for path in rest:
        with pytest.raises(ops.VerificationError, match="Move the rest") as caught:
            ops.verify(run, copy)
        assert "--ended" not in str(caught.value)
        shutil.move(path, tmp_path)
    assert ops.verify(run, copy).complete


@pytest.mark.parametrize("name", ["m.h5", "m.bp5", "m_%06T.bp5"])
def test_the_folder_of_a_copy_can_be_copied_completely(tmp_path, name):
    ops.convert(MONITOR, tmp_path / "first" / name)
    ops.convert(tmp_path / "first", tmp_path / "second/m.h5")
    assert ops.verify(tmp_path / "first", tmp_path / "second", ended=True).complete


def test_a_file_inside_a_bp_folder_counts(tmp_path):
    shutil.copytree(SAMPLE / "particles_lost.bp4", tmp_path / "run/lost.bp4")
    assert ops.convert(tmp_path / "run", tmp_path / "a.bp5").only_in_folder == []
    (tmp_path / "run/lost.bp4/job.log").write_text("done")
    report = ops.convert(tmp_path / "run", tmp_path / "b.bp5")
    assert report.only_in_folder == [str(tmp_path / "run/lost.bp4/job.log")]


def test_a_copy_inside_the_folder_is_not_its_source_and_never_complete(tmp_path):
    shutil.copy(MONITOR, tmp_path)
    ops.convert(tmp_path, tmp_path / "copy/m.h5")
    assert ops.open(tmp_path).path == str(tmp_path / "monitor.h5")
    with pytest.raises(ops.VerificationError, match="The copy itself lies in"):
        ops.verify(tmp_path, tmp_path / "copy/m.h5")


@pytest.mark.parametrize("name", ["m_*.h5", "m_%06d.h5", "m_%d.h5", "m_??????.h5", "*.h5", "m_*"])
def test_spellings_of_a_pattern(files, name):
    assert ops.open(files[0].parent / name).indices == ops.open(MONITOR).indices


def test_an_expanded_glob_is_its_series(files, tmp_path):
    pattern = files[0].parent / "m_%T.h5"
    for words in ["stats", "--json"], ["info", "--json"], ["check"], ["audit"]:
        done = invoke(*words, *files)
        assert done.exit_code == 0 and done.stdout == invoke(*words, pattern).stdout
    assert invoke("convert", *files, tmp_path / "c_%T.h5").exit_code == 0
    copies = sorted(tmp_path.glob("c_*.h5"))
    assert len(copies) == len(files)
    assert invoke("verify", *files, *copies, "--ended").exit_code == 0
    assert invoke("verify", *files).exit_code == 2
    assert invoke("info", MONITOR, pattern).exit_code == 2


def test_a_glob_of_some_files_never_means_all(files):
    with pytest.raises(ValueError, match=r"only 2 of the 12 files.*m_%T\.h5"):
        ops.open(files[0].parent / "m_0000*.h5")
    assert ops.open(files[0].parent / "m_00005?.h5").indices == [52]
    # Without DEST, the last file must not be taken for it.
    for words in ["stats", *files[:3]], ["convert", *files, "--overwrite"]:
        with pytest.raises(ValueError, match="of the 12 files"):
            invoke(*words)


def test_numbered_cases_stay_several_runs(files, tmp_path):
    for source in MONITOR, files[0]:
        cases = [shutil.copy(source, tmp_path / f"case_{k}.h5") for k in (1, 2)]
        rows = json.loads(invoke("stats", *cases, "--json").stdout)
        assert {row["run"] for row in rows} == {"case_1.h5", "case_2.h5"}
        assert {*map(str, cases)} <= {*ops.find(tmp_path)}


def test_whole_numbers_stay_whole_if_a_run_lacks_them(tmp_path):
    ring = ring_writer.write(tmp_path / "ring.bp5", [5, 4, 3])
    once = ring_writer.write(tmp_path / "once.bp5", [5], period=False)
    rows = invoke("stats", ring, once, "--csv", "--columns", "count").stdout.splitlines()
    assert [row.split(",")[2] for row in rows] == ["turn", "0", "1", "2", ""]


def test_a_link_to_nothing_is_named_as_one(tmp_path):
    (tmp_path / "m.h5").symlink_to("gone.h5")
    with pytest.raises(FileNotFoundError, match=r"is a link to .*gone\.h5"):
        ops.open(tmp_path / "m.h5")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    "name", ["m_%T.hdf5", "m_%T.H5", "m.HDF5", "m_%T.BP5", "m_%T.BP4", "m_%T.BP", "m.BP5"]
)
def test_spellings_of_a_destination(tmp_path, name, compress):
    ops.convert(MONITOR, tmp_path / name, stop=60, compress=compress)
    assert ops.open(tmp_path).indices == [1, 52]
    assert ops.open(tmp_path).format == ops.open(tmp_path / name).format
    assert ops.verify(MONITOR, tmp_path / name, allow_partial=True).present == [1, 52]
    assert invoke("audit", tmp_path / name).exit_code == 0


def test_outputs_in_new_folders_and_choices_in_any_case(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    invoke("stats", run, "--convention", "ImpactX", "--output=~/a/b/table.CSV")
    invoke("plot", run, "--kind", "Losses", "--output=~/c/losses.png")
    invoke("export", run, "~/d/last.HDF5", "--iteration", 52)
    for name in "a/b/table.CSV", "c/losses.png", "d/last.HDF5":
        assert (tmp_path / name).stat().st_size
    assert beam.moments(run, convention="ImpactX").equals(beam.moments(run, convention="impactx"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("x>0&&y>0||px<0", "(x > 0 and y > 0) or px < 0"),
        ("x > 0 AND NOT (y > 0 OR px > 0)", "x > 0 and not (y > 0 or px > 0)"),
        ("x \N{GREATER-THAN OR EQUAL TO} \N{MINUS SIGN}1e\N{MINUS SIGN}4", "x >= -1e-4"),
    ],
)
def test_spellings_of_a_filter(typed, meant):
    first = ops.open(MONITOR).at(0)
    kept = beam.dataframe(first, "x", where=typed)
    assert 0 < len(kept) < 200 and kept.equals(beam.dataframe(first, "x", where=meant))


@pytest.mark.parametrize("command", [["convert"], ["export", "--iteration", "-1"]])
@pytest.mark.parametrize(("members", "other"), [(2, False), (3, True), (0, True)])
def test_a_glob_without_a_destination_replaces_nothing(tmp_path, files, command, members, other):
    for file in files[:members] or [MONITOR]:
        shutil.copy(file, tmp_path)
    if other:
        shutil.copy(MONITOR, tmp_path / "screen.h5")
    before = fingerprint(tmp_path)
    done = call(*command, *sorted(tmp_path.iterdir()), "--overwrite")
    assert done.returncode == 1 and "glob" in done.stderr and fingerprint(tmp_path) == before


@pytest.mark.parametrize("command", [["convert"], ["export", "--iteration", "-1"]])
def test_our_own_file_beside_the_source_may_be_replaced(tmp_path, command):
    source = shutil.copy(MONITOR, tmp_path)
    for _ in range(2):
        assert call(*command, source, tmp_path / "out.h5", "--overwrite").returncode == 0


def test_a_quoted_glob_that_matches_more_than_the_series_is_refused(tmp_path, files):
    for file in files:
        shutil.copy(file, tmp_path)
    (tmp_path / "m_notes.txt").write_text("precious")
    with pytest.raises(ValueError, match=r"also matches .*m_notes"):
        ops.open(tmp_path / "m_*")


def test_a_series_remembers_that_it_was_opened_as_a_folder(run, tmp_path):
    assert not ops.convert(ops.open(run), tmp_path / "m.h5").complete
    with pytest.raises(ops.VerificationError, match="deck"):
        ops.verify(ops.open(run), tmp_path / "m.h5")
    report = json.loads(call("convert", run, tmp_path / "n.h5", "--turns", "0:99", "--json").stdout)
    assert not report["complete"] and report["only_in_folder"]


def test_unreadable_runs_at_both_ends_leave_a_scan_a_scan(tmp_path):
    paths = [tmp_path / f"run{k}.h5" for k in range(4)]
    for k, path in enumerate(paths):
        path.write_bytes(MONITOR.read_bytes() if k in (1, 2) else b"")
    done = call("stats", *paths, "--turns", "-1", "--json")
    assert done.returncode == 3 and len(json.loads(done.stdout)) == 2


def test_lost_particles_are_no_main_series(run):
    (run / "diags/openPMD/monitor.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"give .*particles_lost"):
        ops.open(run)


@pytest.mark.parametrize("command", [["stats"], ["watch"], ["watch", "--stop-if", "count < 190"]])
def test_a_species_by_its_path(command):
    named, by_path = (call(*command, MONITOR, "--species", s) for s in ("beam", "/particles/beam"))
    assert by_path.returncode == named.returncode == (4 if "--stop-if" in command else 0)
    assert by_path.stdout == named.stdout


def test_limits_with_a_pasted_minus_sign(tmp_path):
    for name, sign in ("typed.png", "-"), ("pasted.png", "\N{MINUS SIGN}"):
        done = call("plot", MONITOR, "--limits", f"x={sign}1e{sign}3:", "-o", tmp_path / name)
        assert done.returncode == 0
    assert (tmp_path / "typed.png").read_bytes() == (tmp_path / "pasted.png").read_bytes()


def test_an_overview_takes_its_axis_in_any_case():
    lower, upper = (ops.plot.overview(WARPX["3d"], axis=axis).axes for axis in "zZ")
    assert [one.get_xlabel() for one in upper] == [one.get_xlabel() for one in lower]
