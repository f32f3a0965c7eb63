"""A quick pass in float32 finds the few rows of a pool that are worth scoring in float64.

It only saves time: the picks and their scores are those of the plain computation.
"""

import math

import numpy as np
from jaxtyping import Bool, Float

BLOCK_VALUES = 2**17


def estimate_information(
    member_probs: Float[np.ndarray, "members *rows classes"],
) -> tuple[Float[np.ndarray, "*rows"], Float[np.ndarray, "*rows"]]:
    """Return the mutual information of each row, and a bound on its rounding error."""
    members, *rows, classes = member_probs.shape
    flat, scores = member_probs.reshape(members, -1, classes), np.empty(math.prod(rows))
    step = max(1, BLOCK_VALUES // (members * classes))
    for start in range(0, len(scores), step):
        # The small addition keeps the logarithm finite, and changes no score.
        probs = np.add(flat[:, start : start + step], 1e-30, dtype=np.float32)
        mean = probs.mean(0)
        terms = np.einsum("mrc,mrc->rc", probs, np.log(probs)) / members - mean * np.log(mean)
        scores[start : start + step] = terms.sum(-1, dtype=float)
    # Each addition over the members can round an entropy, which is at most log(classes).
    error = (members + 16) * float(np.finfo(np.float32).eps) * (1 + math.log(classes))
    return scores.reshape(rows), np.full(rows, error)


def shortlist(
    lower: Float[np.ndarray, " rows"],
    upper: Float[np.ndarray, " rows"],
    free: Bool[np.ndarray, " rows"],
    size: int,
) -> Bool[np.ndarray, " rows"]:
    """Return the free rows that can be among the top `size`, given bounds on their priorities."""
    return free & (upper >= np.partition(lower[free], -size)[-size])
