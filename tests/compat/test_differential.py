"""Our stand-in against the real openpmd-api, name by name."""

import json
import pickle
import re

import numpy as np
import openpmd_api as real
import pandas
import pytest
from support import DATA, REAL, RING, RING_HDF5, SAMPLES, api_walk, everything, monitor, name_of

import openpmd_stream as ops
from openpmd_stream.compat import openpmd_api as io

GENERATED = [
    (name + suffix, encoding)
    for name, encoding in [("g", "group"), ("f_%03T", "file"), ("v", "variable")]
    for suffix in (".bp5", ".bp4", ".h5", ".json", ".toml")
    if encoding != "variable" or suffix.startswith(".bp")  # elsewhere that holds one iteration
]
ODD = DATA / "odd"


def is_listed(difference, series):
    """Whether docs/from-openpmd-api.md names it."""
    where, what, theirs, ours = difference
    if "rank_table" in what:
        return ours == ("raises", "AttributeError")
    if where in ("", "/iterations") and what == "iteration_flush()":
        return theirs == ("raises", "RuntimeError")
    if where == "/iterations":
        return "attribute" in what or what in ("repr", "comment")
    if what == "available_chunks()":
        if ours == ("raises", "RuntimeError"):  # a record that has components
            return theirs[1] in ([], [("WrittenChunkInfo", [], [])])
        if series.format in ("json", "toml"):  # there, it gives complex numbers one more axis
            return [chunk[2] for chunk in theirs[1]] == [[*chunk[2], 2] for chunk in ours[1]]
        return series.encoding == "variable" and all(chunk in theirs[1] for chunk in ours[1])
    return what == "attribute_dtypes" and series.format == "toml"


def unlisted_differences(path):
    theirs, ours = (library.Series(str(path), real.Access.read_only) for library in (real, io))
    series = ops.open(path)
    return [one for one in api_walk.differences(theirs, ours) if not is_listed(one, series)]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return str(everything.write(tmp_path_factory.mktemp("everything") / "g.bp5", "group"))


@pytest.fixture(params=[real, io], ids=["real", "ours"])
def library(request):
    """A test that takes this states what both do."""
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize(("name", "encoding"), GENERATED)
def test_a_generated_series_reads_the_same(tmp_path, name, encoding):
    assert unlisted_differences(everything.write(tmp_path / name, encoding)) == []


@pytest.mark.slow
@pytest.mark.parametrize("path", [*REAL, ODD / "monitor_bp5_groups" / "s.bp5"], ids=name_of)
def test_real_output_reads_the_same(path):
    assert unlisted_differences(path) == []


def write_mesh(path, chunks, shape, standard="1.1.0", options=None, **properties):
    series = real.Series(str(path), real.Access.create, json.dumps(options or {}))
    series.openPMD = standard
    mesh = series.iterations[0].meshes["rho"]
    for name, value in properties.items():
        setattr(mesh, name, value)
    mesh.reset_dataset(real.Dataset(np.dtype("f8"), shape))
    for offset, extent in chunks:
        mesh.store_chunk(np.ones(extent), offset, extent)
    series.close()
    return str(path)


def chunks_of(library, path):
    mesh = library.Series(path, real.Access.read_only).iterations[0].meshes["rho"]
    return [(chunk.offset, chunk.extent) for chunk in mesh.available_chunks()]


@pytest.mark.parametrize("suffix", [".bp5", ".bp4", ".h5", ".json", ".toml"])
@pytest.mark.parametrize("unit", [3.0, [3.0], [3.0, 4.0]], ids=str)
def test_openpmd_2_reads_the_same(tmp_path, suffix, unit):
    rank = 1 if unit == [3.0] else 2
    properties = {
        "axis_labels": ["t", "x"][:rank],
        "grid_unit_dimension": [{real.Unit_Dimension.T: 1}, {real.Unit_Dimension.L: 1}][:rank],
        "grid_unit_SI": unit,
    }
    shape = [2] * rank
    path = write_mesh(tmp_path / f"s{suffix}", [([0] * rank, shape)], shape, "2.0.0", **properties)
    assert unlisted_differences(path) == []
    mesh = io.Series(path, io.Access.read_only).iterations[0].meshes["rho"]
    assert mesh.grid_unit_SI == np.ravel(unit).tolist()


