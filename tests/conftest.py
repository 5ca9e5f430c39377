import gc
import os
from collections import Counter
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

from jaxreg._runtime import store

SHARED = Path(__file__).resolve().parents[2] / "shared"

# The suite's programs are kept apart from the user's own, and may be used again by its next run.
os.environ.setdefault("JAXREG_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "programs"))
store.MOST_BYTES = 1 << 30
gc.set_threshold(100_000)  # Tracing makes millions of objects, and few of them in cycles.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that compile the most")


def pytest_collection_modifyitems(config, items):
    """Without --slow, a test marked `slow(keep=n)` runs only its first n cases."""
    seen, quick, slow = Counter(), [], []
    for item in items:
        seen[test := item.nodeid.partition("[")[0]] += 1
        mark = None if config.getoption("slow") else item.get_closest_marker("slow")
        (slow if mark and seen[test] > mark.kwargs.get("keep", 0) else quick).append(item)
    config.hook.pytest_deselected(items=slow)
    items[:] = quick


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which belongs to its makers and is kept beside the project."""
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture
def x64():
    """Lets a test's own jit, vmap and grad compute in float64."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever XLA compiles a program. None is found on disk."""
    monkeypatch.setenv("JAXREG_CACHE", "off")
    events = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
