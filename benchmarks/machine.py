"""The machine's rate for large matrix products, which bounds everything else."""

import functools
import os
import platform

import jax
import jax.numpy as jnp
from timing import race

if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.devices()}, {os.cpu_count()} cores, {platform.machine()}")
    product = jax.jit(lambda a: jnp.matmul(a, a, preferred_element_type=jnp.float32))
    factors = {kind: jnp.ones((2048, 2048), kind) for kind in ("float32", "bfloat16")}
    for kind, time in race({k: functools.partial(product, a) for k, a in factors.items()}).items():
        print(f"{kind} products: {2 * 2048**3 / time.later / 1e9:.0f} GFLOP/s")