@pytest.mark.parametrize("suffix", [".bp5", ".bp4", ".h5", ".json", ".toml"])
@pytest.mark.parametrize(
    "chunks",
    [
        [([1, 1], [3, 2])],
        [([5, 2], [3, 2]), ([0, 0], [2, 4]), ([2, 0], [2, 4])],
        [([0, 0], [4, 3]), ([2, 1], [4, 3])],
        [([1, 0], [5, 2]), ([5, 3], [3, 1])],
    ],
    ids=["one", "unordered", "overlapping", "side by side"],
)
def test_the_chunks_of_a_partly_written_array(tmp_path, suffix, chunks):
    options = {"hdf5": {"dataset": {"chunks": [2, 2]}}}
    path = write_mesh(tmp_path / f"s{suffix}", chunks, [8, 4], options=options)
    assert chunks_of(io, path) == chunks_of(real, path) != []


@pytest.mark.parametrize("shape", [[30], [9, 8], [5, 6, 4], [3, 3, 3, 3]], ids=str)
def test_scattered_cells_in_json_make_the_same_chunks(tmp_path, shape):
    random = np.random.default_rng(0)
    for share in np.linspace(0, 1, 12):
        cells = np.argwhere(random.random(shape) < share).tolist()
        chunks = [(cell, [1] * len(shape)) for cell in cells]
        path = write_mesh(tmp_path / f"{share}.json", chunks, shape)
        assert chunks_of(io, path) == chunks_of(real, path)


def test_the_copy_constructors(generated):
    def things(library):
        series = library.Series(generated, real.Access.read_only)
        iteration = next(iter(series.read_iterations()))
        species, meshes = iteration.particles["e"], iteration.meshes
        records = [meshes["E"], meshes["count"], species["position"], species["id"]]
        others = [meshes, meshes["E"]["x"], species, species.particle_patches["offset"]]
        return [series, iteration, *records, *others, real.Attributable(species)]

    kinds = [kind for kind in vars(real).values() if isinstance(kind, type)]
    kinds, copied = [kind for kind in kinds if issubclass(kind, real.Attributable)], set()
    for theirs, ours in zip(things(real), things(io), strict=True):
        for kind in kinds:
            try:
                expected = kind(theirs)
            except TypeError:
                with pytest.raises(TypeError):
                    kind(ours)
                continue
            copy = pickle.loads(pickle.dumps(kind(ours)))
            found = api_walk.differences(expected, copy)
            assert [one for one in found if not is_listed(one, ops.open(generated))] == []
            assert (repr(copy), copy.attributes) == (repr(expected), expected.attributes)
            assert api_walk.plain(copy.my_path()) == api_walk.plain(expected.my_path())
            assert copy.__class__ is kind and not hasattr(copy, "iteration_index")
            copied.add(kind.__name__)
    assert copied == {"Attributable", "Iteration", "Mesh", "Record"}


def test_the_walk_notices_a_wrong_value_a_wrong_type_and_a_missing_name(generated, monkeypatch):
    mesh = type(io.Series(generated, io.Access.read_only).iterations[0].meshes["E"])
    monkeypatch.setattr(mesh, "grid_spacing", [1.0, 2.0, 3.5])
    monkeypatch.setattr(mesh, "time_offset", np.float64(0))
    monkeypatch.delattr(mesh, "data_order")
    found = {difference.what for difference in unlisted_differences(generated)}
    assert found == {"grid_spacing", "time_offset", "data_order"}


def test_all_other_names_are_the_real_ones():
    names = {name for name in dir(real) if not name.startswith("_")}
    assert {name for name in names if getattr(io, name) is not getattr(real, name)} == {
        "Series",
        "list_series",
    }
    assert set(io.__all__) == names and io.__version__ == real.__version__


@pytest.mark.parametrize("access", ["read_only", "read_random_access", "read_linear"])
@pytest.mark.parametrize("options", [[], ["{}"], ["defer_iteration_parsing = true"], [{}]])
def test_every_reading_access_and_form_of_options(generated, library, access, options):
    series = library.Series(generated, getattr(library.Access_Type, access), *options)
    assert type(series) is library.Series and isinstance(series, io.Series)
    found = [(one.iteration_index, one.time) for one in series.read_iterations()]
    assert found == [(0, 0.0), (10, 5.0), (20, 10.0)]


