import jax
import matplotlib
from hypothesis import settings

matplotlib.use("agg")
# Tests compare with float64, which a GPU's default precision would not meet.
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")
