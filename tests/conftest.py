import shutil

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support import monitor  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
