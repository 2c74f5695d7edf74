"""The rows of `watch`, with a listener in place of a terminal."""

from support import BEAM_LOST, RING, ring_writer

from openpmd_stream.beam.expressions import Condition
from openpmd_stream.watching import Listener, Watch, WatchOptions
from openpmd_stream.watching.trend import Trend


def listened_to(path, listens=None, **options):
    notes, warnings = [], []
    listener = Listener(notes.append, warnings.append, **(listens or {}))
    with Watch(WatchOptions(str(path), **options), listener) as run:
        return run, list(run), notes, warnings


def test_notes_and_warnings_are_given_once():
    run, rows, notes, warnings = listened_to(
        BEAM_LOST, columns=["kinetic_energy_mean"], conditions=[Condition("sig_x > 1")]
    )
    assert (len(rows), run.ended, notes) == (14, "closed", ["In eV: kinetic_energy_mean."])
    assert len(warnings) == 1 and "from iteration 562 on" in warnings[0]
    assert run.shortfalls() == [
        "--stop-if could not judge iterations 562, 613, 664: sig_x has no value there."
    ]


def test_it_ends_when_the_listener_leaves_a_silent_run(tmp_path):
    path = ring_writer.write(tmp_path / "m_%T.h5", [4, 4])
    run, rows, *_ = listened_to(path, {"has_left": lambda: True}, timeout=60)
    assert run.abandoned and len(rows) == 2


def test_only_an_alarm_goes_on_when_rows_cannot_be_written():
    failing = {"has_failed": lambda: True}
    run, rows, *_ = listened_to(RING, failing)
    assert run.abandoned and not rows
    run, rows, *_ = listened_to(RING, failing, conditions=[Condition("survival < 0.9")])
    assert not run.abandoned and rows[-1]["iteration"] == 358


def test_a_trend_covers_the_whole_run_in_fixed_memory():
    trend = Trend()
    for value in range(1, 10_001):
        trend.add(1 + value / 10_000)
    assert (trend.sparkline(8), trend.change()) == ("▁▂▃▄▅▆▇█", "+100.0%")
    assert len(trend._points) < 256
