"""Float64 NumPy answers that share no code with the library."""

import itertools

import jax
import numpy as np
from scipy import special

import jaxdrop as jd

KEY = jax.random.key(0)
FUNCTIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


def problem(net, shape, seed=0, gain=1.5):
    """Parameters with biases that are not 0, and inputs of this shape."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape).astype(np.float32)

    def draw(leaf):
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 20
        return (gain * rng.normal(size=leaf.shape) / np.sqrt(fan_in)).astype(np.float32)

    return jax.tree.map(draw, jax.eval_shape(lambda: jd.init(KEY, net, x))), x


def outputs(net, params, x, masks):
    x, params, masks = np.float64(x), iter(params), iter(masks)
    for layer in net.layers:
        if isinstance(layer, jd.Dense):
            weights = next(params)
            x = x @ np.float64(weights["w"]) + weights["b"]
        elif isinstance(layer, jd.Activation):
            x = np.float64(FUNCTIONS.get(layer.function, layer.function)(x))
        else:
            x = x * np.float64(next(masks))
    return x


def every_sub_network(net, params, x):
    """The outputs (members, rows, width) and the probability of each."""
    choices, width = [], x.shape[1]
    for layer in net.layers:
        width = getattr(layer, "units", width)
        if isinstance(layer, jd.Dropout):
            rate = float(layer.rate)
            scale = 1 / (1 - rate) if layer.inverted else 1
            bits = np.array(list(itertools.product((0, 1), repeat=width)))
            choices.append([(b * scale, np.where(b, 1 - rate, rate).prod()) for b in bits])
    members = list(itertools.product(*choices))
    results = [outputs(net, params, x, [mask for mask, _ in member]) for member in members]
    return np.array(results), np.array([np.prod([p for _, p in member]) for member in members])


def assert_classifies_like(ensemble, logits, weights=None, y=None, atol=3e-6):
    logs = special.log_softmax(np.float64(logits), -1)
    mixture = np.average(np.exp(logs), 0, weights)
    entropy = special.entr(mixture).sum(-1)
    expected = {
        "arithmetic": mixture,
        "geometric": special.softmax(np.average(logs, 0, weights), -1),
        "entropy": entropy,
        "mutual_information": entropy - np.average(special.entr(np.exp(logs)).sum(-1), 0, weights),
    }
    if y is not None:
        expected["log_likelihood"] = np.log(np.take_along_axis(mixture, y[..., None], -1)[..., 0])
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(ensemble, name), value, 1e-5, atol, err_msg=name)


def assert_regresses_like(ensemble, means, stds, y, weights=None, rtol=3e-5):
    mean, precision = np.average(means, 0, weights), np.average(stds**-2.0, 0, weights)
    density = np.exp(-(((y - means) / stds) ** 2) / 2) / (stds * np.sqrt(2 * np.pi))
    expected = {
        "mean": mean,
        "noise": np.average(stds**2, 0, weights),
        "disagreement": np.average((means - mean) ** 2, 0, weights),
        "geometric": np.average(means / stds**2, 0, weights) / precision,
        "geometric_variance": 1 / precision,
        "log_likelihood": np.log(np.average(density.prod(-1), 0, weights)),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(ensemble, name), value, rtol, 1e-5, err_msg=name)


def assert_trees_close(first, second, atol=1e-6):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), first, second)
