"""A draft from a layout's plan is the one that the full preparation gives, and so is its copy."""

import h5py
import numpy as np
import pytest
from support import REAL, beams, monitor, name_of

import openpmd_stream as ops
from openpmd_stream.conversion import writers
from openpmd_stream.conversion.compare import changed_names
from openpmd_stream.conversion.draft import portable_references
from openpmd_stream.conversion.options import PathFilter, Target, parse_destination
from openpmd_stream.core.loader import Loader
from openpmd_stream.core.view import as_view
from openpmd_stream.parallel import Workers
from openpmd_stream.problems import ProblemLog

DESTINATIONS = ["m_%T.bp5", "m_%T.bp4", "m_%T.h5", "m.bp5", "m.h5"]


def planned_drafts(source, destination, paths=None):
    """How many came from a plan. Each is held to the full decoder's."""
    view, planned = as_view(source, quiet=True), 0
    target = Target(*parse_destination(destination, str(source)), paths or PathFilter())
    for reference in portable_references(view, view.indices, Workers()):
        logs = [ProblemLog(view.path, quiet=True) for _ in range(2)]
        quick, full = (
            writers.prepare(Loader(one, log), target, "exact")
            for one, log in zip(
                [reference, view.index.reference(reference.number)], logs, strict=True
            )
        )
        assert full.plan_id is None and logs[0].problems() == logs[1].problems()
        assert (quick.changed, quick.dropped) == (full.changed, full.dropped)
        assert {p: a.keys() for p, a in quick.attrs.items()} == {
            p: a.keys() for p, a in full.attrs.items()
        }
        assert not any(changed_names(full.attrs[path], quick.attrs[path]) for path in full.attrs)
        assert quick.arrays.keys() == full.arrays.keys()
        for path, array in full.arrays.items():
            np.testing.assert_array_equal(
                quick.arrays[path].read_all(), array.read_all(), strict=True
            )
        planned += quick.plan_id is not None
    return planned


@pytest.mark.parametrize("name", DESTINATIONS)
@pytest.mark.parametrize("source", REAL, ids=name_of)
def test_real_output(tmp_path, fast_disk, source, name):
    planned = planned_drafts(source, tmp_path / name)
    assert planned > 10 or name_of(source) != "ring_bp5_group"


@pytest.mark.parametrize("name", DESTINATIONS)
@pytest.mark.parametrize(
    ("source", "encoding"),
    [("s.bp5", "variable"), ("s.bp4", "group"), ("s_%T.bp5", "file"), ("s.h5", "group")],
)
def test_most_turns_of_a_monitor_have_a_plan(tmp_path, fast_disk, source, encoding, name):
    path = monitor.write(tmp_path / source, 30, encoding=encoding)
    assert planned_drafts(path, tmp_path / name) >= 20
    assert planned_drafts(path, tmp_path / name, PathFilter.of("*/position", "*/y")) >= 20


# One BP5 series cannot drop the attribute that the repair adds to some iterations.
@pytest.mark.filterwarnings("ignore:.*shape_original:openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("name", DESTINATIONS)
def test_a_repair_that_only_some_values_need_is_made_in_each(tmp_path, fast_disk, name):
    outputs = {n: ({"position/x": np.arange(5.0) + n}, {}) for n in range(10, 40)}
    path = beams.write_beams(tmp_path / "s.h5", outputs).path
    with h5py.File(path, "r+") as file:
        for n in outputs:
            mass = file[f"data/{n}/particles/beam"].create_group("mass")
            mass.attrs.update(value=float(n), shape=np.array([7 if n % 7 == 0 else 5], "u8"))
            mass.attrs.update(unitSI=1.0, unitDimension=np.zeros(7), timeOffset=0.0)
            file[f"data/{n}"].attrs["dt"] = n  # it becomes a float
    assert planned_drafts(path, tmp_path / name) >= 10
    ops.convert(path, tmp_path / name)
    for iteration in ops.open(tmp_path / name):
        assert iteration["particles/beam/mass"][...].tolist() == [iteration.index] * 5
        assert iteration.attrs["dt"] == iteration.index


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_reading_back_through_a_layout_finds_a_changed_value(tmp_path, monkeypatch, suffix):
    source, write = monitor.write(tmp_path / "s.bp5", 320, encoding="variable"), writers.write

    def spoil(draft, path, target):
        if draft.number == monitor.index_of(130):
            species = draft.attrs[f"{draft.group}/particles/beam"]
            spoilt = species | {"s_ref": species["s_ref"] + 1}
            draft = draft._replace(attrs=draft.attrs | {f"{draft.group}/particles/beam": spoilt})
        write(draft, path, target)

    monkeypatch.setattr(writers, "write", spoil)
    with pytest.raises(ops.VerificationError, match="s_ref"):
        ops.convert(source, tmp_path / "c" / f"m_%T.{suffix}")
    assert len(ops.open(tmp_path / "c" / f"m_%T.{suffix}")) == 120
