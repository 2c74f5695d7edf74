"""Random histories of a run and its copy. Whatever happens to the run, the copy loses nothing.

OPENPMD_STREAM_SEEDS=100:200 tries other seeds. A failure prints the history that led to it.
"""

import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from support import runs

import openpmd_stream as ops

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="jobs are forked to be killed"),
    pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.usefixtures("fast_disk"),
]
SOURCES = ["file_%T.bp5", "file_%T.h5", "variable.bp5", "group.bp4"]
COPIES = ["m_%T.bp5", "m_%T.h5", "m.bp5", "m.h5"]
SEEDS = range(*map(int, os.environ.get("OPENPMD_STREAM_SEEDS", "0:4").split(":")))
CELLS = 64
# Longer than a tick of the clock that gives files their times.
TICK = 0.012


def values(run, number):
    return np.full(CELLS, runs.value(run, number)).tobytes()


class Source:
    """Each restart and rerun has a `run` of its own. A family is a rerun and its restarts."""

    def __init__(self, path, rng, has_dates):
        self.path, self.rng, self.has_dates = path, rng, has_dates
        self.is_file_based = "%T" in path.name
        self.run, self.family, self.last = 1, 1, -1
        # By iteration: the run that the source has, and the latest restart that wrote it.
        self.runs, self.restarts = {}, {}
        self.family_of = {}
        self.is_sound, self.is_cut = True, False
        self.grow()

    def member(self, number):
        return Path(str(self.path).replace("%T", str(number)))

    def write(self, numbers, run=None):
        # A restart sets the date anew, also that of the one folder which it appends to.
        minute = self.run * self.has_dates
        date, run = f"2026-01-01 00:{minute:02d}:00 +0000", run or self.run
        time.sleep(TICK)
        runs.write(self.path, numbers, run, CELLS, append=self.last >= 0, date=date)
        for number in numbers:
            self.runs[number], self.last = run, number
            if run > self.family:
                self.restarts[number] = run
            if number:  # reruns may start from the same beam
                self.family_of[values(run, number)] = self.family
        return list(numbers)

    def grow(self):
        if self.is_cut:
            return None
        return self.write(range(self.last + 1, self.last + self.rng.randint(2, 4)))

    def restart(self):
        later = [number for number in sorted(self.runs)[1:] if number <= self.last]
        if self.is_cut or not later:
            return None
        self.run += 1
        first = self.rng.choice(later)
        return self.write(range(first, self.rng.randint(first, self.last + 1) + 1))

    def rerun(self):
        is_wiped = not self.is_file_based or self.rng.random() < 0.5
        if is_wiped:
            shutil.rmtree(self.path.parent)
            self.runs = {}
        self.run += 1
        self.family, self.last, self.is_sound, self.is_cut = self.run, -1, is_wiped, False
        self.write([0], run=self.rng.choice([1, self.run]))
        return is_wiped, self.runs[0], self.write(range(1, self.rng.randint(2, 7)))

    def purge(self, may_go):
        copied = list(filter(may_go, sorted(self.runs)))
        gone = copied[self.rng.choice([0, 0, 0, 1, 2]) :][: self.rng.randint(1, 5)]
        for number in gone:
            (shutil.rmtree if self.member(number).is_dir() else os.remove)(self.member(number))
            del self.runs[number]
        return gone

    def damage(self):
        if not self.runs:
            return None
        rng, times = self.rng, runs.times_of(self.path.parent)
        number = rng.choice(sorted(self.runs))
        how, keeps_time = rng.choice(["zeros", "garbage", "cut"]), rng.random() < 0.5
        file = self.member(number)
        if file.is_dir():
            file /= rng.choice(["data.0", "md.0", "md.idx"]) if how == "cut" else "data.0"
        content = bytearray(file.read_bytes())
        at = content.rfind(values(self.runs[number], number))
        if how == "cut":
            del content[rng.randint(0, max(len(content) - 1, 0)) :]
            self.is_cut = not self.is_file_based  # no writer can append to it
        elif at >= 0:
            # Garbage in every cell, with a new time and no date, is just what a restart leaves.
            size = 8 * rng.choice([1, 16, CELLS] if how == "zeros" else [1, 4, 16])
            at += 8 * rng.randint(0, CELLS - size // 8)
            content[at : at + size] = bytes(size) if how == "zeros" else rng.randbytes(size)
        time.sleep(TICK)
        file.write_bytes(content)
        if keeps_time:
            runs.restore_times(times)
        self.is_sound = False
        return number, how, file.name, len(content), keeps_time


@contextmanager
def stopping(countdown, stop):
    """Calls `stop` before that many syncs, renames and calls of the function that it gives."""
    calls = itertools.count(1)

    def tick():
        if next(calls) == countdown:
            stop()

    def counted(real):
        return lambda *args, **options: tick() or real(*args, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in "fsync", "rename", "replace":
            patch.setattr(os, name, counted(getattr(os, name)))
        yield tick


def interrupt():
    raise KeyboardInterrupt


def read(path, count=None):
    with ops.open(path) as series:
        return {one.index: one["meshes/rho"][...].tobytes() for one in list(series)[:count]}


class History:
    def __init__(self, folder, source, copy, seed):
        self.rng = rng = random.Random(f"{source} {copy} {seed}")
        self.source = Source(folder / "run" / source, rng, has_dates=rng.random() < 0.7)
        self.dest = folder / "copy" / copy
        self.events = ["grow", "grow", "restart", *["purge"] * 2 * self.source.is_file_based]
        self.mishaps = [[], ["damage"], ["rerun"], ["damage", "rerun"]][seed % 4]
        # What was verified, and the source's run and family when it was first seen in the copy.
        self.kept, self.since, self.had_name = {}, {}, set()
        # Whether the source has only grown, restarted and been purged since the copy was begun.
        self.is_plain, self.is_overwriting = True, False

    def play(self):
        # Refusals tend to last, so some histories are short, with much happening between jobs.
        rounds, most_events = self.rng.choice([(8, 2), (3, 6)])
        for _ in range(rounds):
            self.job(self.rng.choice(["end", "end", "kill", "kill", "interrupt"]))
            for _ in range(self.rng.randint(0, most_events)):
                self.happen(self.rng.choice(self.events + self.mishaps))
        self.job("end")

    def happen(self, event):
        arguments = [self.is_copied] if event == "purge" else []
        print(" ", event, getattr(self.source, event)(*arguments))
        self.is_plain &= event not in ("damage", "rerun")

    def is_copied(self, number):
        is_equal = self.kept.get(number) == values(self.source.runs[number], number)
        return is_equal and self.since[number][1] == self.source.family

    def must_succeed(self):
        """A first file that was written again, or after the others, may begin a new run."""
        numbers, run_of = sorted(self.source.runs), self.source.runs
        if not (self.is_plain and numbers):
            return False
        is_untouched = numbers[0] not in self.source.restarts or self.is_copied(numbers[0])
        is_untouched |= not (self.kept or self.is_overwriting)
        return is_untouched and run_of[numbers[0]] == min(run_of.values())

    def job(self, fate):
        rng = self.rng
        overwrite = rng.random() < (0.03 if self.is_plain else 0.15)
        options = {"overwrite": overwrite, "resume": not overwrite and self.dest.parent.exists()}
        if rng.random() < 0.4:
            options |= {"follow": True, "timeout": 0.02}
        countdown = 0 if fate == "end" else rng.randint(1, rng.choice([12, 24, 40]))
        print(fate, countdown, options)
        if overwrite:
            self.kept, self.had_name, self.is_overwriting = {}, set(), True
        must_succeed, self.runs_before = self.must_succeed(), dict(self.source.runs)
        if fate == "kill":
            ending = self.forked(options, countdown)
        else:
            count = 0 if overwrite else rng.choice([0, 1, 2] if "follow" in options else [0, 0, 1])
            meanwhile = rng.choices(self.events + self.mishaps, k=count)
            self.has_changed_meanwhile = False
            ending = self.convert(options, countdown, interrupt, meanwhile)
            must_succeed &= not self.has_changed_meanwhile
        if ending == "ended" and overwrite:
            self.is_plain = self.source.is_sound
        self.is_overwriting &= ending != "ended"
        found = self.copied()
        print("   ", ending, *(f"{np.frombuffer(one)[0]:g}" for one in found.values()))
        self.check_nothing_is_lost(found, ending)
        if must_succeed:
            assert ending != "refused"
        if must_succeed and ending == "ended":
            for number, run in self.source.runs.items():
                assert found.get(number) == values(run, number), f"{number} is not up to date"
        if ending == "ended" and found:
            self.check_checksums(found)

    def convert(self, options, countdown, stop, meanwhile=()):
        def progress(done, total):
            tick()
            if meanwhile and (total is None if "follow" in options else done):
                self.has_changed_meanwhile = True
                self.happen(meanwhile.pop())

        try:
            with stopping(countdown, stop) as tick:
                ops.convert(self.source.path, self.dest, progress=progress, **options)
        except KeyboardInterrupt:
            return "stopped"
        except ops.Error as error:
            print("   ", repr(error), flush=True)
            return "refused"
        return "ended"

    def forked(self, options, countdown):
        endings = {0: "ended", 1: "refused", -signal.SIGKILL: "stopped"}
        print(end="", flush=True)
        if not (child := os.fork()):
            try:
                ending = self.convert(
                    options, countdown, lambda: os.kill(os.getpid(), signal.SIGKILL)
                )
                os._exit(int(ending == "refused"))
            except BaseException:
                print(traceback.format_exc(), flush=True)
            finally:
                os._exit(2)
        return endings[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

    def named(self):
        exists = any(self.dest.parent.glob(self.dest.name.replace("%T", "*")))
        return read(self.dest) if exists else {}

    def hidden(self):
        """A one-file copy that is being written, up to its last checkpoint."""
        for checkpoints in self.dest.parent.glob(".*.partial/checkpoints"):
            lines = checkpoints.read_text().splitlines()[1:]
            for path in checkpoints.parent.glob("copy.*") if lines else ():
                return path, read(path, count=int(lines[-1].split()[0]))
        return None, {}

    def copied(self):
        named, (path, hidden) = self.named(), self.hidden()
        if hidden and not named:
            # With a source of its own, since the real one may be gone.
            other = runs.write(self.dest.parent.with_name("other") / "group.json", [0])
            with pytest.raises(FileNotFoundError, match=re.escape(f"so far is in {path}")):
                ops.verify(other, self.dest)
        elif not self.is_overwriting:
            assert named.keys() >= self.had_name - self.source.restarts.keys()
        self.had_name = set() if self.is_overwriting else set(named)
        return hidden if hidden.keys() >= named.keys() else named

    def check_nothing_is_lost(self, found, ending):
        source = self.source
        # Only a kill between two renames may hide the earlier version, until the next job.
        assert ending != "ended" or found.keys() >= self.kept.keys()
        for number, old in self.kept.items():
            if found.get(number) != old:
                was_restarted = source.restarts.get(number, 0) > self.since[number][0]
                assert was_restarted, f"iteration {number} is lost"
        for number, new in found.items():
            if new != self.kept.get(number):
                # A restart during the job may have come after the iteration was read. Any cell
                # that damage has spared tells which run that was.
                known = (r for r in range(1, source.run + 1) if values(r, number)[:8] in new)
                run = next(known, self.runs_before.get(number, source.run))
                self.since[number] = run, source.family
        if not self.is_overwriting:
            self.kept |= found
        if source.has_dates:
            families = {source.family_of[one] for one in found.values() if one in source.family_of}
            assert len(families) <= 1, "the copy mixes two runs"

    def check_checksums(self, found):
        assert ops.audit(self.dest).unchanged == sorted(found)
        (listing,) = self.dest.parent.glob("*.sha256")
        with suppress(FileNotFoundError):  # macOS has no such program
            subprocess.run(["sha256sum", "--quiet", "-c", listing], cwd=listing.parent, check=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("source", SOURCES)
def test_a_verified_iteration_stays_in_the_copy(tmp_path, source, copy, seed):
    History(tmp_path, source, copy, seed).play()
