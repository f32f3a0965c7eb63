"""DistilBERT through `adapt`, against a port to JAX by hand and against a loop in PyTorch."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from timing import print_race, race

import jaxdrop as jd

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROWS, MEMBERS = 16, 16
HEADS, LAYERS = 12, 6
KEY = jax.random.key(0)

Arrays = dict[str, jax.Array]


def port_weights(model: torch.nn.Module) -> Arrays:
    """Copy the weights, with the inputs on the first axis of each matrix, as is usual in JAX."""
    weights = {}
    for name, tensor in model.state_dict().items():
        array = tensor.numpy() if "embeddings" in name else tensor.numpy().T
        weights[name.removeprefix("distilbert.")] = jnp.array(array)
    return weights


def port(key: jax.Array | None, weights: Arrays, row: Arrays) -> jax.Array:
    """Compute DistilBERT's logits for one sentence."""
    sites = itertools.count()

    def dropout(x: jax.Array, rate: float = 0.1) -> jax.Array:
        if key is None:
            return x
        kept = jax.random.bernoulli(jax.random.fold_in(key, next(sites)), 1 - rate, x.shape)
        return jnp.where(kept, x / (1 - rate), 0)

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=1e-12)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(name: str, x: jax.Array) -> jax.Array:
        q, k, v = (dense(f"{name}.{part}_lin", x).reshape(len(x), HEADS, -1) for part in "qkv")
        scores = jnp.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        shares = dropout(jax.nn.softmax(jnp.where(row["attention_mask"], scores, -1e30)))
        return dense(f"{name}.out_lin", jnp.einsum("hqk,khd->qhd", shares, v).reshape(x.shape))

    x = weights["embeddings.word_embeddings.weight"][row["input_ids"]]
    x = x + weights["embeddings.position_embeddings.weight"][: len(x)]
    x = dropout(norm("embeddings.LayerNorm", x))
    for number in range(LAYERS):
        layer = f"transformer.layer.{number}"
        x = norm(f"{layer}.sa_layer_norm", x + attention(f"{layer}.attention", x))
        hidden = jax.nn.gelu(dense(f"{layer}.ffn.lin1", x), approximate=False)
        x = norm(f"{layer}.output_layer_norm", x + dropout(dense(f"{layer}.ffn.lin2", hidden)))
    return dense("classifier", dropout(jax.nn.relu(dense("pre_classifier", x[0])), 0.2))


def sentences() -> dict[str, np.ndarray]:
    """Make rows of 32 random tokens, of which up to half are padding."""
    generator = np.random.default_rng(0)
    real = np.arange(32) < generator.integers(16, 33, (ROWS, 1))
    tokens = generator.integers(1000, 20_000, real.shape)
    return {"input_ids": tokens * real, "attention_mask": real.astype(int)}


@torch.inference_mode()
def pytorch_loop(model: torch.nn.Module, x: dict[str, np.ndarray]) -> np.ndarray:
    batch = {name: torch.tensor(part) for name, part in x.items()}
    return torch.stack([model(**batch).logits.softmax(-1) for _ in range(MEMBERS)]).mean(0).numpy()


def main() -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME).train()
    x, adapted, ported = sentences(), jd.adapt(model), (port, port_weights(model))
    row = {name: part[0] for name, part in x.items()}
    logits = [jax.jit(fn)(None, params, row) for fn, params in (adapted, ported)]
    np.testing.assert_allclose(*logits, atol=1e-3)

    sample = functools.partial(jd.sample_ensemble, KEY, x=x, members=MEMBERS)
    times = race(
        {
            "sample_ensemble, adapted": lambda: sample(*adapted).arithmetic,
            "sample_ensemble, ported by hand": lambda: sample(*ported).arithmetic,
            "a loop in PyTorch": lambda: pytorch_loop(model, x),
        }
    )
    print_race(f"DistilBERT, {ROWS} rows of 32 tokens, {MEMBERS} members", times)
    ours, theirs, _ = times.values()
    print(f"\nThe adapted model takes {ours.later / theirs.later:.2f} times as long as the port.")


if __name__ == "__main__":
    main()
