"""Copies that versions 0.1 and 0.2 left half-finished resume, verify and get their checksums."""

import json
import os
import re
import shutil

import pytest
from support import DATA, fingerprint, runs

import openpmd_stream as ops


@pytest.fixture
def left_by_0_2(tmp_path):
    def unpack(case, source, dest):
        folder = shutil.copytree(DATA / "state_v2" / case, tmp_path / case)
        # A checkout gives files their times in any order, and a run writes them in this one.
        for count, path in enumerate(sorted((folder / "run").rglob("*"))):
            os.utime(path, (1.7e9 + count,) * 2)
        return folder / "run" / source, folder / "copy" / dest

    return unpack


def test_state_of_version_1_still_resumes(copy_of):
    source = copy_of(DATA / "state_v1" / "monitor.bp5")
    dest = source.with_name("m_%06T.bp5")
    before = fingerprint(source.with_name("m_000001.bp5"))
    report = ops.convert(source, dest, every=2, exclude="*/qm", resume=True)
    assert (report.present, report.converted) == ([1], [1877])
    assert fingerprint(source.with_name("m_000001.bp5")) == before
    assert ops.verify(source, dest, allow_partial=True).present == [1, 1877]
    assert ops.audit(dest).unchanged == [1, 1877]
    state = next(source.parent.glob(".*.state"))
    state.write_text(json.dumps({"version": 5}))
    with pytest.raises(ops.Error, match="newer"):
        ops.convert(source, dest, resume=True)


@pytest.mark.parametrize(
    ("case", "source", "dest", "present"),
    [
        ("files", "file_%T.bp5", "m_%T.bp5", [0, 1]),
        # The file holds a second iteration, which no checkpoint vouches for.
        ("killed", "variable.bp5", "m.bp5", [0]),
        ("grown", "group.bp4", "m.h5", [0, 1]),
    ],
)
def test_a_copy_by_0_2_resumes(left_by_0_2, case, source, dest, present):
    source, dest = left_by_0_2(case, source, dest)
    before = {path: fingerprint(path) for path in dest.parent.glob("m_*")}
    report = ops.convert(source, dest, resume=True)
    assert (report.present, report.rewritten) == (present, [])
    assert report.present + report.converted == [0, 1, 2, 3]
    assert {path: fingerprint(path) for path in before} == before
    assert ops.verify(source, dest).complete
    assert ops.audit(dest).unchanged == [0, 1, 2, 3]
    with ops.open(dest) as copy:
        assert runs.runs_in(copy) == dict.fromkeys(range(4), 1)


def test_a_filter_by_0_2_keeps_its_meaning(left_by_0_2):
    source, dest = left_by_0_2("where", "beam.bp4", "m_%T.bp5")
    with pytest.raises(ops.Error, match="other particles") as caught:
        ops.convert(source, dest, where="id ^ 1 > 4", resume=True)
    (where,) = re.findall(r"xor\(id, 1\) > 4", str(caught.value))
    report = ops.convert(source, dest, where=where, resume=True)
    assert (report.present, report.converted) == ([0], [1, 2])
    assert ops.verify(source, dest, allow_partial=True).present == [0, 1, 2]
    assert ops.audit(dest).unchanged == [0, 1, 2]
    with ops.open(dest) as copy:
        # As a power, it would keep 5, 6 and 7.
        assert [one["particles/beam/id"][...].tolist() for one in copy] == [[4, 6, 7]] * 3
