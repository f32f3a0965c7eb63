"""One ensemble from those of several nets: a deep ensemble, with or without dropout."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxdrop.checks import Shape
from jaxdrop.ensemble.errors import Errors, sampling_errors
from jaxdrop.ensemble.jackknife import standard_error
from jaxdrop.ensemble.result import Blocks, Ensemble, Share, from_summary, keep_padding, to_summary
from jaxdrop.ensemble.summary import Summary, places_last, pool, rows_first
from jaxdrop.heads import Head
from jaxdrop.runner import rows as runner


def join(ensembles: Sequence[Ensemble]) -> Ensemble:
    """Pool the ensembles of separately trained nets on the same rows. Each net counts alike.

    They may come from `predict`, for nets without dropout, or from any of the three ensembles.
    The disagreement splits into two shares that add up, by the chain rule:

        I(y; net, mask) = I(y; net) + I(y; mask | net)

    Returns:
        The ensemble of all the members, with `between_nets` and `among_masks`. Its `stderr` is
        the error of sampling masks, and `stderr_of_nets` is that of having trained only these
        nets. `jackknife` works if the sampled ensembles kept their blocks and have equally many
        members.
    """
    _check_alike(ensembles)
    sampled = [e.blocks for e in ensembles if e.blocks is not None]
    sizes = sampled[0].sizes if sampled else ()
    # Block b of every net goes into one block, so nets that were sampled with one key do no harm.
    by_block = bool(sampled) and all(b.summary is not None and b.sizes == sizes for b in sampled)
    parts = [e.replace(head=None, blocks=e.blocks if by_block else None) for e in ensembles]
    head, first = ensembles[0].head, ensembles[0].arithmetic
    width = first.size // len(first) * len(parts) * (len(sizes) if by_block else 1)
    task = runner.Task(_join, (head, np.array(sizes, np.int32) if by_block else None), width)
    joined, blocks = runner.run(lambda _: task, parts)
    are_slices = any(each.are_slices for each in sampled)
    return joined.replace(head=head, blocks=Blocks(blocks, sizes, are_slices) if sampled else None)


def _check_alike(ensembles: Sequence[Ensemble]) -> None:
    if not isinstance(ensembles, Sequence) or not all(isinstance(e, Ensemble) for e in ensembles):
        raise ValueError(f"ensembles must be a list of Ensemble objects, got {ensembles!r}")
    if not ensembles or not all(map(_is_whole, ensembles)):
        raise ValueError("join needs one or more whole ensembles, made without keep=")
    kinds = {getattr(type(e.head), "mean", None) for e in ensembles}
    shapes = {_summary_shapes(e) for e in ensembles}
    if len(kinds) > 1 or len(shapes) > 1:
        raise ValueError(
            "the ensembles must have the same rows, outputs and kind of head, and all or none must "
            f"have been given y, got {[(e.head, e) for e in ensembles]}"
        )


def _summary_shapes(e: Ensemble) -> tuple[Shape | None, ...]:
    fields = e.arithmetic, e.natural, e.mutual_information, e.noise, e.log_likelihood
    return tuple(None if field is None else field.shape for field in fields)


def _is_whole(e: Ensemble) -> bool:
    """`keep=` has left nothing out, so the fields that come together are all there or all None."""
    information = e.entropy, e.mutual_information, e.mutual_information_stderr
    groups = [(e.members, e.arithmetic, e.stderr), information, (e.noise, e.disagreement)]
    return all(len({field is None for field in group}) == 1 for group in groups)


def _join(
    head: Head, sizes: Array | None, parts: list[Ensemble]
) -> tuple[Ensemble, Summary | None]:
    places, alike = parts[0].arithmetic.shape[:-1], jnp.ones(len(parts))
    nets = [places_last(to_summary(part), places) for part in parts]
    total = pool(_stack(nets, -2).as_groups(), alike, axis=-2)
    joined = from_summary(head, total, places, sum(part.members for part in parts))

    own = [Errors(part.stderr, part.mutual_information_stderr) for part in parts]
    if sizes is None:  # The nets may share a key, and then their errors add up.
        blocks, errors = None, jax.tree.map(lambda *each: sum(each) / len(parts), *own)
    else:
        each = [
            _stack([net] * len(sizes), -2)
            if part.blocks is None
            else places_last(part.blocks.summary, places)
            for net, part in zip(nets, parts, strict=True)
        ]
        blocks = pool(_stack(each, -3), alike, axis=-3)
        pooled = pool(blocks.as_groups(), sizes, axis=-2)
        of_blocks = sampling_errors(head, pooled, blocks, sizes, reach=0.0)
        of_blocks, blocks = rows_first((of_blocks, blocks), places)
        # The blocks allow for a shared key, and the nets' own errors for unseen masks.
        squares = jax.tree.map(lambda *each: sum(error**2 for error in each), *own)
        errors = jax.tree.map(lambda a, b: jnp.maximum(a, b**0.5 / len(parts)), of_blocks, squares)

    whole = Share(joined.mutual_information, joined.disagreement)
    among_masks = jax.tree.map(
        lambda *each: sum(each) / len(parts),
        *(Share(part.mutual_information, part.disagreement) for part in parts),
    )
    between_nets = jax.tree.map(lambda a, b: jnp.maximum(a - b, 0), whole, among_masks)
    joined = joined.replace(
        **errors._asdict(),
        between_nets=between_nets,
        among_masks=among_masks,
        stderr_of_nets=rows_first(standard_error(total.between_groups, alike), places),
    )
    return keep_padding(joined, to_summary(parts[0])), blocks


def _stack(summaries: Sequence[Summary], axis: int) -> Summary:
    return jax.tree.map(lambda *parts: jnp.stack(parts, axis), *summaries)
