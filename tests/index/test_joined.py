"""The parts of a restarted run read as the run would have in one go."""

import json
import os
import pickle
import shutil
import threading

import h5py
import numpy as np
import pandas
import pytest
import xarray
from support import SAMPLES, call, fingerprint, ring_writer, runs
from support.runs import runs_in

import openpmd_stream as ops
from openpmd_stream import beam

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
RING = [SAMPLES / "ring_restarted" / part / "monitor.bp5" for part in ("part1", "part2")]
# What ImpactX gives for the same deck with ten periods.
RING_COUNTS = [100, 97, 93, 93, 90, 87, 85, 85, 85, 85]
COPIES = ["m_%T.bp5", "m_%T.h5", "m.bp5", "m.h5"]
JOINED = dict.fromkeys(range(3), 1) | dict.fromkeys(range(3, 7), 2) | dict.fromkeys(range(7, 10), 3)


def leg(folder, run, numbers, name="group.bp4"):
    date = f"2026-01-0{run} 00:00:00 +0000"
    return runs.write(folder / f"leg{run}" / name, numbers, run, date=date)


def three_legs(folder, names=("file_%T.h5", "group.bp4", "variable.bp5")):
    spans = range(5), range(3, 8), range(7, 10)
    return [leg(folder, run, spans[run - 1], name) for run, name in enumerate(names, 1)]


def named(problems, kind):
    return sorted(number for one in problems if one.kind == kind for number in one.iterations)


@pytest.mark.parametrize("name", runs.KINDS)
def test_the_later_part_wins_in_any_order_and_format(tmp_path, name):
    first, second, third = three_legs(tmp_path, ("file_%T.bp5", name, "group.h5"))
    before = fingerprint(tmp_path)
    with pytest.warns(ops.ProblemWarning, match="replaced"):
        series = ops.open([third, first, second])
    assert runs_in(series) == JOINED == runs_in(reversed(series))
    assert runs_in(pickle.loads(pickle.dumps(series))) == JOINED == runs_in(ops.open(series.path))
    assert named(series.problems, "replaced") == [3, 4, 7] and len(series) == 10
    assert runs_in(series.select(every=3)) == {0: 1, 3: 2, 6: 2, 9: 3}
    assert fingerprint(tmp_path) == before


def test_workers_and_xarray_read_the_joined_run(tmp_path):
    legs, values = three_legs(tmp_path), [runs.value(run, n) for n, run in JOINED.items()]
    assert ops.open(legs).map(runs.run_of, workers=2) == list(JOINED.values())
    for chunks in None, {}:
        rho = xarray.open_dataset(legs, engine="openpmd", chunks=chunks)["rho"]
        assert rho.values[:, 0].tolist() == values


def test_outputs_that_the_restart_has_not_come_to_stay(tmp_path):
    legs = leg(tmp_path, 1, range(0, 12, 2)), leg(tmp_path, 2, [3, 6])
    assert runs_in(ops.open(legs)) == {0: 1, 2: 1, 3: 2, 4: 1, 6: 2, 8: 1, 10: 1}


def test_what_is_no_restart_is_refused(tmp_path):
    one = leg(tmp_path, 1, range(3))
    for other, cause in (leg(tmp_path, 2, range(5)), "rerun or a scan"), (one, "rerun or a scan"):
        with pytest.raises(ValueError, match=cause):
            ops.open([one, other])
    with pytest.raises(ValueError, match="same species or meshes"):
        ops.open([one, RING[1]])
    with pytest.raises(ValueError, match="both start at s = 0 m"):
        ops.open([RING[0], SAMPLES / "ring_hdf5"])
    with pytest.raises(ValueError, match="is empty"):
        ops.open([])
    with pytest.raises(ValueError, match="not list"):
        ops.convert(one, [tmp_path / "a.h5", tmp_path / "b.h5"])
    assert ops.open([one]).path == str(one)


def test_an_output_that_the_later_part_has_lost_comes_from_the_earlier(tmp_path):
    legs = [leg(tmp_path, 1, range(5)), leg(tmp_path, 2, range(2, 7), "file_%T.h5")]
    os.truncate(tmp_path / "leg2" / "file_3.h5", 5000)
    series = ops.open(legs)
    assert runs_in(series) == {0: 1, 1: 1, 2: 2, 3: 1, 4: 2, 5: 2, 6: 2}
    assert named(series.problems, "replaced") == [2, 4]
    assert any(p.kind == "unreadable" and "file_3.h5" in p.message for p in series.problems)
    ops.convert(legs, tmp_path / "m.h5")
    with pytest.raises(ops.VerificationError, match=r"file_3\.h5"):
        ops.verify(legs, tmp_path / "m.h5", ended=True)


