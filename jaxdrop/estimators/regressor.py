"""The regressor."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from jaxdrop import calibration
from jaxdrop.estimators import inputs, recipe, wild
from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.estimators.inputs import Examples
from jaxdrop.estimators.rows import Matrix, draw
from jaxdrop.estimators.search import Answers, stack
from jaxdrop.heads import Gaussian
from jaxdrop.heads.gaussian import MIN_STD
from jaxdrop.training.step import RowLoss

_DRAWS_FOR_BIAS = 20_000
_SKEWED = 0.5


class DropoutRegressor(RegressorMixin, DropoutEstimator):
    """A dropout net that learns its noise, with conformal intervals. See `DropoutEstimator`.

    After `fit`: the factor on variances in `calibration_`, and the attributes that
    `DropoutEstimator` lists. With several targets, each answer has an axis
    for them after the rows.
    """

    _head = Gaussian()
    _loss = RowLoss(recipe.regression_loss)
    # A regressor that version 0.1 saved lacks these.
    target_shape_: tuple[int, ...] = ()
    extra_noise_: np.ndarray | float = 0.0
    bias_: np.ndarray | float = 0.0
    floor_: np.ndarray | float = -np.inf

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Train and calibrate on these rows, and return the estimator.

        Args:
            X: An array, a sparse matrix, or a data frame with any types of column.
            y: Each row's target, or a column for each of several.
            sample_weight: How much each row counts.
            groups: Rows of one group are held out together, so that intervals hold for new groups.
            times: Numbers or dates. The later rows are held out, so that intervals suit the future.
        """
        with self._fitting():
            y = inputs.as_targets(self, y, dtype=float)
            # A lone column gives answers without an axis for it, as a vector does.
            self.target_shape_ = y.shape[1:] if y.size > len(y) else ()
            columns = y.reshape(len(y), -1)
            examples = inputs.as_examples(self, X, columns, sample_weight, groups, times)
            self._fit(examples, columns.shape[1])
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the ensemble's mean and, if asked, its calibrated standard deviation."""
        found = self.predict_all(X)
        return (found["mean"], np.sqrt(found["variance"])) if return_std else found["mean"]

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Return the two ends of intervals that hold the target with this probability."""
        return self.predict_all(X, coverage)["intervals"]

    def predict_uncertainty(self, X: ArrayLike) -> dict[str, np.ndarray]:
        """Return the calibrated "variance", and its parts "noise" and "disagreement"."""
        found = self.predict_all(X)
        return {name: found[name] for name in ("variance", "noise", "disagreement")}

    def predict_all(self, X: ArrayLike, coverage: float = 0.9) -> dict[str, np.ndarray]:
        """Return the "mean", the "intervals" and all of `predict_uncertainty` at once."""
        found = self._predict(X, coverage)
        found["variance"] = found["noise"] + found["disagreement"]
        return found if self.target_shape_ else {name: part[:, 0] for name, part in found.items()}

    def _scale_targets(self, examples: Examples) -> Examples:
        y = np.column_stack(
            [wild.tamed(examples.x, column, examples.groups) for column in examples.y.T]
        )
        self.target_center_, self.target_scale_, self.floor_ = _describe(y, examples.weights)
        return examples._replace(y=self._standardized(y).astype(np.float32))

    def _standardized(self, y: np.ndarray) -> np.ndarray:
        return (y - self.target_center_) / self.target_scale_

    def _summarize(self, outputs: np.ndarray) -> Answers:
        means, spreads = np.split(outputs.astype(float), 2, axis=-1)
        noise = (np.logaddexp(spreads, 0) + MIN_STD) ** 2
        return {
            "mean": means.mean(0),
            "noise": noise.mean(0),
            "disagreement": means.var(0),
            "between_nets": np.zeros_like(means[0]),
        }

    def _join(self, nets: list[Answers]) -> Answers:
        each = stack(nets)
        joined = {name: values.mean(0) for name, values in each.items()}
        return joined | {"between_nets": joined["between_nets"] + each["mean"].var(0)}

    def _error(self, predicted: Answers, y: np.ndarray) -> float:
        return float(np.mean((predicted["mean"] - y) ** 2))

    def _calibrate(self, predicted: Answers, y: np.ndarray, trust: float) -> None:
        mean, variance = predicted["mean"], predicted["noise"] + predicted["disagreement"]
        extra = np.array(list(map(_extra_noise, (y - mean).T, variance.T)))
        scales = list(map(calibration.fit_variance_scale, mean.T, (variance + extra).T, y.T))
        self.calibration_ = np.maximum(scales, 1e-6).reshape(self.target_shape_) ** trust
        self.extra_noise_ = self.calibration_ * extra

    def _carry_over(self, held_out: Answers, x: Matrix) -> None:
        # A net that has seen more rows fits each less closely, and so states more noise for
        # errors that are no larger.
        before, after = (
            np.sqrt(each["noise"] + each["disagreement"]).mean(0).reshape(self.target_shape_)
            for each in (held_out, self._sample(self.nets_, self.params_, x))
        )
        self.calibration_ *= (before / after) ** 2

    def _remove_bias(self, examples: Examples) -> None:
        # The loss gives way to a long tail, which would leave the mean of rare large targets low.
        rows, counts = np.unique(draw(examples.weights, _DRAWS_FOR_BIAS), return_counts=True)
        predicted = self._sample(self.nets_, self.params_, examples.x[rows])
        errors = predicted["mean"] - examples.y[rows]
        self.bias_ = counts @ errors / (counts @ np.sqrt(predicted["noise"]))

    def _variances(self, predicted: Answers) -> tuple[np.ndarray, np.ndarray]:
        noise = self.calibration_ * predicted["noise"] + self.extra_noise_
        # The factor mends the noise of nets that memorise rows. Their spread needs no mending.
        between = predicted["between_nets"] * (self.calibration_ if self._is_version_1 else 1)
        return noise, self.calibration_ * predicted["disagreement"] + between

    def _keep_scores(self, predicted: Answers, y: np.ndarray) -> None:
        variance = sum(self._variances(predicted))
        self.conformal_scores_ = calibration.signed_scores(
            predicted["mean"], variance, self._standardized(y)
        )

    def _thresholds(self, coverage: float) -> np.ndarray:
        """Return the deviations from the mean to the two ends, for each target."""
        scores = self.conformal_scores_
        if not len(scores):
            return np.array([-np.inf, np.inf])
        if self._is_version_1:  # Its scores have no signs.
            return np.array([-1, 1]) * calibration.conformal_threshold(scores, coverage=coverage)
        return np.array(
            [calibration.asymmetric_thresholds(each, coverage=coverage) for each in scores.T]
        )

    def _answer(self, predicted: Answers, coverage: float) -> Answers:
        # In float64, because a target such as a timestamp has more digits than JAX would keep.
        mean = self.target_center_ + self.target_scale_ * predicted["mean"]
        noise, disagreement = (part * self.target_scale_**2 for part in self._variances(predicted))
        ends = mean[..., None] + np.sqrt(noise + disagreement)[..., None] * self._thresholds(
            coverage
        )
        bias = self.target_scale_ * self.bias_ * np.sqrt(predicted["noise"])
        return {
            "mean": np.maximum(mean - bias, self.floor_),
            "intervals": np.maximum(ends, np.expand_dims(self.floor_, -1)),
            "noise": noise,
            "disagreement": disagreement,
        }

    def _merge(self, versions: list[Answers]) -> Answers:
        answers = stack(versions)
        lower, upper = np.moveaxis(answers["intervals"], -1, 0)
        return {
            "mean": answers["mean"].mean(0),
            "intervals": np.stack([lower.min(0), upper.max(0)], axis=-1),
            "noise": answers["noise"].mean(0),
            "disagreement": answers["disagreement"].mean(0) + answers["mean"].var(0),
        }


def _extra_noise(errors: np.ndarray, variance: np.ndarray) -> float:
    """Return the constant to add to the variances, which a net learns on rows it has memorised.

    It is chosen by Laplace's likelihood, which a few large errors do not sway.
    """

    def loss(extra: float) -> float:
        std = np.sqrt(variance + extra)
        return np.log(std).mean() + np.log(np.mean(np.abs(errors) / std) + 1e-30)

    return min(np.median(variance) * np.array([0, 0.1, 0.3, 1, 3]), key=loss)


def _describe(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's mean, its standard deviation, and the least that it can be.

    That is 0 for a target that is never negative and has a long tail upwards, as prices do.
    """
    center = np.average(y, axis=0, weights=weights)
    scale = np.sqrt(np.average((y - center) ** 2, axis=0, weights=weights))
    scale = np.where(np.ptp(y, axis=0) > 0, scale, 1e-12)
    skew = np.average(((y - center) / scale) ** 3, axis=0, weights=weights)
    return center, scale, np.where((y.min(0) >= 0) & (skew > _SKEWED), 0.0, -np.inf)
