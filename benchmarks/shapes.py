"""The sampled ensemble on many shapes, against the best of four ways to write it in plain JAX."""

import functools
import itertools

import jax
from baselines import plain_ensemble
from timing import print_table, race, seconds

import jaxdrop as jd

KEY = jax.random.key(0)
# Layer widths, input rate, hidden rate, rows, members.
SHAPES = [
    ((4, 9, 3), 0, 0.5, 1, 100),
    ((4, 9, 3), 0, 0.5, 150, 1000),
    ((4, 9, 3), 0, 0.5, 100_000, 30),
    ((13, 50, 50, 2), 0.05, 0.05, 5000, 100),
    ((64, 256, 256, 10), 0, 0.05, 600, 100),
    ((64, 256, 256, 10), 0.2, 0.8, 600, 50),
    ((100, 128, 128, 128, 128, 5), 0, 0.1, 3000, 64),
    ((784, 800, 10), 0, 0.5, 2000, 100),
    ((784, 800, 800, 10), 0, 0.5, 1, 100),
    ((784, 800, 800, 10), 0.2, 0.5, 10, 100),
    ((784, 800, 800, 10), 0, 0.5, 100, 100),
    ((784, 800, 800, 10), 0, 0.1, 1000, 3),
    ((300, 2048, 2048, 7), 0, 0.3, 37, 34),
    ((128, 512, 1000), 0, 0.2, 500, 40),
]


def measure(
    widths: tuple[int, ...], input_rate: float, rate: float, rows: int, members: int
) -> list:
    net = jd.mlp(widths[1:-1], widths[-1], rate=rate, input_rate=input_rate)
    x = jax.random.normal(KEY, (rows, widths[0]))
    params, rates = jd.init(KEY, net, x), [input_rate] + [rate] * (len(widths) - 2)
    contenders = {"ours": lambda: jd.sample_ensemble(KEY, net, params, x, members=members)}
    for loop, shared in itertools.product(("vmap", "map"), (False, True)):
        plain = plain_ensemble(rates, members, loop, shared)
        contenders[f"{loop} {shared}"] = functools.partial(plain, KEY, params, x)
    times = race(contenders)
    ours = times["ours"]
    usual, shared = (
        min(times[f"{loop} {s}"].later for loop in ("vmap", "map")) for s in (False, True)
    )
    work = "-".join(map(str, widths)), f"{input_rate}, {rate}", f"{rows:,}", members
    return [*work, *map(seconds, (ours.first, ours.later, usual, shared))]


if __name__ == "__main__":
    header = [
        "net",
        "rates",
        "rows",
        "members",
        "first call",
        "jaxdrop",
        "plain JAX",
        "with shared masks",
    ]
    print_table(header, itertools.starmap(measure, SHAPES))
