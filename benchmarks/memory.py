"""Peak memory of a fresh process that samples 784-800-800-10 on 2,000 rows."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import jax
from timing import print_table

import jaxdrop as jd


def peak(members: int) -> str:
    key, net = jax.random.key(0), jd.mlp((800, 800), 10)
    x = jax.random.uniform(key, (2000, 784))
    jax.block_until_ready(jd.sample_ensemble(key, net, jd.init(key, net, x), x, members=members))
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"  # Linux counts kB


if __name__ == "__main__":
    counts = [100, 10_000]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        print_table(["members", "peak memory"], zip(counts, pool.map(peak, counts), strict=True))
