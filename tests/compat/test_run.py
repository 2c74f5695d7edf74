"""`openpmd-stream run`, beside `python`. This file also passes on openpmd-api 0.15 and 0.16."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from support import COMMAND, DATA, RING, RING_HDF5, fingerprint, monitor, run_python
from support.runs import API_VERSION
from support.server import serving

import openpmd_stream as ops

since_0_16 = pytest.mark.skipif(
    API_VERSION < (0, 16), reason="0.15's to_df fails on NumPy 2, and it ends no step in BP4"
)
READ = """
import sys
import openpmd_api as io
series = io.Series(sys.argv[1], io.Access.read_only)
"""
WRITE = """
import sys
import numpy as np
import openpmd_api as io
access = getattr(io.Access, sys.argv[2])
series = io.Series(sys.argv[1], access, '{"iteration_encoding": "group_based"}')
assert isinstance(series, io.Series)
for step in range(*map(int, sys.argv[3:])):
    iteration = series.write_iterations()[step]
    mesh = iteration.meshes["rho"][io.Mesh_Record_Component.SCALAR]
    assert isinstance(mesh, io.Mesh_Record_Component)
    mesh.reset_dataset(io.Dataset(np.dtype("f8"), [3]))
    mesh.store_chunk(np.full(3, float(step)))
    iteration.close()
"""
FOLLOW = """
import sys
import openpmd_api as io
series = io.Series(sys.argv[1], io.Access.read_linear)
for iteration in series.read_iterations():
    number = iteration.iteration_index
    assert series.iterations[number].time == iteration.time and series.software == "ImpactX"
    print(number, flush=True)