@pytest.mark.parametrize("access", ["read_only", "read_linear"])
def test_a_second_linear_loop_begins_where_the_first_was_left(generated, library, access):
    series = library.Series(generated, getattr(library.Access, access))
    for iteration in series.read_iterations():
        if iteration.iteration_index == 10:
            break
    assert [one.iteration_index for one in series.read_iterations()] == [10, 20]
    assert list(series.read_iterations()) == []


@pytest.mark.parametrize("access", ["read_only", "read_linear"])
def test_snapshots(generated, library, access):
    series = library.Series(generated, getattr(library.Access, access))
    current = series.snapshots().current_iteration().iteration_index
    assert current == (0 if access == "read_linear" else 20)
    times = {number: iteration.time for number, iteration in series.snapshots().items()}
    assert times == {0: 0.0, 10: 5.0, 20: 10.0}


def test_closing(generated, library):
    series = library.Series(filepath=generated, access=library.Access.read_only)
    iteration = series.iterations[np.int64(10)].open()
    values = iteration.meshes["count"][library.Mesh_Record_Component.SCALAR][1:]
    assert iteration.close() is None
    assert values.tolist() == [11, 12, 13]
    series.close()
    assert not series


@pytest.mark.parametrize(
    "name", ["no.h5", "no.bp5", "no_%T.bp5", "no/no_%T.h5", "no.json", "no.%E"]
)
def test_a_missing_series_raises_the_same_class(tmp_path, name):
    with pytest.raises(Exception) as theirs:
        real.Series(str(tmp_path / name), real.Access.read_only)
    with pytest.raises(type(theirs.value), match=re.escape(str(tmp_path))):
        io.Series(str(tmp_path / name), io.Access.read_only)


@pytest.mark.parametrize(
    ("words", "error"),
    [((0,), TypeError), ((), TypeError), ((real.Access.read_only, "{x"), RuntimeError)],
)
def test_a_wrong_call(generated, library, words, error):
    with pytest.raises(error):
        library.Series(generated, *words)


def test_a_backend_stands_for_the_suffix(library):
    path = SAMPLES / "ring_hdf5" / "monitor"
    assert 52 in library.Series(path, library.Access.read_only, {"backend": "hdf5"}).iterations


@pytest.mark.parametrize("name", ["no.bp", "no.bp4", "no.h5", "no_%T.bp5"])
def test_in_linear_reading_a_missing_series_raises_in_the_loop(tmp_path, library, name):
    series = library.Series(str(tmp_path / name), library.Access.read_linear)
    with pytest.raises(RuntimeError if name.startswith("no.bp") else real.Error):
        list(series.read_iterations())


def test_setting_an_attribute_is_refused(generated, library):
    with pytest.raises(real.ErrorNoSuchAttribute, match="'time' can not be set"):
        library.Series(generated, library.Access.read_only).iterations[0].time = 1.0
    assert hasattr(library.Series, "write_iterations") and not hasattr(library.Series, "colour")


@pytest.mark.parametrize("path", [RING, RING_HDF5], ids=name_of)
def test_what_was_read_can_be_written(tmp_path, path):
    beam = io.Series(path, io.Access.read_only).iterations[1].particles["beam"]
    travelled = pickle.loads(pickle.dumps(beam))
    arrays = [beam["id"][:], beam["position"]["x"][3:9], travelled["position"]["x"].load_chunk()]
    arrays += [beam["positionOffset"]["x"][:], beam.to_df()["position_x"].to_numpy(copy=True)]
    copy = io.Series(tmp_path / "copy.h5", io.Access.create)
    assert type(copy) is real.Series
    for number, values in enumerate(arrays):
        everything.store(copy.iterations[number].meshes["m"][everything.SCALAR], values)
    copy.close()
    for iteration, values in zip(ops.open(tmp_path / "copy.h5"), arrays, strict=True):
        assert np.array_equal(iteration.meshes["m"][...], values)


def test_a_call_with_a_communicator_goes_to_the_real_library(generated):
    with pytest.raises(TypeError, match="openpmd_api_cxx"):  # this build has no MPI
        io.Series(generated, io.Access.read_only, object(), "{}")


def test_any_suffix(library):
    series = library.Series(str(DATA / "warpx_rz" / "openpmd_%T.%E"), library.Access.read_only)
    assert list(series.iterations) == [0, 5, 10, 15, 20]
    assert series.name == "openpmd_%T"


