"""What both estimators do: cross-validate a few settings, calibrate, and train the final nets."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxdrop.checks import check_count, check_positive, check_rate
from jaxdrop.data.tables import Column
from jaxdrop.ensemble.members import Stratified
from jaxdrop.ensemble.sampled import sample_members
from jaxdrop.estimators import inputs, recipe
from jaxdrop.estimators.inputs import Examples
from jaxdrop.estimators.rows import MOST_VALUES, Matrix, blocks, dense, draw, hold_out, make_folds
from jaxdrop.estimators.scaling import Scaling
from jaxdrop.estimators.search import Answers, Trial, concatenate, cross_validate
from jaxdrop.estimators.trainer import Trainer, training
from jaxdrop.heads import Head
from jaxdrop.nets.embedding import PiecewiseLinear
from jaxdrop.nets.nested import Params
from jaxdrop.nets.net import Net, mlp
from jaxdrop.storage import Storable
from jaxdrop.training.step import RowLoss

MIN_ROWS = 60  # With fewer, no rows are held out.
_SAMPLE = 8192  # Quantiles come from this many draws of rows.
_MOST_JUDGED = 50_000


class DropoutEstimator(BaseEstimator, Storable):
    """The settings of `DropoutClassifier` and `DropoutRegressor`.

    After `fit`, there is an entry for each final net in `nets_`, `params_` and `settings_`. `net_`
    and `rate_` are those of the first, which did best alone. A data frame's `columns_` say what
    became of each.

    Args:
        hidden: The width of each hidden layer.
        rate: The probability of dropping a hidden unit, or several to choose from. By default
            the estimator's `RATES`.
        activation: As in `mlp`.
        updates: The longest training to try, or a list of all the lengths to try. By default the
            longest grows with the data, from 400 to 20,000.
        learning_rate: The highest of the schedule.
        members: How many sub-networks of each net a prediction averages.
        conformal_fraction: The share of rows that is kept only for sets and intervals, which gives
            the exact guarantee of split conformal prediction. With 0 they come from the folds.
        random_state: Decides the held-out rows, the weights and the masks.
        progress: Whether a long fit shows a progress bar. By default, in terminals and notebooks.
    """

    # Clean targets want a low rate and a long run, and noisy ones the opposite.
    RATES: ClassVar[tuple[float, ...]] = (0.005, 0.1, 0.3)
    _head: ClassVar[Head]
    _loss: ClassVar[RowLoss | None] = None
    calibration_: Any

    # An estimator that version 0.1 saved lacks these.
    progress: bool | None = None
    columns_: tuple[Column, ...] | None = None

    def __init__(
        self,
        hidden: int | Sequence[int] = (128, 128),
        *,
        rate: float | Sequence[float] | None = None,
        activation: str = "relu",
        updates: int | Sequence[int] | None = None,
        learning_rate: float = 0.015,
        members: int = 32,
        conformal_fraction: float = 0.0,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
    ) -> None:
        self.hidden = hidden
        self.rate = rate
        self.activation = activation
        self.updates = updates
        self.learning_rate = learning_rate
        self.members = members
        self.conformal_fraction = conformal_fraction
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = not self._is_version_1
        return tags

    @property
    def _is_version_1(self) -> bool:
        """Whether version 0.1 fitted this estimator, which must then predict as it did."""
        return "center_" in vars(self)

    @property
    def _scaling(self) -> Scaling:
        return Scaling(self.center_, self.scale_) if self._is_version_1 else self.scaling_

    def _summarize(self, outputs: np.ndarray) -> Answers:
        """Return what one net's outputs, by member and row, say before they are calibrated."""
        raise NotImplementedError

    def _join(self, nets: list[Answers]) -> Answers:
        """Return what these nets say together."""
        raise NotImplementedError

    def _error(self, predicted: Answers, y: np.ndarray) -> float:
        """Return the loss of held-out predictions, by which a setting is chosen."""
        raise NotImplementedError

    def _calibrate(self, predicted: Answers, y: np.ndarray, trust: float) -> None:
        """Keep the calibration that held-out predictions call for, to the power of `trust`."""
        raise NotImplementedError

    def _carry_over(self, held_out: Answers, x: Matrix) -> None:
        """Adjust the calibration of the folds' nets to the final nets, on the same rows."""

    def _remove_bias(self, examples: Examples) -> None:
        """Adjust the final nets' answers by their errors on the training rows."""

    def _keep_scores(self, predicted: Answers, y: np.ndarray) -> None:
        """Keep the conformal scores of held-out predictions."""
        raise NotImplementedError

    def _answer(self, predicted: Answers, coverage: float) -> Answers:
        """Return the calibrated predictions, with their sets or intervals."""
        raise NotImplementedError

    def _merge(self, versions: list[Answers]) -> Answers:
        """Return one answer from those for several versions of the rows."""
        raise NotImplementedError

    def _scale_targets(self, examples: Examples) -> Examples:
        return examples

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        """Start afresh, and leave no half of a model if the fit fails."""

        def forget() -> None:
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)

        forget()
        try:
            yield
        except BaseException:
            forget()
            raise

    def _fit(self, examples: Examples, outputs: int) -> None:
        settings = self._settings(len(examples.y))
        self.seed_ = int(check_random_state(self.random_state).randint(2**30))
        self.calibration_, self.conformal_scores_ = 1.0, np.empty(0)
        is_tuned, conformal = len(examples.y) >= MIN_ROWS, None
        if is_tuned and self.conformal_fraction:
            # The targets have no say in which rows these are, or the guarantee would not be exact.
            alike = np.zeros(len(examples.y))
            parts = hold_out(
                self.seed_, self.conformal_fraction, alike, examples.groups, examples.times
            )
            examples, conformal = map(examples.take, parts)

        x = examples.x
        sample = dense(x[draw(examples.weights, min(_SAMPLE, MOST_VALUES // x.shape[1]))])
        self.scaling_ = Scaling.fit(x, sample)
        embedding = recipe.embedding(self.scaling_.apply(sample), len(examples.y))
        build = functools.partial(self._net, embedding, outputs)
        scaled = self._scale_targets(examples)
        with training(
            scaled, self.scaling_, type(self)._loss, self.learning_rate, self.progress
        ) as trainer:
            trial = self._train(trainer, build, settings, is_tuned)
        if trial is not None:
            self._keep_scores(trial.predicted, examples.y[trial.rows])
            some = trial.resample(np.ones(len(trial.rows)), min(len(trial.rows), len(sample)))
            self._carry_over(some.predicted, x[some.rows])
        self._remove_bias(scaled)
        if conformal is not None:
            self._keep_scores(self._sample(self._nets, self.params_, conformal.x), conformal.y)

    def _train(
        self,
        trainer: Trainer,
        build: Callable[[float], Net],
        settings: list[recipe.Setting],
        is_tuned: bool,
    ) -> Trial | None:
        """Choose settings and train the final nets. Return the folds' held-out predictions."""
        x, y, weights, groups, times = trainer.examples
        # A row with a wild cell must not decide the settings or the calibration.
        weights = weights * np.where(self.scaling_.wild_rows(x), 1e-6, 1)
        folds = make_folds(self.seed_, y, groups, times) if is_tuned else []

        def run(setting: recipe.Setting, number: int) -> Answers:
            net, fold, seed = build(setting.rate), folds[number], self.seed_ + recipe.NETS + number
            params = trainer.train(seed, net, setting.updates, fold.train)
            return self._sample([net], [params], x[fold.held])

        def loss(trial: Trial) -> float:
            return self._error(*weighted(trial))

        def weighted(trial: Trial) -> tuple[Answers, np.ndarray]:
            counts = weights[trial.rows]
            trial = trial.resample(counts, min(8 * len(counts), _MOST_JUDGED))
            return trial.predicted, y[trial.rows]

        team, trial = [settings[len(settings) // 2]] * recipe.NETS, None
        if folds:
            team, trial = cross_validate(trainer, settings, folds, run, self._join, loss)
            # A few rows can call for an extreme correction, so trust them by their number.
            self._calibrate(*weighted(trial), trust=len(trial.rows) / (len(trial.rows) + 20))
        self.settings_, self.nets_ = team, [build(setting.rate) for setting in team]
        self.rate_, self.net_ = team[0].rate, self.nets_[0]
        runs = [
            trainer.pool.submit(trainer.train, self.seed_ + n, net, each.updates, np.arange(len(y)))
            for n, (net, each) in enumerate(zip(self.nets_, team, strict=True))
        ]
        self.params_ = [each.result() for each in runs]
        return trial

    def _settings(self, rows: int) -> list[recipe.Setting]:
        """Return the default rates with a length each, or the given rates at every length."""
        rates = np.atleast_1d(self.RATES if self.rate is None else self.rate).tolist()
        for rate in rates or [self.rate]:
            check_rate("rate", rate)
        check_count("members", self.members)
        check_positive("learning_rate", self.learning_rate)
        if not 0 <= self.conformal_fraction <= 0.5:
            raise ValueError(
                f"conformal_fraction must be from 0 to 0.5, got {self.conformal_fraction}"
            )
        lengths = recipe.lengths_to_try(self.updates, rows)
        if self.rate is None and len(rates) == len(lengths):
            return list(map(recipe.Setting, rates, lengths))
        return [recipe.Setting(rate, length) for rate in rates for length in lengths]

    def _net(self, embedding: PiecewiseLinear, outputs: int, rate: float) -> Net:
        traced: Any = np.asarray(rate, np.float32)  # All rates then share their compiled code.
        net = mlp(self.hidden, outputs, rate=traced, activation=self.activation, head=self._head)
        return Net([embedding, *net.layers], net.head) if len(embedding.feature) else net

    @property
    def _nets(self) -> list[Net]:
        return [self.net_] * len(self.params_) if self._is_version_1 else self.nets_

    def _sample(self, nets: list[Net], params: list[Params], x: Matrix) -> Answers:
        """Return the summary of all these nets' members."""
        # A saved estimator's conformal scores belong to these very members.
        keys = [jax.random.split(jax.random.key(self.seed_ + n), 3)[2] for n in range(len(nets))]
        design: Stratified = "blocks" if self._is_version_1 else True
        sample = functools.partial(sample_members, members=self.members, stratified=design)

        def summarize(block: Matrix) -> Answers:
            scaled = self._scaling.apply(block)
            outputs = (sample(*each, scaled) for each in zip(keys, nets, params, strict=True))
            return self._join([self._summarize(np.asarray(each)) for each in outputs])

        outputs = self.members * len(params[0][-1]["b"])
        return concatenate(map(summarize, blocks(x, outputs)))

    def _predict(self, X: ArrayLike, coverage: float = 0.9) -> Answers:
        check_is_fitted(self, "conformal_scores_")
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, got {coverage}")

        def answer(x: np.ndarray) -> Answers:
            return self._answer(self._sample(self._nets, self.params_, x), coverage)

        def answer_with_guesses(x: np.ndarray) -> Answers:
            answers, doubted = answer(x), np.flatnonzero(self._scaling.unknown(x).any(1))
            for rows in np.split(doubted, range(256, len(doubted), 256)) if len(doubted) else ():
                versions = self._scaling.guesses(x[rows])
                found = answer(np.concatenate(versions))
                by_version = [
                    {name: values[start : start + len(rows)] for name, values in found.items()}
                    for start in range(0, len(versions) * len(rows), len(rows))
                ]
                for name, values in self._merge(by_version).items():
                    answers[name][rows] = values
            return answers

        parts = blocks(inputs.as_features(self, X))
        return concatenate(answer_with_guesses(dense(part)) for part in parts)
