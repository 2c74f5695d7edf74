import math
import shutil
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support import monitor  # noqa: E402

from openpmd_stream.index import cache  # noqa: E402
from openpmd_stream.sources import latency  # noqa: E402
from openpmd_stream.storage import matcher  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """No test sees the user's index cache, or another test's. The folder does not exist yet."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("OPENPMD_STREAM_CACHE", str(folder))
    monkeypatch.delenv("OPENPMD_STREAM_REQUESTS", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_known_layouts(monkeypatch):
    """A process remembers them, so what a test reads would depend on the tests before it."""
    monkeypatch.setattr(matcher, "_known", [])


@pytest.fixture(autouse=True)
def no_borrowed_hdf5_filters(monkeypatch):
    """Importing netCDF4 sets this, which would give its filters to later tests' processes."""
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)


@pytest.fixture
def slow_disk(monkeypatch):
    """Every request counts as slow, so that all is fetched ahead and `rounds` counts each wait."""
    monkeypatch.setattr(latency, "SLOW_SECONDS", -math.inf)
    monkeypatch.setattr(latency, "LEAST_SHARE", -math.inf)
    monkeypatch.setattr(latency, "VERDICT_SECONDS", math.inf)


@pytest.fixture
def fast_disk(monkeypatch):
    """No request counts as slow, however busy the machine is."""
    monkeypatch.setattr(latency, "SLOW_SECONDS", math.inf)


@pytest.fixture
def eager_cache(monkeypatch):
    """Every scan counts as slow enough for the index cache."""
    monkeypatch.setattr(cache, "LOOK_AFTER_SECONDS", 0)
    monkeypatch.setattr(cache, "SAVE_AFTER_SECONDS", 0)
    monkeypatch.setattr(cache, "FEWEST_STEPS", 1)


@pytest.fixture
def copy_of(tmp_path):
    """A series' folder, copied so that a test may damage it."""

    def copy(path):
        shutil.copytree(path.parent, tmp_path / "source")
        return tmp_path / "source" / path.name

    return copy


@pytest.fixture
def start_writer():
    """Starts real writer processes, and ends those that a test leaves running."""
    started = []

    def start(path, **options):
        started.append(monitor.start(path, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def source(tmp_path):
    """Six turns of a monitor, as group-based BP5."""
    return monitor.write(tmp_path / "run" / "monitor.bp5")


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "copy" / "m_%06T.bp5"