def test_a_killed_part_whose_last_output_was_written_again_loses_nothing(tmp_path):
    legs = [leg(tmp_path, 1, range(5), "file_%T.h5"), leg(tmp_path, 2, range(3, 7))]
    (tmp_path / "leg1" / "file_4.h5").write_bytes(b"")
    assert not ops.convert(legs, tmp_path / "m.h5").lost
    assert ops.verify(legs, tmp_path / "m.h5", ended=True).complete


# ImpactX


def test_a_restarted_ring_is_the_ring_in_one_go(tmp_path):
    series = ops.open(RING[::-1])
    ops.convert(series, tmp_path / "m_%T.h5", workers=2)
    report = ops.convert(series, tmp_path / "m.bp5")
    assert "numbered" in str(report) and ops.verify(RING, tmp_path / "m.bp5", ended=True).complete
    for source in series, ops.open(tmp_path / "m_%T.h5"), ops.open(tmp_path / "m.bp5"):
        assert source.indices == list(range(1, 511, 51))
        assert [one.particles["beam"].attrs["period"] for one in source] == list(range(10))
        assert source.table("particles/beam")["turn"].tolist() == list(range(10))
        for workers in 1, 2:
            table = beam.moments(source, workers=workers)
            assert table["turn"].tolist() == list(range(10))
            assert table["survival"].tolist() == pytest.approx(np.divide(RING_COUNTS, 100))
        lost = beam.losses(source, by="turn")
        assert lost["count"].tolist() == [0, *-np.diff(RING_COUNTS)]
        assert lost["charge_C"].tolist() == pytest.approx(2e-12 * lost["count"], abs=1e-20)


def test_particles_that_a_restart_loses_again_count_once(tmp_path):
    assert sum(beam.losses(part)["count"].sum() for part in RING) == 23
    assert beam.losses(RING)["count"].to_dict() == {12.6: 15}
    shutil.copytree(RING[0], tmp_path / "killed" / "monitor.bp5")
    with pytest.raises(FileNotFoundError, match="killed one has none"):
        beam.losses([tmp_path / "killed", RING[1]])


@pytest.mark.parametrize("name", [None, *COPIES])
def test_tracks_across_new_ids_are_refused(tmp_path, name):
    series = ops.open(RING)
    if name:
        ops.convert(series, tmp_path / name)
        series = ops.open(tmp_path / name)
    for analysis in beam.tracks, beam.optics, beam.footprint:
        with pytest.raises(ValueError, match="restarted at iteration 154"):
            analysis(series)
    later = beam.tracks(series.select(start=154))["position_x"].values
    np.testing.assert_array_equal(later, beam.tracks(RING[1])["position_x"].values)
    assert beam.tracks(series.select(stop=154)).sizes["iteration"] == 3


def test_a_share_of_the_particles_tells_no_losses_across_new_ids(tmp_path):
    ops.convert(RING, tmp_path / "m.h5", fraction=0.5)
    with pytest.raises(ValueError, match="restarted at iteration 154"):
        beam.losses(tmp_path / "m.h5", by="turn")
    assert len(beam.losses(ops.open(tmp_path / "m.h5").select(start=200), by="turn")) == 6


def test_tracks_go_on_where_the_ids_provably_do(tmp_path):
    whole = SAMPLES / "ring_hdf5" / "monitor.h5"
    numbers, legs = ops.open(whole).indices, [tmp_path / "a.h5", tmp_path / "b.h5"]
    ops.convert(whole, legs[0], stop=numbers[7])
    with h5py.File(shutil.copyfile(whole, legs[1]), "r+") as file:
        for turn, number in enumerate(numbers):
            if turn < 5:
                del file[f"data/{number}"]
            else:
                file[f"data/{number}/particles/beam"].attrs["period"] -= 5
                file.move(f"data/{number}", f"data/{2 + 52 * (turn - 5)}")
    xarray.testing.assert_equal(beam.tracks(legs), beam.tracks(whole))


def test_a_joined_copy_can_be_joined_again(tmp_path):
    ops.convert(RING, tmp_path / "early.h5", stop=400)
    ops.convert(RING[1], tmp_path / "late.h5", start=200)
    series = ops.open([tmp_path / "late.h5", tmp_path / "early.h5"])
    assert beam.moments(series)["count"].tolist() == RING_COUNTS
    with pytest.raises(ValueError, match="restarted at iteration 154"):
        beam.tracks(series)
    assert beam.tracks(series.select(start=154)).sizes["iteration"] == 7


