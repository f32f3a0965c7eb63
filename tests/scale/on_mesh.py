"""Run everything that takes a mesh, with and without one. `test_devices.py` starts this.

python on_mesh.py FOLDER                 four simulated devices
python on_mesh.py FOLDER PORT PROCESS    one of two processes, with two devices each
"""

import re
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import jaxdrop as jd

folder, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
process = int(cluster[1]) if cluster else 0
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=process,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=120,
    )

# No size is a multiple of four: 1,703 rows, batches of 101, 30 members in 8 blocks, 5 runs.
key, rng = jax.random.key(0), np.random.default_rng(0)
x, y = rng.normal(size=(1703, 5)).astype(np.float32), rng.integers(3, size=1703)
net = jd.mlp((6,), 3, activation="tanh")
params = jax.tree.map(np.float32, ({"w": x[:6].T, "b": x[:6, 0]}, {"w": x[:6, :3], "b": x[0, :3]}))


def train(mesh, rows, **options):
    data, held_out = (x[:rows], y[:rows]), (x[-37:], y[-37:])
    options = {"optimizer": optax.sgd(0.1), "epochs": 3, "batch_size": 101} | options
    return jd.train(key, net, params, data, validation=held_out, mesh=mesh, **options)


def resumed(mesh):
    path = Path(folder) / f"{mesh is None}.jaxdrop"
    train(mesh, 1703, epochs=1, checkpoint=path)
    return train(mesh, 1703, checkpoint=path)


def run(key, rate):
    options = {"optimizer": optax.sgd(0.1), "epochs": 2, "batch_size": 10}
    return jd.train(key, jd.mlp((6,), 3, rate=rate), params, (x[:30], y[:30]), **options)


def own(key, w, row):
    return (row * jax.random.bernoulli(key, 0.5, row.shape)) @ w


def sample(mesh, model=net, params=params, **options):
    return jd.sample_ensemble(key, model, params, x[:37], y=y[:37], mesh=mesh, **options)


line, grid = jax.make_mesh((4,), ("data",)), jax.make_mesh((2, 2), ("members", "rows"))
rates = np.linspace(0.1, 0.5, 5)
cases = {
    "streamed training, resumed": (line, resumed),
    "sweep": (line, lambda mesh: jd.sweep(run, jax.random.split(key, 5), rates, mesh=mesh)),
    "rows and members": (grid, lambda mesh: sample(mesh, members=34)),
}
if not cluster:
    cases |= {
        "resident training": (grid, lambda mesh: train(mesh, 203, patience=2)),
        "under jit": (
            line,
            lambda mesh: jax.jit(lambda: sample(mesh, own, x[:5, :3], members=4))(),
        ),
        "exact": (line, lambda mesh: jd.exact_ensemble(net, params, x[:3], mesh=mesh)),
        "tolerance": (grid, lambda mesh: sample(mesh, tolerance=0.01)),
        "closed form": (grid, lambda mesh: jd.moment_ensemble(net, params, [x, x[:2]], mesh=mesh)),
    }

    # Equal results do not show that the work was divided; a device's share of the rows does.
    program = jax.jit(lambda: train(line, 300, batch_size=100)).lower().compile().as_text()
    assert "all-reduce" in program and re.search(r"f32\[25,6\]", program)


def leaves(case, mesh):
    return jax.tree.leaves(case(mesh))


# A cluster is compared with the single device of the run that simulates four.
results = {name: leaves(case, mesh) for name, (mesh, case) in cases.items()}
if not cluster:
    with jax.set_mesh(grid):  # an ambient mesh changes nothing
        for name in ("resident training", "rows and members"):
            results[name] = leaves(cases[name][1], grid)
alone = {} if cluster else {name: leaves(case, None) for name, (_, case) in cases.items()}
jd.save(Path(folder) / f"results-{process}", (results, alone))
