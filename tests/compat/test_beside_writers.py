"""A script that reads and writes the same files does under `run` what it does under `python`."""

import json
import subprocess
import sys
import textwrap

import pytest
from support import COMMAND

# Each case runs in a fork and a folder of its own, so that one Python serves a whole list.
DRIVER = """
import gc, json, os, pickle, signal, sys, tempfile
import h5py, numpy as np, openpmd_api as io
import openpmd_stream as ops
from openpmd_api import Access

real = getattr(io, "__wrapped__", io)
SCALAR = io.Record_Component.SCALAR

def fill(series, number, value):
    rho, values = series.iterations[number].meshes["rho"][SCALAR], np.full(4, float(value))
    rho.reset_dataset(io.Dataset(values.dtype, values.shape))
    rho.store_chunk(values)
    series.iterations[number].time = float(value)
    series.flush()

def make(name, numbers=range(3)):
    series = real.Series(name, Access.create)
    for number in numbers:
        fill(series, number, number)
    series.close()

def read(name, access=Access.read_only):
    return io.Series(name, access)

def load(iteration):
    values = iteration.meshes["rho"][SCALAR].load_chunk()
    iteration.series_flush()
    return float(values[0])

def write(name, access=Access.create, number=1, options="{}"):
    series = io.Series(name, access, options)
    fill(series, number, 10 + number)
    series.close()

def stored(name):
    series = real.Series(name, Access.read_only)
    return {number: load(series.iterations[number]) for number in series.iterations}

def attempt(step, *arguments):
    try:
        step(*arguments)
    except Exception as error:
        print(type(error).__name__)

for name, code in json.load(sys.stdin):
    print(f"\\n{name}: {code!r}", flush=True)
    if os.fork() == 0:
        signal.alarm(60)
        os.chdir(tempfile.mkdtemp(dir="."))
        make(name)
        attempt(exec, code, globals())
        print("ended", flush=True)
        attempt(lambda: print(stored(name)))
        sys.stdout.flush()
        os._exit(0)
    os.wait()
"""
HDF5 = ["m.h5", "m_%T.h5"]
ALL = [*HDF5, "m.bp5", "m_%T.bp5", "m.bp4", "m.json", "m_%T.json", "m.toml"]
ACCESSES = ["Access.create", "Access.append", "Access.read_write"]
READING = "r = read(name); print(load(r.iterations[1]))\n"


def outcomes(folder, cases, *start):
    (folder / "driver.py").write_text(DRIVER)
    cases = [(name, textwrap.dedent(code)) for name, code in cases]
    done = subprocess.run(
        [*start, "driver.py"],
        input=json.dumps(cases),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=500,
        check=True,
    )
    found = done.stdout.strip().split("\n\n")
    assert len(found) == len(cases) == done.stdout.count("\nended")
    return found


def the_same_under_both(folder, cases):
    theirs = outcomes(folder, cases, sys.executable)
    ours = outcomes(folder, cases, *COMMAND, "run")
    assert [(one, other) for one, other in zip(ours, theirs, strict=True) if one != other] == []
    return ours


def is_refused(outcome):
    return "Error" in outcome and outcome.endswith("{0: 0.0, 1: 1.0, 2: 2.0}")


def test_hdf5_refuses_to_write_what_is_read(tmp_path):
    cases = [(name, f"{READING}write(name, {access})") for name in HDF5 for access in ACCESSES]
    assert all(map(is_refused, the_same_under_both(tmp_path, cases)))


