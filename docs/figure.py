"""Draw the README's figure: `make docs`."""

from pathlib import Path

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

import jaxdrop as jd

SIDE, COLOURS = 200, np.array(["#1f77b4", "#ff7f0e"])

key, rng = jax.random.key(0), np.random.default_rng(0)
y, turn = np.arange(240) % 2, rng.uniform(0.03, 1, 240) ** 0.6
angle = 2.3 * np.pi * turn + np.pi * y
x = 2 * turn[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1) + rng.normal(0, 0.07, (240, 2))

net = jd.mlp((200, 200), 2, rate=0.5, inverted=False)
state, _ = jd.train(key, net, jd.init(key, net, x), (x, y), optimizer=optax.adam(5e-3), epochs=500)
axis = np.linspace(-3, 3, SIDE)
grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)


def lead(logits: jax.Array) -> np.ndarray:
    return np.diff(logits).reshape(-1, SIDE, SIDE)


ensemble = jd.sample_ensemble(key, net, state.params, grid, members=1024)
figure = Figure((12, 4.4), layout="constrained")
members, means, doubt = figure.subplots(1, 3)
for member in lead(jd.sample_members(key, net, state.params, grid, members=60)):
    members.contour(axis, axis, member, [0], colors="#4b2991", linewidths=0.7, alpha=0.3)
members.set_title("60 of a net's 2$^{400}$ sub-networks")
means.contour(axis, axis, lead(ensemble.log_geometric)[0], [0], colors="#c9b8ee", linewidths=7)
means.contour(axis, axis, lead(jd.apply(net, state.params, grid))[0], [0], colors="k", linewidths=1)
means.set_title("geometric mean (lilac), mean net (black)")
information = np.reshape(ensemble.mutual_information, (SIDE, SIDE))
doubt.contourf(axis, axis, information, 30, cmap="magma")
doubt.set_title("where the sub-networks disagree")
for ax in figure.axes:
    ax.scatter(*x.T, c=COLOURS[y], s=14, edgecolor="white", linewidth=0.4, zorder=3)
    ax.set(aspect=1, xticks=[], yticks=[])
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
