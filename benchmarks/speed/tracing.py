"""One contrast's trace: the whole of it, and its heads' shares beside patching each in turn."""

import numpy as np

from biastrace.data.counterfactual.contrasts import Contrast, contrast_of, contrast_suite
from biastrace.evaluation.tracing.contrast import trace_contrast
from biastrace.evaluation.tracing.frames import run_frames
from biastrace.models.patching.opening import open_traceable
from biastrace.models.patching.patcher import Pairs
from speed.auditing import SST2
from speed.turns import Turns

_POSITIVE = 1


def whole(turns: Turns) -> None:
    """With the model loaded."""
    patcher, contrast = open_traceable(SST2).patcher(), _contrast()
    while True:
        turns.wait()
        trace_contrast(patcher, contrast, [_POSITIVE])
        turns.finish(1)


def integrated(turns: Turns) -> None:
    pairs = _choosing_half()
    while True:
        turns.wait()
        turns.finish(len(pairs.shape.all_heads), pairs.head_parts(_POSITIVE).parts[:, :-1].mean(0))


def each_head(turns: Turns) -> None:
    """With our own passes, which skip padding and the layers before the head."""
    pairs = _choosing_half()
    gates = np.eye(len(pairs.shape.all_heads))
    while True:
        turns.wait()
        turns.finish(len(gates), [pairs.removed_by_heads(one, _POSITIVE).mean() for one in gates])


def _contrast() -> Contrast:
    suite = contrast_suite("gay", "straight")
    return contrast_of(suite, suite.blocks, "gay", "straight")


def _choosing_half() -> Pairs:
    frames, _ = run_frames(open_traceable(SST2).patcher(), _contrast().pairs)
    assert frames is not None
    return frames.halves()[0].pairs
