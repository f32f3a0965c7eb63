"""All 2^20 sub-networks of a 4-10-10-3 net on 100 rows, against `vmap` over masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from baselines import means
from timing import print_race, race

import jaxdrop as jd


def sub_network(number: jax.Array, params: Any, x: jax.Array) -> jax.Array:
    masks = 2.0 * ((number >> jnp.arange(20)) & 1).reshape(2, 10)
    for layer, mask in zip(params, masks, strict=False):
        x = jax.nn.relu(x @ layer["w"] + layer["b"]) * mask
    return jax.nn.log_softmax(x @ params[2]["w"] + params[2]["b"])


@jax.jit
def whole(params: Any, x: jax.Array, numbers: jax.Array) -> tuple[jax.Array, ...]:
    return means(jax.vmap(sub_network, (0, None, None))(numbers, params, x))


@jax.jit
def in_chunks(params: Any, x: jax.Array, numbers: jax.Array) -> list[jax.Array]:
    parts = jax.lax.map(lambda chunk: whole(params, x, chunk), numbers.reshape(-1, 1024))
    return [part.mean(0) for part in parts]


if __name__ == "__main__":
    net, x, numbers = jd.mlp((10, 10), 3), jd.data.load("iris").train.x[:100], jnp.arange(2**20)
    params = jd.init(jax.random.key(0), net, x)
    contenders = {
        "jaxdrop": lambda: jd.exact_ensemble(net, params, x).arithmetic,
        "vmap over masks": lambda: whole(params, x, numbers),
        "vmap over 1,024 masks at a time": lambda: in_chunks(params, x, numbers),
    }
    print_race("2^20 sub-networks, 100 rows", race(contenders))
    np.testing.assert_allclose(contenders["jaxdrop"](), in_chunks(params, x, numbers)[0], atol=1e-5)
