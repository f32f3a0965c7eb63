"""With `tolerance=`, how often do two standard errors cover the exact answer?"""

from collections.abc import Iterator

import jax
import numpy as np
import optax
from timing import print_table

import jaxdrop as jd

KEY = jax.random.key(0)
SEEDS = 100


def measure() -> Iterator[list[str]]:
    # The first layer has no dropout, so that all 2^20 sub-networks can be evaluated.
    digits, net = jd.data.load("digits"), jd.mlp((64, 10, 10), 10, rate=(0, 0.2, 0.2))
    x, params = digits.test.x[:200], jd.init(KEY, net, digits.train.x)
    params = jd.train(KEY, net, params, digits.train, optimizer=optax.adam(3e-3), epochs=300)[
        0
    ].params
    exact = np.asarray(jd.exact_ensemble(net, params, x).arithmetic)
    margin = np.minimum(exact, 1 - exact)
    ranges = {
        "0.01 to 0.99": margin >= 0.01,
        "within 0.01 of 0 or 1": (margin < 0.01) & (margin >= 0.001),
        "within 0.001": margin < 0.001,
    }
    for tolerance in (0.02, 0.01, 0.003):
        keys = jax.random.split(KEY, SEEDS)
        e = jax.lax.map(
            lambda k, t=tolerance: jd.sample_ensemble(k, net, params, x, tolerance=t), keys
        )
        errors = np.abs(e.arithmetic - exact)
        for name, chosen in ranges.items():
            covered = (errors <= 2 * e.stderr)[:, chosen].mean(1)
            rms = np.sqrt(np.mean(errors[:, chosen] ** 2, axis=0))
            yield [
                f"{tolerance}",
                f"{e.members.min():,} to {e.members.max():,}",
                name,
                f"{100 * covered.mean():.1f} ± {100 * covered.std(ddof=1) / SEEDS**0.5:.1f}%",
                f"{rms.max() / tolerance:.2f}",
            ]


if __name__ == "__main__":
    print_table(
        ["tolerance", "members", "exact probability", "covered", "worst RMS error / tolerance"],
        measure(),
    )
