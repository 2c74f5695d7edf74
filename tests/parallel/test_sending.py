"""A pool pickles a task in a thread of its own, while the caller goes on using the series."""

import io
import pickle

import pytest
from support import runs

import openpmd_stream as ops
from openpmd_stream.core.view import as_view
from openpmd_stream.standard.root import Root
from openpmd_stream.storage.layout import Layout


@pytest.mark.parametrize(("kind", "name"), [(Root, "repaired"), (Layout, "nodes")])
def test_what_iterations_share_may_be_used_while_it_is_pickled(tmp_path, kind, name):
    index = as_view(ops.open(runs.write(tmp_path / "group.h5", range(9)))).index
    reference = index.match(index.numbers, True)[-1]
    shared = reference.root if kind is Root else reference.steps[0].layout
    vars(shared).pop(name, None)
    before = set(vars(shared))

    class Interrupted(pickle.Pickler):
        def reducer_override(self, value):
            if value is not shared and value is not kind:
                getattr(shared, name)
            return NotImplemented

    Interrupted(file := io.BytesIO()).dump(shared)
    assert name in vars(shared)
    assert set(vars(pickle.loads(file.getvalue()))) == before
