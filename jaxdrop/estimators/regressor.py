"""The regressor."""

from typing import Self

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from jaxdrop import calibration
from jaxdrop.checks import AnyArray
from jaxdrop.data import Rows
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.estimators.base import DropoutEstimator
from jaxdrop.heads import Gaussian
from jaxdrop.nets.nested import Params
from jaxdrop.training.step import RowLoss


def _loss(outputs: Array, y: Array) -> Array:
    """Its value, which decides when to stop, is the squared error. Its gradient is that of the
    log-likelihood times the standard deviation, so that rows that fit badly are not given up on
    (Seitzer et al. 2022)."""
    fixed = jax.lax.stop_gradient
    mean, std = Gaussian().split(fixed(outputs))
    loss = Gaussian().loss(outputs, y[:, None]) * std[:, 0]
    return (mean[:, 0] - y) ** 2 + (loss - fixed(loss))


class DropoutRegressor(RegressorMixin, DropoutEstimator):
    """A dropout net that learns its noise, with conformal intervals. See `DropoutEstimator`.

    After `fit`: `net_`, a list of its `params_`, `rate_`, and the factor on
    variances in `calibration_`.
    """

    RATES = (0.01, 0.1, 0.3)
    _head = Gaussian()
    _loss = RowLoss(_loss)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train and calibrate on these rows, and return the estimator."""
        x, y = validate_data(self, X, y, y_numeric=True)
        self._fit(x, np.asarray(y, float), 1)
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the ensemble's mean and, if asked, its calibrated standard deviation."""
        found = self.predict_all(X)
        return (found["mean"], np.sqrt(found["variance"])) if return_std else found["mean"]

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Return the two ends of intervals that hold the target with at least this probability."""
        return self.predict_all(X, coverage)["intervals"]

    def predict_uncertainty(self, X: ArrayLike) -> dict[str, np.ndarray]:
        """Return the calibrated "variance", and its parts "noise" and "disagreement"."""
        found = self.predict_all(X)
        return {name: found[name] for name in ("variance", "noise", "disagreement")}

    def predict_all(self, X: ArrayLike, coverage: float = 0.9) -> dict[str, np.ndarray]:
        """Return the "mean", the "intervals" and all of `predict_uncertainty` at once."""
        mean, *parts = self._predict(self._features(X))
        # In float64: a target such as a timestamp has more digits than JAX would keep.
        mean = self.target_center_ + self.target_scale_ * mean
        noise, disagreement = (part * self.target_scale_**2 for part in parts)
        half = np.sqrt(noise + disagreement) * self._threshold(coverage)
        return {
            "mean": mean,
            "intervals": np.stack([mean - half, mean + half], axis=1),
            "variance": noise + disagreement,
            "noise": noise,
            "disagreement": disagreement,
        }

    def _predict(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        mean, noise, disagreement = self._sampled(self.net_, self.params_, self._scaled(x))
        return mean, self.calibration_ * noise, self.calibration_ * disagreement

    def _fit_scales(self, rows: Rows) -> None:
        super()._fit_scales(rows)
        self.target_center_ = float(rows.y.mean())
        self.target_scale_ = float(rows.y.std()) or 1e-12

    def _scaled_rows(self, rows: Rows) -> Rows:
        return Rows(self._scaled(rows.x), (rows.y - self.target_center_) / self.target_scale_)

    def _read(self, ensemble: Ensemble) -> tuple[np.ndarray, ...]:
        parts = ensemble.mean, ensemble.noise, ensemble.disagreement
        return tuple(np.asarray(part)[:, 0] for part in parts)

    def _calibrate(self, predicted: tuple[np.ndarray, ...], y: np.ndarray) -> tuple[float, float]:
        mean, noise, disagreement = predicted
        scale = calibration.fit_variance_scale(mean, noise + disagreement, y)
        return float(np.mean((mean - y) ** 2)), max(float(scale), 1e-6)

    def _allow_for_averaging(self, x: np.ndarray) -> None:
        def variance(nets: list[Params]) -> float:
            _, noise, disagreement = self._sampled(self.net_, nets, x)
            return float(np.mean(noise + disagreement))

        single, joint = np.mean([variance([each]) for each in self.params_]), variance(self.params_)
        # The spread between nets widens the joint variance, but averaging takes it off the error.
        error = self.calibration_ * single
        self.calibration_ = float(max(error - (joint - single), error / 2) / joint)

    def _conformal_scores(self, rows: Rows) -> AnyArray:
        mean, noise, disagreement = self._predict(rows.x)
        return calibration.residual_scores(mean, noise + disagreement, self._scaled_rows(rows).y)
