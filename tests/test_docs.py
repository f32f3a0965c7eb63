"""The code in the README and the docs runs, and the recipes for other libraries are right."""

import functools
import re
from pathlib import Path

import api
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from oracle import KEY, assert_trees_close

import jaxdrop as jd

ROOT = Path(__file__).parents[1]
RECIPES = ROOT / "docs" / "own-model.md"


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(codes):
    names = {"__name__": __name__}
    for code in codes:
        exec(code, names)
    plt.close("all")
    return names


def recipe(name):
    setup, *rest = blocks(RECIPES)
    return run([setup, *(code for code in rest if name in code)])


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if page != RECIPES and blocks(page)
    ],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    run(blocks(page))


def test_the_api_reference_is_up_to_date():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == api.reference(), "make docs"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name} links to {name}#{anchor}"


def test_linen_uses_the_stored_statistics_of_batch_normalisation():
    names = recipe("linen_fn")
    images, variables = names["images"], names["variables"]
    stored = {**variables, "batch_stats": jax.tree.map(lambda a: a + 0.2, variables["batch_stats"])}
    moved = jd.sample_ensemble(KEY, names["linen_fn"], stored, images)
    # Dropout comes just before the last layer, so the geometric mean is the net in inference mode.
    inference = jax.vmap(functools.partial(names["ConvNet"]().apply, stored))(images)
    np.testing.assert_allclose(moved.geometric, jax.nn.softmax(inference), atol=1e-5)
    assert np.abs(moved.geometric - names["linen"].geometric).max() > 0.01
    assert moved.mutual_information.min() > 1e-4


def test_equinox_attention_dropout_is_unbiased_and_less_noisy():
    names = recipe("equinox_fn")
    model = names["equinox_fn"], names["block"], names["tokens"]
    plain, ours = jd.sample_ensemble(jax.random.key(1), *model, stratified=False), names["equinox"]
    z = (ours.arithmetic - plain.arithmetic) / np.hypot(ours.stderr, plain.stderr)
    assert 0.5 < np.mean(z**2) < 2
    assert np.mean(ours.stderr**2) < np.mean(plain.stderr**2) / 3


def test_nnx_leaves_the_model_alone():
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        pytest.skip(f"Flax NNX does not import on JAX {jax.__version__}: {error}")
    names = recipe("nnx_fn")
    rows = names["report"].predictors
    assert rows["sampled geometric"].gaps["distance"].verdict == "rounding"
    assert rows["sampled arithmetic"].gaps["distance"].verdict == "real"
    norm = nnx.to_pure_dict(nnx.state(names["model"], nnx.BatchStat))["layers"][1]
    assert_trees_close(norm, {"mean": np.zeros(32), "var": np.ones(32)}, 0)
    names["model"].eval()
    expected = jax.nn.softmax(names["model"](names["x"]))
    np.testing.assert_allclose(
        names["report"].ensembles["mean net"].arithmetic, expected, atol=1e-6
    )
