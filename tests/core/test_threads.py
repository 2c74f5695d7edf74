"""Threads that share an iteration each get their own values."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import layouts

import openpmd_stream as ops
from openpmd_stream.storage.bp.codec_client import decompress_elsewhere

THREADS = 4
X = "particles/e/position/x"


@pytest.fixture
def together():
    """Runs a function in all threads at once, which take turns as often as Python lets them."""
    gate, usual = threading.Barrier(THREADS), sys.getswitchinterval()

    def after_gate(work, k):
        gate.wait()
        return work(k)

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(after_gate, [work] * THREADS, range(THREADS)))
    sys.setswitchinterval(usual)


def fill(w):
    w.whole(X, layouts.ramp(w.seed, 64))
    w.attribute("particles/e", "fixed", 7.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s.bp5", "s.bp4", "s.h5", "s.json", "s_%T.bp5", "s_%T.h5"])
def test_first_uses_of_an_iteration_in_many_threads(tmp_path, together, name):
    layouts.write(tmp_path / name, fill, indices=(0,))
    series = ops.open(tmp_path / name)

    def use(k):
        x = iteration[X]
        pieces = [x[at : at + 4] for at in range(16 * k, 16 * k + 16, 4)]
        assert iteration["particles/e"].attrs["fixed"] == 7.5
        assert pickle.dumps(x)
        return np.concatenate(pieces)

    for _ in range(150):
        iteration = next(iter(series))
        np.testing.assert_array_equal(np.concatenate(together(use)), layouts.ramp(0, 64))
    assert series.problems == []


def test_a_slice_is_noted_while_another_thread_notes_its_own(tmp_path):
    """The other thread gets its turn at each line of the noting in turn."""
    layouts.write(tmp_path / "s.bp5", fill, indices=(0,))
    series = ops.open(tmp_path / "s.bp5")

    def interrupt(frame, event, _):
        nonlocal lines
        if frame.f_code.co_name != "note_part":
            return None
        lines += event == "line"
        if event == "line" and lines == turn:
            other.append(pool.submit(x.__getitem__, slice(24, 64)).result())
        return interrupt

    with ThreadPoolExecutor(1) as pool:
        for turn in range(1, 8):  # noqa: B007 - `interrupt` reads it
            x, lines, other, before = series[0][X], 0, [], sys.gettrace()
            sys.settrace(interrupt)
            try:
                own = x[:40]
            finally:
                sys.settrace(before)
            np.testing.assert_array_equal([*own[:24], *other[0]], layouts.ramp(0, 64))


@pytest.mark.slow
def test_a_block_that_stops_the_codec_does_not_crash_the_threads_that_wait(together):
    def unpack(_):
        with pytest.raises(ops.Error) as caught:
            decompress_elsewhere("x", "zfp", memoryview(b"\x07\x63" + bytes(30)), 64)
        return caught.type

    assert together(unpack) == [ops.DamagedError] * THREADS
