"""Work is spread over helper threads only where requests are slow, and ends with its caller."""

import itertools
import os
import threading
import time

import pytest
from support import helper_threads, run_python

from openpmd_stream.parallel.workers import is_helper
from openpmd_stream.sources import latency
from openpmd_stream.sources.ahead import map_ahead, map_together
from openpmd_stream.sources.paths import exists
from openpmd_stream.sources.source import merged


def ask(item):
    exists(os.devnull)
    return item


def test_a_fast_disk_starts_no_thread(fast_disk):
    assert not any(map_ahead(lambda item: ask(is_helper()), range(500)))


def test_real_waits_are_noticed():
    def wait(item):
        started = time.perf_counter()
        time.sleep(0.005)
        latency.note_request(started)
        return is_helper()

    assert list(map_ahead(wait, range(40)))[-1]


def test_the_time_for_many_bytes_is_no_wait():
    latency_monitor = latency.LatencyMonitor()
    for _ in range(10):
        latency.note_request(time.perf_counter() - 0.01, size=10**10)
    assert not latency_monitor.has_waited()


def test_a_passing_stall_is_forgotten(slow_disk, monkeypatch):
    latency_monitor = latency.LatencyMonitor()
    list(map(ask, range(latency.FEWEST_WAITS)))
    assert latency_monitor.is_slow()
    monkeypatch.setattr(latency, "VERDICT_SECONDS", 0)
    assert not latency_monitor.is_slow()


def test_results_and_errors_come_in_order(slow_disk):
    results = map_ahead(lambda item: 1 / (50 - ask(item)), range(100))
    assert list(itertools.islice(results, 50)) == [1 / (50 - item) for item in range(50)]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert helper_threads() == []


def test_the_lead_is_bounded(slow_disk):
    begun = []
    for item in map_ahead(lambda item: begun.append(item) or ask(item), range(200), lambda: 5):
        assert len(begun) <= item + 6


@pytest.mark.parametrize("cap", [1, 4])
def test_the_cap_counts_all_work_of_a_process(slow_disk, monkeypatch, cap):
    monkeypatch.setenv("OPENPMD_STREAM_REQUESTS", str(cap))
    active, counts = set(), []

    def work(item):
        active.add(threading.get_ident())
        time.sleep(0.002)
        counts.append(len(active))
        active.discard(threading.get_ident())
        return ask(item)

    for one, other in zip(map_ahead(work, range(60)), map_ahead(work, range(60)), strict=True):
        assert one == other and map_together(work, [1, 2, 3]) == [1, 2, 3]
    assert min(cap, 2) <= max(counts) <= cap


@pytest.mark.parametrize("text", ["0", "many", "-3", "99999"])
def test_a_bad_cap_is_named(slow_disk, monkeypatch, text):
    monkeypatch.setenv("OPENPMD_STREAM_REQUESTS", text)
    with pytest.raises(ValueError, match="OPENPMD_STREAM_REQUESTS"):
        list(map_ahead(ask, range(20)))


def test_without_any_thread_to_be_had_the_caller_does_the_work():
    code = """
import threading
from openpmd_stream.sources.ahead import map_together
threading.stack_size(1 << 46)
print(map_together(abs, range(-5, 0)), threading.active_count())
"""
    assert run_python(code) == "[5, 4, 3, 2, 1] 1"


def test_near_spans_are_merged_and_far_ones_are_not():
    spans = [(10**6, 10**6 + 5), (0, 10), (5, 8), (1000, 2000)]
    assert merged(spans) == [(0, 2000), (10**6, 10**6 + 5)]
    long = merged((at, at + 1000) for at in range(0, 10**7, 1000))
    assert len(long) == 10 and all(end - start <= 1 << 20 for start, end in long)
