"""These functions choose which rows of an unlabelled pool to label next, for active learning.

Most take members' probabilities, of shape (members, rows, classes). Each member must be the same
sub-network for all rows, as those of `sample_members` are for one key and number of members.
"""

from jaxdrop.acquisition.batches import Batch, pooled_scores, power_batch, top_batch
from jaxdrop.acquisition.disagreement import bald, gaussian_bald, power_bald
from jaxdrop.acquisition.joint import batch_bald
from jaxdrop.acquisition.predictive import epig, epig_scores

__all__ = [
    "Batch",
    "bald",
    "batch_bald",
    "epig",
    "epig_scores",
    "gaussian_bald",
    "pooled_scores",
    "power_bald",
    "power_batch",
    "top_batch",
]
