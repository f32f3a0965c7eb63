"""Every measure, with arguments for it, so that tests can hold all of them to one rule."""

from functools import partial

import jax
import numpy as np
from scipy import special

from jaxdrop import acquisition, calibration, metrics

KEY = jax.random.key(0)
ROWS = 12

# These programs run once on tiny arrays, so optimising them would only cost time.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def arguments(seed=0):
    """Return an array of each kind. Those named for members have their rows on axis 1."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(ROWS, 3))
    return {
        "logits": logits,
        "probs": special.softmax(logits, -1),
        "labels": np.argmax(logits + 2 * rng.gumbel(size=logits.shape), -1),
        "member_probs": special.softmax(rng.normal(size=(4, ROWS, 3)), -1),
        "mean": rng.normal(size=ROWS),
        "variance": rng.uniform(0.5, 2, ROWS),
        "targets": rng.normal(size=ROWS),
        "member_mean": rng.normal(size=(4, ROWS)),
        "lower": -rng.uniform(size=ROWS),
        "upper": rng.uniform(size=ROWS),
        "scores": rng.integers(5, size=ROWS) / 4,
        "binary_probs": special.expit(logits[:, 0]),
        "binary_labels": 1.0 * (logits[:, 0] > rng.logistic(size=ROWS)),
        "groups": np.arange(ROWS) % 2,
    }


def select(name, array, rows):
    return array[:, rows] if name.startswith("member") else array[rows]


GAUSSIAN, MIXTURE = "mean variance targets", "member_mean variance targets"

# Each entry holds a function and the names of its arguments.
SUMMARIES = {
    "accuracy": (metrics.accuracy, "probs labels"),
    "nll": (metrics.nll, "probs labels"),
    "brier": (metrics.brier, "probs labels"),
    "ece": (metrics.ece, "probs labels"),
    "reliability": (partial(metrics.reliability, bins=3, binning="mass"), "probs labels"),
    "classwise_ece": (metrics.classwise_ece, "probs labels"),
    "binary ece": (partial(metrics.ece, positive_class=1), "binary_probs binary_labels"),
    "aurc": (metrics.aurc, "probs labels scores"),
    "risk_coverage": (lambda *a, **k: metrics.risk_coverage(*a, **k).area, "scores variance"),
    "auroc": (metrics.auroc, "mean targets"),
    "average_precision": (metrics.average_precision, "mean targets"),
    "rmse": (metrics.rmse, "mean targets"),
    "regression_reliability": (partial(metrics.regression_reliability, central=False), GAUSSIAN),
    "regression_calibration_error": (metrics.regression_calibration_error, GAUSSIAN),
    "fpr_at_recall": (partial(metrics.fpr_at_recall, recall=0.5), "mean targets"),
    "gaussian_log_likelihood": (metrics.gaussian_log_likelihood, GAUSSIAN),
    "gaussian_crps": (metrics.gaussian_crps, GAUSSIAN),
    "mixture_log_likelihood": (metrics.mixture_log_likelihood, MIXTURE),
    "mixture_crps": (metrics.mixture_crps, MIXTURE),
    "interval_coverage": (metrics.interval_coverage, "lower upper targets"),
    "interval_width": (metrics.interval_width, "lower upper"),
    "fit_temperature": (calibration.fit_temperature, "logits labels"),
    "binary fit_temperature": (
        partial(calibration.fit_temperature, binary=True),
        "mean binary_labels",
    ),
    "fit_variance_scale": (calibration.fit_variance_scale, GAUSSIAN),
    "conformal_threshold": (partial(calibration.conformal_threshold, coverage=0.7), "mean"),
    "group_thresholds": (
        partial(calibration.group_thresholds, count=3, coverage=0.5),
        "mean groups",
    ),
    "asymmetric_thresholds": (partial(calibration.asymmetric_thresholds, coverage=0.4), "mean"),
    "bootstrap": (partial(metrics.bootstrap, KEY, metrics.nll, resamples=20), "probs labels"),
}


def picked(pick, *first, **options):
    """Return a function that gives the scores of three picks, as padding moves their indices."""
    return lambda *arrays, **where: pick(*first, *arrays, size=3, **options, **where).scores


TARGETS = arguments(9)["member_probs"]
PICKS = {
    "bald": (picked(acquisition.bald), "member_probs"),
    "batch_bald": (picked(acquisition.batch_bald, KEY, configurations=4), "member_probs"),
    "power_bald": (picked(acquisition.power_bald, KEY), "member_probs"),
    "gaussian_bald": (picked(acquisition.gaussian_bald), "member_mean variance"),
    "epig": (picked(acquisition.epig, target_probs=TARGETS), "member_probs"),
    "top_batch": (picked(acquisition.top_batch), "mean"),
    "power_batch": (picked(acquisition.power_batch, KEY), "scores"),
}
SUMMARIES |= PICKS
FOR_EACH_ROW = {
    "two_classes": (metrics.two_classes, "binary_probs"),
    "gaussian_mutual_information": (metrics.gaussian_mutual_information, "member_mean variance"),
    "epig_scores": (partial(acquisition.epig_scores, target_probs=TARGETS), "member_probs"),
    "pooled_scores": (acquisition.pooled_scores, "mean"),
    "entropy": (metrics.entropy, "probs"),
    "margin": (metrics.margin, "probs"),
    "expected_entropy": (metrics.expected_entropy, "member_probs"),
    "mutual_information": (metrics.mutual_information, "member_probs"),
    "variation_ratio": (metrics.variation_ratio, "member_probs"),
    "gaussian_interval": (metrics.gaussian_interval, "mean variance"),
    "apply_temperature": (partial(calibration.apply_temperature, temperature=2.0), "logits"),
    "class_scores": (calibration.class_scores, "probs labels"),
    "conformal_sets": (partial(calibration.conformal_sets, threshold=-0.2), "probs"),
    "adaptive_scores": (calibration.adaptive_scores, "probs labels"),
    "adaptive_sets": (
        lambda p, g, **k: calibration.adaptive_sets(p, [0.8, 0.95], groups=g, **k),
        "probs groups",
    ),
    "signed_scores": (calibration.signed_scores, GAUSSIAN),
    "asymmetric_intervals": (
        lambda m, v, g, **k: calibration.asymmetric_intervals(m, v, [-1, 1], [2, 3], groups=g, **k),
        "mean variance groups",
    ),
    "residual_scores": (calibration.residual_scores, GAUSSIAN),
    "conformal_intervals": (
        partial(calibration.conformal_intervals, threshold=2.0),
        "mean variance",
    ),
}
MEASURES = SUMMARIES | FOR_EACH_ROW
