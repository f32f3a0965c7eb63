"""Pick 100 of 50,000 rows with 100 members and 10 classes, beside Baal.

    python benchmarks/acquisition.py [method ...]

Each side of each method runs in a new process, in turns, on the same float32 probabilities in its
own layout. So "first" includes any compiling, and the peak is that of the whole process, of which
the pool takes 0.2 GB. EPIG has 100 targets, and "pooled" is 5,000 rows of 10 tokens. Baal's EPIG
needs 5 GB. `batch_bald` picks only 10 rows, and peer_measures.py has Baal's on a smaller pool.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import peak_bytes, print_table

MEMBERS, ROWS, CLASSES, TARGETS, TOKENS, SIZE = 100, 50_000, 10, 100, 10, 100
IN_BAAL = ("bald", "power_bald", "pooled", "epig")
METHODS = (*IN_BAAL, "gaussian_bald", "batch_bald", "from_a_net")


def members() -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    shared = 2 * rng.standard_normal((ROWS, CLASSES), np.float32)
    for _ in range(MEMBERS):
        weights = np.exp(shared + rng.standard_normal(shared.shape, np.float32))
        yield weights / weights.sum(-1, keepdims=True)


def ours(method: str) -> Callable[[], Any]:
    import jax

    import jaxdrop as jd

    key, acquisition = jax.random.key(0), jd.acquisition
    if method == "from_a_net":
        x, net = jax.random.normal(key, (ROWS, 64)), jd.mlp((128,), CLASSES)
        params = jd.init(key, net, x)

        def sample_and_pick() -> np.ndarray:
            probs = jax.nn.softmax(jd.sample_members(key, net, params, x, members=MEMBERS))
            return acquisition.epig(probs, probs[:, :TARGETS], SIZE).indices

        return sample_and_pick
    pool = np.fromiter(members(), (np.float32, (ROWS, CLASSES)), MEMBERS)
    tokens = pool.reshape(MEMBERS, -1, TOKENS, CLASSES)
    return {
        "bald": lambda: acquisition.bald(pool, SIZE).indices,
        "power_bald": lambda: acquisition.power_bald(key, pool, SIZE).indices,
        "pooled": lambda: acquisition.bald(tokens, SIZE).indices,
        "epig": lambda: acquisition.epig(pool, pool[:, :TARGETS], SIZE).indices,
        "batch_bald": lambda: acquisition.batch_bald(key, pool, 10).indices,
        "gaussian_bald": lambda: acquisition.gaussian_bald(pool[..., 0], pool[..., 1], SIZE)[0],
    }[method]


def baals(method: str) -> Callable[[], Any]:
    from baal.active.heuristics import BALD, EPIG
    from baal.active.heuristics.stochastics import PowerSampling

    shape = (ROWS // TOKENS, CLASSES, TOKENS) if method == "pooled" else (ROWS, CLASSES)
    pool = np.empty((*shape, MEMBERS), np.float32)
    for index, probs in enumerate(members()):
        pool[..., index] = probs.reshape(len(pool), -1, CLASSES).swapaxes(1, 2).reshape(shape)
    return {
        "bald": lambda: BALD()(pool)[:SIZE],
        "power_bald": lambda: PowerSampling(BALD(), SIZE).get_ranks(pool)[0],
        "pooled": lambda: BALD(reduction="mean")(pool)[:SIZE],
        "epig": lambda: EPIG()(pool, pool[:TARGETS])[:SIZE],
    }[method]


def measure(side: str, method: str) -> dict[str, Any]:
    call, times = {"ours": ours, "baal": baals}[side](method), []
    while len(times) < 2 or sum(times) < 1.5:
        start = time.perf_counter()
        picks = np.asarray(call()).tolist()
        times.append(time.perf_counter() - start)
    peak = peak_bytes() / 1e9
    return {"first": times[0], "later": min(times[1:]), "peak": peak, "picks": picks}


def in_new_process(side: str, method: str) -> dict[str, Any]:
    output = subprocess.check_output([sys.executable, __file__, "--measure", side, method])
    return json.loads(output.splitlines()[-1])


def row(method: str) -> list[str]:
    results = [in_new_process(side, method) for side in ("ours", "baal")[: 1 + (method in IN_BAAL)]]
    cells = ["{first:.2f} s / {later:.2f} s / {peak:.2f} GB".format(**each) for each in results]
    if method not in IN_BAAL:
        return [method, *cells, "", "", ""]
    own, other = results
    speed_up = " / ".join(f"{other[call] / own[call]:.1f}x" for call in ("first", "later"))
    shared = "random" if method == "power_bald" else len({*own["picks"]} & {*other["picks"]})
    return [method, *cells, speed_up, str(shared)]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        header = ["method", "first / later / peak", "Baal's", "speed-up", "picks in common"]
        print_table(header, map(row, sys.argv[1:] or METHODS))
