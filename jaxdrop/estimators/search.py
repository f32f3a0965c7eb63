"""Choose the final nets' settings by cross-validation, on no more folds than that needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxdrop.estimators.recipe import NETS, Setting
from jaxdrop.estimators.rows import Fold, draw
from jaxdrop.estimators.trainer import Trainer

Answers = dict[str, np.ndarray]  # Each array has an entry for each row.

_ENOUGH_ROWS = 1500
_ENOUGH_IN_CLASS = 100


class Trial(NamedTuple):
    """What nets predicted for rows that they had not seen."""

    rows: np.ndarray
    predicted: Answers

    def resample(self, weights: np.ndarray, count: int) -> "Trial":
        chosen = draw(weights, count)
        predicted = {name: values[chosen] for name, values in self.predicted.items()}
        return Trial(self.rows[chosen], predicted)


def concatenate(parts: Iterable[Answers]) -> Answers:
    first, *others = parts
    return {name: np.concatenate([part[name] for part in (first, *others)]) for name in first}


def stack(parts: list[Answers]) -> Answers:
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def cross_validate(
    trainer: Trainer,
    settings: list[Setting],
    folds: list[Fold],
    run: Callable[[Setting, int], Answers],
    join: Callable[[list[Answers]], Answers],
    loss: Callable[[Trial], float],
) -> tuple[list[Setting], Trial]:
    """Return a setting for each final net, and what such nets predict together for new rows.

    Each is the one that lowers the loss most when it joins the others (Caruana et al. 2004).

    Args:
        trainer: Has the rows and the threads.
        settings: Those to choose from. One may be chosen several times.
        folds: The rows to hold out.
        run: Trains on the numbered fold, and predicts its held-out rows.
        join: Makes one prediction from those of several nets.
        loss: Judges a prediction.
    """
    to_choose, to_calibrate = _folds_needed(trainer, folds)
    lengths, later = [setting.updates for setting in settings], to_calibrate - to_choose
    trainer.expect(to_choose * sum(lengths) + (later + NETS) * max(lengths))
    runs = {
        setting: [trainer.pool.submit(run, setting, number) for number in range(to_choose)]
        for setting in settings
    }

    def trial(team: list[Setting]) -> Trial:
        rows = np.concatenate([fold.held for fold in folds[: len(runs[team[0]])]])
        return Trial(rows, join([concatenate(r.result() for r in runs[each]) for each in team]))

    team: list[Setting] = []
    for _ in range(NETS):
        team.append(min(settings, key=lambda setting: loss(trial([*team, setting]))))
    trainer.expect(sum(s.updates for s in team) + later * sum(s.updates for s in set(team)))
    for setting in set(team):
        runs[setting] += [trainer.pool.submit(run, setting, to_choose + n) for n in range(later)]
    return team, trial(team)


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
