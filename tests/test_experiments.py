import itertools

import harness
import iris
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tables
from oracle import KEY
from scipy import stats

import jaxdrop as jd


def test_the_articles_rule_never_drops_all_or_none():
    noise, bits = iris.ArticleDropout(), np.array(list(itertools.product((False, True), repeat=3)))
    masks = np.asarray(noise.sample(KEY, None, (60_000, 3)), int)
    counts = np.bincount(masks @ [4, 2, 1], minlength=8)
    chances = np.float64(jax.vmap(noise.outcome, (None, 0))(None, bits)[1])
    np.testing.assert_allclose(chances, [0, *[1 / 6] * 6, 0], atol=1e-7)
    assert counts[0] == counts[7] == 0
    assert stats.chisquare(counts[1:7]).pvalue > 1e-3


def test_the_articles_gradient_is_the_jacobians_diagonal():
    logits, target = jnp.log(jnp.array([[0.2, 0.5, 0.3]])), jnp.array([0])
    slope = jax.grad(lambda logits: iris.article_rule(logits, target).sum())(logits)
    np.testing.assert_allclose(slope[0], [0.16 * -0.8, 0.25 * 0.5, 0.21 * 0.3], atol=1e-6)


def test_a_finished_part_is_reused_under_the_same_config_only(tmp_path):
    found = [
        harness.Results(tmp_path, {"epochs": e}).once("part", abs, v)
        for e, v in [(1, -5), (1, -6), (2, -7)]
    ]
    assert found == [5, 5, 7]


@pytest.mark.slow
def test_the_pretrained_experiment_keeps_each_sentence_with_its_label(tmp_path):
    pytest.importorskip("transformers")
    import pretrained

    config = pretrained.Config(None, rows=32, lengths=(4, 8), seeds=1, members=16, resamples=2)
    results = harness.Results(tmp_path, {})
    pretrained.run(config, results)
    model, tokenizer, texts, y = pretrained.invent(config.rows)
    outputs = model.eval()(**tokenizer(texts, padding=True, return_tensors="pt"))
    expected = jd.metrics.nll(outputs.logits.softmax(-1).detach().numpy(), y)
    losses = {name: cells.get("log-loss") for name, cells in results.tables["predictor"].items()}
    np.testing.assert_allclose(losses["mean net"], expected, rtol=1e-4)
    difference = results.tables["less the mean net's"]["arithmetic: log-loss"]["difference"]
    np.testing.assert_allclose(difference, losses["arithmetic"] - expected, atol=1e-4)


def test_the_docs_tables_are_those_of_the_saved_results():
    page = tables.PAGE.read_text(encoding="utf-8")
    assert "±" in page
    assert tables.with_current_tables(page) == page