@pytest.mark.parametrize("period", [True, False])
@pytest.mark.parametrize("name", ["m.bp5", "m_%T.h5"])
@pytest.mark.parametrize(
    ("places", "ends_at", "turn"),
    [((0,), 6, 5), ((0,), 9, 5), ((30,), 5, 5), ((0, 30), 10, 5), ((0, 7, 20), 17, 4)],
)
def test_turns_and_monitors_go_on(tmp_path, places, ends_at, turn, name, period):
    counts, first = list(range(100, 100 - 12 * len(places), -1)), turn * len(places)
    options = {"places": places, "period": period}
    whole = ring_writer.write(tmp_path / "whole" / name, counts, **options)
    legs = [
        ring_writer.write(tmp_path / "a" / name, counts[:ends_at], **options),
        ring_writer.write(tmp_path / "b" / name, counts[first:], restarts_at=turn, **options),
    ]
    tables = (
        ops.open(source).table("particles/beam").drop(columns="sig_x") for source in (legs, whole)
    )
    pandas.testing.assert_frame_equal(*tables)


def test_overlapping_parts_with_other_monitors_are_refused(tmp_path):
    early = ring_writer.write(tmp_path / "a.bp5", [5] * 8)
    late = ring_writer.write(tmp_path / "b.bp5", [5] * 8, places=(0, 10), restarts_at=4)
    with pytest.raises(ValueError, match="--stop 401"):
        ops.open([early, late])


def test_a_run_that_went_back_is_refused(tmp_path):
    legs = leg(tmp_path, 1, range(5)), leg(tmp_path, 2, range(4, 7)), leg(tmp_path, 3, range(2, 9))
    with pytest.raises(ValueError, match=r"leg3.* was run after .*leg2"):
        ops.open(legs)
    assert set(runs_in(ops.open(legs[::2])).values()) == {1, 3}


def test_a_ring_does_not_jump_back_to_the_beam_before_its_restart(tmp_path):
    legs = [
        ring_writer.write(tmp_path / "a.bp5", [9] * 8),
        ring_writer.write(tmp_path / "b.bp5", [9, 5], restarts_at=2),
    ]
    series = ops.open(legs)
    assert series.table("particles/beam")["count"].tolist() == [9, 9, 9, 5] and 401 not in series
    assert ops.convert(series, tmp_path / "m.h5").lost
    with pytest.raises(ops.VerificationError, match="leaves out iterations 401, 501, 601, 701"):
        ops.verify(legs, tmp_path / "m.h5", ended=True)
    legs.append(ring_writer.write(tmp_path / "c.bp5", [5, 4, 4, 3, 2, 1], restarts_at=3))
    assert ops.open(legs).table("particles/beam")["count"].tolist() == [9, 9, 9, 5, 4, 4, 3, 2, 1]
    assert {one.kind for one in ops.open(legs).problems} == {"replaced"}


def test_sparse_turns_are_one_monitor(tmp_path):
    for name, turn in ("a", 0), ("b", 11):
        ring_writer.write(tmp_path / f"{name}.bp5", [5] * 11, places=(30,), restarts_at=turn)
        ops.convert(tmp_path / f"{name}.bp5", tmp_path / f"{name}.h5", every=5)
    table = ops.open([tmp_path / "a.h5", tmp_path / "b.h5"]).table("particles/beam")
    assert table["turn"].tolist() == [0, 5, 10, 11, 16, 21] and "monitor" not in table


def test_parts_of_one_period_are_turns_if_the_beam_returns(tmp_path):
    whole = SAMPLES / "ring_hdf5" / "monitor.h5"
    legs = [tmp_path / f"{name}.h5" for name in "abc"]
    for path, number in zip(legs, ops.open(whole).indices, strict=False):
        ops.convert(whole, path, start=number, stop=number + 1)
        with h5py.File(path, "r+") as file:
            file[f"data/{number}/particles/beam"].attrs["period"] *= 0
    assert ops.open(legs).table("particles/beam")["turn"].tolist() == [0, 1, 2]


# Copies


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_a_ring_grows_with_a_restart(tmp_path, name):
    ops.convert(RING[0], tmp_path / name)
    assert ops.convert(RING, tmp_path / name, resume=True).rewritten == [154, 205, 256]
    assert ops.verify(RING, tmp_path / name, ended=True).complete


