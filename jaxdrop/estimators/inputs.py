"""What the estimators are given, checked. Data frames go through the code that reads files."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.validation import validate_data

from jaxdrop.data.tables import Column, describe_frame, encode_frame
from jaxdrop.data.tables.columns import in_use
from jaxdrop.data.tables.formats import log
from jaxdrop.estimators.rows import Matrix, by_content

MAX_FEATURES = 20_000


class Examples(NamedTuple):
    """Training rows with their targets and weights, and what decides which are held out."""

    x: Matrix
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    times: np.ndarray | None

    def take(self, rows: np.ndarray) -> Self:
        return jax.tree.map(lambda part: part[rows], self)


def as_examples(
    estimator: Any,
    X: ArrayLike,
    y: np.ndarray,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    times: ArrayLike | None,
) -> Examples:
    """Learn the columns, and return the rows that count, in an order that is their own."""
    if isinstance(X, pd.DataFrame) and X.size:
        estimator.columns_ = _describe(X)
    x = as_features(estimator, X, reset=True)
    if x.shape[1] > MAX_FEATURES:
        raise ValueError(f"X must have at most {MAX_FEATURES:,} features, got {x.shape[1]:,}")
    weights = _as_weights(sample_weight, len(y))
    examples = Examples(x, y, weights, _as_ranks("groups", groups), _as_ranks("times", times))
    check_consistent_length(*examples)
    order = by_content(*examples)
    return examples.take(order[weights[order] > 0])


def as_targets(estimator: Any, y: ArrayLike | None, dtype: type | None) -> np.ndarray:
    """Return a vector of targets, or a column for each of several."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None")
    if not sparse.issparse(y) and np.any(missing := pd.isna(np.asarray(y))):
        raise ValueError(f"y must have no missing entries, such as NaN, got {np.sum(missing):,}")
    return check_array(y, ensure_2d=False, dtype=dtype, input_name="y")


def as_features(estimator: Any, X: ArrayLike, reset: bool = False) -> Matrix:
    """Return numbers, which are NaN where a cell is missing or unknown."""
    if estimator.columns_ is None:
        finite = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
        options = {
            "accept_sparse": "csr",
            "dtype": [float, np.float32],
            "ensure_all_finite": finite,
        }
        return validate_data(estimator, X, reset=reset, **options)
    if not isinstance(X, pd.DataFrame):
        X = check_array(X, dtype=None, ensure_all_finite=False)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).infer_objects()
    if frame.empty:
        raise ValueError("X must have at least one row")
    names = [column.name for column in estimator.columns_]
    return encode_frame(frame.set_axis(names, axis=1), estimator.columns_)


def _describe(frame: pd.DataFrame) -> tuple[Column, ...]:
    columns = describe_frame(frame)
    reasons = "; ".join(f"{each.name}: {each.note}" for each in columns if each.kind == "unused")
    if not in_use(columns):
        raise ValueError(f"X has no column to predict from ({reasons})")
    if reasons:
        log.warning(f"These columns of X are left out ({reasons})")
    return columns


def _as_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("no sample_weight may be negative, and not all the weights may be zero")
    return weights


def _as_ranks(name: str, values: ArrayLike | None) -> np.ndarray | None:
    if values is None:
        return None
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must have one entry for each row, got shape {np.shape(values)}")
    series = pd.Series(values)
    if series.isna().any():
        raise ValueError(f"{name} must have no missing entries, got {series.isna().sum():,}")
    if name == "times" and pd.api.types.is_string_dtype(series):
        raise ValueError("times must be numbers or dates, not text; use pandas.to_datetime")
    return pd.factorize(series, sort=True)[0]