@pytest.mark.slow
def test_any_spelling_and_any_writer_is_refused(tmp_path):
    one_file = [
        "os.symlink(name, 'link.h5'); write('link.h5')",
        "os.link(name, 'link.h5'); write('link.h5')",
        "os.symlink(name, 'n_1.h5'); write('n_%T.h5')",
        "os.symlink('.', 'here'); write('here/m.h5')",
        "os.mkdir('below'); os.chdir('below'); attempt(write, '../m.h5'); os.chdir('..')",
        "write('m.%E', Access.append)",
        "write('m.bp', options='backend = \"hdf5\"')",
        "write('m', options='backend = \"hdf5\"')",
        "h5py.File(name, 'r+')['data'].clear()",
        "h5py.File(os.fsencode(name), mode='a')['data'].clear()",
        "with ops.create(name, append=True) as out: fill(out, 5, 5)",
        "held = r.iterations[0].meshes; del r; write(name)",
        "other = read(name); r.close(); write(name)",
        "copy = pickle.loads(pickle.dumps(r)); del r; write(name)",
    ]
    members = [
        "write('m_1.h5')",
        "write('m_%01T.h5')",
        "os.link('m_1.h5', 'n_001.h5'); write('n_%03T.h5')",
        "h5py.File('m_1.h5', 'r+')['data'].clear()",
    ]
    others = [
        ("m.h5", "w = io.Series(name, Access.create); r = read(name); fill(w, 1, 9)"),
        ("m.h5", "class Own(real.Series if io is real else io.Series): pass\n"
                 "r = Own(name, Access.read_only); write(name)"),
        ("m.h5", "r = read(name, Access.read_linear)\nfor it in r.read_iterations(): write(name)"),
        ("m_%T.h5", "r = read('m_1.h5'); load(r.iterations[1]); write(name)"),
        ("m_%T.h5", "r = read(name); r.iterations[1].open(); write(name)"),
        ("m_%T.h5", "r = read(name); it = r.iterations[1]; w = io.Series(name, Access.create)\n"
                    "load(it); fill(w, 1, 9)"),
        ("m_%T.h5", "for it in read(name).read_iterations():\n"
                    "    write(name, number=it.iteration_index)"),
    ]  # fmt: skip
    cases = [
        *(("m.h5", READING + code) for code in one_file),
        *(("m_%T.h5", READING + code) for code in members),
        *others,
    ]
    assert [one for one in the_same_under_both(tmp_path, cases) if not is_refused(one)] == []


@pytest.mark.slow
def test_a_reader_that_has_ended_refuses_nothing(tmp_path):
    endings = [
        "r.close(); write(name)",
        "del r; write(name)",
        "cycle = [r]; cycle.append(cycle); del r, cycle; gc.collect(); write(name)",
        "w = io.Series(name, Access.create); r.close(); fill(w, 1, 11); w.close()",
        "w = io.Series(name, Access.create); del r; fill(w, 1, 11); w.close()",
    ]
    cases = [(name, READING + code) for name in HDF5 for code in endings]
    cases += [
        ("m_%T.h5", READING + "r.iterations[1].close(); write(name)"),
        ("m.h5", READING + "os.rename(name, 'old.h5'); write(name); write(name)"),
        ("m.h5", READING + "os.remove(name); write(name)"),
    ]
    for outcome in the_same_under_both(tmp_path, cases):
        assert "Error" not in outcome and "1: 11.0" in outcome


@pytest.mark.slow
def test_a_series_is_rewritten_from_its_open_reader(tmp_path):
    from_memory = """
    r = read(name)
    values = {number: load(iteration) for number, iteration in r.iterations.items()}
    held = r.iterations[2].meshes["rho"]
    w = io.Series(name, Access.create)
    for number, iteration in r.iterations.items():
        fill(w, number, values[number] + iteration.time + 10)
        print(r.software, held.grid_spacing, held[SCALAR].shape, list(iteration.meshes))
    w.close()
    """
    one_by_one = """
    r = read(name)
    for number, iteration in r.iterations.items():
        value = load(iteration)
        iteration.close()
        w = io.Series(name, Access.append)
        fill(w, number, 2 * value + 10)
        w.close()
    """
    cases = [(name, from_memory) for name in ALL if name not in HDF5]
    cases += [(name, one_by_one) for name in ALL if "%T" in name]
    for outcome in the_same_under_both(tmp_path, cases):
        assert outcome.endswith("{0: 10.0, 1: 12.0, 2: 14.0}")