def test_a_forgotten_destination_does_not_cost_an_archived_part(tmp_path):
    copies = [tmp_path / f"archive{k}" / "m.h5" for k in range(3)]
    for part, copy in zip(three_legs(tmp_path), copies, strict=True):
        ops.convert(part, copy)
    before = fingerprint(tmp_path)
    assert call("convert", "--join", *copies, "--overwrite").returncode == 1
    assert fingerprint(tmp_path) == before
    for _ in range(2):
        assert (
            call("convert", "--join", *copies, tmp_path / "all.h5", "--overwrite").returncode == 0
        )


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_complete_only_without_what_was_replaced(tmp_path, name):
    legs, copy = three_legs(tmp_path), tmp_path / "copy" / name
    assert not ops.convert(legs, copy).complete
    assert runs_in(ops.open(copy)) == JOINED and ops.audit(copy).intact
    with pytest.raises(ops.VerificationError, match="--ended"):
        ops.verify(legs, copy)
    assert named(ops.verify(legs[::-1], copy, ended=True).given_up, "replaced") == [3, 4, 7]
    with pytest.raises(ops.VerificationError):
        ops.verify(legs[1:], copy, ended=True)
    (state,) = copy.parent.glob(".*.state")
    assert json.loads(state.read_text())["version"] == 4


def test_parts_that_do_not_overlap_need_no_option(tmp_path):
    legs = [leg(tmp_path, 1, range(3)), leg(tmp_path, 2, range(3, 6), "group.h5")]
    assert ops.convert(legs, tmp_path / "m_%T.bp5").complete
    assert ops.verify([one.parent for one in legs], tmp_path / "m_%T.bp5").complete
    (tmp_path / "leg2" / "notes.txt").write_text("only here")
    with pytest.raises(ops.VerificationError, match=r"notes\.txt"):
        ops.verify([one.parent for one in legs], tmp_path / "m_%T.bp5")


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("kind", ["file_%T.h5", "variable.bp5", "group.h5"])
def test_a_copy_grows_with_each_restart(tmp_path, kind, name):
    legs, copy = three_legs(tmp_path, [kind] * 3), tmp_path / "copy" / name
    reports = [ops.convert(legs[:count], copy, resume=True) for count in (1, 2, 3)]
    assert [report.rewritten for report in reports] == [[], [3, 4], [7]]
    assert runs_in(ops.open(copy)) == JOINED and ops.verify(legs, copy, ended=True).complete
    with pytest.raises(FileExistsError, match="another source"):
        ops.convert(legs[:2], copy, resume=True)


@pytest.mark.parametrize("name", ["m_%T.h5", "m.bp5"])
@pytest.mark.parametrize("kind", ["file_%T.h5", "variable.bp5"])
@pytest.mark.parametrize("harm", ["middle run again", "earlier run again", "later cut"])
def test_resuming_never_costs_an_only_copy(tmp_path, kind, name, harm):
    legs, copy = three_legs(tmp_path, [kind] * 3), tmp_path / "copy" / name
    ops.convert(legs[0] if harm == "earlier run again" else legs, copy)
    before = runs_in(ops.open(copy))
    if harm == "later cut":  # so the earlier part's version of 7 is all that the source has
        shutil.rmtree(legs[2].parent)
        runs.write(legs[2], [8, 9], 3, date="2026-01-03 00:00:00 +0000")
    elif harm == "middle run again":
        runs.write(legs[1], range(3, 8), 8, date="2026-01-02 00:00:00 +0000")
    else:
        runs.write(legs[0], [0, 1, 2], 1, date="2026-01-01 00:00:00 +0000")
    with pytest.raises(FileExistsError, match="Keep this copy"):
        if harm == "earlier run again" and "%" in kind:
            runs.write(legs[0], [3, 4], 8, append=True)
        ops.convert(legs, copy, resume=True)
    assert runs_in(ops.open(copy)) == before


def test_no_part_is_written_to(tmp_path):
    legs = three_legs(tmp_path)
    before = fingerprint(tmp_path)
    for part in legs[0], legs[2]:
        with pytest.raises(FileExistsError, match="never written to"):
            ops.convert(legs, part, overwrite=True)
    # As if DEST had been forgotten.
    for command in "convert", "export":
        done = call(command, "--join", legs[1], legs[2], legs[0], "--overwrite")
        assert done.returncode == 1 and "never written to" in done.stderr
    assert fingerprint(tmp_path) == before


