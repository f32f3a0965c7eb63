import os

import jax
import matplotlib
from hypothesis import settings

# Looking for doctests would import each adapter, and with it a library that may be missing.
collect_ignore = ["jaxdrop/adapters"]

matplotlib.use("agg")
os.environ["KERAS_BACKEND"] = "jax"
# Tests compare with float64, which a GPU's default precision would not meet.
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")