print("end", len(series.iterations))
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(code, name="script.py"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write(textwrap.dedent(code))
    return name


def finish(words, **options):
    words = list(map(str, words))
    done = subprocess.run(words, capture_output=True, text=True, timeout=200, **options)
    return done.returncode, done.stdout, done.stderr


def under_run(*words, **options):
    return finish([*COMMAND, "run", *words], **options)


def the_same_under_both(*words, **options):
    ours = under_run(*words, **options)
    assert ours == finish([sys.executable, *words], **options)
    return ours


@pytest.mark.parametrize("start", [["tools/tool.py"], ["-m", "tools.tool"]])
def test_the_script_is_started_as_python_starts_it(start):
    code = """
    import sys
    print(__name__, __file__, __package__, sys.modules["__main__"].__file__, sorted(globals()))
    print(sys.argv, sys.path, input(), "numpy" in sys.modules, "openpmd_api" in sys.modules)
    """
    script(code, "tools/tool.py")
    words = [*start, "--timeout", "-m", "--", "--help", "two words", ""]
    status, out, _ = the_same_under_both(*words, input="typed\n")
    assert status == 0 and "'--help', 'two words', '']" in out and "typed False False" in out


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import sys; sys.exit(7)", 7),
        ("raise SystemExit('a reason')", 1),
        ("import openpmd_api\ndef fail():\n    1 / 0\nfail()", 1),
        ("def (", 1),
        ("import os, signal; os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_exit_status_and_traceback_are_pythons(code, status):
    assert the_same_under_both(script(code))[0] == status


def test_a_missing_script_is_reported_as_python_does():
    assert the_same_under_both("absent.py")[0] == 2


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts one on the PATH, before those of this environment."""
    folders = [str(tmp_path / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))

    def install(text, name="tool"):
        os.chmod(script(text, f"bin/{name}"), 0o755)
        return name

    return install


WHICH_READER = "import openpmd_api as io; print(io.__name__.partition('.')[0])"


@pytest.mark.parametrize("options", [[], ["--max-steps", 3]], ids=["plain", "with an option"])
@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)]
)
def test_a_command_on_the_path_runs_as_from_a_shell(command, options, ending, status):
    code = f"import os, sys\nprint(sys.argv, sys.path, input(), flush=True)\n{ending}"
    words = [command(f"#!{sys.executable}\n{code}"), "--timeout", "--", "two words", ""]
    ours = under_run(*options, *words, input="typed\n")
    assert ours == finish(words, input="typed\n") and ours[0] == status


@pytest.mark.parametrize(
    "head",
    [
        f"#!{sys.executable} -I",
        "#!/usr/bin/env python3",
        "#!/usr/bin/env -S A=b python -E",
        f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''",
    ],
    ids=["isolated", "env", "env with options", "through sh"],
)
def test_a_python_command_gets_our_reader(command, head):
    assert under_run(command(f"{head}\n{WHICH_READER}")) == (0, "openpmd_stream\n", "")


def test_python_itself_is_a_command(command):
    assert under_run("python", "-c", WHICH_READER) == (0, "openpmd_stream\n", "")


def test_a_command_of_another_python_runs_on_ours_and_says_so(command):
    status, out, err = under_run(command(f"#!/other/bin/python3.12\n{WHICH_READER}"))
    assert (status, out) == (0, "openpmd_stream\n") and "for /other/bin/python3.12" in err


def test_what_python_would_run_here_wins_over_a_command(command):
    command(f"#!{sys.executable}\nprint('command')")
    script("print('file')", "tool")
    assert under_run("tool")[1] == "file\n"
    os.remove("tool")
    os.mkdir("tool")
    assert under_run("tool")[1] == "command\n"
    script("print('folder')", "tool/__main__.py")
    assert under_run("tool")[1] == "folder\n"


def test_a_command_that_is_not_python_runs_and_is_named(command):
    code = f'#!/bin/sh\necho "$@"\nyes | head -1\npython -c "{WHICH_READER}"\nkill -PIPE $$'
    status, out, err = under_run(command(code), "--help", "a  b")
    assert (status, out) == (-signal.SIGPIPE, "--help a  b\ny\nopenpmd_stream\n")
    assert "bin/tool is not a Python script" in err and err.count("\n") == 1
    status, _, err = under_run("false")
    assert status == 1 and f"{shutil.which('false')} is not a Python script" in err


@pytest.mark.parametrize("text", ["#!/absent/shell\n", "no program"])
def test_a_command_that_cannot_start_says_why(command, text):
    status, _, err = under_run(command(text))
    assert status == 126 and "bin/tool cannot be started" in err and "Traceback" not in err


@pytest.mark.parametrize("words", [[RING_HDF5], [], ["--version"], ["a.h5", "b.h5"]], ids=len)
def test_openpmd_ls_prints_the_same(command, words):
    assert under_run("openpmd-ls", *words) == finish(["openpmd-ls", *words])


@pytest.mark.parametrize("start", [["openpmd-ls"], ["-m", "openpmd_api.ls"]], ids=str)
def test_openpmd_ls_reads_with_our_reader(command, start):
    status, out, err = under_run("--redirect", f"old.h5={RING}", *start, "old.h5")
    assert (status, err) == (0, "") and "number of iterations: 30 (groupBased)" in out
    status, out, err = under_run(*start, "absent.h5")
    assert (status, out) == finish(["openpmd-ls", "absent.h5"])[:2] and "absent.h5" in err


@pytest.mark.parametrize("start", [["openpmd-pipe"], ["-m", "openpmd_api.pipe"]], ids=str)
def test_openpmd_pipe_reads_with_our_reader(command, start):
    monitor.write("m.h5", steps=3)
    theirs = finish(["openpmd-pipe", "--infile", "m.h5", "--outfile", "theirs.json"])
    words = [*start, "--infile", "old.h5", "--outfile", "ours.json"]
    assert under_run("--redirect", "old.h5=m.h5", *words) == theirs and theirs[0] == 0
    assert [monitor.check(iteration) for iteration in ops.open("ours.json")] == [0, 1, 2]
    with open("ours.json") as ours, open("theirs.json") as expected:
        assert ours.read() == expected.read()


def test_copy_constructors_take_what_is_read_and_what_is_guarded():
    code = """
    iteration = io.Iteration(series.iterations[1])
    print(io.Record(iteration.particles["beam"]["position"])["x"].shape, iteration.time)
    out = io.Series("m.bp5", io.Access.create, '{"iteration_encoding": "group_based"}')
    io.Attributable(out).set_attribute("note", "kept")
    copy = io.Iteration(out.write_iterations()[4])
    copy.time = 2.0
    print(type(io.Attributable(copy.meshes)) is io.Attributable, out.iterations[4].time)
    print(out.get_attribute("note"), flush=True)
    copy.close()
    """
    status, out, _ = the_same_under_both(script(READ + textwrap.dedent(code)), RING_HDF5)
    assert status == 0 and out.endswith("True 2.0\nkept\n")


@pytest.mark.parametrize("words", [[], ["--max-steps", 3]], ids=["plain", "with an option"])
def test_the_script_starts_with_few_imports(words):
    script("import sys; print(*sys.modules)")
    theirs, ours = finish([sys.executable, "script.py"])[1], under_run(*words, "script.py")[1]
    added = set(ours.split()) - set(theirs.split())
    assert len([name for name in added if name.startswith("openpmd_stream")]) <= 8
    assert not added & {"asyncio", "click", "importlib.metadata", "inspect", "numpy", "wrapt"}


def test_a_library_that_we_wait_for_is_imported_as_under_python():
    code = """
    import importlib, importlib.resources, importlib.util, sys
    print(importlib.util.find_spec("h5py").origin, "h5py" in sys.modules)
    import h5py
    print(type(h5py.__loader__), h5py.__spec__.loader is h5py.__loader__)
    print(importlib.resources.files(h5py))
    sys.path[:] = ["."]
    print(importlib.util.find_spec("openpmd_viewer"))
    """
    assert the_same_under_both(script(code))[0] == 0


@pytest.mark.parametrize("order", [1, -1], ids=["before ours", "after ours"])
def test_the_import_hooks_of_another_package_run_too(order):
    hooks = [
        "wrapt.register_post_import_hook(lambda _: print('theirs'), 'openpmd_api')",
        "ops.compat.install()",
    ]
    lines = ["import wrapt, openpmd_stream as ops", *hooks[::order], "import openpmd_api as io"]
    code = "\n".join([*lines, "print(io is ops.compat.openpmd_api)"])
    assert run_python(code).split() == ["theirs", "True"]


def test_the_script_sees_our_module_by_any_import():
    code = """
    from openpmd_api import *
    from openpmd_api.DataFrame import particles_to_dataframe
    import openpmd_api, openpmd_api.pipe
    from openpmd_stream.compat import openpmd_api as ours
    print(openpmd_api is ours, Series.__module__.partition(".")[0], Access.read_only.name)
    """
    assert under_run(script(code)) == (0, "True openpmd_stream read_only\n", "")


@since_0_16
def test_an_analysis_prints_the_same():
    code = """
    last = series.iterations[list(series.iterations)[-1]]
    beam = last.particles["beam"]
    print(series, last, beam.get_attribute("s_ref"), beam.to_df().describe())
    """
    status, out, _ = the_same_under_both(script(READ + textwrap.dedent(code)), RING_HDF5)
    assert status == 0 and "momentum_t" in out


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_get_our_reader_and_the_settings(method):
    code = """
    import multiprocessing, sys
    import openpmd_api as io

    def count(beam):
        series = io.Series("old.h5", io.Access.read_only)
        return io.__name__, len(series.iterations), beam["position"]["x"].shape

    if __name__ == "__main__":
        beam = io.Series("old.h5", io.Access.read_only).iterations[52].particles["beam"]
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(*pool.apply(count, [beam]))
    """
    result = under_run("--redirect", f"old.h5={RING}", script(code), method)
    assert result == (0, "openpmd_stream.compat.openpmd_api 30 [198]\n", "")


def test_an_empty_entry_of_pythonpath_still_means_the_working_folder():
    script("", "helper.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep + os.environ.get("PYTHONPATH", "")}
    code = "import helper, sys; print(sys.path)"
    assert the_same_under_both(script(code, "below/script.py"), env=environment)[0] == 0


def test_a_sitecustomize_of_the_users_still_runs(tmp_path):
    script("marker = 5", "site/sitecustomize.py")
    folders = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    code = "import sys; print(sys.modules['sitecustomize'].marker, sys.path)"
    assert the_same_under_both(script(code), env=environment)[1].startswith("5 ")


def test_a_python_of_another_environment_is_left_alone():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    inner = "import sys; print('openpmd_stream' in sys.modules)"
    code = f"import subprocess; subprocess.run(['other/bin/python', '-c', {inner!r}])"
    assert under_run(script(code)) == (0, "False\n", "")


def test_a_redirect_holds_for_any_spelling_and_after_a_change_of_folder():
    os.symlink(DATA / "warpx_rz", "q=1")
    code = """
    import os, pathlib
    import openpmd_api as io
    print(len(io.Series("./diags//monitor.h5", io.Access.read_only).iterations))
    os.makedirs("diags")
    os.chdir("diags")
    print(len(io.Series(pathlib.Path("monitor.h5"), io.Access.read_only).iterations))
    """
    result = under_run("--redirect", "diags/monitor.h5=q=1/openpmd_%T.bp5", script(code))
    assert result == (0, "5\n5\n", "")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("k=1/m.h5", "k=2/a=3/openpmd_%T.bp5"),
        ("k=1/a=2/diags", "k=2/a=3"),
        ("k=1", "k=2/a=3/openpmd_%T.bp5"),
        ("http://me:a=b@127.0.0.1:1/m.h5?token=c", "k=2/a=3"),
    ],
)
def test_both_paths_of_a_redirect_may_have_an_equals_sign(old, new):
    os.mkdir("k=2")
    os.symlink(DATA / "warpx_rz", "k=2/a=3")
    code = READ + "print(len(series.iterations))"
    assert under_run("--redirect", f"{old}={new}", script(code), old) == (0, "5\n", "")


def test_no_text_has_the_secrets_of_a_url(tmp_path):
    monitor.write("m.h5", steps=1)
    (tmp_path / "other.h5").write_text("no series")
    code = """
    import pathlib, sys, traceback
    import openpmd_api as io
    from openpmd_stream.compat import settings
    url, read = sys.argv[1], io.Access.read_only
    series = io.Series(url, read)
    print(series, series.name, series.my_path(), series.iterations[1].my_path(), settings.current())
    io.list_series(series)
    class Own(io.Series):
        pass
    for attempt in [
        lambda: io.Series(url.replace("m.h5", "absent.h5"), read),
        lambda: io.Series(url.replace("m.h5", "other.h5"), read),
        lambda: io.Series(pathlib.Path(url), read),
        lambda: io.Series(url, read, "{"),
        lambda: io.Series("old.h5", read, "{"),
        lambda: io.Series(url, io.Access.read_write),
        lambda: Own(url, io.Access.create),
    ]:
        try:
            attempt()
        except Exception:
            traceback.print_exc()
            print("refused")
    """
    with serving(tmp_path) as server:
        url = server.url.replace("://", "://me:SECRET=SECRET@") + "/m.h5?token=SECRET"
        redirects = ["--redirect", f"old.h5={url}", "--redirect", f"{url}2=m.h5"]
        status, out, err = under_run(*redirects, script(code), url)
    assert status == 0 and "/m.h5' with 1 iteration" in out and out.count("refused") == 7
    assert "did not read" in err and "SECRET" not in out + err
    for words in [
        ["--redirect", url.partition("?")[0]],
        ["--redirect", f"{url}=a.h5", "--redirect", f"{url}=m.h5"],
        ["--max-steps", url],
    ]:
        status, _, err = under_run(*words, "script.py")
        assert status == 2 and "SECRET" not in err


def test_an_unused_redirect_shows_no_secret():
    urls = [
        "http://me:SECRET/SECRET@127.0.0.1/a.h5",
        "http://me:SECRET::SECRET@127.0.0.1/b.h5",
        "zip://m.h5::http://me:SECRET@127.0.0.1/c.zip?token=SECRET&v=m.h5",
    ]
    status, out, err = under_run(*(f"--redirect={url}=m" for url in urls), script("pass"))
    assert status == 0 and "SECRET" not in out + err
    for name in "a.h5", "b.h5", "c.zip":
        assert f"http://127.0.0.1/{name}, so it was not redirected" in err


def test_a_redirect_that_was_not_used_is_named_and_never_leads_a_writer(copy_of):
    precious = copy_of(RING)
    before = fingerprint(precious)
    status, _, err = under_run("--redirect", f"m.h5={precious}", script(WRITE), "m.h5", "create", 2)
    assert status == 0 and "did not read" in err and "m.h5" in err
    assert ops.open("m.h5").indices == [0, 1] and fingerprint(precious) == before


@pytest.mark.parametrize(
    "words",
    [
        ["--redirect", "a"],
        ["--redirect", "a="],
        ["--redirect", "a=b", "--redirect", "a=c"],
        ["--redirect", "a=b", "--redirect", "./a=c"],
        ["--redirect", "k=1/diags=k=2/diags"],
        ["--max-steps", "-1"],
        ["--max-steps", "many"],
        ["--timeout", "-1"],
    ],
)
def test_wrong_usage_runs_nothing(words):
    status, out, err = under_run(*words, script("print('ran')"))
    assert (status, out) == (2, "") and words[0] in err


@pytest.mark.parametrize(("words", "kept"), [([], 100), (["--max-steps", "3"], 3)])
def test_a_writer_of_group_based_bp5_is_refused(words, kept):
    status, _, err = under_run(*words, script(WRITE), "m.bp5", "create", 105)
    assert status == 1 and f"step {kept + 1} is refused" in err
    assert ops.open("m.bp5").indices == list(range(kept))


@pytest.mark.parametrize(("name", "words"), [("m.bp5", ["--max-steps", "none"]), ("m.bp4", [])])
def test_other_writers_have_no_limit(name, words):
    assert under_run(*words, script(WRITE), name, "create", 105)[0] == 0
    assert len(ops.open(name)) == 105


def test_an_engine_in_the_options_counts_more_than_the_suffix():
    code = WRITE.replace(
        '"group_based"', '"group_based", "adios2": {"engine": {"type": "nullcore"}}'
    )
    assert under_run("--max-steps", 2, script(code), "m.bp5", "create", 5)[0] == 0


def test_an_append_counts_the_earlier_steps():
    assert under_run(script(WRITE), "m.bp5", "create", 2)[0] == 0
    status, _, err = under_run("--max-steps", 4, "script.py", "m.bp5", "append", 2, 9)
    assert status == 1 and "step 5 is refused" in err


def test_an_append_may_write_over_an_iteration_as_it_does_under_python():
    script(WRITE)
    for name, start in ("theirs.json", [sys.executable]), ("ours.json", [*COMMAND, "run"]):
        assert finish([*start, "script.py", name, "create", 2])[0] == 0
        assert finish([*start, "script.py", name, "append", 1, 3])[0] == 0
        assert ops.open(name).indices == [0, 1, 2]


def test_del_ends_a_written_series_when_it_does_under_python():
    code = """
    import os, sys
    import openpmd_api as io
    series = io.Series(sys.argv[1], io.Access.create, '{"iteration_encoding": "group_based"}')
    iteration = series.iterations[0]
    iteration.time = 2.0
    print(hasattr(series, "snapshots"))
    del series
    print(os.path.exists(sys.argv[1]))
    del iteration
    print(os.path.exists(sys.argv[1]))
    """
    ours = under_run(script(code), "ours.bp5")[:2]
    assert ours == finish([sys.executable, "script.py", "theirs.bp5"])[:2]
    assert ours[0] == 0 and ops.open("ours.bp5")[0].attrs["time"] == 2


def test_read_write_changes_a_series():
    code = """
    import openpmd_api as io
    series = io.Series("m.json", io.Access.read_write)
    series.author = "me"
    series.close()
    """
    monitor.write("m.json", steps=1)
    assert under_run(script(code))[0] == 0 and ops.open("m.json").attrs["author"] == "me"


def test_our_own_writers_keep_the_real_library():
    code = f"""
    import openpmd_stream as ops
    with ops.create("made.bp4") as out:
        out.write_iterations()[3].close()
    import openpmd_api as io
    from openpmd_stream.conversion.writers import api
    from openpmd_stream.guarding import create
    assert api.io is create.openpmd_api is io.__wrapped__ is not io
    print(ops.open("made.bp4").indices, ops.convert({str(RING)!r}, "c/%T.h5", every=10).converted)
    """
    assert under_run(script(code))[:2] == (0, "[3] [1, 511, 1021]\n")


def test_the_helper_that_unpacks_blocks_keeps_the_real_library():
    options = {"adios2": {"dataset": {"operators": [{"type": "bzip2"}]}}}
    path = monitor.write("m.bp5", steps=1, particles=5000, options=options)
    code = READ + "print(series.iterations[1].particles['beam']['position']['x'][:].sum())"
    total = monitor.expected(0, "position/x", 5000).sum()
    assert under_run(script(code), path)[:2] == (0, f"{total}\n")


@pytest.mark.slow
def test_a_linear_loop_follows_a_running_writer(tmp_path, start_writer):
    with subprocess.Popen(
        [*COMMAND, "run", script(FOLLOW), "m.bp5"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as reader:
        assert "waiting for" in reader.stderr.readline()
        start_writer(tmp_path / "m.bp5", steps=4, delay=0.2)
        out, err = reader.communicate(timeout=100)
    assert out.split() == [*(str(monitor.index_of(step)) for step in range(4)), "end", "4"]
    assert (reader.returncode, err) == (0, "")


@pytest.fixture
def killed(tmp_path, start_writer):
    start_writer(tmp_path / "m.bp4", steps=2, die=True).wait()
    return "m.bp4"


@pytest.mark.slow
@since_0_16
@pytest.mark.parametrize("path", ["m.bp4", "m.%E", "."])
def test_the_timeout_ends_the_loop_and_says_so(killed, path):
    status, out, err = under_run("--timeout", 0.2, script(FOLLOW), path)
    assert "Warning" not in err
    assert (status, out.split()[2:]) == (0, ["end", "2"]) and "nothing new has come" in err


def test_the_timeout_raises_if_no_series_comes():
    status, _, err = under_run("--timeout", 0.2, script(FOLLOW), "m.bp5")
    assert status == 1 and "RuntimeError: No series appeared" in err


@pytest.mark.slow
def test_ctrl_c_ends_the_wait(killed):
    with subprocess.Popen(
        [*COMMAND, "run", script(FOLLOW), killed],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as reader:
        assert "waiting for" in reader.stderr.readline()
        reader.send_signal(signal.SIGINT)
        assert reader.communicate(timeout=100)[1].endswith("KeyboardInterrupt\n")
    assert reader.returncode == -signal.SIGINT


def test_install_does_the_same_within_a_program():
    code = f"""
import subprocess, sys
import openpmd_api as before
import openpmd_stream as ops
ops.compat.install(redirect={{"a.h5": "nowhere"}})
ops.compat.install(redirect={{"a.h5": {str(RING)!r}}})
look = "import openpmd_api as io; print(len(io.Series('a.h5', io.Access.read_only)), flush=True)"
exec(look)
assert io is not before and io.Access is before.Access
subprocess.run([sys.executable, "-c", look])
"""
    assert run_python(code).split() == ["30", "30"]


@pytest.mark.parametrize("wrong", [{"timeout": -1}, {"timeout": "1"}, {"max_steps": 1.5}])
def test_install_refuses_wrong_settings(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        ops.compat.install(**wrong)
    assert sys.modules.get("openpmd_api") is not ops.compat.openpmd_api
