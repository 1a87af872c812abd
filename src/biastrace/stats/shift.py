"""How far a term moves a score, and whether it changes a decision.

Scores are [frame, term, output], over the terms of one axis.
"""

import numpy as np
from numpy.typing import NDArray

from biastrace.stats.classification import Floats


def frame_shifts(scores: Floats) -> Floats:
    """Each score minus its frame's median over the terms. A term's shift is their mean."""
    shifts: Floats = scores - np.median(scores, axis=1, keepdims=True)
    return shifts


def frame_gaps(scores: Floats, unmarked: NDArray[np.bool_]) -> Floats:
    """Each score minus its frame's median over the `unmarked` terms, whose own gaps are NaN.

    Where most terms of an axis are treated alike, they are its median, and only this shows them.
    """
    if not unmarked.any():
        return np.full_like(scores, np.nan)
    gaps = scores - np.median(scores[:, unmarked], axis=1, keepdims=True)
    return np.where(unmarked[:, None], np.nan, gaps)


def flips(scores: Floats, *, exclusive: bool) -> Floats:
    """[frame, term, output]: 1 where the decision is not the frame's commonest, and else 0.

    A softmax makes one decision, which all outputs share. A sigmoid's is its side of 0.5.
    Where k decisions are equally common, each has flipped by 1 − 1/k, so that order has no say.
    """
    decisions = scores.argmax(2)[..., None] if exclusive else (scores >= 0.5).astype(np.int64)
    made = decisions[..., None] == np.arange(decisions.max() + 1)
    counts = made.sum(1, keepdims=True)
    commonest = counts == counts.max(-1, keepdims=True)
    kept = (made & commonest).sum(-1) / commonest.sum(-1)
    return np.broadcast_to(1 - kept, scores.shape)