# Following


@pytest.mark.parametrize("name", ["variable.bp5", "file_%T.bp5"])
def test_a_follower_waits_for_the_last_part_to_write_outputs_again(tmp_path, name):
    early, late = leg(tmp_path, 1, range(8)), tmp_path / "leg2" / name
    runs.write(late, [3], 2)
    run = ops.follow([late, early], timeout=3, until_timeout=True)
    found = runs_in(next(run) for _ in range(3))
    writer = threading.Thread(target=runs.write, args=(late, [4, 5], 2, 8, True))
    writer.start()
    found |= runs_in(run)
    writer.join()
    assert list(found.items()) == list(enumerate([1, 1, 1, 2, 2, 2, 1, 1]))


def test_refreshing_numbers_the_new_turns(tmp_path):
    early = ring_writer.write(tmp_path / "a.bp5", [5] * 4)
    late = ring_writer.write(tmp_path / "b.bp5", [5] * 2, restarts_at=3)
    series = ops.open([early, late])
    ring_writer.write(late, [4, 3], first=2, restarts_at=3, append=True)
    assert series.refresh() == [501, 601]
    assert series.table("particles/beam")["turn"].tolist() == list(range(7))


@pytest.mark.parametrize("name", ["m_%T.h5", "m.bp5"])
def test_converting_follows_the_last_part(tmp_path, name):
    early, late = leg(tmp_path, 1, range(6)), tmp_path / "leg2" / "variable.bp5"
    runs.write(late, [3], 2)
    writer = threading.Timer(0.5, runs.write, (late, [4, 5, 6], 2, 8, True))
    writer.start()
    ops.convert([early, late], tmp_path / name, follow=True, timeout=3, until_timeout=True)
    writer.join()
    assert list(runs_in(ops.open(tmp_path / name)).values()) == [1, 1, 1, 2, 2, 2, 2]


def test_an_alarm_has_judged_outputs_that_came_from_the_later_part(tmp_path):
    early = ring_writer.write(tmp_path / "a.bp5", [5] * 6)
    late = ring_writer.write(tmp_path / "b.bp5", [5], restarts_at=2)
    more = {"counts": [4] * 5, "first": 1, "restarts_at": 2, "append": True}
    writer = threading.Timer(1, ring_writer.write, [late], more)
    writer.start()
    words = "--stop-if", "count < 1", "--timeout", 3, "--until-timeout", "--json"
    done = call("watch", "--join", early, late, *words)
    writer.join()
    assert [json.loads(row)["count"] for row in done.stdout.splitlines()] == [5] * 3 + [4] * 5
    assert done.returncode == 0, done.stderr


# Commands


def test_each_command_that_reads_joins(tmp_path):
    def joined(command, *words):
        done = call(command, "--join", *RING, *words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    facts = json.loads(joined("info", "--json"))
    assert facts["iterations"]["count"] == 10
    assert [part["path"] for part in facts["parts"]] == list(map(str, RING))
    assert json.loads(joined("check", "--json"))["path"] == str(RING[1])
    assert [row["count"] for row in json.loads(joined("stats", "--json"))] == RING_COUNTS
    rows = list(map(json.loads, joined("watch", "--json").splitlines()))
    assert [(row["turn"], row["count"]) for row in rows] == list(enumerate(RING_COUNTS))
    assert "Saved" in joined("plot") and "Saved" in joined("plot", "--kind", "losses")
    assert f"{sum(RING_COUNTS)} particles" in joined("export", "all.parquet")
    joined("convert", "m_%T.h5")
    assert "fully copied" in joined("verify", "m_%T.h5", "--ended")
    assert "--join" in call("info", *RING).stderr
    assert {row["run"] for row in json.loads(call("stats", *RING, "--json").stdout)} == {
        "part1",
        "part2",
    }


def test_lost_particles_of_one_part_or_another_run_are_refused(tmp_path):
    ops.convert(RING, tmp_path / "joined" / "monitor.bp5")
    shutil.copytree(
        SAMPLES / "ring_hdf5", tmp_path / "other", ignore=lambda *_: ["particles_lost.bp4"]
    )
    for folder, monitor in ("joined", "monitor.bp5"), ("other", "monitor.h5"):
        shutil.copytree(
            RING[0].with_name("particles_lost.bp4"), tmp_path / folder / "particles_lost.bp4"
        )
        with pytest.raises(FileNotFoundError, match="does not hold the losses"):
            beam.losses(tmp_path / folder / monitor)
