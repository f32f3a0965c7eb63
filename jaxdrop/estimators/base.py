"""What both estimators do: scale, hold out rows, choose a rate and a length, train, calibrate."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxdrop.calibration import conformal_threshold
from jaxdrop.checks import AnyArray, check_count, check_positive, check_rate
from jaxdrop.data import Rows, center_and_scale, split
from jaxdrop.ensemble.join import join
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.ensemble.sampled import sample_ensemble
from jaxdrop.heads import Head
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, init, mlp
from jaxdrop.storage import Storable
from jaxdrop.training.step import RowLoss
from jaxdrop.training.train import train

MIN_ROWS = 60  # with fewer, no rows are held out
_MAX_HELD_OUT = 4000
_SAMPLE = 512
_PREDICTED = 16_640  # The ensembles of all nets are in memory for this many rows at a time.
_FOLDS = 4
_PLENTY = 4096  # with this many rows, one fold is enough
_UNTUNED_UPDATES = 500


class DropoutEstimator(BaseEstimator, Storable):
    """The settings of `DropoutClassifier` and `DropoutRegressor`.

    Args:
        hidden: The width of each hidden layer.
        rate: The probability of dropping a hidden unit, or several to choose from. By default
            the estimator's `RATES`.
        activation: As in `mlp`.
        updates: The length of the learning-rate schedule; held-out rows say where on it to stop.
            By default it grows with the data, from 1,500 to 20,000.
        learning_rate: Adam's, at the start of its cosine schedule.
        members: How many sub-networks of each net a prediction averages.
        conformal_fraction: The share of rows that is kept only for sets and intervals.
        random_state: Decides the held-out rows, the weights and the masks.
    """

    RATES: ClassVar[tuple[float, ...]]
    _head: ClassVar[Head]
    _loss: ClassVar[RowLoss | None] = None

    def __init__(
        self,
        hidden: int | Sequence[int] = (128, 128),
        *,
        rate: float | Sequence[float] | None = None,
        activation: str = "relu",
        updates: int | None = None,
        learning_rate: float = 5e-3,
        members: int = 64,
        conformal_fraction: float = 0.15,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.rate = rate
        self.activation = activation
        self.updates = updates
        self.learning_rate = learning_rate
        self.members = members
        self.conformal_fraction = conformal_fraction
        self.random_state = random_state

    def _read(self, ensemble: Ensemble) -> tuple[AnyArray, ...]:
        """Return the arrays of an ensemble that `_calibrate` needs."""
        raise NotImplementedError

    def _calibrate(self, predicted: tuple[np.ndarray, ...], y: np.ndarray) -> tuple[float, float]:
        """A score to minimise, and the calibration that these held-out predictions call for."""
        raise NotImplementedError

    def _allow_for_averaging(self, x: np.ndarray) -> None:
        """Adjust `calibration_`, which was fitted to single nets, to their average."""

    def _conformal_scores(self, rows: Rows) -> AnyArray:
        raise NotImplementedError

    def _fit(self, x: np.ndarray, y: np.ndarray, outputs: int) -> None:
        rates = self._checked_rates()
        self.seed_ = int(check_random_state(self.random_state).randint(2**30))
        rest, conformal = Rows(x, y), None
        tuned = len(x) >= MIN_ROWS
        if tuned and (count := min(math.ceil(self.conformal_fraction * len(x)), _MAX_HELD_OUT)):
            rest, conformal = split(self.seed_, rest, count)
        self._fit_scales(rest)
        rest = self._scaled_rows(rest)

        if tuned:
            tried = [self._cross_validate(rest, outputs, rate, len(x)) for rate in rates]
            _, self.calibration_, self.rate_, self.params_ = min(tried, key=lambda each: each[0])
        else:
            self.calibration_, self.rate_ = 1.0, rates[len(rates) // 2]
            self.params_ = [self._train(rest, self._net(outputs, self.rate_), len(x), fold=0)]
        self.net_ = self._net(outputs, self.rate_)
        self._allow_for_averaging(rest.x[:_SAMPLE])
        self.conformal_scores_ = np.empty(0)
        if conformal is not None:
            self.conformal_scores_ = np.asarray(self._conformal_scores(conformal))

    def _cross_validate(
        self, rows: Rows, outputs: int, rate: float, total: int
    ) -> tuple[float, float, float, list[Params]]:
        """A score, a calibration, the rate and the nets, each stopped early on its own fold."""
        net, order = (
            self._net(outputs, rate),
            np.random.default_rng(self.seed_).permutation(len(rows.x)),
        )
        folds = np.array_split(order, _FOLDS)
        if total >= _PLENTY:
            folds = [folds[0][:_MAX_HELD_OUT]]
        nets, predicted = [], []
        for fold, held in enumerate(folds):
            nets.append(
                self._train(rows.take(np.setdiff1d(order, held)), net, total, fold, rows.take(held))
            )
            predicted.append(self._sampled(net, nets[-1:], rows.x[held]))
        y = rows.y[np.concatenate(folds)]
        score, calibration = self._calibrate(
            jax.tree.map(lambda *p: np.concatenate(p), *predicted), y
        )
        # A few rows can call for an extreme correction, so trust them by their number.
        return score, calibration ** (len(y) / (len(y) + 20)), rate, nets

    def _net(self, outputs: int, rate: float) -> Net:
        traced = jnp.float32(rate)
        return mlp(self.hidden, outputs, rate=traced, activation=self.activation, head=self._head)

    def _checked_rates(self) -> list[float]:
        rates = np.atleast_1d(self.RATES if self.rate is None else self.rate).tolist()
        for rate in rates or [self.rate]:
            check_rate("rate", rate)
        check_count("members", self.members)
        check_count("updates", 1 if self.updates is None else self.updates)
        check_positive("learning_rate", self.learning_rate)
        if not 0 <= self.conformal_fraction <= 0.5:
            raise ValueError(
                f"conformal_fraction must be from 0 to 0.5, got {self.conformal_fraction}"
            )
        return rates

    def _fit_scales(self, rows: Rows) -> None:
        self.center_, self.scale_ = center_and_scale(rows.x)

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.center_) / self.scale_).astype(np.float32)

    def _scaled_rows(self, rows: Rows) -> Rows:
        return Rows(self._scaled(rows.x), rows.y)

    def _train(
        self, rows: Rows, net: Net, total: int, fold: int, validation: Rows | None = None
    ) -> Params:
        batch_size = 64 if total < 2048 else 256
        # A few lengths of schedule serve all sizes, so that folds share their compiled loop.
        usual = int(np.clip(2 ** total.bit_length() // 2, 1500, 20_000))
        updates = self.updates or (_UNTUNED_UPDATES if total < MIN_ROWS else usual)
        epochs = math.ceil(updates / math.ceil(len(rows.x) / batch_size))
        schedule = optax.cosine_decay_schedule(self.learning_rate, updates)
        init_key, train_key, _ = self._keys(fold)
        state, _ = train(
            train_key,
            net,
            init(init_key, net, rows.x),
            rows,
            optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule)),
            loss=type(self)._loss,
            epochs=epochs,
            batch_size=batch_size,
            validation=validation,
            patience=None if validation is None else epochs,
            progress=False,
        )
        return state.params

    def _keys(self, fold: int) -> jax.Array:
        return jax.random.split(jax.random.key(self.seed_ + fold), 3)

    def _sampled(self, net: Net, nets: list[Params], x: np.ndarray) -> tuple[AnyArray, ...]:
        """`_read` of the ensemble of all these nets' members, for scaled rows, in float64."""
        keys = [self._keys(fold)[2] for fold in range(len(nets))]

        # A saved estimator's conformal scores belong to these very members.
        sample = functools.partial(
            sample_ensemble, members=self.members, stratified="blocks", keep_blocks=False
        )

        def read(rows: np.ndarray) -> tuple[AnyArray, ...]:
            each = [sample(key, net, params, rows) for key, params in zip(keys, nets, strict=True)]
            return self._read(join(each))

        parts = [read(x[start : start + _PREDICTED]) for start in range(0, len(x), _PREDICTED)]
        return jax.tree.map(lambda *each: np.concatenate(each, dtype=float), *parts)

    def _features(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "conformal_scores_")
        return validate_data(self, X, reset=False)

    def _threshold(self, coverage: float) -> float:
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, got {coverage}")
        if not len(self.conformal_scores_):
            return math.inf
        return float(conformal_threshold(self.conformal_scores_, coverage=coverage))
