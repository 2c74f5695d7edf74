"""Files of a file-based run are deleted while it is followed, as to stay within a quota."""

import itertools
import shutil
from pathlib import Path

import pytest
from support import runs
from support.runs import run_of, runs_in

import openpmd_stream as ops
from openpmd_stream.index.locate import open_index

BRIEF = 0.1


@pytest.fixture(params=["h5", "bp5"])
def path(request, tmp_path):
    return tmp_path / "diags" / f"file_%T.{request.param}"


def member(path, number):
    return Path(str(path).replace("%T", str(number)))


def write(path, numbers, **options):
    return runs.write(path, numbers, software="WarpX", **options)


def delete(path, numbers):
    for file in (member(path, number) for number in numbers):
        shutil.rmtree(file) if file.is_dir() else file.unlink()


def followed(path, numbers):
    """A follower that has delivered these."""
    run = ops.follow(write(path, numbers), timeout=BRIEF)
    assert list(runs_in(itertools.islice(run, len(numbers)))) == list(numbers)
    return run


@pytest.mark.parametrize("deleted", [[0], [1, 2], [3], [0, 2, 3], [0, 1, 2, 3]], ids=str)
def test_following_goes_on(path, deleted):
    run = followed(path, range(4))
    delete(path, deleted)
    write(path, [4])
    assert run_of(next(run)) == 1
    delete(path, [4])
    write(path, [5], date="2026-01-02 00:00:00 +0000")
    assert runs_in(run) == {5: 1} and run.problems == []


def test_an_emptied_folder_is_waited_in(path):
    run = followed(path, range(2))
    delete(path, range(2))
    assert list(run) == [] and run.ended == "timeout" and run.problems == []
    index = run._arrivals.view.index
    assert index.root().text("software") == "WarpX" and index.format in ("hdf5", "bp5")


@pytest.mark.parametrize("gone", ["data.0", "md.0", "md.idx"])
def test_a_bp_folder_that_is_half_deleted_is_no_new_run(tmp_path, gone):
    path = tmp_path / "file_%T.bp5"
    run = followed(path, range(2))
    (member(path, 0) / gone).unlink()
    write(path, [2])
    assert runs_in(run) == {2: 1}


NEW_RUNS = {
    "the first number": ([10], {}),
    "a number in the middle": ([20], {}),
    "a lower number": ([15], {}),
    "an earlier date": ([60], {"date": "2025-01-01 00:00:00 +0000"}),
}


@pytest.mark.parametrize("sign", NEW_RUNS)
def test_a_new_run_in_the_emptied_folder_is_told(path, sign):
    run = followed(path, range(10, 60, 10))
    delete(path, range(10, 60, 10))
    numbers, options = NEW_RUNS[sign]
    write(path, numbers, run=2, **options)
    with pytest.raises(ops.ReplacedError):
        list(run)


def test_a_deleted_number_that_comes_back_among_survivors_is_told(path):
    run = followed(path, range(6))
    delete(path, [2])
    write(path, [6])
    assert next(run).index == 6
    write(path, [2], run=2)
    with pytest.raises(ops.ReplacedError):
        list(run)


def test_a_folder_that_is_gone_is_a_wiped_series(path):
    run = followed(path, range(2))
    shutil.rmtree(path.parent)
    with pytest.raises(ops.ReplacedError):
        list(run)


def test_files_that_are_deleted_before_their_turn_are_named(path):
    run = ops.follow(write(path, range(13)), timeout=BRIEF)
    assert next(run).index == 0
    delete(path, range(12))
    with pytest.warns(ops.ProblemWarning, match="removed"):
        assert runs_in(run) == {12: 1}
    assert sorted(n for problem in run.problems for n in problem.iterations) == list(range(1, 12))


def test_the_catalog_tells_which_files_are_removed(path):
    index = open_index(write(path, range(3)))
    assert index.root().text("software") == "WarpX"
    delete(path, [0, 2])
    assert [index.members.is_removed(number) for number in range(3)] == [True, False, True]
    index.close()
    assert index.root().stored["softwareVersion"] == "made up"
    delete(path, [1])
    write(path, [3])
    index.refresh()
    assert index.fault(3) is None and index.root().text("software") == "WarpX"
