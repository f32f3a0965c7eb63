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
    """What one setting's nets predicted for rows that they had not seen."""

    rows: np.ndarray
    predicted: Answers

    def resample(self, weights: np.ndarray, count: int) -> "Trial":
        chosen = draw(weights, count)
        predicted = {name: values[chosen] for name, values in self.predicted.items()}
        return Trial(self.rows[chosen], predicted)


def concatenate(parts: Iterable[Answers]) -> Answers:
    first, *others = parts
    return {name: np.concatenate([part[name] for part in (first, *others)]) for name in first}


def cross_validate(
    trainer: Trainer,
    settings: list[Setting],
    folds: list[Fold],
    run: Callable[[Setting, int], Answers],
    loss: Callable[[Trial], float],
) -> tuple[Setting, Callable[[], Trial]]:
    """Return the setting of lowest loss, and a function that waits for the rest of its trial.

    `run` trains on the numbered fold, and predicts its held-out rows.
    """
    to_choose, to_calibrate = _folds_needed(trainer, folds)
    lengths, later = [setting.updates for setting in settings], to_calibrate - to_choose + NETS
    trainer.expect(to_choose * sum(lengths) + later * max(lengths))
    runs = {
        setting: [trainer.pool.submit(run, setting, number) for number in range(to_choose)]
        for setting in settings
    }

    def trial(setting: Setting) -> Trial:
        rows = np.concatenate([fold.held for fold in folds[: len(runs[setting])]])
        return Trial(rows, concatenate(each.result() for each in runs[setting]))

    best = settings[0]
    if len(runs) > 1:
        best = min(runs, key=lambda setting: loss(trial(setting)))
        trainer.expect(later * best.updates)
    runs[best] += [trainer.pool.submit(run, best, n) for n in range(to_choose, to_calibrate)]
    return best, lambda: trial(best)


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