@pytest.mark.parametrize("longer", [False, True])
def test_list_series(generated, capfd, longer):
    printed = []
    for library in real, io:
        library.list_series(library.Series(generated, real.Access.read_only), longer)
        printed.append(capfd.readouterr().out)
    assert printed[0] == printed[1] and "number of meshes: 3" in printed[1]


def test_tables_and_dask(generated):
    def results(library):
        series = library.Series(generated, library.Access.read_only)
        species = series.iterations[10].particles["e"]
        lazy = species.to_dask(attributes=["s_ref"])
        array = series.iterations[10].meshes["E"]["x"].to_dask_array()
        frames = [
            species.to_df(slice=np.s_[1:3]),
            series.to_df("e"),
            lazy.compute(scheduler="sync"),
        ]
        return frames, (lazy.npartitions, array.chunks, array.compute(scheduler="sync").tolist())

    (theirs, their_rest), (ours, our_rest) = results(real), results(io)
    assert our_rest == their_rest and our_rest[0] == 3
    for expected, found in zip(theirs, ours, strict=True):
        pandas.testing.assert_frame_equal(found, expected, check_exact=True)


def test_everything_pickles(generated):
    series = io.Series(generated, io.Access.read_only)
    iteration = series.iterations[10]
    patches = iteration.particles["none"].particle_patches
    things = [series, series.iterations, iteration, iteration.meshes["E"]["x"], patches]
    for thing, copy in zip(things, pickle.loads(pickle.dumps(things)), strict=True):
        assert type(copy) is type(thing) and repr(copy) == repr(thing)
    assert pickle.loads(pickle.dumps(series)).iterations[20].time == 10


def test_an_ellipsis_means_what_it_does_in_numpy(generated):
    component = io.Series(generated, io.Access.read_only).iterations[0].meshes["E"]["x"]
    assert np.array_equal(component[..., 1], np.arange(24).reshape(4, 3, 2)[..., 1])


def test_a_name_that_we_lack_says_so(generated):
    mesh = io.Series(generated, io.Access.read_only).iterations[0].meshes["E"]
    with pytest.raises(AttributeError, match=r"stand-in .* lacks Mesh\.set_geometry"):
        mesh.set_geometry("other")
    with pytest.raises(AttributeError, match="'Mesh' object has no attribute 'colour'"):
        mesh.colour  # noqa: B018


def test_what_openpmd_api_drops_is_given():
    path = str(ODD / "constant_wrong_length" / "s.h5")
    assert len(real.Series(path, real.Access.read_only).iterations[0].particles) == 0
    particles = io.Series(path, io.Access.read_only).iterations[0].particles
    with pytest.warns(ops.ProblemWarning):
        assert {name: len(one.to_df()) for name, one in particles.items()} == {"one": 6, "zero": 6}


def test_padded_text_loses_its_blanks():
    found = unlisted_differences(ODD / "fortran_order" / "s.h5")
    assert {one.what for one in found} == {"axis_labels", "get_attribute(axisLabels)"}
    assert found[0].ours == api_walk.plain(["x", "y"])


def test_a_broken_iteration_is_not_there_and_says_why():
    path = str(ODD / "last_file_cut_short" / "out_%T.h5")
    with pytest.warns(ops.ProblemWarning):
        series = io.Series(path, io.Access.read_only)
        assert list(series.iterations) == [0, 10, 20]
    with pytest.raises(IndexError, match="cut short"):
        series.iterations[30]


def test_what_we_do_not_read_goes_to_the_real_library(tmp_path, capsys):
    path = tmp_path / "old.bp"
    monitor.write(path, steps=1, options={"adios2": {"engine": {"type": "bp3"}}})
    assert type(io.Series(path, io.Access.read_only)) is real.Series
    assert "the real openpmd-api reads this" in capsys.readouterr().err


def test_what_neither_reads_gets_both_reasons(tmp_path):
    (tmp_path / "notes.txt").write_text("no series")
    with pytest.raises(RuntimeError, match=r"(?s)is not a BP5.*Unknown file format"):
        io.Series(tmp_path / "notes.txt", io.Access.read_only)


def test_a_script_may_subclass_series():
    class Monitor(io.Series):
        def __init__(self, folder):
            super().__init__(folder / "monitor.h5", io.Access.read_only)

    ring = Monitor(SAMPLES / "ring_hdf5")
    assert isinstance(ring, io.Series) and isinstance(ring, Monitor)
    assert 52 in ring.iterations
    assert not isinstance(io.Series(REAL[0], io.Access.read_only), Monitor)
