import os

import jax
import jax.monitoring
import matplotlib
import pytest
import shapes
from hypothesis import settings

# Most of the tests' time is compiling, and their small programs gain nothing from tuned code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
shapes.install()
# Looking for doctests would import each adapter, and with it a library that may be missing.
collect_ignore = ["jaxdrop/adapters"]

matplotlib.use("agg")
os.environ["KERAS_BACKEND"] = "jax"
# Tests compare with float64, which a GPU's default precision would not meet.
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")


@pytest.fixture
def compiles():
    """Give a function that makes a call, and counts the programs that XLA compiles for it."""
    events = []

    def note(event, seconds, **_):
        events.append(event)

    def count(call):
        events.clear()
        call()
        return events.count("/jax/core/compile/backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(note)
    yield count
    jax.monitoring.unregister_event_duration_listener(note)
