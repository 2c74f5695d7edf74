"""A report has no line that tells its reader nothing, and every line that protects data."""

from support import RING, SAMPLES, call, hdf5_files, runs

import openpmd_stream as ops


def test_only_a_copy_that_might_replace_its_source_speaks_of_the_end_mark(tmp_path):
    source = runs.write(tmp_path / "run/file_%T.bp5", range(4))
    assert str(ops.convert(source, tmp_path / "a/m_%T.h5", every=2)).splitlines()[1:] == [
        "Left out by choice: 2 of 4 iterations (every 2).",
        "Keep the source: this copy does not replace it.",
    ]
    (tmp_path / "run/job.log").write_text("done")
    assert "no end mark" in str(ops.convert(tmp_path / "run", tmp_path / "b/m_%T.h5"))


def test_only_the_whole_copy_of_an_unclosed_source_points_to_ended(tmp_path, source):
    killed = tmp_path / "killed.h5"
    hdf5_files.Writer(killed, 0).do(60).kill()
    whole = call("convert", killed, tmp_path / "a/m_%T.h5").stdout
    assert whole.endswith("`verify --ended` tells whether the copy can.\n")
    assert call("verify", killed, tmp_path / "a/m_%T.h5", "--ended").returncode == 0
    assert "--ended" not in call("convert", killed, tmp_path / "b/m_%T.h5", "--every", 2).stdout
    assert "--ended" not in call("convert", source, tmp_path / "c/m_%T.h5", "--no-verify").stdout


def test_a_finished_copy_has_nothing_to_write(source, dest):
    ops.convert(source, dest)
    for dry_run in False, True:
        report = ops.convert(source, dest, resume=True, dry_run=dry_run)
        assert str(report).splitlines()[0] == f"Nothing to write: {dest} has 6 iterations already."


def test_the_rest_of_a_folder_takes_one_line_that_begins_with_its_series(tmp_path):
    runs.write(tmp_path / "run/monitor.bp5", range(2))
    runs.write(tmp_path / "run/particles_lost.bp4", range(1))
    for n in range(20):
        (tmp_path / f"run/a{n:02}.log").write_text("done")
    report = ops.convert(tmp_path / "run", tmp_path / "m.h5")
    assert len(report.only_in_folder) == 21
    assert str(report).splitlines()[1] == (
        "In the folder, and not in this copy: particles_lost.bp4, a00.log, a01.log, a02.log, "
        "a03.log and 16 more; --json lists all."
    )


def test_the_files_of_another_series_are_named_by_their_pattern():
    rest = [f"/run/lost_{n}.h5" for n in range(9)]
    report = ops.Report("/run/m.h5", "/m.h5", folder="/run", only_in_folder=["/run/a.log", *rest])
    report.other_series = ["/run/lost_%T.h5"]
    assert "not in this copy: lost_%T.h5, a.log.\n" in str(report)


def test_the_rest_of_joined_folders_is_named_with_its_part(dest):
    parts = sorted((SAMPLES / "ring_restarted").glob("part*"))
    assert (
        "not in this copy: part1/particles_lost.bp4, part2/particles_lost.bp4, part1/deck.in, "
        "part2/deck.in.\n"
    ) in call("convert", "--join", *parts, dest, "--dry-run").stdout


def test_lists_of_iterations_are_counted_once(source, dest):
    series = ops.open(source)
    numbers = series.indices
    one = series.select(indices=numbers[:3]).select(indices=numbers[:1])
    assert ops.convert(one, dest).left_out == ["5 of 6 iterations"]
    refusal = call("convert", source, dest, "--resume", "--every", 2).stderr
    assert "another selection (1 listed iteration)" in refusal


def test_check_gives_advice_only_where_it_is_needed():
    path = SAMPLES / "ring_hdf5/monitor.h5"
    assert call("check", path).stdout == f"{path} is HDF5, group-based.\n"
    for steps, is_needed in (50, False), (500, True):
        text = call("check", RING, "--planned-steps", steps).stdout
        assert ("change a setting" in text) == is_needed


def test_info_gives_a_grid_once():
    text = call("info", SAMPLES / "warpx_window").stdout
    assert "  B, E, j, rho: cartesian" in text and text.count("cartesian") == 1
