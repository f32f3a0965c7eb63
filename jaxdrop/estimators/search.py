"""Choose a setting by cross-validation, on no more folds than the choice needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxdrop.estimators.recipe import NETS, Setting
from jaxdrop.estimators.rows import Fold, draw
from jaxdrop.estimators.trainer import Trainer

Answers = dict[str, np.ndarray]  # Each array has an entry for each row.

_ENOUGH_ROWS = 2000
_ENOUGH_IN_CLASS = 100


class Trial(NamedTuple):
    """A setting, and what its nets predicted for rows that they had not seen."""

    setting: Setting
    rows: np.ndarray
    predicted: Answers

    def resample(self, weights: np.ndarray, count: int) -> "Trial":
        chosen = draw(weights, count)
        predicted = {name: values[chosen] for name, values in self.predicted.items()}
        return Trial(self.setting, self.rows[chosen], predicted)


def concatenate(parts: Iterable[Answers]) -> Answers:
    first, *others = parts
    return {name: np.concatenate([part[name] for part in (first, *others)]) for name in first}


def cross_validate(
    trainer: Trainer,
    settings: list[Setting],
    folds: list[Fold],
    run: Callable[[Setting, int], Answers],
    loss: Callable[[Trial], float],
) -> Trial:
    """Return the trial of lowest loss. `run` predicts the held-out rows of the numbered fold."""
    to_choose, to_calibrate = _folds_needed(trainer, folds)
    lengths = [setting.updates for setting in settings]
    later = to_calibrate - to_choose + NETS
    trainer.expect(to_choose * sum(lengths) + later * max(lengths))

    def trial(setting: Setting, predicted: list[Answers]) -> Trial:
        rows = np.concatenate([fold.held for fold in folds[: len(predicted)]])
        return Trial(setting, rows, concatenate(predicted))

    started = {
        setting: [trainer.pool.submit(run, setting, number) for number in range(to_choose)]
        for setting in settings
    }
    found = {setting: [each.result() for each in runs] for setting, runs in started.items()}
    best = min(found, key=lambda setting: loss(trial(setting, found[setting])))
    trainer.expect(later * best.updates)
    more = trainer.pool.map(lambda number: run(best, number), range(to_choose, to_calibrate))
    return trial(best, [*found[best], *more])


def _folds_needed(trainer: Trainer, folds: list[Fold]) -> tuple[int, int]:
    """Return how many folds tell the settings apart, and how many give each class its scores."""
    _, y, _, groups, times = trainer.examples
    if groups is not None or times is not None:  # Such rows say less than their number suggests.
        return len(folds), len(folds)
    held = len(folds[0].held)
    to_choose = min(-(-_ENOUGH_ROWS // held), len(folds))
    if y.dtype.kind == "f":
        return to_choose, to_choose
    rarest = np.unique(y, return_counts=True)[1].min()
    return to_choose, int(
        np.clip(-(-_ENOUGH_IN_CLASS * len(folds) // rarest), to_choose, len(folds))
    )
