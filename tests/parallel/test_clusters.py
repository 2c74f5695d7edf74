"""Shards, executors, Dask, and the recipes in converters/."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pandas
import pytest
from support import COMMAND, RING, ROOT, SAMPLES, THREE_MONITORS, call, monitor

import openpmd_stream as ops

RECIPES = ROOT / "converters"
WITH_COMMAND = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


@pytest.mark.parametrize("first", [0, 1])
def test_shards_share_a_destination(dest, first):
    shards = [[*COMMAND, "convert", RING, dest, "--shard", f"{k + first}/3"] for k in range(3)]
    running = [subprocess.Popen(words, stdout=subprocess.DEVNULL) for words in shards]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert ops.verify(RING, dest).complete


def test_one_shard_is_no_full_copy(dest):
    report = ops.convert(RING, dest, shard=(1, 3))
    assert (len(report.converted), len(report.missing), report.complete) == (10, 20, False)
    for options in {"shard": "1/3"}, {"shard": "2/3", "every": 2}, {"shard": "4/3"}:
        with pytest.raises(ops.Error):
            ops.convert(RING, dest, **options)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "h5"])
@pytest.mark.parametrize("kind", ["fork", "spawn", "threads"])
def test_executors(dest, kind, suffix):
    dest = dest.with_suffix(f".{suffix}")
    pool = (
        ThreadPoolExecutor(3)
        if kind == "threads"
        else ProcessPoolExecutor(2, multiprocessing.get_context(kind))
    )
    with pool:
        assert ops.convert(RING, dest, executor=pool).complete
        assert ops.verify(RING, dest, executor=pool).complete


def test_a_task_carries_its_own_index_only(tmp_path):
    import pickle

    short, long = (monitor.write(tmp_path / f"{steps}.bp5", steps) for steps in (10, 90))
    sizes = [len(pickle.dumps(ops.open(path).at(-1))) for path in (short, long)]
    assert sizes[1] < sizes[0] + 50


@pytest.mark.slow
def test_dask_survives_a_killed_worker(tmp_path, dest):
    distributed = pytest.importorskip("distributed")
    source = monitor.write(tmp_path / "s.bp5", 200, encoding="variable")
    cluster = distributed.LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_one(done, total):
            if done > 20 and victims:
                os.kill(victims.pop(), 9)

        assert ops.convert(source, dest, executor=client, progress=kill_one).complete
        assert not victims and not list(dest.parent.glob(".*.tmp-*"))
        (tmp_path / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
        for scheduler in cluster.scheduler_address, tmp_path / "scheduler.json":
            done = call("verify", source, dest, "--scheduler", scheduler)
            assert done.returncode == 0 and "200 of 200" in done.stdout
    assert call("verify", source, dest, "--scheduler", tmp_path / "none.json").returncode == 1


def recipe(name, *words, **variables):
    program = sys.executable if name.endswith(".py") else "bash"
    words = [program, RECIPES / name, *map(str, words)]
    return subprocess.run(
        words, capture_output=True, text=True, env=WITH_COMMAND | variables, timeout=200
    )


@pytest.mark.slow
def test_rescue_recipe(tmp_path):
    assert recipe("rescue_monitor.py", RING, tmp_path, "--every", 10).returncode == 0
    assert ops.open(tmp_path).indices == [1, 511, 1021]
    assert len(pandas.read_csv(tmp_path / "beam_summaries.csv")) == 30
    assert recipe("rescue_monitor.py", THREE_MONITORS, tmp_path, "--every", 2).returncode == 0
    assert ops.open(tmp_path / "monitor_1").table("particles/beam")["turn"].tolist() == [0, 2, 4]


@pytest.mark.slow
def test_take_home_recipe(tmp_path):
    for _ in range(2):
        assert recipe("take_home.py", RING, tmp_path, "--particles", 50).returncode == 0
    counts = ops.open(tmp_path / "monitor.h5").table("particles/beam")["count"]
    assert len(counts) == 30 and 35 < counts.iloc[0] < 65
    assert pandas.read_csv(tmp_path / "beam_summaries.csv")["count"][0] == 200


@pytest.mark.slow
def test_run_directory_recipe(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    for name in "ring_beam_lost", "ring_bp5_group", "ring_hdf5", "ring_three_monitors":
        shutil.copytree(SAMPLES / name, run / name)
    done = recipe("convert_run.py", run, out, "--format", "h5")
    assert done.returncode == 0 and done.stdout.count("fully copied") == len(ops.find(out)) == 8


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1])
def test_slurm_recipe(dest, first):
    for task in first, first + 1:
        slurm = {"SLURM_ARRAY_TASK_ID": str(task), "SLURM_ARRAY_TASK_COUNT": "2"}
        assert recipe("slurm_array.sh", RING, dest, **slurm).returncode == 0
    assert ops.verify(RING, dest).complete


@pytest.mark.slow
def test_dask_recipe(dest):
    pytest.importorskip("distributed")
    done = recipe("dask_cluster.py", RING, dest)
    assert done.returncode == 0 and "30 of 30" in done.stdout


def test_guarded_job_recipe(tmp_path):
    def job(name, steps):
        writer = [
            sys.executable,
            monitor.__file__,
            tmp_path / name,
            f'{{"steps": {steps}, "delay": 0.2}}',
        ]
        return recipe("guarded_job.sh", tmp_path / name, 10_000, *writer)

    stopped = job("bad.bp5", 500)
    assert stopped.returncode == 1 and "encoding = f" in stopped.stderr
    with pytest.warns(ops.ProblemWarning):
        assert len(ops.open(tmp_path / "bad.bp5")) < 100
    assert job("good.bp4", 8).returncode == 0 and len(ops.open(tmp_path / "good.bp4")) == 8


@pytest.mark.slow
def test_guarded_job_says_what_it_could_not_check(tmp_path):
    done = recipe("guarded_job.sh", tmp_path / "typo.bp5", 10_000, "bash", "-c", "exit 7")
    assert done.returncode == 7 and "typo.bp5 never appeared" in done.stderr
    done = recipe("guarded_job.sh", tmp_path / "m.bp5", "1e4", "touch", tmp_path / "started")
    assert done.returncode == 2 and not (tmp_path / "started").exists()


@pytest.mark.slow
def test_guarded_job_stops_a_late_run_behind_a_wrapper(tmp_path):
    """`recipe` returns only once the writer is gone too, since they share its pipes."""
    path = tmp_path / "m.bp5"
    writer = [sys.executable, monitor.__file__, path, '{"steps": 90, "delay": 0.3}']
    done = recipe("guarded_job.sh", path, 10_000, "bash", "-c", 'sleep 3; "$@"; true', "-", *writer)
    assert done.returncode == 1 and "The run was stopped" in done.stderr
    with pytest.warns(ops.ProblemWarning, match="has not closed"):
        assert len(ops.open(path)) < 90


@pytest.mark.slow
def test_guarded_job_spares_a_run_that_cannot_be_read_until_it_ends(tmp_path):
    path = tmp_path / "m.h5"
    writer = [sys.executable, monitor.__file__, path, '{"steps": 8, "delay": 0.3}']
    done = recipe("guarded_job.sh", path, 10_000, *writer)
    assert (done.returncode, done.stderr, len(ops.open(path))) == (0, "", 8)
