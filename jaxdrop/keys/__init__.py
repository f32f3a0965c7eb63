"""Random keys that are cheap to draw from, and keys whose draws are stratified.

Saved estimators predict with the numbers that these keys draw, so those must never change.
"""

from jaxdrop.keys.kinds import fast_key, plain_key, stratified_keys
from jaxdrop.keys.shuffle import permutation
from jaxdrop.keys.sliced import probe_keys, slice_keys
from jaxdrop.keys.stratified import stratify

__all__ = [
    "fast_key",
    "permutation",
    "plain_key",
    "probe_keys",
    "slice_keys",
    "stratified_keys",
    "stratify",
]