def test_a_reader_goes_on_after_the_script_has_removed_its_file(tmp_path):
    removals = [
        "os.remove(name)",
        "os.rename(name, 'old')",
        "write('n' + name); os.replace('n' + name, name)",
    ]
    rest = "; write(name); print(load(r.iterations[2]))"
    cases = [(name, READING + code + rest) for name in ("m.h5", "m.json") for code in removals]
    for outcome in the_same_under_both(tmp_path, cases):
        assert outcome.endswith("2.0\nended\n{1: 11.0}")


@pytest.mark.slow
def test_reading_beside_an_open_writer(tmp_path):
    flushed = """
    w = {writer}
    fill(w, 7, 7)
    attempt(lambda: print(load(read(name).iterations[7])))
    w.close()
    print(read(name).iterations[7].time)
    """
    beside = """
    w = io.Series(name, Access.read_write)
    r = read(name)
    print(list(r.iterations), load(r.iterations[2]))
    """
    held = """
    r = read(name)
    rho = r.iterations[1].meshes["rho"][SCALAR]
    write(name, Access.read_write)
    values = rho.load_chunk()
    r.flush()
    print(values)
    """
    writers = [f"io.Series(name, {access})" for access in ACCESSES]
    writers.append("ops.create(name, append=True)")
    not_bp = [*HDF5, "m.json", "m_%T.json"]
    cases = [(name, flushed.format(writer=writer)) for name in not_bp for writer in writers]
    cases += [(name, beside) for name in not_bp]
    cases += [
        ("m_%T.h5", held),
        ("m.bp5", READING + "write(name, Access.append, 5); print(len(r))"),
    ]
    assert [one for one in the_same_under_both(tmp_path, cases) if "Error" in one] == []


def test_our_reader_stays_unless_its_files_are_written(tmp_path):
    code = """
    before = read(name)
    w = io.Series({other!r}, Access.{access})
    fill(w, 5, 5)
    print("ours", type(before.iterations[0]) is not real.Iteration)
    w.close()
    print("ours", type(read({other!r})) is not real.Series)
    """
    pairs = [
        ("m.h5", "m.bp5", "create"),
        ("m_%T.h5", "m_x%T.h5", "create"),
        ("m_%T.h5", "below/m_%T.h5", "create"),
        ("m.bp4", "m.bp4", "append"),
    ]
    cases = [(name, code.format(other=other, access=access)) for name, other, access in pairs]
    for outcome in outcomes(tmp_path, cases, *COMMAND, "run"):
        assert outcome.count("\nours True") == 2


def test_neither_end_of_a_redirect_is_wiped(tmp_path):
    old, new = str(tmp_path / "old.h5"), str(tmp_path / "new.h5")
    code = f"""
    make({old!r}), make({new!r}, [0, 1])
    r = read({old!r})
    for path in {old!r}, {new!r}:
        attempt(write, path)
        print(stored(path), len(r.iterations))
    """
    (outcome,) = outcomes(tmp_path, [("m.h5", code)], *COMMAND, "run", "--redirect", f"{old}={new}")
    assert outcome.split("\n")[1:5] == [
        "RuntimeError", "{0: 0.0, 1: 1.0, 2: 2.0} 2", "RuntimeError", "{0: 0.0, 1: 1.0} 2",
    ]  # fmt: skip


def test_what_only_our_reader_can_open_is_not_written_over(tmp_path):
    code = """
    with h5py.File(name, "r+") as file:
        del file.attrs["iterationEncoding"]
    r = read(name)
    attempt(write, name)
    print(load(r.iterations[2]))
    """
    (outcome,) = outcomes(tmp_path, [("m.h5", code)], *COMMAND, "run")
    assert outcome.split("\n")[1:3] == ["DestinationError", "2.0"]


def test_h5py_does_not_empty_a_file_that_it_then_cannot_lock(tmp_path):
    cases = [("m.h5", READING + "h5py.File(name, 'w')")]
    assert is_refused(*outcomes(tmp_path, cases, *COMMAND, "run"))
